//! The symbols of a kernel and its modules. Their names stay as kallsyms has them.

use std::ops::Range;

use rperf_flow::{ElfAddress, FileOffset};

use super::aliases::Traits;
use super::{Spelling, Symbols};
use crate::elf::Elf;

impl Symbols {
    /// For a list without sizes. Each symbol reaches to the next, but not past its range.
    pub fn from_list<'a>(list: impl IntoIterator<Item = (Range<u64>, &'a [u8])>) -> Self {
        let mut symbols = Self::default();
        for (range, name) in list {
            let name_at = symbols.keep(name);
            symbols.add(range, name_at, Spelling::Verbatim, Traits::listed(name));
        }
        symbols.nested()
    }

    /// The symbols of `.symtab`, if there are any. `place` tells where one lies, from its section and its value.
    pub fn from_kernel_file(
        file: &Elf<'_>,
        place: impl Fn(usize, ElfAddress) -> Option<FileOffset>,
    ) -> Option<Self> {
        let mut symbols = Self::default();
        symbols
            .add_table(file, file.symtab()?, Spelling::Verbatim, |section, _, value| place(section, value));
        (!symbols.is_empty()).then(|| symbols.nested())
    }
}
