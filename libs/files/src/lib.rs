//! How the crates of `rperf-decode` treat files, whatever they hold.
//!
//! A [`MappedFile`] is read in place. [`Inputs`] lists the files of one job, and tells if one has changed. An output is
//! a [`Replacement`] or a [`Draft`] until it is whole. It then takes the place of no input, and only those can read
//! it who can read all inputs and what it replaces.

mod draft;
pub mod ini;
mod inputs;
mod mapped;
mod readers;
mod replacement;
mod scratch;

pub use draft::Draft;
pub use inputs::Inputs;
pub use mapped::{MappedFile, Spool};
pub use replacement::Replacement;
pub use scratch::{Scratch, remove_scratch_folders};
