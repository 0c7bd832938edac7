//! One record, and its typed forms.

pub(crate) mod body;
pub(crate) mod branch;
pub(crate) mod counters;
pub(crate) mod frame;
pub(crate) mod misc;
mod parse;
pub(crate) mod sample;
pub(crate) mod sample_id;
pub(crate) mod side_band;
pub(crate) mod trace;

use std::fmt;

use crate::bytes::Cursor;
use crate::{Body, Damage, Misc, PerfData, RecordError, RecordType, Sample, SampleId};
use frame::Frame;

/// Where a record starts in its file. In a compressed recording, it counts the expanded records, and in a
/// `perf record --threads` folder those of all files before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RecordOffset(pub u64);

impl fmt::Display for RecordOffset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

/// A record, lent by its recording. Only its header has been read.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub(crate) file: &'a PerfData,
    pub(crate) offset: RecordOffset,
    pub(crate) frame: Frame<'a>,
}

impl<'a> Record<'a> {
    /// Where it starts; [`PerfData::record_at`] finds it there again.
    #[inline]
    pub fn offset(&self) -> RecordOffset {
        self.offset
    }

    /// Its type.
    #[inline]
    pub fn kind(&self) -> RecordType {
        self.frame.header.kind
    }

    /// Its CPU mode and flags.
    #[inline]
    pub fn misc(&self) -> Misc {
        self.frame.header.misc
    }

    /// Its bytes as recorded, with the header and without the payload.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.frame.bytes
    }

    /// The bytes that follow an AUXTRACE or TRACING_DATA record, as far as the recording has them.
    #[inline]
    pub fn payload(&self) -> &'a [u8] {
        self.frame.payload
    }

    /// Its own fields. The event, thread, time and CPU are in [`sample_id`](Self::sample_id).
    pub fn parse(&self) -> Result<Body<'a>, RecordError> {
        let body = match self.kind() {
            RecordType::SAMPLE => self.sample().map(Body::Sample),
            _ => parse::body(&self.frame, self.fields()),
        };
        body.map_err(|damage| self.error(damage))
    }

    /// The event, thread, time and CPU, from a sample's fields or from the end of another kernel record.
    /// A user record has none of them.
    pub fn sample_id(&self) -> Result<SampleId, RecordError> {
        if self.kind().is_user() {
            return Ok(SampleId::default());
        }
        let id = self.event().and_then(|event| {
            SampleId::parse(self.kind(), event, &self.file.events()[event].attr, self.fields())
        });
        id.map_err(|damage| self.error(damage))
    }

    /// The time of [`sample_id`](Self::sample_id) alone, or `None` if there is none or the record is bad.
    /// Records that describe the state before the recording have the time 0.
    #[inline]
    pub fn time(&self) -> Option<u64> {
        if self.kind().is_user() {
            return None;
        }
        let attr = &self.file.events()[self.event().ok()?].attr;
        sample_id::time(self.kind(), attr, self.fields().remaining_words())
    }

    /// What follows its header, for a type without a typed form.
    #[inline]
    pub fn fields(&self) -> Cursor<'a> {
        self.frame.body(self.file.byte_order())
    }

    #[inline]
    fn event(&self) -> Result<usize, Damage> {
        self.file.event_table().owner(self.kind(), self.fields().remaining_words())
    }

    fn sample(&self) -> Result<Sample<'a>, Damage> {
        let (table, event) = (self.file.event_table(), self.event()?);
        Sample::parse(&table.events[event].attr, table.has_branch_counters(event), self.fields())
    }

    fn error(&self, damage: Damage) -> RecordError {
        RecordError { offset: self.offset, damage }
    }
}

impl fmt::Debug for Record<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} record of {} bytes at {}", self.kind(), self.frame.len(), self.offset)
    }
}
