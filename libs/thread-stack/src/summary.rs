//! What a stretch of trace is reduced to.

use std::ops::Range;
use std::sync::Arc;

use rperf_flow::{Address, Branch, Fault, Graph, Step};

use crate::{CallPath, History, Run};

/// Something that the stacks of a thread must be told, in its turn.
#[derive(Clone, Debug)]
pub enum StackOp {
    /// The run with this index. It closes no frame, and an op follows for each call that it leaves open.
    Run(u32),
    /// The last run has left a plain call open, which will return to this address.
    Open(Address),
    /// A branch that no run holds, as it [can change the stack](crate::CallStack::needs) in some other way.
    Branch(Branch),
    /// So much has run that an earlier load of the stack pointer was no switch.
    NoLanding,
    /// An indirect jump that counts only if the stack pointer has just been loaded.
    Landing(Branch),
    /// The call of a [retpoline](crate::CallKind::Retpoline).
    Retpoline,
    /// See [`StackHints`](rperf_flow::StackHints::LOADS_STACK_POINTER).
    LoadStackPointer,
    /// See [`StackHints`](rperf_flow::StackHints::SAVES_STACK_POINTER).
    SaveStackPointer,
    /// A transaction begins.
    Transaction,
    /// The flow was lost after this address.
    Lost(Fault, Address),
    /// A synchronisation point. If the flow was lost, it was found at this address, without a trace start.
    Found(Address),
    /// The thread has written this value into the trace.
    Write(u64),
    /// The CPU's clock rate, in kilohertz.
    Frequency(u32),
    /// The stream begins another trace.
    Restart,
    /// These of the history's branches, for the branch ring.
    History(Range<u32>),
    /// A trace start, for the ring to [join](crate::BranchRing::join).
    Join(Branch),
}

/// What the ops of a stretch refer to.
#[derive(Debug, Default)]
pub struct StackSummary {
    /// For the branch rings.
    pub history: History,
    /// There are some only if they are to be replayed, or have steps.
    pub runs: Vec<Run>,
    /// The calls inside the runs, if they are to be replayed.
    pub path: Arc<CallPath>,
    /// The code of the runs, once a gap has left a place that a thread may come back to.
    pub steps: Vec<Step>,
    /// The graph of those.
    pub graph: Option<Arc<Graph>>,
}
