//! Records that carry or describe a hardware trace.

use zerocopy::{Immutable, IntoBytes};

use crate::Words;

/// The kernel added trace to a buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Aux {
    /// Where the trace starts in the buffer's stream, like [`Auxtrace::offset`].
    pub offset: u64,
    /// The length in bytes.
    pub size: u64,
    /// The constants here, and in bits 8 to 15 a format number that belongs to the PMU.
    pub flags: u64,
}

impl Aux {
    /// The buffer filled up, so trace after this is lost.
    pub const TRUNCATED: u64 = 1;
    /// The buffer is a ring that overwrites itself: a snapshot.
    pub const OVERWRITE: u64 = 2;
    /// The trace has gaps.
    pub const PARTIAL: u64 = 4;
    /// A sample collided with another.
    pub const COLLISION: u64 = 8;
}

/// A piece of one buffer's trace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Auxtrace<'a> {
    /// Where the piece starts in the buffer's stream.
    pub offset: u64,
    /// A value that the trace format defines, such as the TSC when the piece was copied.
    pub reference: u64,
    /// The buffer's index.
    pub buffer: u32,
    /// The traced thread, or -1.
    pub tid: i32,
    /// The traced CPU, or -1 if the buffer follows a thread.
    pub cpu: i32,
    /// The trace, with the zeros that pad it to a multiple of 8 bytes.
    pub trace: &'a [u8],
}

/// Trace could not be recorded or decoded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AuxtraceError<'a> {
    /// 1 for an instruction trace.
    pub kind: u32,
    /// The trace format's number for the error.
    pub code: u32,
    /// The CPU, or -1.
    pub cpu: i32,
    /// The process, or -1.
    pub pid: i32,
    /// The thread, or -1.
    pub tid: i32,
    /// The instruction pointer.
    pub ip: u64,
    /// The time in nanoseconds, or 0.
    pub time: u64,
    /// What went wrong, in at most 64 bytes.
    pub message: &'a [u8],
    /// The guest's machine pid and virtual CPU.
    pub guest: Option<(i32, i32)>,
}

/// Where the event with one id was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Immutable, IntoBytes)]
#[repr(C)]
pub struct IdIndexEntry {
    /// The id.
    pub id: u64,
    /// The index of its buffer, like [`Auxtrace::buffer`].
    pub buffer: u64,
    /// The CPU, or -1.
    pub cpu: i64,
    /// The thread, or -1.
    pub tid: i64,
}

/// Where each event was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IdIndex<'a>(pub(crate) Words<'a>);

impl<'a> IdIndex<'a> {
    /// One entry for each id.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = IdIndexEntry> + use<'a> {
        self.0.rows().map(|[id, buffer, cpu, tid]| IdIndexEntry {
            id,
            buffer,
            cpu: cpu.cast_signed(),
            tid: tid.cast_signed(),
        })
    }
}

impl<'a> From<&'a [IdIndexEntry]> for IdIndex<'a> {
    fn from(entries: &'a [IdIndexEntry]) -> Self {
        Self(Words::native(entries.as_bytes()))
    }
}
