//! What hardware trace decoders share: code access, the block graph and decoded paths.

mod address;

pub use address::{Address, FileOffset, MapId, SpaceId, ThreadId, TraceOffset};
