//! The symbols of a kernel and its modules. As in perf, their names are not demangled.

use rperf_flow::{ElfAddress, FileOffset};

use super::defined::{is_passed_over, names_an_address, start_of};
use super::{Details, Spelling, Symbols};
use crate::elf::Elf;

impl Symbols {
    /// Takes an offset, a size and a name for each symbol.
    pub fn from_list<'a>(list: impl IntoIterator<Item = (u64, u64, &'a [u8])>) -> Self {
        let mut symbols = Self::default();
        for (start, size, name) in list {
            let name_at = symbols.keep(name);
            symbols.tree.insert(start, size, Details::new(name_at, Spelling::Verbatim));
        }
        symbols
    }

    pub fn from_vmlinux(file: &Elf<'_>) -> Self {
        Self::from_placed(file, |_, address| file.file_offset(address))
    }

    /// `places` has the offset of each section that is in memory.
    pub fn from_module(file: &Elf<'_>, places: &[Option<u64>]) -> Option<Self> {
        let symbols = Self::from_placed(file, |section, value| {
            (*places.get(section)?)?.checked_add(value.0).map(FileOffset)
        });
        (!symbols.tree.is_empty()).then_some(symbols)
    }

    fn from_placed(file: &Elf<'_>, offset_of: impl Fn(usize, ElfAddress) -> Option<FileOffset>) -> Self {
        let mut symbols = Self::default();
        for (name, symbol) in file.named_symbols() {
            if let Some(index) = symbol.section
                && let Some(section) = file.sections.get(index).filter(|section| section.is_allocated)
                && names_an_address(file, &symbol, name)
                && !is_passed_over(section, &symbol)
                && let Some(offset) = offset_of(index, start_of(file, &symbol))
            {
                let name = Details::new(symbols.keep(name), Spelling::Verbatim);
                symbols.tree.insert(offset.0, symbol.size, name.of(file, &symbol));
            }
        }
        symbols.give_sizes();
        symbols.drop_aliases();
        symbols
    }
}
