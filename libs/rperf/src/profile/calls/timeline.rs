//! The changes of each thread's call stack, in order of time.

use rperf_flow::{Address, Context};
use rperf_thread_stack::{ClockRate, FunctionId, FunctionRef, Replay, Sink, TimelineEvent};

use crate::recording::Facts;

/// The changes of a while. A function that enters in one part may leave in a later one.
pub struct TimelinePart<'a> {
    pub(super) replay: &'a Replay,
    pub(super) facts: &'a Facts<'a>,
}

impl TimelinePart<'_> {
    /// About how many changes it has.
    pub fn weight(&self) -> usize {
        self.replay.weight()
    }

    /// The changes of the CPUs' clock rates, in or outside the window.
    pub fn clock_rates(&self) -> &[ClockRate] {
        &self.replay.clock_rates
    }

    /// The new tracks whose [owner](crate::profile::Owner) is a stream, each with the index of that.
    pub fn stream_tracks(&self) -> &[(usize, usize)] {
        &self.replay.stream_tracks
    }

    /// Calls `visit` for each change. Those of one thread come in order.
    #[inline]
    pub fn for_each(&self, visit: impl FnMut(TimelineEvent)) {
        self.replay.play(&mut Visitor(self.facts, visit));
    }
}

struct Visitor<'a, F>(&'a Facts<'a>, F);

impl<F: FnMut(TimelineEvent)> Sink for Visitor<'_, F> {
    type Node = ();

    fn function(&mut self, context: Context, address: Address) -> FunctionRef {
        self.0.function(context, address)
    }

    fn inlined(&mut self, context: Context, address: Address, functions: &mut Vec<FunctionId>) {
        self.0.inlined(context, address, functions)
    }

    fn root(&mut self, _: Context) {}

    fn node(&mut self, (): (), _: FunctionId) {}

    #[inline(always)]
    fn change(&mut self, (): (), event: TimelineEvent) {
        self.1(event);
    }
}
