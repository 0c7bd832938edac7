//! Temporary folders, which a program can remove when it is interrupted.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

static FOLDERS: Mutex<Vec<Folder>> = Mutex::new(Vec::new());

#[derive(Clone, Debug)]
struct Folder {
    path: PathBuf,
    /// The folders above it that were made for it, innermost first.
    new_parents: Vec<PathBuf>,
}

impl Folder {
    /// Nothing more can be done about a folder that will not go.
    fn remove(&self) {
        // Another thread may add a file while the others go.
        let _ = (0..100).any(|_| fs::remove_dir_all(&self.path).is_ok() || !self.path.exists());
        remove_if_empty(&self.new_parents);
    }
}

fn remove_if_empty(folders: &[PathBuf]) {
    folders.iter().for_each(|folder| _ = fs::remove_dir(folder));
}

fn folders() -> MutexGuard<'static, Vec<Folder>> {
    FOLDERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Removes the folders of all work that is under way. Then it calls `exit`, before which none of that can finish.
///
/// It is for a program that was interrupted. Call it on a thread, not in a signal handler.
pub fn remove_scratch_folders(exit: impl FnOnce()) {
    let folders = folders();
    folders.iter().for_each(Folder::remove);
    exit();
}

/// A hidden folder that is removed when it is dropped.
#[derive(Debug)]
pub struct Scratch(Folder);

impl Scratch {
    /// An empty one, which only its owner can enter.
    pub fn new_in(parent: &Path) -> io::Result<Self> {
        Self::create(parent, Vec::new())
    }

    /// Also makes `parent` and the folders above it. Those go with it, unless they hold something by then.
    pub(crate) fn with_parents(parent: &Path) -> io::Result<Self> {
        let missing = parent.ancestors().take_while(|folder| folder.symlink_metadata().is_err());
        Self::create(parent, missing.map(Path::to_owned).collect())
    }

    fn create(parent: &Path, new_parents: Vec<PathBuf>) -> io::Result<Self> {
        let mut folders = folders();
        let make = || {
            new_parents.first().map(fs::create_dir_all).transpose()?;
            let mut builder = tempfile::Builder::new();
            builder.prefix(".rperf-").permissions(Permissions::from_mode(0o700)).tempdir_in(parent)
        };
        let path = make().inspect_err(|_| remove_if_empty(&new_parents))?.keep();
        let folder = Folder { path, new_parents };
        folders.push(folder.clone());
        Ok(Self(folder))
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// Moves `new`, which it holds, to `destination`. A folder takes the place of whatever is there.
    pub(crate) fn publish(&self, new: &Path, destination: &Path) -> io::Result<()> {
        use io::ErrorKind::{AlreadyExists, DirectoryNotEmpty, NotADirectory};
        let (_uninterrupted, old) = (folders(), self.path().join("replaced"));
        match fs::rename(new, destination) {
            Err(error) if matches!(error.kind(), AlreadyExists | DirectoryNotEmpty | NotADirectory) => {
                fs::rename(destination, &old)?;
                fs::rename(new, destination).inspect_err(|_| _ = fs::rename(&old, destination))
            }
            done => done,
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.0.remove();
        folders().retain(|folder| folder.path != self.0.path);
    }
}
