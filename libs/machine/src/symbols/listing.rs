//! All symbols of one file, with their aliases.

use std::fs::File;
use std::io::Read;

use object::elf;
use rperf_files::MappedFile;
use rperf_flow::{Address, ElfAddress, FileOffset};

use super::defined::{names_an_address, start_of};
use super::demangle;
use super::local_entry::LocalEntry;
use crate::Problem;
use crate::elf::{Elf, ElfSymbol, Section, string};
use crate::image::Contents;
use crate::kernel::{LARGEST_LIST, Line};
use crate::text::{lines, printable};

/// The symbols of a file, in order of address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SymbolFile {
    /// An ELF file's functions, objects and labels, from `.symtab` or else from `.dynsym`.
    Elf(Vec<ListedSymbol<ElfAddress>>),
    /// A copy of `/proc/kallsyms`.
    Kallsyms {
        /// One for each good line.
        symbols: Vec<ListedSymbol<Address>>,
        /// The numbers, from 1, of the lines that are neither empty nor a symbol.
        bad_lines: Vec<usize>,
    },
}

/// Why a file's symbols cannot be listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SymbolFileError {
    /// What can be wrong with any binary or list.
    #[error(transparent)]
    File(#[from] Problem),
    /// It is a stream with more bytes than are copied.
    #[error("is a stream of 1 GiB or more; give it as a file")]
    TooLong,
    /// It is an ELF file, and this part is not in it.
    #[error("is an ELF file without its {0}: is it cut short?")]
    CutShort(&'static str),
    /// It is a static library.
    #[error("is an archive; take its members out with `ar x`")]
    Archive,
    /// It is a perf.data.
    #[error("is a recording; `buildid-list` names its binaries")]
    Recording,
    /// It is of any other format.
    #[error("is neither an ELF file nor a copy of /proc/kallsyms")]
    OtherFormat,
}

/// A symbol as its file has it. `A` is the kind of address that the file holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ListedSymbol<A> {
    /// Its first address. On ppc64le that is the global entry point; on Arm it is without the Thumb bit.
    pub start: A,
    /// Where that lies in the file, if it is an ELF file with a segment there.
    pub offset: Option<FileOffset>,
    /// Its size in bytes, or 0 if the file gives none.
    pub size: u64,
    /// The letter by which `nm` and kallsyms tell its kind, such as `T` for global code.
    pub kind: char,
    /// On ppc64le, where calls from its own file enter it, if that is not at its start.
    pub local_entry: Option<A>,
    /// Its name, not demangled, as safe text.
    pub name: Box<str>,
    /// In kallsyms, its module with the brackets, as safe text. Otherwise it is empty.
    pub module: Box<str>,
}

impl<A> ListedSymbol<A> {
    /// Its name in the source, as safe text.
    pub fn demangled(&self) -> Box<str> {
        printable(&demangle(self.name.as_bytes()))
    }
}

impl SymbolFile {
    /// Reads an ELF file or a list of the kernel's symbols. It may be a pipe, and compressed as a module is.
    ///
    /// # Errors
    /// If it cannot be read or has no symbols, or if it is a list whose addresses are hidden.
    pub fn read(file: &File) -> Result<Self, SymbolFileError> {
        let bytes = if MappedFile::can_map(file) { Contents::read(file)? } else { copy(file)? }.unpacked()?;
        match *bytes {
            [0x7f, b'E', b'L', b'F', ..] => of_elf(&bytes),
            _ if bytes.starts_with(b"!<arch>") || bytes.starts_with(b"!<thin>") => {
                Err(SymbolFileError::Archive)
            }
            _ if bytes.starts_with(b"PERFILE2") || bytes.starts_with(b"2ELIFREP") => {
                Err(SymbolFileError::Recording)
            }
            _ => of_list(&bytes),
        }
    }
}

fn copy(file: &File) -> Result<Contents, SymbolFileError> {
    let copy = MappedFile::spool(file.take(LARGEST_LIST)).map_err(Problem::from)?;
    if copy.len() as u64 == LARGEST_LIST { Err(SymbolFileError::TooLong) } else { Ok(Contents::Mapped(copy)) }
}

fn sorted<A: Copy + Ord>(mut symbols: Vec<ListedSymbol<A>>) -> Result<Vec<ListedSymbol<A>>, Problem> {
    symbols.sort_by_key(|symbol| symbol.start);
    if symbols.is_empty() { Err(Problem::NoSymbols) } else { Ok(symbols) }
}

fn of_list(text: &[u8]) -> Result<SymbolFile, SymbolFileError> {
    // Any binary file has some lines that pass for symbols.
    if text.contains(&0) {
        return Err(SymbolFileError::OtherFormat);
    }
    let (mut symbols, mut bad_lines) = (Vec::new(), Vec::new());
    for (number, line) in (1..).zip(lines(text)) {
        match Line::parse(line) {
            Some(line) => symbols.push(ListedSymbol {
                start: Address(line.address),
                offset: None,
                size: 0,
                kind: if line.kind.is_ascii_graphic() { line.kind.into() } else { '?' },
                local_entry: None,
                name: printable(line.name),
                module: printable(line.module),
            }),
            None if line.trim_ascii().is_empty() => {}
            None => bad_lines.push(number),
        }
    }
    if symbols.is_empty() && !bad_lines.is_empty() {
        return Err(SymbolFileError::OtherFormat);
    }
    let symbols = sorted(symbols)?;
    if symbols.iter().all(|symbol| symbol.start.is_none()) {
        return Err(Problem::HiddenAddresses.into());
    }
    Ok(SymbolFile::Kallsyms { symbols, bad_lines })
}

fn of_elf(bytes: &[u8]) -> Result<SymbolFile, SymbolFileError> {
    let file = &Elf::parse(bytes).ok_or(SymbolFileError::CutShort("header"))?;
    if file.sections.is_empty() {
        return Err(SymbolFileError::CutShort("section headers"));
    }
    let table = file.symtab().or(file.dynsym()).ok_or(Problem::NoSymbols)?;
    let strings = file.linked(table).map_or(&[][..], |strings| strings.data);
    if table.data.is_empty() || strings.is_empty() {
        return Err(SymbolFileError::CutShort("symbol table"));
    }
    let symbols = file.symbols(table).filter_map(|symbol| {
        let section = file.sections.get(symbol.section?).filter(|section| section.is_allocated)?;
        let (name, start) = (string(strings, symbol.name), start_of(file, &symbol));
        names_an_address(file, &symbol, name).then(|| ListedSymbol {
            start,
            offset: file.file_offset(start),
            size: symbol.size,
            kind: letter(section, &symbol),
            local_entry: LocalEntry::of(file, &symbol).distance().map(|distance| start.plus(distance)),
            name: printable(name),
            module: Box::default(),
        })
    });
    Ok(SymbolFile::Elf(sorted(symbols.collect())?))
}

fn letter(section: &Section<'_>, symbol: &ElfSymbol) -> char {
    let letter = match (symbol.binding, symbol.kind) {
        (_, elf::STT_GNU_IFUNC) => return 'i',
        (elf::STB_GNU_UNIQUE, _) => return 'u',
        (elf::STB_WEAK, elf::STT_OBJECT) => 'V',
        (elf::STB_WEAK, _) => 'W',
        _ if section.is_executable => 'T',
        _ if section.kind == elf::SHT_NOBITS => 'B',
        _ if section.is_writable => 'D',
        _ => 'R',
    };
    if symbol.binding == elf::STB_LOCAL { letter.to_ascii_lowercase() } else { letter }
}
