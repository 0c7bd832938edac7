//! Ranges of addresses that show an image.

use rperf_flow::{Address, FileOffset};

use crate::{BuildId, ImageId};

/// Whose addresses are meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CpuMode {
    /// A process's.
    User,
    /// The kernel's, which all threads share.
    Kernel,
    /// A guest's process's.
    GuestUser,
    /// A guest's kernel's.
    GuestKernel,
    /// A hypervisor's. Only overlays are found there.
    Other,
}

/// What an MMAP or MMAP2 record says.
#[derive(Clone, Copy, Debug)]
pub struct Mapping<'a> {
    /// The first address.
    pub start: Address,
    /// The size in bytes.
    pub length: u64,
    /// The place in the file that `start` shows.
    pub offset: FileOffset,
    /// The file's path, or a name such as `//anon`, without a closing NUL.
    pub path: &'a [u8],
    /// The file's build id, if the record has one.
    pub build_id: Option<BuildId>,
    /// Whether the memory can hold code.
    pub executable: bool,
}

/// A range of addresses that shows one part of one image. It is never empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Map {
    /// The first address.
    pub start: Address,
    /// The address after the last.
    pub end: Address,
    /// The place in the image that `start` shows. For anonymous memory and a kernel without code it equals `start`.
    pub offset: FileOffset,
    /// What is mapped.
    pub image: ImageId,
    /// Zero if the code is the image's own. Any other number stands for one way in which the kernel patched it.
    pub version: u32,
}

impl Map {
    pub(crate) fn new(start: Address, end: Address, offset: FileOffset, image: ImageId) -> Self {
        Self { start, end, offset, image, version: 0 }
    }

    /// Whether `address` lies in this range.
    pub fn contains(&self, address: Address) -> bool {
        (self.start..self.end).contains(&address)
    }

    /// The place in the image that `address` shows. perf prints this as `dsoff`.
    pub fn file_offset(&self, address: Address) -> FileOffset {
        self.offset.plus(address.since(self.start))
    }

    /// The part from `start` to `end`, unless that is empty.
    pub(crate) fn part(&self, start: Address, end: Address) -> Option<Self> {
        (start < end).then(|| Self { start, end, offset: self.file_offset(start), ..*self })
    }
}
