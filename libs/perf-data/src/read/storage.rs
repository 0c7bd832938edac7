//! Holds a recording's bytes as one slice.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::ops::{Deref, Range};

use memmap2::Mmap;

use super::header::{PIPE_HEADER_SIZE, byte_order};
use crate::OpenCause;

const BUFFER_SIZE: usize = 1 << 18;

pub(super) enum Storage {
    Mapped(Mmap),
    Owned(Vec<u8>),
}

impl Storage {
    pub fn map(file: &File) -> io::Result<Self> {
        // SAFETY: The map is only read. That no one changes the file meanwhile is a documented condition of
        // `PerfData::open`; temporary files have no name by which anyone could.
        unsafe { Mmap::map(file) }.map(Self::Mapped)
    }

    pub fn spool(mut stream: impl Read) -> Result<Self, OpenCause> {
        let mut spool = Spool::new()?;
        let mut buffer = Vec::with_capacity(BUFFER_SIZE);
        // The wrong input is refused before it can fill the disk.
        stream.by_ref().take(PIPE_HEADER_SIZE as u64).read_to_end(&mut buffer)?;
        byte_order(&buffer)?;
        while !buffer.is_empty() {
            spool.write(&buffer)?;
            buffer.clear();
            stream.by_ref().take(BUFFER_SIZE as u64).read_to_end(&mut buffer)?;
        }
        spool.finish()
    }

    /// Drops the pages that hold `range` from resident memory, and those that reading it has brought in.
    pub fn release(&self, range: Range<usize>) {
        /// Linux's default `fault_around_bytes`.
        const AROUND: usize = 64 << 10;
        #[cfg(unix)]
        if let Self::Mapped(map) = self
            && !range.is_empty()
            && let range =
                (range.start.saturating_sub(AROUND)..range.end.saturating_add(AROUND).min(map.len()))
            && !range.is_empty()
        {
            let advice = memmap2::UncheckedAdvice::DontNeed;
            // SAFETY: The range is inside a shared, read-only map of a file. Its pages are read again on the
            // next access, so no borrowed byte changes. A failure only leaves them resident.
            let _ = unsafe { map.unchecked_advise_range(advice, range.start, range.len()) };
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

/// An unlinked temporary file that is being filled.
pub(super) struct Spool {
    file: BufWriter<File>,
    pub len: u64,
}

impl Spool {
    pub fn new() -> Result<Self, OpenCause> {
        let file = tempfile::tempfile().map_err(OpenCause::Spool)?;
        Ok(Self { file: BufWriter::with_capacity(BUFFER_SIZE, file), len: 0 })
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<(), OpenCause> {
        self.len += bytes.len() as u64;
        self.file.write_all(bytes).map_err(OpenCause::Spool)
    }

    pub fn finish(mut self) -> Result<Storage, OpenCause> {
        self.file.flush().and_then(|()| Storage::map(self.file.get_ref())).map_err(OpenCause::Spool)
    }
}
