//! Who may read an output.

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const READ: u32 = 4;
const ENTER: u32 = 1;

/// Who, beside the owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Readers {
    Nobody,
    Group,
    All,
}

impl Readers {
    /// Those who can read all of `files`, for an output of `group` in `folder`, which is a canonical path.
    pub fn of_all(files: impl Iterator<Item = PathBuf>, folder: &Path, group: u32) -> Self {
        let (mut readers, mut parents) = (Self::All, BTreeSet::new());
        for path in files {
            let Ok(file) = path.metadata() else { continue };
            // What comes through a pipe may be anyone's secret.
            let is_stored = file.is_file() || file.is_dir();
            readers =
                readers.min(if is_stored { Self::with_right(&file, READ, group) } else { Self::Nobody });
            if readers == Self::Nobody {
                return readers;
            }
            let path = if path.is_symlink() { path.canonicalize() } else { std::path::absolute(path) };
            parents.extend(path.ok().and_then(|path| path.parent().map(Path::to_owned)));
        }
        let parents: Vec<_> = parents.iter().filter_map(|parent| parent.canonicalize().ok()).collect();
        // The folders above the output guard it as they guard the inputs.
        let guards =
            parents.iter().flat_map(|parent| parent.ancestors().filter(|it| !folder.starts_with(it)));
        let guards = guards.filter_map(|guard| guard.metadata().ok());
        guards.map(|guard| Self::with_right(&guard, ENTER, group)).fold(readers, Self::min)
    }

    fn with_right(file: &Metadata, right: u32, group: u32) -> Self {
        match (file.mode() & right << 3 != 0, file.mode() & right != 0) {
            (true, true) => Self::All,
            (true, false) if file.gid() == group => Self::Group,
            _ => Self::Nobody,
        }
    }

    /// The bits of a mode that may stay.
    pub fn mask(self) -> u32 {
        match self {
            Self::Nobody => !0o077,
            Self::Group => !0o007,
            Self::All => !0,
        }
    }
}
