//! The changes of a thread's stack, and the calls that they pair up to.

use rperf_flow::{Address, BranchFlags, Context, Fault};

/// Stands for a function of one recording. Its number depends on the order of work, so no result may show it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FunctionId(pub u32);

/// A point in a thread's run. Neither part ever falls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Instant {
    /// Nanoseconds on perf's clock. A trace without that takes one for each instruction.
    pub time: u64,
    /// How many instructions the thread has run.
    pub instructions: u64,
}

/// How a function came to be on a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Begin {
    /// By a call.
    Call,
    /// By a jump to its first instruction.
    TailCall,
    /// By an interrupt, a system call or a signal.
    Interrupt,
    /// The thread came back to its stack, or into the window.
    Resumed,
    /// The trace came upon it in the middle: at its own start, after a gap, or by a jump.
    Found,
    /// Its code lies inside its caller's. It enters and leaves as often as the compiler has mixed the two.
    Inlined,
}

impl Begin {
    /// Whether the function was seen to begin.
    #[inline]
    pub fn is_call(self) -> bool {
        !matches!(self, Self::Resumed | Self::Found | Self::Inlined)
    }
}

/// How a function left a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum End {
    /// It returned.
    Return,
    /// It jumped to another.
    TailCall,
    /// An exception, a `longjmp` or an aborted transaction left it.
    Unwound,
    /// The thread moved to another stack.
    Suspended,
    /// Its trace was lost.
    Lost,
    /// The program, the trace or the window ended.
    Unfinished,
}

/// What has happened to a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    /// A function is now the newest of its stack.
    Enter {
        /// Which.
        function: FunctionId,
        /// How.
        begin: Begin,
        /// An address in the instruction that its caller is at, or [none](Address::NONE) for the oldest.
        call_site: Address,
    },
    /// The newest function has left.
    Leave(End),
    /// Its trace stops at this address, by a branch of this kind, such as a system call. The stack stays.
    /// Where the kernel is traced, a thread that leaves its CPU has neither.
    Pause(Address, BranchFlags),
    /// Its trace goes on.
    Resume,
    /// Its trace is lost after this address, which may be [none](Address::NONE). The functions that then prove
    /// gone leave when it is found.
    Gap(Fault, Address),
    /// It has written a value into the trace, as with PTWRITE.
    Write(u64),
}

/// A [`Change`] with its time and its thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TimelineEvent {
    /// Numbers the stacks from zero. Each thread has one; the idle thread and unknown ones have one in each stream.
    pub track: usize,
    /// Who ran.
    pub context: Context,
    /// When.
    pub at: Instant,
    /// The thread's cycles so far: its traced time, at the clock rates that the trace reports. Zero without those.
    pub cycles: u64,
    /// How many functions are on the stack, but for one that enters or leaves.
    pub depth: usize,
    /// What has happened.
    pub change: Change,
}

/// One stay of a function on a thread's stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Call {
    /// The function.
    pub function: FunctionId,
    /// Its thread.
    pub context: Context,
    /// See [`TimelineEvent::track`].
    pub track: usize,
    /// How many callers it is known to have.
    pub depth: usize,
    /// See [`Change::Enter`].
    pub call_site: Address,
    /// Before its first instruction.
    pub start: Instant,
    /// After its last.
    pub end: Instant,
    /// How it began.
    pub began: Begin,
    /// How it ended.
    pub ended: End,
    /// Whether trace was lost in between.
    pub has_gap: bool,
}

impl Call {
    /// Its nanoseconds, with those of its callees and those in which its thread was not traced.
    #[inline]
    pub fn duration(&self) -> u64 {
        self.end.time - self.start.time
    }

    /// Its instructions, with those of its callees.
    #[inline]
    pub fn instructions(&self) -> u64 {
        self.end.instructions - self.start.instructions
    }

    /// Whether the trace shows all of it.
    #[inline]
    pub fn is_whole(&self) -> bool {
        self.began.is_call()
            && matches!(self.ended, End::Return | End::TailCall | End::Unwound)
            && !self.has_gap
    }
}
