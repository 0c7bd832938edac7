//! An output that takes its place only when it is whole.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::readers::Readers;
use crate::{Inputs, Scratch};

/// A hidden place beside its destination, at which to make a file or a folder. Dropping it removes that.
#[derive(Debug)]
pub struct Draft {
    scratch: Scratch,
    destination: PathBuf,
}

impl Draft {
    /// Also makes the folders above `destination`, and follows it if it is a link.
    pub fn new(destination: &Path) -> io::Result<Self> {
        let destination = resolved(destination)?;
        let scratch = Scratch::with_parents(destination.parent().unwrap_or(Path::new("/")))?;
        Ok(Self { scratch, destination })
    }

    /// Where to make it.
    pub fn path(&self) -> PathBuf {
        self.scratch.path().join("new")
    }

    /// Moves it to its destination.
    ///
    /// # Errors
    /// Also if it would replace one of `inputs`, or one of those has changed.
    pub fn publish(self, inputs: &Inputs) -> io::Result<()> {
        inputs
            .check_unchanged()
            .map_err(|(path, cause)| io::Error::other(format!("{}: {cause}", path.display())))?;
        let (new, replaced) = (self.path(), tree(&self.destination));
        replaced.iter().try_for_each(|path| inputs.refuse(&path.symlink_metadata()?))?;
        let sources = inputs.paths().into_iter().filter(|path| !path.starts_with(self.scratch.path()));
        let folder = self.scratch.path().canonicalize()?;
        let readers = Readers::of_all(sources.chain(replaced), &folder, new.metadata()?.gid());
        for path in if readers == Readers::All { Vec::new() } else { tree(&new) } {
            // Some file systems have no permissions.
            let _ =
                fs::set_permissions(&path, Permissions::from_mode(path.metadata()?.mode() & readers.mask()));
        }
        self.scratch.publish(&new, &self.destination)
    }
}

/// The absolute path at which a file of this name is, or would be made.
pub(crate) fn resolved(path: &Path) -> io::Result<PathBuf> {
    match path.canonicalize() {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => match fs::read_link(path) {
            Ok(target) => resolved(&path.with_file_name(target)),
            Err(_) => std::path::absolute(path),
        },
        found => found,
    }
}

/// `root`, if it is there, and all below it. No link is followed.
fn tree(root: &Path) -> Vec<PathBuf> {
    let Ok(found) = root.symlink_metadata() else { return Vec::new() };
    let entries = found.is_dir().then(|| root.read_dir().ok()).flatten().into_iter().flatten().flatten();
    entries.flat_map(|entry| tree(&entry.path())).chain([root.into()]).collect()
}
