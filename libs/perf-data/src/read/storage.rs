//! Holds a recording's bytes as one slice.

use std::fs::File;
use std::io::Read;
use std::ops::{Deref, Range};

use rperf_files::MappedFile;

use super::header;
use crate::OpenCause;

pub(super) enum Storage {
    Mapped(MappedFile),
    Owned(Vec<u8>),
}

impl Storage {
    pub fn read(file: File) -> Result<Self, OpenCause> {
        if MappedFile::can_map(&file) { Ok(Self::Mapped(MappedFile::new(&file)?)) } else { Self::spool(file) }
    }

    pub fn spool(stream: impl Read) -> Result<Self, OpenCause> {
        Ok(Self::Mapped(MappedFile::spool(header::checked(stream)?)?))
    }

    pub fn release(&self, range: Range<usize>) {
        if let Self::Mapped(file) = self {
            file.release(range);
        }
    }
}

impl Deref for Storage {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Mapped(map) => map,
            Self::Owned(bytes) => bytes,
        }
    }
}

/// Keeps a pass over a whole recording from leaving all of it resident.
#[derive(Clone, Default)]
pub(super) struct Sweep {
    released: usize,
}

impl Sweep {
    pub const STRIDE: usize = 4 << 20;
    /// A reader that sorts records comes back to earlier ones, so these bytes are released again.
    const OVERLAP: usize = 64 << 20;

    #[inline]
    pub fn reach(&mut self, storage: &Storage, offset: usize) {
        if offset.saturating_sub(self.released) >= Self::STRIDE {
            storage.release(self.released.saturating_sub(Self::OVERLAP)..offset);
            self.released = offset;
        }
    }
}
