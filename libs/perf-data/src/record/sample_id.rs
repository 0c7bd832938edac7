//! Where and when a kernel record was made.

use crate::bytes::Cursor;
use crate::{Attr, AttrFlags, Damage, RecordType, SampleType, Words};

/// Where and when a kernel record was made. The event's [`SampleType`] decides which fields there are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SampleId {
    /// The event's index in [`PerfData::events`](crate::PerfData::events).
    pub event: usize,
    /// The process.
    pub pid: Option<i32>,
    /// The thread.
    pub tid: Option<i32>,
    /// The time in nanoseconds.
    pub time: Option<u64>,
    /// The CPU. Records that perf makes up may have -1.
    pub cpu: Option<i32>,
    /// One of the event's ids, or 0 in a record that perf made up.
    pub id: Option<u64>,
    /// The id of the event before inheritance.
    pub stream_id: Option<u64>,
}

/// The fields that follow the time at the end of a record.
const AFTER_TIME: SampleType =
    SampleType::ID.union(SampleType::STREAM_ID).union(SampleType::CPU).union(SampleType::IDENTIFIER);

/// The size of the sample id that ends an event's records other than samples.
pub(crate) fn trailer_size(attr: &Attr) -> usize {
    let words = attr.sample_type.words_for(SampleType::TID | SampleType::TIME | AFTER_TIME);
    if attr.flags.contains(AttrFlags::SAMPLE_ID_ALL) { 8 * words } else { 0 }
}

impl SampleId {
    pub(crate) fn parse(
        kind: RecordType,
        event: usize,
        attr: &Attr,
        mut fields: Cursor<'_>,
    ) -> Result<Self, Damage> {
        let has = |field| attr.sample_type.contains(field);
        let is_sample = kind == RecordType::SAMPLE;
        let mut found = Self { event, ..Self::default() };
        if is_sample {
            found.id = fields.u64_if(has(SampleType::IDENTIFIER))?;
            fields.u64_if(has(SampleType::IP))?;
        } else if attr.flags.contains(AttrFlags::SAMPLE_ID_ALL) {
            fields.bytes(fields.rest.len().saturating_sub(trailer_size(attr)) as u64)?;
        } else {
            return Ok(found);
        }
        if has(SampleType::TID) {
            (found.pid, found.tid) = (Some(fields.i32()?), Some(fields.i32()?));
        }
        found.time = fields.u64_if(has(SampleType::TIME))?;
        fields.u64_if(is_sample && has(SampleType::ADDR))?;
        found.id = fields.u64_if(has(SampleType::ID))?.or(found.id);
        found.stream_id = fields.u64_if(has(SampleType::STREAM_ID))?;
        if has(SampleType::CPU) {
            found.cpu = Some(fields.i32()?);
            fields.u32()?;
        }
        found.id = fields.u64_if(!is_sample && has(SampleType::IDENTIFIER))?.or(found.id);
        Ok(found)
    }
}

#[inline]
pub(super) fn time(kind: RecordType, attr: &Attr, body: Words<'_>) -> Option<u64> {
    let fields = attr.sample_type;
    if !fields.contains(SampleType::TIME) {
        None
    } else if kind == RecordType::SAMPLE {
        body.get(fields.words_for(SampleType::IDENTIFIER | SampleType::IP | SampleType::TID))
    } else if attr.flags.contains(AttrFlags::SAMPLE_ID_ALL) {
        body.get(body.len().checked_sub(1 + fields.words_for(AFTER_TIME))?)
    } else {
        None
    }
}
