//! Replaces the compressed records of `perf record -z` with the records inside them.

use std::ops::Range;

use zstd::stream::raw::{Decoder, InBuffer, Operation, OutBuffer};

use super::storage::{Spool, Storage, Sweep};
use crate::record::frame::{Frame, Frames};
use crate::{ByteOrder, Damage, OpenCause, RecordError, RecordOffset, RecordType};

/// The 64 KiB stack copies of `--call-graph dwarf` are mostly zeros, so real ratios can be high.
const MAX_RATIO: u64 = 4096;
const ALWAYS_ALLOWED: u64 = 256 << 20;
const BUFFER_SIZE: usize = 1 << 18;

pub(super) struct Expanded {
    /// The bytes before the first record, and then all records.
    pub storage: Storage,
    /// Why the records end early.
    pub fault: Option<RecordError>,
}

enum Stop {
    Damaged(Damage),
    Failed(OpenCause),
}

/// Expands the records in `data`, unless none of them is compressed.
pub(super) fn expand(
    source: &Storage,
    data: Range<usize>,
    order: ByteOrder,
) -> Result<Option<Expanded>, OpenCause> {
    let frames = Frames::new(&source[..data.end], data.start, order);
    let mut sweep = Sweep::default();
    let mut search = frames.clone().inspect(|&(at, _)| sweep.reach(source, at));
    if !search.any(|(_, frame)| frame.is_ok_and(|frame| frame.header.kind.is_compressed())) {
        return Ok(None);
    }
    let mut expander = Expander {
        order,
        decoder: Decoder::new()?,
        pending: Vec::with_capacity(BUFFER_SIZE),
        spool: Spool::new()?,
        limit: (source.len() as u64).saturating_mul(MAX_RATIO).max(ALWAYS_ALLOWED),
    };
    expander.spool.write(&source[..data.start])?;
    let fault = match expander.run(source, frames) {
        Ok(()) => None,
        Err(Stop::Damaged(damage)) => Some(RecordError { offset: RecordOffset(expander.spool.len), damage }),
        Err(Stop::Failed(cause)) => return Err(cause),
    };
    source.release(data);
    Ok(Some(Expanded { storage: expander.spool.finish()?, fault }))
}

struct Expander {
    order: ByteOrder,
    /// One stream runs through all compressed records.
    decoder: Decoder<'static>,
    /// The start of an inner record. It is held back, as plain records may come before the rest of it.
    pending: Vec<u8>,
    spool: Spool,
    limit: u64,
}

impl Expander {
    fn run(&mut self, source: &Storage, frames: Frames<'_>) -> Result<(), Stop> {
        let mut sweep = Sweep::default();
        for (at, frame) in frames {
            sweep.reach(source, at);
            let frame = frame.map_err(Stop::Damaged)?;
            let mut body = frame.body(self.order);
            match frame.header.kind {
                RecordType::COMPRESSED => self.feed(body.rest)?,
                RecordType::COMPRESSED2 => {
                    self.feed(body.u64().and_then(|size| body.take(size)).map_err(Stop::Damaged)?)?;
                }
                _ => {
                    self.spool.write(&source[at..at + frame.len()]).map_err(Stop::Failed)?;
                    // The copy is cut short too, and reports that itself.
                    if frame.payload_is_cut {
                        return Ok(());
                    }
                }
            }
        }
        if self.pending.is_empty() { Ok(()) } else { Err(Stop::Damaged(Damage::CutShort)) }
    }

    fn feed(&mut self, compressed: &[u8]) -> Result<(), Stop> {
        let mut input = InBuffer::around(compressed);
        loop {
            let held = self.pending.len();
            let result = self.decoder.run(&mut input, &mut OutBuffer::around_pos(&mut self.pending, held));
            let may_have_more = self.pending.len() == self.pending.capacity();
            self.write_whole_records()?;
            result.map_err(|_| Stop::Damaged(Damage::BadCompression))?;
            if input.pos() == compressed.len() && !may_have_more {
                return Ok(());
            }
        }
    }

    /// Leaves less than one record pending, so that there is room for more.
    fn write_whole_records(&mut self) -> Result<(), Stop> {
        let mut whole = 0;
        let outcome = loop {
            match Frame::parse(&self.pending[whole..], self.order) {
                // Only what comes from the kernel's ring buffers is compressed.
                Ok(frame) if frame.header.kind.is_compressed() || frame.payload_is_cut => {
                    break Err(Stop::Damaged(Damage::BadCompression));
                }
                Ok(frame) => whole += frame.len(),
                Err(Damage::CutShort) => break Ok(()),
                Err(damage) => break Err(Stop::Damaged(damage)),
            }
        };
        if self.spool.len + whole as u64 > self.limit {
            return Err(Stop::Failed(OpenCause::ExpansionLimit(self.limit)));
        }
        self.spool.write(&self.pending[..whole]).map_err(Stop::Failed)?;
        self.pending.drain(..whole);
        outcome
    }
}
