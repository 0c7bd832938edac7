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
    /// The first record that was left out.
    pub damage: Option<RecordError>,
}

/// Why a record was not appended.
enum Stop {
    Damaged(Damage),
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
    if !search.any(|(_, frame)| frame.is_ok_and(|frame| frame.header.kind().is_compressed())) {
        return Ok(None);
    }
    let mut expander = Expander::new(&source[..data.start], source.len() as u64, order)?;
    let mut damage = expander.append(source, data.clone())?;
    if let Some(at) = expander.cut_payload {
        // The copy is cut short too, and reports that itself.
        expander.spool.write_all(&source[at..data.end])?;
        damage = damage.filter(|first| first.offset.0 != at as u64);
    }
    Ok(Some(Expanded { storage: expander.finish()?, damage }))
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
    /// Where the last record of the latest file starts, if it is good but lacks some of its payload.
    cut_payload: Option<usize>,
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
            cut_payload: None,
        })
    }

    /// Adds the good records that lie at `data` in one file. Tells the first bad one, by its offset in that file.
    pub fn append(&mut self, source: &Storage, data: Range<usize>) -> Result<Option<RecordError>, OpenCause> {
        let (mut sweep, mut first, mut last) = (Sweep::default(), None, 0);
        self.restart()?;
        for (at, frame) in Frames::new(&source[..data.end], data.start, self.order) {
            sweep.reach(source, at);
            last = at;
            match frame.map_err(Stop::Damaged).and_then(|frame| self.append_record(at, &frame)) {
                Ok(()) => {}
                Err(Stop::Damaged(damage)) => {
                    first.get_or_insert((at, damage));
                    // What is lost may be a part of the stream, without which the rest would expand to other bytes.
                    self.restart()?;
                }
                Err(Stop::Failed(cause)) => return Err(cause),
            }
        }
        source.release(data);
        let first = first.or((!self.pending.is_empty()).then_some((last, Damage::CutShort)));
        Ok(first.map(|(at, damage)| RecordError { offset: RecordOffset(at as u64), damage }))
    }

    fn restart(&mut self) -> io::Result<()> {
        self.pending.clear();
        self.decoder.reinit()
    }

    fn append_record(&mut self, at: usize, frame: &Frame<'_>) -> Result<(), Stop> {
        let mut body = frame.body(self.order);
        match frame.header.kind() {
            RecordType::COMPRESSED => self.feed(body.rest)?,
            RecordType::COMPRESSED2 => {
                self.feed(body.u64().and_then(|size| body.bytes(size)).map_err(Stop::Damaged)?)?
            }
            _ if frame.payload_is_cut() => self.cut_payload = Some(at),
            _ => [frame.bytes(), frame.payload()].iter().try_for_each(|part| self.spool.write_all(part))?,
        }
        Ok(())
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
                Ok(frame) if frame.header.kind().is_compressed() || frame.payload_is_cut() => {
                    break Err(Stop::Damaged(Damage::BadCompression));
                }
                Ok(frame) => whole += frame.len(),
                Err(Damage::CutShort) => break Ok(()),
                Err(damage) => break Err(Stop::Damaged(damage)),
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
