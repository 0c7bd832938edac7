//! The symbols that an ELF symbol table defines.

use object::elf;
use rperf_flow::{ElfAddress, FileOffset};

use super::{Details, Spelling, Symbols};
use crate::elf::{Elf, ElfSymbol, Section};

const PAGE: u64 = 4096;

impl Symbols {
    /// Adds the functions, objects and labels of one table, and tells whether it had any.
    pub(super) fn add_defined(&mut self, binary: &Elf<'_>, source: &Elf<'_>, table: &Section<'_>) -> bool {
        let strings = source.linked(table).map_or(&[][..], |strings| strings.data);
        let strings_at = self.keep(strings);
        let mut any = false;
        for symbol in source.symbols(table) {
            if let Some(offset) = file_offset(binary, source, &symbol, strings) {
                let name = Details::new(strings_at + symbol.name, Spelling::Demangled);
                self.tree.insert(offset.0, symbol.size, name.of(source, &symbol));
                any = true;
            }
        }
        any
    }

    /// Makes each symbol without a size reach to the next one, and the last to the end of the next page.
    pub(super) fn give_sizes(&mut self) {
        let mut next_start = None;
        for node in self.tree.in_order().into_iter().rev() {
            let entry = self.tree.entry_mut(node);
            if entry.end == entry.start {
                let next_page = entry.start.checked_next_multiple_of(PAGE).unwrap_or(u64::MAX);
                entry.end = next_start.unwrap_or(next_page.saturating_add(PAGE));
            }
            next_start = Some(entry.start);
        }
    }
}

/// Where `symbol` lies in the binary, if it is of a sort that names an address.
fn file_offset(binary: &Elf<'_>, source: &Elf<'_>, symbol: &ElfSymbol, strings: &[u8]) -> Option<FileOffset> {
    let index = symbol.section?;
    let mut section = source.sections.get(index).filter(|section| section.is_allocated)?;
    // A debug file keeps only the outline of the sections that hold code.
    if section.kind == elf::SHT_NOBITS {
        section = binary.sections.get(index)?;
    }
    if !names_an_address(source, symbol, strings.get(symbol.name..)?) || is_passed_over(section, symbol) {
        return None;
    }
    let address = start_of(source, symbol);
    let within_section = || FileOffset(section.offset).plus(address.since(ElfAddress(section.address)));
    Some(binary.file_offset(address).unwrap_or_else(within_section))
}

/// On Arm, the lowest bit of a function's value only says that its code is Thumb.
pub(super) fn start_of(file: &Elf<'_>, symbol: &ElfSymbol) -> ElfAddress {
    let is_function = matches!(symbol.kind, elf::STT_FUNC | elf::STT_GNU_IFUNC);
    ElfAddress(symbol.value & !u64::from(file.machine == elf::EM_ARM && is_function))
}

/// Whether `symbol` is a function, an object or a label. `name` may run on past its closing NUL.
pub(super) fn names_an_address(file: &Elf<'_>, symbol: &ElfSymbol, name: &[u8]) -> bool {
    let is_wanted =
        matches!(symbol.kind, elf::STT_FUNC | elf::STT_GNU_IFUNC | elf::STT_OBJECT | elf::STT_NOTYPE);
    is_wanted && symbol.name != 0 && !name.is_empty() && !is_mapping_symbol(file.machine, name)
}

/// Whether it is a label after which perf names no sample.
pub(super) fn is_passed_over(section: &Section<'_>, symbol: &ElfSymbol) -> bool {
    symbol.kind == elf::STT_NOTYPE
        && (symbol.is_hidden || !section.name.windows(4).any(|word| word == b"text" || word == b"data"))
}

/// Arm's marks for where code of one instruction set, or data, begins: `$a`, `$t`, `$x.1` and so on.
fn is_mapping_symbol(machine: elf::Machine, name: &[u8]) -> bool {
    matches!(machine, elf::EM_ARM | elf::EM_AARCH64)
        && matches!(name, [b'$', b'a' | b'd' | b't' | b'x', rest @ ..] if matches!(rest, [] | [0 | b'.', ..]))
}
