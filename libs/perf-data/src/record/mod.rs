//! One record, and its typed forms.

pub(crate) mod body;
pub(crate) mod branch;
pub(crate) mod counters;
pub(crate) mod frame;
pub(crate) mod layout;
pub(crate) mod misc;
mod parse;
pub(crate) mod sample;
pub(crate) mod sample_id;
pub(crate) mod side_band;
pub(crate) mod trace;

use std::fmt;

use crate::bytes::Cursor;
use crate::{Body, Damage, Misc, PerfData, RecordError, RecordType, Sample, SampleId, Switch};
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
        self.frame.header.kind()
    }

    /// Its CPU mode and flags.
    #[inline]
    pub fn misc(&self) -> Misc {
        self.frame.header.misc()
    }

    /// Its bytes as recorded, with the header and without the payload.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.frame.bytes()
    }

    /// The bytes that follow an AUXTRACE or TRACING_DATA record, as far as the recording has them.
    #[inline]
    pub fn payload(&self) -> &'a [u8] {
        self.frame.payload()
    }

    /// Its own fields. The event, thread, time and CPU are in [`sample_id`](Self::sample_id).
    pub fn parse(&self) -> Result<Body<'a>, RecordError> {
        match self.kind() {
            RecordType::SAMPLE => self.sample().map(Body::Sample),
            _ => parse::body(&self.frame, self.fields()).map_err(|damage| self.error(damage)),
        }
    }

    /// What [`parse`](Self::parse) makes of a record that is known to be a sample, at less cost.
    #[inline(always)]
    pub fn sample(&self) -> Result<Sample<'a>, RecordError> {
        let (table, event) = (self.file.event_table(), self.event().map_err(|damage| self.error(damage))?);
        let (attr, layout) = (&table.events[event].attr, &table.layouts[event]);
        // Each way makes the large result in place.
        if layout.has_tail {
            return Sample::parse(attr, layout, self.fields()).map_err(|damage| self.error(damage));
        }
        match Sample::parse_head(attr, layout, &mut self.fields()) {
            Ok(sample) => Ok(sample),
            Err(damage) => Err(self.error(damage)),
        }
    }

    /// The same for a record that is known to be a context switch.
    #[inline]
    pub fn switch(&self) -> Result<Switch, RecordError> {
        parse::switch(&self.frame, self.fields()).map_err(|damage| self.error(damage))
    }

    /// The event, thread, time and CPU, from a sample's fields or from the end of another kernel record.
    /// A user record has none of them.
    #[inline(always)]
    pub fn sample_id(&self) -> Result<SampleId, RecordError> {
        if self.kind().is_user() {
            return Ok(SampleId::default());
        }
        let event = self.event().map_err(|damage| self.error(damage))?;
        let layout = &self.file.event_table().layouts[event];
        SampleId::parse(self.kind(), event, layout, self.fields().remaining_words())
            .map_err(|damage| self.error(damage))
    }

    /// The time of [`sample_id`](Self::sample_id) alone, or `None` if there is none or the record is bad.
    /// Records that describe the state before the recording have the time 0.
    #[inline(always)]
    pub fn time(&self) -> Option<u64> {
        if self.kind().is_user() {
            return None;
        }
        let layout = &self.file.event_table().layouts[self.event().ok()?];
        sample_id::time(self.kind(), layout, self.fields().remaining_words())
    }

    /// What follows its header, for a type without a typed form.
    #[inline]
    pub fn fields(&self) -> Cursor<'a> {
        self.frame.body(self.file.byte_order())
    }

    #[inline(always)]
    fn event(&self) -> Result<usize, Damage> {
        self.file.event_table().owner(self.kind(), self.fields().remaining_words())
    }

    #[inline]
    fn error(&self, damage: Damage) -> RecordError {
        RecordError { offset: self.offset, damage }
    }
}

impl fmt::Debug for Record<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} record of {} bytes at {}", self.kind(), self.frame.len(), self.offset)
    }
}
