//! The call stacks and branch histories of traced threads, whatever the trace format.
//!
//! ```
//! use rperf_flow::{Address, Branch, BranchFlags};
//! use rperf_thread_stack::{CONTEXT_USER, CallStack};
//!
//! let mut stack = CallStack::new(Address(1 << 63), false);
//! let flags = BranchFlags::BRANCH | BranchFlags::CALL;
//! stack.take(&Branch { from: Address(0x1000), to: Address(0x2000), flags, length: 5, set: None }, |_, _| false);
//!
//! let mut chain = Vec::new();
//! stack.callchain(Address(0x2004), 16, &mut chain);
//! assert_eq!(chain, [CONTEXT_USER, 0x2004, 0x1005]);
//! ```
//!
//! That is one thread's [`CallStack`], which knows no [`Fact`] of its code. A whole trace takes three steps:
//!
//! 1. **Reduce**, on any thread. [`OpenCalls`] passes over the calls that return, and leaves a few [`StackOp`]s.
//! 2. **Join**, in order of time. The [`StackTracker`] gives each op to the stack of its thread. All rules are here.
//! 3. **Expand**, on any thread. A [`Replay`] goes through every call again, from the stacks that the join has
//!    found. It has no rules: it pushes and pops. A [`CallRecorder`] pairs what it tells into [`Call`]s.

mod branch_ring;
mod call;
mod call_path;
mod call_stack;
mod callchain;
mod cycles;
mod facts;
mod mirror;
mod open_calls;
mod owner;
mod parked;
mod recorder;
mod replay;
mod summary;
mod switch;
mod thread;
mod tracker;

pub use branch_ring::{BranchRing, History};
pub use call::{Begin, Call, Change, End, FunctionId, Instant, TimelineEvent};
pub use call_path::{CallEvent, CallPath, EventKind, FunctionRef, Run};
pub use call_stack::CallStack;
pub use callchain::{CONTEXT_KERNEL, CONTEXT_USER};
pub use facts::{CallKind, Fact, may_leave_frame};
pub use open_calls::{OpenCalls, SkipBudget, StepKind};
pub use owner::Owner;
pub use recorder::{CallRecorder, Remainder};
pub use replay::{ClockRate, Replay, Sink};
pub use summary::{StackOp, StackSummary};
pub use tracker::{OlderCallers, StackTracker, TracedMachine, TrackerConfig};
