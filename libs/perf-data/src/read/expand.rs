//! Replaces the compressed records of `perf record -z` with the records inside them.

use std::io::{self, Write};
use std::ops::Range;

use rperf_files::Spool;
use zstd::stream::raw::{Decoder, InBuffer, Operation, OutBuffer};

use super::storage::{Storage, Sweep};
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

/// Why not all of a file's records were appended. The offsets are in that file.
pub(super) enum Stop {
    Damaged(usize, Damage),
    /// The last record is good, but lacks some of its payload.
    CutPayload(usize),
    Failed(OpenCause),
}

impl From<io::Error> for Stop {
    fn from(cause: io::Error) -> Self {
        Self::Failed(cause.into())
    }
}

/// Expands the records in `data`, unless none of them is compressed.
pub(super) fn expand(
    source: &Storage,
    data: Range<usize>,
    order: ByteOrder,
) -> Result<Option<Expanded>, OpenCause> {
    let mut sweep = Sweep::default();
    let mut search =
        Frames::new(&source[..data.end], data.start, order).inspect(|&(at, _)| sweep.reach(source, at));
    if !search.any(|(_, frame)| frame.is_ok_and(|frame| frame.header.kind.is_compressed())) {
        return Ok(None);
    }
    let mut expander = Expander::new(&source[..data.start], source.len() as u64, order)?;
    let fault = match expander.append(source, data.clone()) {
        Ok(()) => None,
        // The copy is cut short too, and reports that itself.
        Err(Stop::CutPayload(at)) => expander.spool.write_all(&source[at..data.end]).map(|()| None)?,
        Err(Stop::Damaged(_, damage)) => {
            Some(RecordError { offset: RecordOffset(expander.spool.written()), damage })
        }
        Err(Stop::Failed(cause)) => return Err(cause),
    };
    Ok(Some(Expanded { storage: expander.finish()?, fault }))
}

/// Copies whole, plain records to a temporary file.
pub(super) struct Expander {
    order: ByteOrder,
    /// One stream runs through all compressed records of a file.
    decoder: Decoder<'static>,
    /// The start of an inner record. It is held back, as plain records may come before the rest of it.
    pending: Vec<u8>,
    spool: Spool,
    limit: u64,
    /// Where the record that is being copied lies in its file.
    at: usize,
}

impl Expander {
    /// `size` is that of all files to come.
    pub fn new(header: &[u8], size: u64, order: ByteOrder) -> Result<Self, OpenCause> {
        let (mut spool, limit) = (Spool::new()?, size.saturating_mul(MAX_RATIO).max(ALWAYS_ALLOWED));
        spool.write_all(header)?;
        Ok(Self {
            order,
            decoder: Decoder::new()?,
            pending: Vec::with_capacity(BUFFER_SIZE),
            spool,
            limit,
            at: 0,
        })
    }

    /// Adds the records that lie at `data` in one file.
    pub fn append(&mut self, source: &Storage, data: Range<usize>) -> Result<(), Stop> {
        self.pending.clear();
        self.decoder.reinit()?;
        let mut sweep = Sweep::default();
        for (at, frame) in Frames::new(&source[..data.end], data.start, self.order) {
            sweep.reach(source, at);
            self.at = at;
            let damaged = |damage| Stop::Damaged(at, damage);
            let frame = frame.map_err(damaged)?;
            let mut body = frame.body(self.order);
            match frame.header.kind {
                RecordType::COMPRESSED => self.feed(body.rest)?,
                RecordType::COMPRESSED2 => {
                    self.feed(body.u64().and_then(|size| body.take(size)).map_err(damaged)?)?
                }
                _ if frame.payload_is_cut => return Err(Stop::CutPayload(at)),
                _ => self.spool.write_all(&source[at..at + frame.len()])?,
            }
        }
        source.release(data);
        if self.pending.is_empty() { Ok(()) } else { Err(Stop::Damaged(self.at, Damage::CutShort)) }
    }

    pub fn finish(self) -> Result<Storage, OpenCause> {
        Ok(Storage::Mapped(self.spool.finish()?))
    }

    fn feed(&mut self, compressed: &[u8]) -> Result<(), Stop> {
        let mut input = InBuffer::around(compressed);
        loop {
            let held = self.pending.len();
            let result = self.decoder.run(&mut input, &mut OutBuffer::around_pos(&mut self.pending, held));
            let may_have_more = self.pending.len() == self.pending.capacity();
            self.write_whole_records()?;
            result.map_err(|_| Stop::Damaged(self.at, Damage::BadCompression))?;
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
                    break Err(Stop::Damaged(self.at, Damage::BadCompression));
                }
                Ok(frame) => whole += frame.len(),
                Err(Damage::CutShort) => break Ok(()),
                Err(damage) => break Err(Stop::Damaged(self.at, damage)),
            }
        };
        if self.spool.written() + whole as u64 > self.limit {
            return Err(Stop::Failed(OpenCause::ExpansionLimit(self.limit)));
        }
        self.spool.write_all(&self.pending[..whole])?;
        self.pending.drain(..whole);
        outcome
    }
}
