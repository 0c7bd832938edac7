//! Samples that carry counter values, as those of `perf record -e '{a,b}:S'` do.
//!
//! The values only grow, so what a sample stands for shows against the last one with the same counters.

use rperf_perf_data::{AttrFlags, PerfData, RecordOffset, Sample, SampleId};
use rustc_hash::FxHashMap;

#[derive(Debug, Default)]
pub(crate) struct Readings {
    /// By the id of the first counter, and the thread if each has counters of its own.
    latest: FxHashMap<(u64, Option<i32>), RecordOffset>,
    pub previous: FxHashMap<RecordOffset, RecordOffset>,
}

impl Readings {
    pub(super) fn note(&mut self, data: &PerfData, at: RecordOffset, id: &SampleId, sample: &Sample<'_>) {
        let Some(group) = group_of(sample) else { return };
        let thread = id.tid.filter(|_| data.events()[id.event].attr.flags.contains(AttrFlags::INHERIT));
        self.previous.extend(self.latest.insert((group, thread), at).map(|previous| (at, previous)));
    }
}

#[inline]
pub(crate) fn group_of(sample: &Sample<'_>) -> Option<u64> {
    sample.counters.iter().next()?.id
}
