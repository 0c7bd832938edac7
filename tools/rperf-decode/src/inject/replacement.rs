//! A file that takes its place only when it is whole.

use std::fs::{File, Permissions};
use std::io::{self, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, linkat};
use tempfile::{Builder, TempPath};

/// It has no name until it is committed, so nothing is left of it however the program ends.
pub struct Replacement {
    file: File,
    path: PathBuf,
}

impl Replacement {
    pub fn new(path: PathBuf) -> io::Result<Self> {
        let file = tempfile::tempfile_in(folder_of(&path))?;
        // As with perf's recordings, which can tell much about a machine.
        let private = Permissions::from_mode(0o600);
        // Some file systems have no permissions.
        let _ = file.set_permissions(private);
        Ok(Self { file, path })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn commit(self) -> io::Result<()> {
        // A link cannot replace a file, so for a moment there is a temporary name.
        without_interruption(|| {
            self.link().or_else(|_| self.copy())?.persist(&self.path).map_err(|failed| failed.error)
        })
    }

    fn link(&self) -> io::Result<TempPath> {
        let descriptor = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        let link = |name: &Path| Ok(linkat(CWD, &descriptor, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
        Ok(Builder::new().make_in(folder_of(&self.path), link)?.into_temp_path())
    }

    /// For a file system without `O_TMPFILE`, where the file was unlinked at its birth and cannot be linked again.
    fn copy(&self) -> io::Result<TempPath> {
        let (mut file, mut copy) = (&self.file, Builder::new().tempfile_in(folder_of(&self.path))?);
        file.rewind()?;
        io::copy(&mut file, copy.as_file_mut())?;
        let _ = copy.as_file().set_permissions(file.metadata()?.permissions());
        Ok(copy.into_temp_path())
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn without_interruption<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: All zeros is a valid `sigaction`.
    let ignore = libc::sigaction { sa_sigaction: libc::SIG_IGN, ..unsafe { std::mem::zeroed() } };
    let swap = |signal, action: libc::sigaction| {
        let mut before = ignore;
        // SAFETY: The action is "ignore", or the one that the signal had, with all its flags.
        unsafe { libc::sigaction(signal, &raw const action, &raw mut before) };
        before
    };
    let before = [libc::SIGHUP, libc::SIGINT, libc::SIGTERM].map(|signal| (signal, swap(signal, ignore)));
    let result = work();
    for (signal, action) in before {
        swap(signal, action);
    }
    result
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
        let replacement = Replacement { file, path: path.clone() };
        assert!(replacement.link().is_err());
        replacement.commit().unwrap();
        assert_eq!(std::fs::read(path).unwrap(), b"whole");
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }
}
