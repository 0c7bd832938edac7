//! The part of a recording that a caller wants.

use std::ops::RangeInclusive;

/// The window that a caller looks through. An empty list keeps all.
///
/// [Profiles](crate::profile) show only what is inside. For samples it is a hint: trace is passed over where it holds
/// none of them and none of them depends on it, but others may still be yielded. What is passed over is not counted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Filter {
    /// CPUs.
    pub cpus: Vec<RangeInclusive<i32>>,
    /// Processes.
    pub pids: Vec<i32>,
    /// Threads.
    pub tids: Vec<i32>,
    /// The names of threads.
    pub comms: Vec<String>,
    /// Times, in nanoseconds.
    pub times: Vec<RangeInclusive<u64>>,
    /// Threads, each with times of its own in place of those.
    pub spans: Vec<(i32, RangeInclusive<u64>)>,
}

impl Filter {
    /// Whether it keeps all.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether it keeps a CPU. An unknown one, -1, may be any.
    pub fn keeps_cpu(&self, cpu: i32) -> bool {
        self.cpus.is_empty() || cpu == -1 || self.cpus.iter().any(|range| range.contains(&cpu))
    }

    /// Whether it keeps a thread.
    pub fn keeps_thread(&self, comm: &str, pid: i32, tid: i32) -> bool {
        (self.pids.is_empty() || self.pids.contains(&pid))
            && (self.tids.is_empty() || self.tids.contains(&tid))
            && (self.comms.is_empty() || self.comms.iter().any(|wanted| wanted == comm))
    }
}
