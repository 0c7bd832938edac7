//! The second entry point of a ppc64le function.
//!
//! Callers from other files enter at the symbol's address, where a few instructions set up the pointer to the
//! file's table of contents. Local calls enter after those, so only a probe there sees every call.

use object::elf::EM_PPC64;

use crate::elf::{Elf, ElfSymbol};

/// A symbol's `st_other`, on the one architecture where that tells of an entry point.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct LocalEntry(u8);

impl LocalEntry {
    pub fn of(file: &Elf<'_>, symbol: &ElfSymbol) -> Self {
        Self(if file.machine == EM_PPC64 { symbol.other } else { 0 })
    }

    /// How many bytes after the global entry point it lies. The ELFv2 ABI gives that as a power of two in the top
    /// three bits; 0 and 1 stand for a single entry point, and 7 is reserved.
    pub fn distance(self) -> Option<u64> {
        Some(self.0 >> 5).filter(|power| (2..=6).contains(power)).map(|power| 1 << power)
    }
}
