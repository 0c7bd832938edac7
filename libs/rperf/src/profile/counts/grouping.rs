//! What is counted apart.

use std::num::NonZeroU64;

use rperf_flow::Context;

use crate::profile::thread::NamedThread;
use crate::recording::Recording;

/// What is counted apart. By default, nothing is.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Grouping {
    /// The names of threads. Without `threads`, many short processes cost no more than one.
    pub names: bool,
    /// Threads.
    pub threads: bool,
    /// CPUs.
    pub cpus: bool,
    /// Periods of so many nanoseconds.
    pub time_quantum: Option<NonZeroU64>,
}

/// Whose counts some are, as far as the [`Grouping`] tells.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Group<'r> {
    /// Who ran.
    pub runner: NamedThread<'r>,
    /// Where, if that is known.
    pub cpu: Option<i32>,
    /// The start of the period.
    pub time: u64,
}

impl Grouping {
    /// That of the first period.
    pub(super) fn of(self, recording: &Recording, context: Context, cpu: i32) -> Group<'_> {
        let runner = NamedThread {
            thread: context.thread.filter(|_| self.threads),
            name: self.names.then(|| recording.comm(context)).flatten(),
        };
        Group { runner, cpu: (self.cpus && cpu >= 0).then_some(cpu), time: 0 }
    }

    /// The start of the period that holds a time.
    pub(super) fn period_of(self, nanoseconds: u64) -> u64 {
        self.time_quantum.map_or(0, |quantum| nanoseconds - nanoseconds % quantum)
    }
}
