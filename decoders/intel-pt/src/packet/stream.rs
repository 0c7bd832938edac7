//! Runs of packets, and the places where they can be entered.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use rperf_flow::TraceOffset;

use super::{BlockContext, PSB, Packet, PacketError};

/// Where the first PSB in `bytes` starts.
///
/// The packet before a PSB can end in `02 82`, but none that follows one starts so.
/// In a longer run, the PSB is therefore the last 16 bytes.
pub fn find_psb(bytes: &[u8]) -> Option<usize> {
    static FINDER: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(&PSB));
    let run = FINDER.find(bytes)?;
    let extra_pairs = bytes[run + PSB.len()..].chunks_exact(2).take_while(|pair| *pair == &PSB[..2]).count();
    Some(run + 2 * extra_pairs)
}

/// The packets of a trace, each with its offset. After an error it resumes at the next PSB.
#[derive(Clone, Debug)]
pub struct Packets<'trace> {
    trace: &'trace [u8],
    at: usize,
    context: BlockContext,
}

impl<'trace> Packets<'trace> {
    /// Starts at the first byte, which must start a packet. If that is not known, use [`find_psb`] first.
    pub fn new(trace: &'trace [u8]) -> Self {
        Self { trace, at: 0, context: BlockContext::default() }
    }

    /// Where the next item starts: the end of the last one, with all that an error skipped.
    pub fn offset(&self) -> TraceOffset {
        TraceOffset(self.at as u64)
    }
}

impl Iterator for Packets<'_> {
    type Item = (TraceOffset, Result<Packet, PacketError>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let offset = self.offset();
        let rest = self.trace.get(self.at..).filter(|rest| !rest.is_empty())?;
        let parsed = Packet::parse(rest, self.context);
        match &parsed {
            Ok((packet, size)) => {
                self.at += size;
                self.context = self.context.after(packet);
            }
            // Payload bytes can pass for opcodes, so only a PSB is a safe place to resume.
            Err(_) => self.at += find_psb(rest).unwrap_or(rest.len()),
        }
        Some((offset, parsed.map(|(packet, _)| packet)))
    }
}
