//! Leads either back end through the bytes of a chunk, from one A-Sync to the next that it needs.
//!
//! Only a window of the chunk is in memory, and each offset counts the bytes of one source.

use rperf_flow::{Decoded, Fault};

use crate::buffer::Reader;
use crate::follower::Follower;
use crate::path::{Path, SEAM_MARGIN};
use crate::unit::A_SYNC;
use crate::{Buffer, Chunk, TraceUnit};

/// How many bytes are held at a time. Most chunks fit.
const WINDOW: usize = 1 << 18;
/// How many bytes are kept from one window for the next: a packet or an A-Sync can lie in both.
const OVERLAP: u64 = 64;

/// The bytes of a chunk that are at hand.
pub(crate) struct Window<'a> {
    reader: Reader<'a>,
    bytes: Vec<u8>,
    start: u64,
}

impl Window<'_> {
    fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    pub(crate) fn from(&self, offset: u64) -> &[u8] {
        &self.bytes[(offset.clamp(self.start, self.end()) - self.start) as usize..]
    }

    /// Moves on to the next bytes, if there are any.
    pub(crate) fn slide(&mut self) -> bool {
        let (end, passed) = (self.end(), (self.bytes.len() as u64).saturating_sub(OVERLAP));
        self.bytes.drain(..passed as usize);
        self.start += passed;
        self.reader.fill(&mut self.bytes, WINDOW);
        self.end() > end
    }

    /// The first A-Sync from `offset` on. `has_trace` is set if more than padding lies before it.
    fn find_sync(&mut self, unit: TraceUnit, offset: u64, has_trace: &mut bool) -> Option<u64> {
        loop {
            let bytes = self.from(offset);
            let found = unit.syncs(bytes).next();
            *has_trace |= bytes[..found.unwrap_or(bytes.len())].iter().fold(0, |bits, byte| bits | byte) != 0;
            if let Some(found) = found {
                return Some(self.end() - (bytes.len() - found) as u64);
            }
            if !self.slide() {
                return None;
            }
        }
    }
}

/// Decodes a chunk. `decode_from` starts at an A-Sync and, if it stops before the chunk is complete, tells where.
pub(crate) fn decode<E>(
    buffer: Buffer<'_>,
    chunk: &Chunk,
    path: Path<'_>,
    mut decode_from: impl FnMut(u64, &mut Window<'_>, &mut Follower<'_>) -> Result<Option<u64>, E>,
) -> Result<Decoded, E> {
    let length = chunk.seam_after.map_or(chunk.length, |seam| seam + SEAM_MARGIN - chunk.offset);
    let mut window =
        Window { reader: Reader::new(buffer, chunk, length), bytes: Vec::new(), start: chunk.offset };
    let mut follower = Follower::new(path, chunk.unit);
    let mut has_trace = false;
    let mut sync = window.find_sync(chunk.unit, chunk.offset, &mut has_trace);
    // A ring buffer starts anywhere, so bytes before the first A-Sync are a fault only if none follows.
    if sync.is_none() && has_trace {
        follower.path.gap(Fault::BadPacket);
    }
    while let Some(start) = sync {
        let Some(stop) = decode_from(start, &mut window, &mut follower)? else { break };
        // A packet that was cut short takes the first bytes of the A-Sync after it for its own.
        let from = stop.saturating_sub(A_SYNC.len() as u64).max(start + 1);
        sync = window.find_sync(chunk.unit, from, &mut has_trace);
    }
    Ok(follower.path.finish(window.end()))
}
