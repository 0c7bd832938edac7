//! Why a fixture cannot be made or run.

use std::io;
use std::path::{Path, PathBuf};

/// Why a fixture cannot be made or run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The recording cannot be opened or decoded.
    #[error(transparent)]
    Recording(#[from] rperf::Error),
    /// A file or folder cannot be read or written, or is not fit for what was asked.
    #[error("{}: {cause}", path.display())]
    File {
        /// The file or folder.
        path: PathBuf,
        /// What is wrong.
        cause: io::Error,
    },
}

impl Error {
    pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::File { path: path.to_owned(), cause }
    }

    /// The file that it is about.
    pub(crate) fn path_mut(&mut self) -> Option<&mut PathBuf> {
        match self {
            Self::Recording(rperf::Error::Open(error)) => Some(&mut error.name),
            Self::Recording(rperf::Error::Read { path, .. } | rperf::Error::Unusable { path, .. })
            | Self::File { path, .. } => Some(path),
            Self::Recording(_) => None,
        }
    }

    pub(crate) fn unfit(path: &Path, problem: impl Into<String>) -> Self {
        Self::at(path)(io::Error::other(problem.into()))
    }
}
