//! Temporary folders, which a program can remove when it is interrupted.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

static FOLDERS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn folders() -> MutexGuard<'static, Vec<PathBuf>> {
    FOLDERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Ends the other decoders and removes the folders of all work that is under way. Then it calls `exit`, before
/// which none of that work can finish.
///
/// It is for a program that was interrupted. Call it on a thread, not in a signal handler.
pub fn remove_temporary_folders(exit: impl FnOnce()) {
    let folders = folders();
    crate::against::end_all(|| {
        for folder in folders.iter() {
            // Another thread may add a file while the others go.
            let _ = (0..100).any(|_| fs::remove_dir_all(folder).is_ok() || !folder.exists());
        }
        exit();
    });
}

/// A hidden folder that is removed when it is dropped.
#[derive(Debug)]
pub(crate) struct Scratch(PathBuf);

impl Scratch {
    pub fn new_in(parent: &Path) -> io::Result<Self> {
        let mut folders = folders();
        let mut builder = tempfile::Builder::new();
        let folder =
            builder.prefix(".rperf-").permissions(Permissions::from_mode(0o700)).tempdir_in(parent)?;
        folders.push(folder.path().to_owned());
        Ok(Self(folder.keep()))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Moves what it holds as `name` to `destination`, in place of whatever is there.
    pub fn publish(&self, name: &str, destination: &Path) -> io::Result<()> {
        let _uninterrupted = folders();
        let (new, old) = (self.0.join(name), self.0.join("replaced"));
        match fs::rename(&new, destination) {
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::DirectoryNotEmpty | io::ErrorKind::AlreadyExists
                ) =>
            {
                fs::rename(destination, &old)?;
                fs::rename(&new, destination).inspect_err(|_| _ = fs::rename(&old, destination))
            }
            done => done,
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Nothing more can be done about a folder that will not go.
        let _ = fs::remove_dir_all(&self.0);
        folders().retain(|folder| *folder != self.0);
    }
}

/// Creates a file, and makes sure that the disk had room for it.
pub(crate) fn write_file(
    path: &Path,
    fill: impl FnOnce(&mut io::BufWriter<fs::File>) -> io::Result<()>,
) -> io::Result<()> {
    let mut out = io::BufWriter::new(fs::File::create_new(path)?);
    fill(&mut out)?;
    out.into_inner()?.sync_all()
}
