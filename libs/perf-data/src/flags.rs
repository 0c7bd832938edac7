//! The flag words of `perf_event_attr`. Bits without a name here are kept.

bitflags::bitflags! {
    /// The fields that an event's samples have.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct SampleType: u64 {
        /// The instruction pointer.
        const IP = 1 << 0;
        /// The process and thread.
        const TID = 1 << 1;
        /// The time.
        const TIME = 1 << 2;
        /// A data address or branch target.
        const ADDR = 1 << 3;
        /// Counter values.
        const READ = 1 << 4;
        /// The call chain.
        const CALLCHAIN = 1 << 5;
        /// The event's id.
        const ID = 1 << 6;
        /// The CPU.
        const CPU = 1 << 7;
        /// The number of events that the sample stands for.
        const PERIOD = 1 << 8;
        /// The id of the event before inheritance.
        const STREAM_ID = 1 << 9;
        /// Bytes whose meaning depends on the event.
        const RAW = 1 << 10;
        /// The latest branches.
        const BRANCH_STACK = 1 << 11;
        /// User-space registers.
        const REGS_USER = 1 << 12;
        /// A copy of the user stack.
        const STACK_USER = 1 << 13;
        /// A cost.
        const WEIGHT = 1 << 14;
        /// Where a memory access was served.
        const DATA_SRC = 1 << 15;
        /// The event's id, at a place that does not depend on the other fields.
        const IDENTIFIER = 1 << 16;
        /// Why a transaction aborted.
        const TRANSACTION = 1 << 17;
        /// Registers at the interrupt.
        const REGS_INTR = 1 << 18;
        /// The physical data address.
        const PHYS_ADDR = 1 << 19;
        /// A piece of trace.
        const AUX = 1 << 20;
        /// The control group.
        const CGROUP = 1 << 21;
        /// The size of the page at the data address.
        const DATA_PAGE_SIZE = 1 << 22;
        /// The size of the page at the instruction pointer.
        const CODE_PAGE_SIZE = 1 << 23;
        /// A cost in three parts.
        const WEIGHT_STRUCT = 1 << 24;
    }

    /// The layout of counter values.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct ReadFormat: u64 {
        /// How long the event was enabled.
        const TOTAL_TIME_ENABLED = 1 << 0;
        /// How long the event was counting.
        const TOTAL_TIME_RUNNING = 1 << 1;
        /// Each counter's id.
        const ID = 1 << 2;
        /// All counters of the group, not just one.
        const GROUP = 1 << 3;
        /// Each counter's number of lost samples.
        const LOST = 1 << 4;
    }

    /// Which branches a branch stack holds, and what it says of them.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct BranchSampleType: u64 {
        /// Branches in user space.
        const USER = 1 << 0;
        /// Branches in the kernel.
        const KERNEL = 1 << 1;
        /// Branches of every kind.
        const ANY = 1 << 3;
        /// The calls that have not returned.
        const CALL_STACK = 1 << 11;
        /// Prediction flags are not recorded.
        const NO_FLAGS = 1 << 14;
        /// Cycle counts are not recorded.
        const NO_CYCLES = 1 << 15;
        /// The hardware's index comes before the branches.
        const HW_INDEX = 1 << 17;
        /// A word of event counts for each branch follows the branches.
        const COUNTERS = 1 << 19;
    }

    /// An event's switches, at their little-endian positions.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct AttrFlags: u64 {
        /// Starts switched off.
        const DISABLED = 1 << 0;
        /// Follows child tasks.
        const INHERIT = 1 << 1;
        /// Leaves out user space.
        const EXCLUDE_USER = 1 << 4;
        /// Leaves out the kernel.
        const EXCLUDE_KERNEL = 1 << 5;
        /// Leaves out the hypervisor.
        const EXCLUDE_HV = 1 << 6;
        /// Reports executable mappings.
        const MMAP = 1 << 8;
        /// Reports thread names.
        const COMM = 1 << 9;
        /// The sample period is a frequency.
        const FREQ = 1 << 10;
        /// Starts at the next exec.
        const ENABLE_ON_EXEC = 1 << 12;
        /// Reports forks and exits.
        const TASK = 1 << 13;
        /// The two bits of [`Attr::precise_ip`](crate::Attr::precise_ip).
        const PRECISE_IP = 0b11 << 15;
        /// Reports data mappings.
        const MMAP_DATA = 1 << 17;
        /// Records other than samples end with a [`SampleId`](crate::SampleId).
        const SAMPLE_ID_ALL = 1 << 18;
        /// Leaves out the host.
        const EXCLUDE_HOST = 1 << 19;
        /// Leaves out guests.
        const EXCLUDE_GUEST = 1 << 20;
        /// Call chains have no kernel part.
        const EXCLUDE_CALLCHAIN_KERNEL = 1 << 21;
        /// Call chains have no user part.
        const EXCLUDE_CALLCHAIN_USER = 1 << 22;
        /// Mappings are reported as MMAP2.
        const MMAP2 = 1 << 23;
        /// Thread names say whether an exec set them.
        const COMM_EXEC = 1 << 24;
        /// Times come from the clock `clockid`.
        const USE_CLOCKID = 1 << 25;
        /// Reports context switches.
        const CONTEXT_SWITCH = 1 << 26;
        /// Reports kernel symbols.
        const KSYMBOL = 1 << 29;
        /// Samples go into the trace.
        const AUX_OUTPUT = 1 << 31;
        /// Reports changes to kernel code.
        const TEXT_POKE = 1 << 33;
        /// MMAP2 records carry build ids.
        const BUILD_ID = 1 << 34;
        /// The user part of a call chain comes in a later record.
        const DEFER_CALLCHAIN = 1 << 38;
        /// Reports those later records.
        const DEFER_OUTPUT = 1 << 39;
    }
}
