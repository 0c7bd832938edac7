//! From code back to its source.

mod dwarf;
mod inlines;
mod program;
mod rows;
mod sections;
mod shared;
mod table;
mod texts;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

pub(crate) use self::dwarf::DebugInfo;
pub use self::rows::{LineRow, LineRows};
pub(crate) use self::sections::{Reader, Sections};
pub(crate) use self::table::LineTable;
pub(crate) use self::texts::SourceTexts;
use crate::text::printable_path;

/// A line in a source file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceLine {
    path: PathBuf,
    /// The first line is 1. Zero marks code that the compiler ascribes to no line.
    pub number: u32,
}

impl SourceLine {
    pub(crate) fn new(path: &[u8], number: u32) -> Self {
        Self { path: OsStr::from_bytes(path).into(), number }
    }

    /// The file's path where it was compiled, as safe text.
    pub fn file(&self) -> Box<str> {
        printable_path(&self.path)
    }
}

/// A function whose code the compiler put into its caller.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inlined {
    /// Its name, as safe text.
    pub name: Box<str>,
    /// Where the caller calls it.
    pub called_at: Option<SourceLine>,
}
