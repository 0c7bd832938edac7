//! Records about threads, mappings and kernel code.

/// A file or anonymous memory was mapped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mmap<'a> {
    /// The process, or -1 for the kernel.
    pub pid: i32,
    /// The thread.
    pub tid: i32,
    /// The first address.
    pub address: u64,
    /// The length in bytes.
    pub len: u64,
    /// The offset in the file of the first address.
    pub file_offset: u64,
    /// The file's path, or a name such as `[vdso]`.
    pub path: &'a [u8],
    /// Whether the memory is not executable.
    pub is_data: bool,
    /// What MMAP2 adds to MMAP.
    pub details: Option<MmapDetails<'a>>,
}

/// What an MMAP2 record adds to an MMAP record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MmapDetails<'a> {
    /// Which file it is.
    pub file: FileIdentity<'a>,
    /// The `PROT_` bits of `mmap(2)`.
    pub protection: u32,
    /// The `MAP_` bits of `mmap(2)`.
    pub flags: u32,
}

/// How an MMAP2 record identifies its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileIdentity<'a> {
    /// By its place in a file system.
    Inode {
        /// The device's major number.
        major: u32,
        /// The device's minor number.
        minor: u32,
        /// The inode's number.
        inode: u64,
        /// The inode's generation.
        generation: u64,
    },
    /// By its build id, of at most 20 bytes.
    BuildId(&'a [u8]),
}

impl<'a> Mmap<'a> {
    /// The file's build id, if the record has one.
    pub fn build_id(&self) -> Option<&'a [u8]> {
        match self.details?.file {
            FileIdentity::BuildId(id) if !id.is_empty() => Some(id),
            _ => None,
        }
    }
}

/// A thread got a name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Comm<'a> {
    /// The process.
    pub pid: i32,
    /// The thread.
    pub tid: i32,
    /// The new name.
    pub name: &'a [u8],
    /// Whether an exec set it.
    pub is_exec: bool,
}

/// A thread began or ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Task {
    /// The process.
    pub pid: i32,
    /// The parent's process.
    pub parent_pid: i32,
    /// The thread.
    pub tid: i32,
    /// The parent thread.
    pub parent_tid: i32,
    /// The time in nanoseconds.
    pub time: u64,
    /// Marks a fork that perf made up for a running thread, which must not inherit its parent's mappings.
    pub is_exec: bool,
}

/// The thread of the record's [`SampleId`](crate::SampleId) got or left a CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Switch {
    /// Whether it left.
    pub is_out: bool,
    /// Whether it left while it could still run.
    pub is_preempted: bool,
    /// In SWITCH_CPU_WIDE, the pid and tid of the thread that runs next, or that ran before.
    pub other: Option<(i32, i32)>,
}

/// The kernel paused or resumed an event that samples too often.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Throttle {
    /// The time in nanoseconds.
    pub time: u64,
    /// The id of the event.
    pub id: u64,
    /// The id of the event before inheritance.
    pub stream_id: u64,
}

/// Kernel code outside the kernel's image and modules came or went.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ksymbol<'a> {
    /// The first address.
    pub address: u64,
    /// The length in bytes.
    pub len: u32,
    /// 1 for a BPF program, 2 for a trampoline or other out-of-line code.
    pub kind: u16,
    /// Bit 0 is set if the symbol went.
    pub flags: u16,
    /// The symbol's name.
    pub name: &'a [u8],
}

/// The kernel changed its own code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TextPoke<'a> {
    /// The first changed address.
    pub address: u64,
    /// The bytes before.
    pub old: &'a [u8],
    /// The bytes after.
    pub new: &'a [u8],
}
