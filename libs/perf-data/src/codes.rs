//! The numbers that name record types and header features.

use std::fmt;

/// Gives an open set of numbers its known constants and their names.
macro_rules! named_codes {
    ($set:ident: $($(#[$doc:meta])* $name:ident = $code:literal,)*) => {
        impl $set {
            $($(#[$doc])* pub const $name: Self = Self($code);)*

            /// The name of the constant with this number, if there is one.
            pub fn name(self) -> Option<&'static str> {
                match self.0 {
                    $($code => Some(stringify!($name)),)*
                    _ => None,
                }
            }
        }

        impl fmt::Display for $set {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self.name() {
                    Some(name) => f.pad(name),
                    None => self.0.fmt(f),
                }
            }
        }
    };
}

/// The type of a record. The constants have the names that perf prints after `PERF_RECORD_`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RecordType(pub u32);

impl RecordType {
    /// Whether this type belongs to the recording tool and not to the kernel. Such records have no sample id.
    #[inline]
    pub fn is_user(self) -> bool {
        self >= Self::ATTR
    }

    #[inline]
    pub(crate) fn is_compressed(self) -> bool {
        matches!(self, Self::COMPRESSED | Self::COMPRESSED2)
    }
}

named_codes! { RecordType:
    /// A mapping.
    MMAP = 1,
    /// Records were dropped.
    LOST = 2,
    /// A thread's name.
    COMM = 3,
    /// A thread ended.
    EXIT = 4,
    /// Sampling was paused.
    THROTTLE = 5,
    /// Sampling was resumed.
    UNTHROTTLE = 6,
    /// A thread began.
    FORK = 7,
    /// Counter values.
    READ = 8,
    /// A sample.
    SAMPLE = 9,
    /// A mapping, with its file's identity.
    MMAP2 = 10,
    /// Trace was added to a buffer.
    AUX = 11,
    /// Tracing began.
    ITRACE_START = 12,
    /// Samples were dropped.
    LOST_SAMPLES = 13,
    /// A context switch of a traced thread.
    SWITCH = 14,
    /// A context switch on a traced CPU.
    SWITCH_CPU_WIDE = 15,
    /// A thread's namespaces.
    NAMESPACES = 16,
    /// A kernel symbol came or went.
    KSYMBOL = 17,
    /// A BPF program came or went.
    BPF_EVENT = 18,
    /// A control group's path.
    CGROUP = 19,
    /// Kernel code changed.
    TEXT_POKE = 20,
    /// The hardware's id for an event.
    AUX_OUTPUT_HW_ID = 21,
    /// The user part of earlier call chains.
    CALLCHAIN_DEFERRED = 22,
    /// An event, in a pipe.
    ATTR = 64,
    /// An obsolete event name.
    EVENT_TYPE = 65,
    /// Tracepoint formats, in a pipe.
    TRACING_DATA = 66,
    /// A file's build id.
    BUILD_ID = 67,
    /// Every buffer has been read once more.
    FINISHED_ROUND = 68,
    /// The buffer, CPU and thread of each id.
    ID_INDEX = 69,
    /// How the trace was configured.
    AUXTRACE_INFO = 70,
    /// Trace bytes.
    AUXTRACE = 71,
    /// Trace could not be recorded or decoded.
    AUXTRACE_ERROR = 72,
    /// The recorded threads.
    THREAD_MAP = 73,
    /// The recorded CPUs.
    CPU_MAP = 74,
    /// The settings of `perf stat`.
    STAT_CONFIG = 75,
    /// A count from `perf stat`.
    STAT = 76,
    /// The end of a `perf stat` interval.
    STAT_ROUND = 77,
    /// An event's name, unit, scale or CPUs.
    EVENT_UPDATE = 78,
    /// How hardware ticks relate to time.
    TIME_CONV = 79,
    /// A header feature, in a pipe.
    FEATURE = 80,
    /// A piece of a zstd stream of records.
    COMPRESSED = 81,
    /// The state before the recording has been described.
    FINISHED_INIT = 82,
    /// A padded piece of a zstd stream of records.
    COMPRESSED2 = 83,
    /// A BPF program's metadata.
    BPF_METADATA = 84,
    /// A CPU's scheduler statistics.
    SCHEDSTAT_CPU = 85,
    /// A scheduling domain's statistics.
    SCHEDSTAT_DOMAIN = 86,
}

/// An optional section of the header. The constants have the names of perf's `HEADER_` constants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Feature(pub u8);

named_codes! { Feature:
    /// Tracepoint formats.
    TRACING_DATA = 1,
    /// The build ids of files.
    BUILD_ID = 2,
    /// The machine's name.
    HOSTNAME = 3,
    /// The kernel's release.
    OSRELEASE = 4,
    /// perf's version.
    VERSION = 5,
    /// The architecture.
    ARCH = 6,
    /// The number of CPUs.
    NRCPUS = 7,
    /// The CPU's name.
    CPUDESC = 8,
    /// The CPU's model numbers.
    CPUID = 9,
    /// The amount of memory.
    TOTAL_MEM = 10,
    /// perf's command line.
    CMDLINE = 11,
    /// The events and their names.
    EVENT_DESC = 12,
    /// Cores and sockets.
    CPU_TOPOLOGY = 13,
    /// Memory nodes.
    NUMA_TOPOLOGY = 14,
    /// Marks a recording whose samples have branch stacks.
    BRANCH_STACK = 15,
    /// The names of event types.
    PMU_MAPPINGS = 16,
    /// Groups of events.
    GROUP_DESC = 17,
    /// Marks a recording with a trace, and lists its AUXTRACE records.
    AUXTRACE = 18,
    /// Marks a recording by `perf stat`.
    STAT = 19,
    /// CPU caches.
    CACHE = 20,
    /// The times of the first and last sample.
    SAMPLE_TIME = 21,
    /// Memory blocks.
    MEM_TOPOLOGY = 22,
    /// The clock's resolution.
    CLOCKID = 23,
    /// The layout of the recording's folder.
    DIR_FORMAT = 24,
    /// BPF programs.
    BPF_PROG_INFO = 25,
    /// The types of BPF programs.
    BPF_BTF = 26,
    /// How records are compressed.
    COMPRESSED = 27,
    /// What the CPU's counters can do.
    CPU_PMU_CAPS = 28,
    /// How the clock relates to the time of day.
    CLOCK_DATA = 29,
    /// The kinds of core.
    HYBRID_TOPOLOGY = 30,
    /// What other counters can do.
    PMU_CAPS = 31,
    /// Scheduling domains.
    CPU_DOMAIN_INFO = 32,
    /// The ELF machine and flags.
    E_MACHINE = 33,
    /// The size of a cache line.
    CLN_SIZE = 34,
}
