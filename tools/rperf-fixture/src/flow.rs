//! What ran: the common result of a simulation and of the reference decoder.

use rperf_flow::Address;

/// All that a trace shows of an execution.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Flow {
    /// The address of every instruction that ran, in order.
    pub instructions: Vec<Address>,
    /// Every taken branch, and every start and end of the trace, in order.
    pub branches: Vec<Branch>,
}

/// A taken branch, or an edge of the trace. A side that the trace does not show is [`Address::NONE`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Branch {
    /// What happened.
    pub kind: BranchKind,
    /// The branch instruction. For an asynchronous event, the instruction that did not run.
    pub from: Address,
    /// The next instruction.
    pub to: Address,
    /// How many of [`Flow::instructions`] have run, the branch instruction included.
    pub executed: usize,
}

/// Why the flow left the straight line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BranchKind {
    /// A conditional jump that was taken.
    Conditional,
    /// A direct or indirect near jump.
    Jump,
    /// A direct or indirect near call.
    Call,
    /// A near return.
    Return,
    /// A far transfer, such as a system call, with both sides traced.
    Far,
    /// An asynchronous event with both sides traced.
    Interrupt,
    /// Tracing started, or resumed after an overflow.
    Start,
    /// An instruction, such as a system call, left the traced code.
    End,
    /// An asynchronous event left the traced code.
    AsyncEnd,
    /// Packets were lost. Neither side is known.
    Overflow,
}

impl Flow {
    pub(crate) fn branch(&mut self, kind: BranchKind, from: Address, to: Address) {
        self.branches.push(Branch { kind, from, to, executed: self.instructions.len() });
    }
}
