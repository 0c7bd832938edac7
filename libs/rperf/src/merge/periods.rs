//! What one of a recording's own samples counts for.

use rperf_perf_data::{Body, Counter, Sample};

use super::batch::Recorded;
use crate::index::group_of;
use crate::recording::Recording;

impl Recording {
    /// The events that one of its own samples counts for, each by its index and with its period. That is the
    /// sample's event, unless it has counter values: as in perf, each counter that has moved then stands for itself.
    #[inline(always)]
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
