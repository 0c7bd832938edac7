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
    /// The kernel made this code at run time, and the recording has no copy of it.
    #[error("the kernel made this code at run time")]
    Kernel,
    /// It stands for all of a guest's memory that nothing is known of.
    #[error("nothing is known of this guest memory")]
    Guest,
    /// No place held the right file. These were searched, in this order.
    #[error("{}", .0.iter().map(RejectedPath::to_string).collect::<Vec<_>>().join("; "))]
    NotFound(Vec<RejectedPath>),
}

/// A path that was searched in vain. It prints as safe text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RejectedPath {
    /// Where the file was looked for.
    pub path: PathBuf,
    /// What was wrong there.
    pub problem: Problem,
}

impl fmt::Display for RejectedPath {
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
    /// The path was another file's when it was mapped, and no build id shows them to be the same build.
    #[error("has replaced the file that ran (if it is the same build, give --symfs /)")]
    OtherInode,
    /// No build id was recorded, and its code is smaller than the mapping or lies elsewhere.
    #[error("has no code of the size that was mapped")]
    OtherSize,
    /// A [server](crate::FileServer) did not send it, and has a warning about that.
    #[error("the download failed")]
    NotServed,
    /// It is this machine's vDSO, and nothing shows that the recorded process had the same.
    #[error("not known to be the one recorded")]
    Unconfirmed,
    /// It should be an ELF file.
    #[error("not an ELF file")]
    NotElf,
    /// It is an ELF file without the code, such as a file of debug information.
    #[error("does not hold the code")]
    NoCode,
    /// It is compressed, and damaged or larger than 2 GiB.
    #[error("cannot be decompressed")]
    BadCompression,
    /// It should be a list of the kernel's symbols.
    #[error("lists no symbols")]
    NoSymbols,
    /// It is a list of the kernel's symbols that was read without the right to see their addresses.
    #[error("all its addresses are zero; copy it as root, with kernel.kptr_restrict below 2")]
    HiddenAddresses,
    /// It lacks the symbol whose recorded address tells where the kernel lay.
    #[error("lacks the symbol that the recording places the kernel by")]
    NoReference,
    /// It is the memory of a kernel that lay at other addresses, or had other modules.
    #[error("has the kernel or a module at another address than was recorded")]
    OtherBoot,
    /// [Sealed files](crate::SealedFiles) do not give it, for this reason.
    #[error("{0}")]
    Sealed(&'static str),
}

impl Problem {
    /// Whether a file is there, and is not the one that ran.
    pub fn is_other_build(self) -> bool {
        matches!(self, Self::OtherBuildId(_) | Self::NoBuildId | Self::OtherInode | Self::OtherSize)
    }
}

impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => Self::Absent,
            kind => Self::Unreadable(kind),
        }
    }
}
