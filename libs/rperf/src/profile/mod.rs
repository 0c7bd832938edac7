//! Exact profiles: every instruction, branch and call of a trace is counted, with no sampling period.
//!
//! ```
//! use rperf::{Itrace, Options, Recording, Source};
//!
//! let mut source = Source::new("demo/perf.data");
//! source.search.symfs = Some("demo/root".into());
//! let recording = Recording::open(&source)?;
//! let (tree, totals) = recording.call_tree(&Options::new(Itrace::default()), false)?;
//! assert_eq!(tree.nodes.iter().map(|node| node.instructions).sum::<u64>(), totals.instructions);
//! assert!(tree.functions.iter().any(|function| function.name == Some("main")));
//! # Ok::<(), rperf::Error>(())
//! ```
//!
//! Of their [`Options`](crate::Options), these passes heed `filter`, `older_callers`, `inlined`, `merges_threads` and those that say how
//! to run. A window has the true stacks at its start. The totals are those of all trace that was decoded, and all fail
//! as [`Recording::totals`](crate::Recording::totals) does.

mod calls;
mod counts;
mod schedule;
mod tail;
mod thread;

pub use rperf_thread_stack::{
    Begin, Call, CallRecorder, Change, ClockRate, End, FunctionId, Instant, Owner, TimelineEvent,
};

pub use self::calls::{CallTree, Histogram, Latencies, Latency, Node, TimelinePart};
pub use self::counts::{
    BranchCount, CodeLocation, Counts, Group, Grouping, InstructionCount, RangeCount, has_branch_profile,
};
pub use self::schedule::{OffCpu, Schedule, TimeSlice};
pub use self::tail::{Ending, Tail, TailOptions, WildJump};
pub use self::thread::NamedThread;
pub use crate::recording::{Function, Window, owner_of_cold_part};
