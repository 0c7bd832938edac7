//! Why a scenario could not be read, built or met.

use std::io;
use std::path::{Path, PathBuf};

/// Why a scenario could not be read, built or met.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A scenario's text is wrong.
    #[error("{}:{line}: {cause}", path.display())]
    Syntax {
        /// The scenario.
        path: PathBuf,
        /// The line, from 1.
        line: usize,
        /// What is wrong there.
        cause: String,
    },
    /// A file could not be read, written or run.
    #[error("{}: {source}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// Why not.
        source: io::Error,
    },
    /// A program did not do what a scenario expects. The text shows how.
    #[error("{0}")]
    Mismatch(String),
}

impl Error {
    pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        |source| Self::File { path: path.to_owned(), source }
    }
}
