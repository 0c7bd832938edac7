//! The text of source files.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use rustc_hash::FxHashMap;

use super::SourceLine;
use crate::ImageSearch;
use crate::image::Contents;
use crate::text::printable;

/// A larger file is not source that a compiler has read.
const LARGEST_FILE: usize = 256 << 20;

#[derive(Debug)]
struct File {
    contents: Contents,
    line_starts: Vec<u32>,
}

/// The files that have been asked for, and whether they were found.
#[derive(Debug, Default)]
pub(crate) struct SourceTexts(Mutex<FxHashMap<PathBuf, Option<Arc<File>>>>);

impl SourceTexts {
    /// One line as safe text, but with its tabs.
    pub fn line(&self, search: &ImageSearch, line: &SourceLine) -> Option<String> {
        let open = || {
            let contents =
                search.open_anywhere(&line.path).ok().filter(|contents| contents.len() <= LARGEST_FILE)?;
            let mut start = 0;
            let lines = contents.split_inclusive(|&byte| byte == b'\n');
            let line_starts = lines.map(|line| {
                start += line.len();
                (start - line.len()) as u32
            });
            Some(Arc::new(File { line_starts: line_starts.collect(), contents }))
        };
        let mut files = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let file = files.entry(line.path.clone()).or_insert_with(open).clone()?;
        drop(files);
        let rest = &file.contents[*file.line_starts.get(line.number.checked_sub(1)? as usize)? as usize..];
        let text = rest.split(|&byte| byte == b'\n').next()?;
        let text = text.strip_suffix(b"\r").unwrap_or(text);
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        Some(text.split(|&byte| byte == b'\t').map(printable).collect::<Vec<_>>().join("\t"))
    }
}
