//! The symbols that an ELF symbol table defines.

use object::elf;
use rperf_flow::{ElfAddress, FileOffset};

use super::aliases::Traits;
use super::local_entry::LocalEntry;
use super::{Spelling, Symbols};
use crate::elf::{Elf, ElfSymbol, Section, string};

impl Symbols {
    /// Adds the functions, objects and labels of one table of `file`. `place` tells where a symbol lies, from its
    /// section's number, that section and its value.
    pub(super) fn add_table(
        &mut self,
        file: &Elf<'_>,
        table: &Section<'_>,
        spelling: Spelling,
        place: impl Fn(usize, &Section<'_>, ElfAddress) -> Option<FileOffset>,
    ) {
        let strings = file.linked(table).map_or(&[][..], |strings| strings.data);
        let strings_at = self.keep(strings);
        self.entries.reserve(file.symbols(table).count());
        for symbol in file.symbols(table) {
            let (name, address) = (string(strings, symbol.name), start_of(file, &symbol));
            if let Some(index) = symbol.section
                && let Some(section) = file.sections.get(index).filter(|section| section.is_allocated)
                && names_an_address(file, &symbol, name)
                && !is_tools_own(&symbol, name)
                && let Some(FileOffset(start)) = place(index, section, address)
            {
                let rest_of_section = section.address.saturating_add(section.size).saturating_sub(address.0);
                let end = start.saturating_add(if symbol.size > 0 { symbol.size } else { rest_of_section });
                let entry =
                    self.add(start..end, strings_at + symbol.name, spelling, Traits::of(&symbol, name));
                (entry.local_entry, entry.is_thumb) =
                    (LocalEntry::of(file, &symbol), address.0 != symbol.value);
            }
        }
    }
}

/// Where a symbol lies in a program or library. `section` may be that of a debug file.
pub(super) fn place(binary: &Elf<'_>, section: &Section<'_>, address: ElfAddress) -> Option<FileOffset> {
    let Some(offset) = binary.file_offset(address) else {
        let within = FileOffset(section.offset).plus(address.since(ElfAddress(section.address)));
        return (section.kind != elf::SHT_NOBITS).then_some(within);
    };
    // `.bss` takes no room in the file, so its offsets can be those of code that a tool has appended.
    let is_code = || binary.segments.iter().any(|it| it.executable && it.address_of(offset).is_some());
    (!section.is_writable || section.kind != elf::SHT_NOBITS || !is_code()).then_some(offset)
}

/// On Arm, the lowest bit of a function's value only says that its code is Thumb.
pub(super) fn start_of(file: &Elf<'_>, symbol: &ElfSymbol) -> ElfAddress {
    let is_function = matches!(symbol.kind, elf::STT_FUNC | elf::STT_GNU_IFUNC);
    ElfAddress(symbol.value & !u64::from(file.machine == elf::EM_ARM && is_function))
}

/// Whether `symbol` is a function, an object or a label.
pub(super) fn names_an_address(file: &Elf<'_>, symbol: &ElfSymbol, name: &[u8]) -> bool {
    let is_wanted =
        matches!(symbol.kind, elf::STT_FUNC | elf::STT_GNU_IFUNC | elf::STT_OBJECT | elf::STT_NOTYPE);
    is_wanted && !name.is_empty() && !is_mapping_symbol(file.machine, name)
}

/// Whether it is a label that an assembler or annobin made for its own use.
fn is_tools_own(symbol: &ElfSymbol, name: &[u8]) -> bool {
    symbol.kind == elf::STT_NOTYPE && (name.starts_with(b".L") || name.starts_with(b".annobin"))
}

/// The marks for where code of one instruction set, or data, begins: `$a`, `$t`, `$x.1` and so on.
fn is_mapping_symbol(machine: elf::Machine, name: &[u8]) -> bool {
    match machine {
        elf::EM_ARM | elf::EM_AARCH64 => {
            matches!(name, [b'$', b'a' | b'd' | b't' | b'x'] | [b'$', b'a' | b'd' | b't' | b'x', b'.', ..])
        }
        elf::EM_RISCV => matches!(name, [b'$', b'd' | b'x', ..]),
        _ => false,
    }
}
