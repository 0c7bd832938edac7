//! How the crates of `rperf-decode` treat files, whatever they hold.
//!
//! A [`MappedFile`] is read in place. [`Inputs`] lists the files of one job, and tells if one has changed.

pub mod ini;
mod inputs;
mod mapped;

pub use inputs::Inputs;
pub use mapped::{MappedFile, Spool};
