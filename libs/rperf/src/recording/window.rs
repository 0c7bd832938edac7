//! The times at which a filter keeps a thread.

use std::ops::Range;

use rperf_flow::Context;

use super::Recording;
use crate::error::Error;
use crate::request::Filter;
use crate::trace::Trace;

/// The times at which a [`Filter`] keeps one thread on one CPU.
#[derive(Debug, Default)]
pub struct Window(
    /// The nanoseconds at which it opens and closes, in turn. They rise, and one that closes it is not inside.
    pub(crate) Vec<u64>,
);

impl Window {
    /// For a thread on a CPU.
    pub fn of(recording: &Recording, filter: &Filter, cpu: i32, context: Context) -> Self {
        let (pid, tid) = recording.ids(context);
        if !(filter.keeps_cpu(cpu) && filter.keeps_thread(recording.comm(context).unwrap_or(":-1"), pid, tid))
        {
            return Self::default();
        }
        let mut times = match (&*filter.spans, &*filter.times) {
            ([], []) => vec![0..=u64::MAX],
            ([], times) => times.to_vec(),
            (spans, _) => spans.iter().filter(|span| span.0 == tid).map(|span| span.1.clone()).collect(),
        };
        times.sort_unstable_by_key(|range| *range.start());
        let mut edges = Vec::new();
        for (start, end) in times.iter().map(|range| (*range.start(), range.end().saturating_add(1))) {
            match edges.last_mut() {
                _ if end <= start => {}
                Some(last) if *last >= start => *last = end.max(*last),
                _ => edges.extend([start, end]),
            }
        }
        Self(edges)
    }

    /// The parts of `times` that lie inside, and last any time.
    pub fn clip(&self, times: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let parts =
            self.0.chunks_exact(2).map(move |open| open[0].max(times.start)..(open[1] - 1).min(times.end));
        parts.filter(|part| !part.is_empty())
    }

    /// Whether a time lies inside.
    pub fn contains(&self, time: u64) -> bool {
        self.0.partition_point(|&edge| edge <= time) % 2 == 1
    }
}

impl Recording {
    /// For a pass that goes by the trace's own clock.
    ///
    /// # Errors
    /// If the filter has times and the trace has none.
    pub fn check_times(&self, filter: &Filter) -> Result<(), Error> {
        if (filter.times.is_empty() && filter.spans.is_empty()) || self.trace().is_none_or(Trace::is_timed) {
            return Ok(());
        }
        Err(self.unusable("its trace has no times to choose from".to_owned()))
    }
}
