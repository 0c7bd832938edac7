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
//! Of their [`Options`](crate::Options), these passes heed `older_callers` and those that say how to run. All fail as
//! [`Recording::totals`](crate::Recording::totals) does.

mod calls;
mod counts;
mod thread;

pub use rperf_thread_stack::{Begin, Call, CallRecorder, Change, End, FunctionId, Instant, TimelineEvent};

pub use self::calls::{CallTree, Node, TimelinePart};
pub use self::counts::{BranchCount, CodeLocation, Counts, InstructionCount, RangeCount, has_branch_profile};
pub use self::thread::NamedThread;
pub use crate::recording::{Function, owner_of_cold_part};
