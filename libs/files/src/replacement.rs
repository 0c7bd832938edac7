//! A file that takes its place only when it is whole.

use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, linkat};

use crate::draft::resolved;
use crate::{Draft, Inputs};

/// A file that has no name until it is published, so that nothing is left of it however the program ends.
#[derive(Debug)]
pub struct Replacement {
    file: File,
    path: PathBuf,
}

impl Replacement {
    /// An empty one, for `path` or the place that this links to. Its folder must be there.
    pub fn new(path: &Path) -> io::Result<Self> {
        let path = resolved(path)?;
        Ok(Self { file: tempfile::tempfile_in(path.parent().unwrap_or(&path))?, path })
    }

    /// What to write to.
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

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_file_that_cannot_be_linked_is_copied() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        let mut file = File::create_new(&path).unwrap();
        std::fs::remove_file(&path).unwrap();
        file.write_all(b"whole").unwrap();
        Replacement { file, path: path.clone() }.publish(&Inputs::default()).unwrap();
        assert_eq!(std::fs::read(path).unwrap(), b"whole");
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }
}
