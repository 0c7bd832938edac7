//! A file that takes its place only when it is whole.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::num::NonZeroU64;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::fs::{Advice, AtFlags, CWD, fadvise, linkat};

use crate::draft::resolved;
use crate::{Draft, Inputs};

/// So many bytes are written between two rounds of advice to the kernel.
const STRIDE: u64 = 4 << 20;

/// A file that has no name until it is published, so that nothing is left of it however the program ends.
#[derive(Debug)]
pub struct Replacement {
    file: File,
    path: PathBuf,
    /// The file that it will replace.
    old: Option<File>,
    written: AtomicU64,
}

impl Replacement {
    /// An empty one, for `path` or the place that this links to. Its folder must be there.
    pub fn new(path: &Path) -> io::Result<Self> {
        let path = resolved(path)?;
        let old = path.is_file().then(|| File::open(&path).ok()).flatten();
        Ok(Self {
            file: tempfile::tempfile_in(path.parent().unwrap_or(&path))?,
            path,
            old,
            written: 0.into(),
        })
    }

    /// The new file. A large output is better written through `&Replacement`.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// As [`Draft::publish`].
    pub fn publish(mut self, inputs: &Inputs) -> io::Result<()> {
        // A link cannot replace a file, so for a moment there is another name.
        let (draft, descriptor) =
            (Draft::new(&self.path)?, format!("/proc/self/fd/{}", self.file.as_raw_fd()));
        if linkat(CWD, descriptor, CWD, draft.path(), AtFlags::SYMLINK_FOLLOW).is_err() {
            // Without `O_TMPFILE`, the file was unlinked at its birth and cannot be linked again.
            let mut copy = File::create_new(draft.path())?;
            self.file.rewind()?;
            io::copy(&mut self.file, &mut copy)?;
            let _ = copy.set_permissions(self.file.metadata()?.permissions());
        }
        draft.publish(inputs)
    }
}

/// At a rename over a file, Linux frees that one's pages, and ext4 starts to store the new one. For a large file that
/// takes as long as writing it, with all other threads idle. So both are asked for along the way.
impl Write for &Replacement {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = (&self.file).write(bytes)?;
        let before = self.written.fetch_add(count as u64, Ordering::Relaxed);
        let [start, end] = [before, before + count as u64].map(|at| at - at % STRIDE);
        if let Some(old) = self.old.as_ref().filter(|_| start < end) {
            // Neither changes what a file holds. Pages that are not stored yet stay, and start on their way.
            _ = fadvise(&self.file, start, NonZeroU64::new(end - start), Advice::DontNeed);
            _ = fadvise(old, start, NonZeroU64::new(end - start + STRIDE), Advice::DontNeed);
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for &Replacement {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        (&self.file).seek(to)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_file_stays_whole_until_a_larger_one_takes_its_place() {
        let folder = tempfile::tempdir().unwrap();
        let (path, [old, new]) =
            (folder.path().join("out"), [2, 3].map(|byte| vec![byte; byte as usize * STRIDE as usize]));
        std::fs::write(&path, &old).unwrap();
        let replacement = Replacement::new(&path).unwrap();
        new.chunks(1_000_000).for_each(|part| (&replacement).write_all(part).unwrap());
        assert!(std::fs::read(&path).unwrap() == old);
        replacement.publish(&Inputs::default()).unwrap();
        assert!(std::fs::read(&path).unwrap() == new);
    }

    #[test]
    fn a_file_that_cannot_be_linked_is_copied() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        let mut file = File::create_new(&path).unwrap();
        std::fs::remove_file(&path).unwrap();
        file.write_all(b"whole").unwrap();
        Replacement { file, ..Replacement::new(&path).unwrap() }.publish(&Inputs::default()).unwrap();
        assert_eq!(std::fs::read(path).unwrap(), b"whole");
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }
}
