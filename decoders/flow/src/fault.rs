//! Why a stretch of trace could not be decoded.

use crate::MapId;

/// The cause of a gap in the decoded flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Fault {
    /// The trace led to an address that nothing was mapped at.
    Unmapped,
    /// The trace led into a mapping whose image was not found.
    MissingImage(MapId),
    /// The image has no instruction there: it is too short, or the bytes are not code.
    Unreadable(MapId),
    /// The trace says something that the code cannot have done.
    Mismatch,
    /// The bytes are no packet.
    BadPacket,
    /// The hardware made trace faster than it could store it.
    Overflow,
    /// The kernel's buffer was full, so it dropped trace.
    LostData,
    /// The kernel dropped side-band records, so mappings or context switches may be missing. No sample tells it.
    LostRecords,
    /// The code loops without ever needing the trace.
    EndlessLoop,
    /// The trace counts instructions but leaves their path out (an Arm Q element).
    OmittedPath,
    /// A newer OpenCSD gave an element that is not known here. It is passed over and leaves no gap.
    UnknownElement,
}

impl Fault {
    /// Whether the trace is there, but the code that it led to is not.
    pub const fn is_missing_code(self) -> bool {
        matches!(self, Self::Unmapped | Self::MissingImage(_) | Self::Unreadable(_))
    }

    /// The number and the words that perf has for it.
    pub const fn as_perf(self) -> (u32, &'static str) {
        match self {
            Self::BadPacket | Self::UnknownElement => (3, "Bad packet"),
            Self::Unmapped | Self::MissingImage(_) | Self::Unreadable(_) => (5, "Failed to get instruction"),
            Self::Mismatch => (6, "Trace doesn't match instruction"),
            Self::Overflow => (7, "Overflow packet"),
            Self::LostData | Self::LostRecords | Self::OmittedPath => (8, "Lost trace data"),
            Self::EndlessLoop => (10, "Never-ending loop (refer perf config intel-pt.max-loops)"),
        }
    }
}
