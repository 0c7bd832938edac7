//! Why an image's contents are not to be had.

use std::path::PathBuf;
use std::{fmt, io};

use crate::BuildId;
use crate::text::printable_path;

/// Why an image has no contents. It prints as one line of safe text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Missing {
    /// The memory had no file behind it, as with a stack or code made at run time.
    #[error("this memory has no file")]
    Anonymous,
    /// It is the kernel or one of its modules.
    #[error("kernel code is not read")]
    Kernel,
    /// No place held the right file. These were searched, in this order.
    #[error("{}", .0.iter().map(Place::to_string).collect::<Vec<_>>().join("; "))]
    NotFound(Vec<Place>),
}

/// A place that was searched in vain. It prints as safe text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    /// Where the file was looked for.
    pub path: PathBuf,
    /// What was wrong there.
    pub problem: Problem,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", printable_path(&self.path), self.problem)
    }
}

/// What is wrong with a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    /// It does not exist.
    #[error("no such file")]
    Absent,
    /// It is a folder, a device or a pipe.
    #[error("not a regular file")]
    NotRegular,
    /// The system refused to read it.
    #[error("cannot be read ({0})")]
    Unreadable(io::ErrorKind),
    /// It is another build than the one recorded.
    #[error("has another build id, {0}")]
    OtherBuildId(BuildId),
    /// A build id was recorded, and the file has none.
    #[error("has no build id")]
    NoBuildId,
    /// It is this machine's vDSO, and nothing shows that the recorded process had the same.
    #[error("not known to be the one recorded")]
    Unconfirmed,
}

impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => Self::Absent,
            kind => Self::Unreadable(kind),
        }
    }
}
