//! Samples that carry counter values, as those of `perf record -e '{a,b}:S'` do.
//!
//! The values only grow, so what a sample stands for shows against the last one with the same counters.

use rperf_perf_data::{AttrFlags, Body, Counter, PerfData, RecordOffset, Sample, SampleId};
use rustc_hash::FxHashMap;

use crate::{Recorded, Recording};

#[derive(Debug, Default)]
pub(super) struct Readings {
    /// By the id of the first counter, and the thread if each has counters of its own.
    latest: FxHashMap<(u64, Option<i32>), RecordOffset>,
    previous: FxHashMap<RecordOffset, RecordOffset>,
}

impl Readings {
    pub(super) fn note(&mut self, data: &PerfData, at: RecordOffset, id: &SampleId, sample: &Sample<'_>) {
        let Some(group) = group_of(sample) else { return };
        let thread = id.tid.filter(|_| data.events()[id.event].attr.flags.contains(AttrFlags::INHERIT));
        self.previous.extend(self.latest.insert((group, thread), at).map(|previous| (at, previous)));
    }
}

fn group_of(sample: &Sample<'_>) -> Option<u64> {
    sample.counters.iter().next()?.id
}

impl Recording {
    /// The events that one of its own samples counts for, each by its index and with its period. That is the
    /// sample's event, unless it has counter values: as in perf, each counter that has moved then stands for itself.
    pub fn periods<'a>(
        &'a self,
        recorded: &Recorded<'_>,
        sample: &Sample<'a>,
    ) -> impl Iterator<Item = (usize, u64)> + use<'a> {
        let data = self.perf_data().filter(|_| group_of(sample).is_some());
        let previous = data.and_then(|data| {
            let offset = self.side_band.readings.previous.get(&recorded.record.offset())?;
            let Body::Sample(previous) = data.record_at(*offset).ok()?.parse().ok()? else { return None };
            Some(previous.counters)
        });
        let mut before = previous.unwrap_or_default().iter();
        let moved = sample.counters.iter().filter_map(move |Counter { value, id, .. }| {
            let period = value.wrapping_sub(before.next().map_or(0, |counter| counter.value));
            Some((data?.event_index(id?)?, period)).filter(|_| period != 0)
        });
        data.is_none().then_some((recorded.id.event, sample.period)).into_iter().chain(moved)
    }
}
