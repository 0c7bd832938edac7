//! A change of control flow, described as perf describes it.

use crate::{Address, InstructionSet};

bitflags::bitflags! {
    /// What kind of branch a sample shows. The values are those of perf's `PERF_IP_FLAG_*`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct BranchFlags: u32 {
        /// Set on every branch whose kind is known.
        const BRANCH = 1 << 0;
        /// A call, or an entry to the kernel.
        const CALL = 1 << 1;
        /// A return, from a function or from the kernel.
        const RETURN = 1 << 2;
        /// The branch had a condition.
        const CONDITIONAL = 1 << 3;
        /// A system call or its return.
        const SYSCALL = 1 << 4;
        /// No instruction asked for it.
        const ASYNC = 1 << 5;
        /// An interrupt, an exception or the return from one.
        const INTERRUPT = 1 << 6;
        /// A transaction was aborted.
        const TX_ABORT = 1 << 7;
        /// Tracing starts at the target.
        const TRACE_BEGIN = 1 << 8;
        /// Tracing stops at the source.
        const TRACE_END = 1 << 9;
        /// It happened inside a transaction.
        const IN_TX = 1 << 10;
        /// An entry to a virtual machine.
        const VM_ENTRY = 1 << 11;
        /// An exit from a virtual machine.
        const VM_EXIT = 1 << 12;
        /// Interrupts were disabled before it.
        const INTERRUPTS_DISABLED = 1 << 13;
        /// It enabled or disabled interrupts.
        const INTERRUPTS_TOGGLE = 1 << 14;
        /// The CPU had predicted something else.
        const MISPREDICTED = 1 << 15;
        /// Its condition failed. Only Arm SPE has samples of such branches.
        const NOT_TAKEN = 1 << 16;
        /// The CPU had predicted it. perf has no such flag.
        const PREDICTED = 1 << 17;
    }
}

impl BranchFlags {
    /// A trace that tells predictions sets one of these on each branch, even on one of unknown kind.
    pub const PREDICTION: Self = Self::PREDICTED.union(Self::MISPREDICTED);

    /// The flags that tell of the CPU's state, not of the kind of branch.
    pub const STATE: Self = Self::IN_TX.union(Self::INTERRUPTS_DISABLED).union(Self::INTERRUPTS_TOGGLE);

    /// Whether the program's own code took this branch while it was traced: no trace start or end,
    /// interrupt, system call or return from one.
    pub const fn is_ordinary(self) -> bool {
        let ordinary = Self::BRANCH.union(Self::CALL).union(Self::RETURN).union(Self::CONDITIONAL);
        self.contains(Self::BRANCH) && ordinary.union(Self::STATE).union(Self::PREDICTION).contains(self)
    }
}

/// One taken branch, trace start or trace end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Branch {
    /// The source, or [`Address::NONE`] at a trace start.
    pub from: Address,
    /// The target, or [`Address::NONE`] if it was not traced.
    pub to: Address,
    /// Its kind.
    pub flags: BranchFlags,
    /// The length of the instruction at `from` that took it, or 0 if none ran there.
    pub length: u8,
    /// How the code at `from` is read. Arm decoders tell, as one file can hold both A32 and T32.
    pub set: Option<InstructionSet>,
}
