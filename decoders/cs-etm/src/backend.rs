//! The choice between the two back ends.

use crate::Error;

/// What turns packets into flow. The result does not depend on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Backend {
    /// The native decoder, and OpenCSD for each chunk that it does not cover.
    #[default]
    Auto,
    /// OpenCSD, which covers every protocol.
    OpenCsd,
    /// This crate's own decoder for ETMv4 and ETE trace, which is many times as fast.
    Native,
}

/// What only OpenCSD decodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Uncovered {
    /// Something that the trace unit's registers or the options ask for.
    #[error("{0}")]
    Setting(&'static str),
    /// Something in the trace.
    #[error("{what} (at byte {offset:#x} of its source in its buffer)")]
    Packet {
        /// What it is.
        what: &'static str,
        /// How many of its source's bytes in the buffer come before it.
        offset: u64,
    },
}

/// Why a chunk was not decoded.
#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    /// OpenCSD has refused.
    #[error(transparent)]
    OpenCsd(#[from] Error),
    /// [`Backend::Native`] was asked for more than it can do.
    #[error("the native CoreSight back end does not cover {0}")]
    Uncovered(#[from] Uncovered),
}
