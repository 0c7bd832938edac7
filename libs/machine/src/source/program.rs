//! The rows of one unit's line program.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use gimli::{LineProgramHeader, UnitRef};

use super::SourceLine;
use super::sections::{LinkedCode, Reader};

pub(super) struct Row {
    /// It is empty where the next row starts at the same address.
    pub code: Range<u64>,
    pub file: usize,
    /// Zero marks code of no line.
    pub line: u32,
}

#[derive(Default)]
pub(super) struct LineProgram {
    /// Each file's path where it was compiled, by its number.
    pub files: Vec<Option<PathBuf>>,
    /// In order of address.
    pub rows: Vec<Row>,
}

impl LineProgram {
    /// Of a damaged program, the rows before the damage are kept.
    pub fn read(unit: UnitRef<'_, Reader>, linked: &LinkedCode) -> Self {
        let Some(mut program) = unit.line_program.clone().map(|program| program.rows()) else {
            return Self::default();
        };
        let (mut rows, mut before, mut is_linked) = (Vec::new(), None, false);
        while let Ok(Some((_, row))) = program.next_row() {
            match before {
                None => is_linked = linked.has(row.address()),
                Some((start, file, line)) if is_linked && start <= row.address() => {
                    rows.push(Row { code: start..row.address(), file, line });
                }
                Some(_) => {}
            }
            let line = row.line().map_or(0, |line| u32::try_from(line.get()).unwrap_or(0));
            before = (!row.end_sequence()).then_some((row.address(), row.file_index() as usize, line));
        }
        rows.sort_by_key(|row| (row.code.start, !row.code.is_empty()));
        // Before DWARF 5, the first file has the number 1.
        let numbers = 0..=program.header().file_names().len() as u64;
        Self { files: numbers.map(|file| path_of(unit, program.header(), file)).collect(), rows }
    }

    pub fn find(&self, address: u64) -> Option<SourceLine> {
        let row = self.rows[..self.rows.partition_point(|row| row.code.start <= address)].last()?;
        self.line(row.file, row.line).filter(|_| row.code.contains(&address))
    }

    pub fn line(&self, file: usize, number: u32) -> Option<SourceLine> {
        Some(SourceLine { path: self.files.get(file)?.clone()?, number })
    }
}

fn path_of(unit: UnitRef<'_, Reader>, header: &LineProgramHeader<Reader>, file: u64) -> Option<PathBuf> {
    let file = header.file(file)?;
    // Folder 0 is that of the compilation.
    let folder = file.directory(header).filter(|_| file.directory_index() != 0);
    let folders = [unit.comp_dir.clone(), folder.and_then(|folder| unit.attr_string(folder).ok())];
    let parts = folders.into_iter().flatten().chain([unit.attr_string(file.path_name()).ok()?]);
    Some(parts.map(|part| PathBuf::from(OsStr::from_bytes(&part))).collect())
}
