//! Why a recording cannot be opened or decoded at all. Lost trace is no error: see [`Totals`](crate::flow::Totals).

use std::io;
use std::path::PathBuf;

use rperf_machine::OverlayError;
use rperf_perf_data::OpenError;

/// Why a recording cannot be opened or decoded at all.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The input is no readable perf.data.
    #[error(transparent)]
    Open(#[from] OpenError),
    /// An extra image cannot be loaded.
    #[error(transparent)]
    Image(#[from] OverlayError),
    /// A file cannot be read.
    #[error("{}: {cause}", path.display())]
    Read {
        /// The file.
        path: PathBuf,
        /// What went wrong.
        cause: io::Error,
    },
    /// The input does not say enough of its trace to decode it, or the options ask for what it cannot give.
    #[error("{}: {problem}", path.display())]
    Unusable {
        /// The input.
        path: PathBuf,
        /// What is wrong.
        problem: String,
    },
    /// The input has a trace of a format that is not known here.
    #[error("{}: its trace is of a format (number {kind}) that cannot be decoded", path.display())]
    UnknownFormat {
        /// The input.
        path: PathBuf,
        /// The number in its AUXTRACE_INFO record.
        kind: u32,
    },
    /// The worker threads cannot be started.
    #[error("cannot start {0} worker threads: {1}")]
    Workers(usize, String),
}

impl From<(PathBuf, io::Error)> for Error {
    fn from((path, cause): (PathBuf, io::Error)) -> Self {
        Self::Read { path, cause }
    }
}
