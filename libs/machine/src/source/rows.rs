//! All rows of an image's DWARF line programs, also those of code that never ran.

use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use rperf_flow::{FileOffset, InstructionSet};
use rustc_hash::FxHashMap;

use super::program::{LineProgram, Row};
use crate::text::printable_path;

/// The source lines of all of an image's code.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LineRows {
    /// The path of each source file where it was compiled, as safe text. No two are the same.
    pub files: Vec<Box<str>>,
    /// In order of their code.
    pub rows: Vec<LineRow>,
    /// How the code is read, if the kind of file alone tells.
    pub set: Option<InstructionSet>,
}

/// Some code of one source line.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LineRow {
    /// It is empty where the next row starts at the same place, as that of a function's head often does.
    pub code: Range<FileOffset>,
    /// An index into [`LineRows::files`].
    pub file: usize,
    /// The first line is 1.
    pub line: u32,
}

impl LineRows {
    /// `place` tells where an address of the debug information lies in the file, if code does.
    pub(super) fn join(
        programs: impl Iterator<Item = LineProgram>,
        place: impl Fn(u64) -> Option<FileOffset>,
    ) -> Self {
        let (mut all, mut indexes) = (Self::default(), FxHashMap::default());
        for program in programs {
            let mut files = FxHashMap::default();
            for &Row { ref code, file, line } in program.rows.iter().filter(|row| row.line > 0) {
                let file = *files.entry(file).or_insert_with(|| {
                    let path = printable_path(&without_detours(program.files.get(file)?.as_ref()?));
                    Some(*indexes.entry(path).or_insert_with_key(|path| {
                        all.files.push(path.clone());
                        all.files.len() - 1
                    }))
                });
                let code = place(code.start)
                    .and_then(|start| Some(start..FileOffset(start.0.checked_add(code.end - code.start)?)));
                all.rows.extend(code.zip(file).map(|(code, file)| LineRow { code, file, line }));
            }
        }
        all.rows.sort_by_key(|row| row.code.start);
        // Each unit that has a copy of an inline function may describe the one copy that the linker kept.
        let mut end = FileOffset(0);
        all.rows.retain(|row| {
            let is_new = row.code.start >= end;
            end = end.max(row.code.end);
            is_new
        });
        all
    }
}

/// Units reach one header by different ways.
fn without_detours(whole: &Path) -> PathBuf {
    let mut path = PathBuf::new();
    for part in whole.components() {
        if part == Component::ParentDir && path.file_name().is_some() {
            path.pop();
        } else {
            path.push(part);
        }
    }
    path
}
