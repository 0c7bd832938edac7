//! A sample that was made from a trace.

mod pebs;
pub(crate) mod raw_data;
mod spe;
pub(crate) mod synthetic;

pub use self::pebs::Pebs;
pub(crate) use self::spe::Core;
pub use self::spe::{MemoryEvent, Spe};
pub use self::synthetic::SyntheticEvents;
use rperf_flow::{Address, Branch, BranchFlags, Context, Fault, InstructionSet, Notice, TraceOffset};

/// What a [`Sample`] tells of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SampleKind {
    /// A taken branch, a trace start or a trace end.
    Branch,
    /// An instruction that ran.
    Instruction {
        /// The instructions since the last such sample of this stream.
        period: u64,
    },
    /// An instruction that ran, weighted by time.
    Cycles {
        /// The cycles since the last such sample of this stream.
        period: u64,
    },
    /// An operation on memory that Arm SPE has sampled. Its `addr` is that of its data. [`Spe`] reads the rest.
    Memory {
        /// What it is a sample of. One operation can give several.
        event: MemoryEvent,
        /// The sampled operations that it stands for.
        period: u64,
    },
    /// Something beside the flow.
    Notice(Notice),
    /// A sample of one of the recording's own events that came inside the trace. Its `addr` is that of its data.
    /// [`Pebs`](crate::Pebs) reads the rest.
    Pebs {
        /// The event's index.
        event: u32,
        /// Whether its registers are 32 bits wide.
        is_32_bit: bool,
    },
    /// An Intel PT synchronisation point.
    Psb {
        /// Where it lies in its stream.
        offset: TraceOffset,
    },
    /// The CPU's clock rate, at the start and after each change.
    Cbr {
        /// Core clock cycles for each bus clock cycle.
        ratio: u8,
        /// The ratio at the CPU's nominal rate.
        nominal_ratio: u8,
        /// The core's clock rate.
        kilohertz: u32,
    },
    /// Decoding has come to about here. Only [on request](crate::Options::offsets).
    Offset {
        /// An index into [`Trace::streams`](crate::Trace::streams).
        stream: u32,
        /// The place in that stream.
        offset: TraceOffset,
    },
    /// Its thread has run some more instructions. Only [on request](crate::Options::progress), and then there is one
    /// right before each branch sample. Their sum so far places that on the [timeline](crate::profile::Instant).
    Progress {
        /// An index into [`Trace::streams`](crate::Trace::streams).
        stream: u32,
        /// How many.
        instructions: u32,
    },
    /// Trace was lost after `ip`. As in perf, each missing file gives at most two of these.
    Error(Fault),
}

/// A sample that was made from a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sample {
    /// What it tells of.
    pub kind: SampleKind,
    /// Nanoseconds on perf's clock, or 0 if the trace [has no such time](crate::Trace::is_timed).
    pub time: u64,
    /// Who ran. [`Recording`](crate::Recording) turns it into names, mappings and symbols.
    pub context: Context,
    /// The instruction's address; none at a trace start.
    pub ip: Address,
    /// The target, if a branch was taken and its target traced.
    pub addr: Address,
    /// The CPU, or -1.
    pub cpu: i32,
    /// The kind of branch at `ip`, also if it was not taken. Only branch stacks and Arm SPE tell predictions.
    pub flags: BranchFlags,
    /// The length of the instruction at `ip`, or 0 if none ran.
    pub length: u8,
    /// How the code at `ip` is read. An Arm trace always tells; another may not.
    pub set: Option<InstructionSet>,
    /// How many branches a branch sample stands for. Only Arm SPE leaves any out.
    pub(crate) branch_period: u32,
}

impl Sample {
    /// How many of its event it stands for. That of a PEBS sample is its event's.
    #[inline]
    pub fn period(&self) -> Option<u64> {
        match self.kind {
            SampleKind::Instruction { period }
            | SampleKind::Cycles { period }
            | SampleKind::Memory { period, .. } => Some(period),
            SampleKind::Branch => Some(self.branch_period.into()),
            SampleKind::Pebs { .. } => None,
            _ => Some(1),
        }
    }

    /// The same sample at another branch or instruction.
    #[must_use]
    #[inline(always)]
    pub fn at(self, Branch { from: ip, to: addr, flags, length, set }: Branch) -> Self {
        Self { ip, addr, flags: flags - BranchFlags::PREDICTION, length, set, ..self }
    }

    /// A branch sample that tells nothing but its CPU.
    #[inline]
    pub(crate) fn blank(cpu: i32) -> Self {
        let (ip, addr, flags) = (Address::NONE, Address::NONE, BranchFlags::empty());
        Self {
            kind: SampleKind::Branch,
            time: 0,
            context: Context::default(),
            ip,
            addr,
            cpu,
            flags,
            length: 0,
            set: None,
            branch_period: 1,
        }
    }
}
