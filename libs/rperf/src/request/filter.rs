//! The part of a recording that a caller wants.

use std::ops::RangeInclusive;

/// The samples that a caller will keep. An empty list keeps all.
///
/// It is a hint: trace is passed over where it holds none of them and none of them depends on it, but other
/// samples may still be yielded. What is passed over is not counted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Filter {
    /// CPUs.
    pub cpus: Vec<RangeInclusive<i32>>,
    /// Processes.
    pub pids: Vec<i32>,
    /// Threads.
    pub tids: Vec<i32>,
    /// Times, in nanoseconds.
    pub times: Vec<RangeInclusive<u64>>,
}
