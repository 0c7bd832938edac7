//! Where and when a kernel record was made.

use super::layout::Layout;
use crate::{Damage, RecordType, Words};

/// Where and when a kernel record was made. The event's [`SampleType`](crate::SampleType) decides which fields there are.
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

impl SampleId {
    #[inline(always)]
    pub(crate) fn parse(
        kind: RecordType,
        event: usize,
        layout: &Layout,
        body: Words<'_>,
    ) -> Result<Self, Damage> {
        let is_sample = kind == RecordType::SAMPLE;
        let fields = if is_sample { &layout.head } else { &layout.trailer };
        let others = body.len().checked_sub(fields.words).ok_or(Damage::TooShort)?;
        let place = |index: Option<u8>| Some(usize::from(index?) + if is_sample { 0 } else { others });
        let (word, halves) = (|index| body.get(place(index)?), |index| body.halves(place(index)?));
        let thread = halves(fields.thread);
        Ok(Self {
            event,
            pid: thread.map(|[pid, _]| pid),
            tid: thread.map(|[_, tid]| tid),
            time: word(fields.time),
            cpu: halves(fields.cpu).map(|[cpu, _]| cpu),
            id: word(fields.id),
            stream_id: word(fields.stream_id),
        })
    }
}

#[inline(always)]
pub(super) fn time(kind: RecordType, layout: &Layout, body: Words<'_>) -> Option<u64> {
    match kind {
        RecordType::SAMPLE => body.get(layout.head.time?.into()),
        _ => body.get((body.len() + usize::from(layout.trailer.time?)).checked_sub(layout.trailer.words)?),
    }
}
