//! All rows of an image's DWARF line programs, also those of code that never ran.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, PathBuf};

use gimli::{Dwarf, LineProgramHeader, UnitRef};
use rperf_flow::{FileOffset, InstructionSet};
use rustc_hash::FxHashMap;

use super::sections::Reader;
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
    pub(super) fn read(dwarf: &Dwarf<Reader>, place: impl Fn(u64) -> Option<FileOffset>) -> Self {
        let (mut all, mut indexes, mut headers) = (Self::default(), FxHashMap::default(), dwarf.units());
        // Of damaged information, the rows before the damage are kept.
        while let Ok(Some(header)) = headers.next() {
            let Ok(unit) = dwarf.unit(header) else { continue };
            let Some(mut rows) = unit.line_program.clone().map(|program| program.rows()) else { continue };
            let (mut files, mut before, mut is_discarded) = (FxHashMap::default(), None, false);
            while let Ok(Some((header, row))) = rows.next_row() {
                match before {
                    // The linker leaves the address 0 to a function that it drops.
                    None => is_discarded = row.address() == 0,
                    Some((start, file, Some(line))) if !is_discarded => {
                        let file = *files.entry(file).or_insert_with(|| {
                            let path = printable_path(&path_of(unit.unit_ref(dwarf), header, file)?);
                            Some(*indexes.entry(path).or_insert_with_key(|path| {
                                all.files.push(path.clone());
                                all.files.len() - 1
                            }))
                        });
                        let end =
                            |offset: FileOffset| offset.0.checked_add(row.address().checked_sub(start)?);
                        let code = place(start).and_then(|offset| Some(offset..FileOffset(end(offset)?)));
                        all.rows.extend(code.zip(file).map(|(code, file)| LineRow { code, file, line }));
                    }
                    Some(_) => {}
                }
                let line = row.line().and_then(|line| u32::try_from(line.get()).ok());
                before = (!row.end_sequence()).then_some((row.address(), row.file_index(), line));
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

fn path_of(unit: UnitRef<'_, Reader>, header: &LineProgramHeader<Reader>, file: u64) -> Option<PathBuf> {
    let file = header.file(file)?;
    // Folder 0 is that of the compilation.
    let folder = file.directory(header).filter(|_| file.directory_index() != 0);
    let parts = [unit.comp_dir.clone(), folder.and_then(|folder| unit.attr_string(folder).ok())];
    let parts: Vec<_> =
        parts.into_iter().flatten().chain([unit.attr_string(file.path_name()).ok()?]).collect();
    let whole: PathBuf = parts.iter().map(|part| OsStr::from_bytes(part)).collect();
    // Units reach one header by different ways.
    let mut path = PathBuf::new();
    for part in whole.components() {
        if part == Component::ParentDir && path.file_name().is_some() {
            path.pop();
        } else {
            path.push(part);
        }
    }
    Some(path)
}
