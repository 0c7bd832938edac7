//! All symbols of one file, with their aliases.

use std::io::Read;
use std::path::Path;

use object::elf;
use rperf_flow::{Address, ElfAddress};

use super::defined::{names_an_address, start_of};
use super::demangle;
use super::local_entry::LocalEntry;
use crate::elf::{Elf, ElfSymbol, Section, string};
use crate::kernel::{LARGEST_LIST, list_lines};
use crate::text::printable;
use crate::{ImageSearch, Problem};

/// The symbols of a file, in order of address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SymbolFile {
    /// An ELF file's functions, objects and labels, from `.symtab` or else from `.dynsym`.
    Elf(Vec<ListedSymbol<ElfAddress>>),
    /// The lines of a copy of `/proc/kallsyms`.
    Kallsyms(Vec<ListedSymbol<Address>>),
}

/// A symbol as its file has it. `A` is the kind of address that the file holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ListedSymbol<A> {
    /// Its first address. On ppc64le that is the global entry point; on Arm it is without the Thumb bit.
    pub start: A,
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
        // Without its prefix, a C function `f` would be read as the type code of `float`.
        let is_mangled = ["_Z", "_R", "caml"].iter().any(|prefix| self.name.starts_with(prefix));
        if is_mangled { printable(&demangle(self.name.as_bytes())) } else { self.name.clone() }
    }
}

impl SymbolFile {
    /// Reads an ELF file, which may be compressed as a module is, or a list of the kernel's symbols.
    ///
    /// # Errors
    /// If it cannot be read or has no symbols, or if it is a list whose addresses are hidden.
    pub fn read(path: &Path) -> Result<Self, Problem> {
        let search = ImageSearch::default();
        // The files of /proc cannot be mapped.
        if let Ok(contents) = search.open(path)
            && let Some(file) = Elf::parse(&contents.unpacked()?)
        {
            return sorted(of_elf(&file).ok_or(Problem::NoSymbols)?).map(Self::Elf);
        }
        let mut text = Vec::new();
        search.open_file(path)?.take(LARGEST_LIST).read_to_end(&mut text)?;
        let symbols = list_lines(&text).map(|line| ListedSymbol {
            start: Address(line.address),
            size: 0,
            kind: if line.kind.is_ascii_graphic() { line.kind.into() } else { '?' },
            local_entry: None,
            name: printable(line.name),
            module: printable(line.module),
        });
        let symbols = sorted(symbols.collect())?;
        if symbols.iter().all(|symbol| symbol.start.is_none()) {
            return Err(Problem::HiddenAddresses);
        }
        Ok(Self::Kallsyms(symbols))
    }
}

fn sorted<A: Copy + Ord>(mut symbols: Vec<ListedSymbol<A>>) -> Result<Vec<ListedSymbol<A>>, Problem> {
    symbols.sort_by_key(|symbol| symbol.start);
    if symbols.is_empty() { Err(Problem::NoSymbols) } else { Ok(symbols) }
}

fn of_elf(file: &Elf<'_>) -> Option<Vec<ListedSymbol<ElfAddress>>> {
    let table = file.symtab().or(file.dynsym())?;
    let strings = file.linked(table)?.data;
    let symbols = file.symbols(table).filter_map(|symbol| {
        let section = file.sections.get(symbol.section?).filter(|section| section.is_allocated)?;
        let (name, start) = (string(strings, symbol.name), start_of(file, &symbol));
        names_an_address(file, section, &symbol, name).then(|| ListedSymbol {
            start,
            size: symbol.size,
            kind: letter(section, &symbol),
            local_entry: LocalEntry::of(file, &symbol).distance().map(|distance| start.plus(distance)),
            name: printable(name),
            module: Box::default(),
        })
    });
    Some(symbols.collect())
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
