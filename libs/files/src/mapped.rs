//! Read-only maps of files, and of streams by way of a temporary file.
//!
//! ```
//! let bytes = rperf_files::MappedFile::spool(&b"from a pipe"[..])?;
//! assert_eq!(&bytes[..4], b"from");
//! # Ok::<(), std::io::Error>(())
//! ```

use std::env;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::ops::{Deref, Range};

use memmap2::{Mmap, UncheckedAdvice};

/// The bytes of a file, which are read when they are used.
///
/// Using a part that the file has lost meanwhile raises `SIGBUS`. [`Inputs`](crate::Inputs) tells of other changes.
#[derive(Debug)]
pub struct MappedFile(Mmap);

impl MappedFile {
    /// Maps a regular file.
    pub fn new(file: &File) -> io::Result<Self> {
        // SAFETY: The map is only read. No program can keep another from changing a file, so its readers trust no
        // byte, and a job ends by asking `Inputs` whether that has happened.
        unsafe { Mmap::map(file) }.map(Self)
    }

    /// Whether [`Self::new`] gives all that `file` holds. The files of `/proc` claim to be empty.
    pub fn can_map(file: &File) -> bool {
        file.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0)
    }

    /// Maps a file, or else a [copy](Self::spool) of it.
    pub fn read(file: &File) -> io::Result<Self> {
        if Self::can_map(file) { Self::new(file) } else { Self::spool(file) }
    }

    /// Copies a stream to an unlinked temporary file, and maps that.
    pub fn spool(mut stream: impl Read) -> io::Result<Self> {
        let mut spool = Spool::new()?;
        io::copy(&mut stream, &mut spool)?;
        spool.finish()
    }

    /// Drops the pages that hold `range` from resident memory, and those that reading it has brought in.
    pub fn release(&self, range: Range<usize>) {
        /// Linux's default `fault_around_bytes`.
        const AROUND: usize = 64 << 10;
        let wider = range.start.saturating_sub(AROUND)..range.end.saturating_add(AROUND).min(self.len());
        if !range.is_empty() && !wider.is_empty() {
            // SAFETY: The range is inside a shared, read-only map of a file. Its pages are read again on the
            // next access, so no borrowed byte changes. A failure only leaves them resident.
            _ = unsafe { self.0.unchecked_advise_range(UncheckedAdvice::DontNeed, wider.start, wider.len()) };
        }
    }

    /// Like [`Self::release`], for bytes that it lent. Other slices are left alone.
    pub fn release_slice(&self, lent: &[u8]) {
        if self.as_ptr_range().contains(&lent.as_ptr()) {
            let start = lent.as_ptr().addr() - self.as_ptr().addr();
            self.release(start..start + lent.len());
        }
    }
}

impl Deref for MappedFile {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

/// An unlinked temporary file that is being filled. Its errors name the folder.
#[derive(Debug)]
pub struct Spool {
    file: BufWriter<File>,
    written: u64,
}

impl Spool {
    /// An empty one, in `$TMPDIR`.
    pub fn new() -> io::Result<Self> {
        let file = tempfile::tempfile().map_err(with_folder)?;
        Ok(Self { file: BufWriter::with_capacity(1 << 18, file), written: 0 })
    }

    /// How many bytes it holds.
    pub fn written(&self) -> u64 {
        self.written
    }

    /// Maps what was written.
    pub fn finish(mut self) -> io::Result<MappedFile> {
        self.flush()?;
        MappedFile::new(self.file.get_ref())
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).map_err(with_folder).inspect(|&count| self.written += count as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush().map_err(with_folder)
    }
}

fn with_folder(cause: io::Error) -> io::Error {
    let folder = env::temp_dir();
    let words = format!("cannot write a temporary file in {} (TMPDIR chooses the folder)", folder.display());
    io::Error::new(cause.kind(), format!("{words}: {cause}"))
}
