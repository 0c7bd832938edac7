//! The symbols of one image, by file offset.

mod aliases;
mod defined;
mod demangle;
mod jit;
mod kernel;
mod listing;
mod local_entry;
mod plt;
mod search_tree;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::OnceLock;

use rperf_flow::{Address, FileOffset};

use self::aliases::Traits;
pub(crate) use self::demangle::demangle;
pub use self::listing::{ListedSymbol, SymbolFile, SymbolFileError};
use self::local_entry::LocalEntry;
use self::search_tree::SearchTree;
use crate::elf::{self, Elf, ElfSymbol};
use crate::text::printable;

/// A function, an object or a label, at its run-time addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Symbol<'machine> {
    /// What perf prints in the `sym` field, as safe text.
    pub name: &'machine str,
    /// Its first address, from which `symoff` counts.
    pub start: Address,
    /// The address after its last. Another symbol may lie within it.
    pub end: Address,
}

/// How to spell a name, given a place in [`Symbols::strings`].
#[derive(Clone, Copy, Debug, Default)]
enum Spelling {
    #[default]
    Verbatim,
    Demangled,
    /// Demangled, then `@plt`.
    Stub,
}

#[derive(Debug, Default)]
struct Details {
    name_at: usize,
    spelling: Spelling,
    traits: Traits,
    local_entry: LocalEntry,
    text: OnceLock<Box<str>>,
}

impl Details {
    fn new(name_at: usize, spelling: Spelling) -> Self {
        Self { name_at, spelling, ..Self::default() }
    }

    /// Adds what an ELF file says of the symbol.
    fn of(self, file: &Elf<'_>, symbol: &ElfSymbol) -> Self {
        Self { traits: Traits::of(symbol), local_entry: LocalEntry::of(file, symbol), ..self }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Symbols {
    tree: SearchTree<Details>,
    /// Copies of string tables. Names stay mangled until they are asked for.
    strings: Vec<u8>,
}

impl Symbols {
    /// Reads the symbol tables of `sources`. `binary` is the file that ran, and gives the layout.
    pub fn from_elf(binary: &Elf<'_>, sources: &[&Elf<'_>]) -> Self {
        let mut symbols = Self::default();
        for source in sources {
            for table in [source.symtab(), source.dynsym()].into_iter().flatten() {
                if symbols.add_defined(binary, source, table) {
                    symbols.give_sizes();
                    symbols.drop_aliases();
                }
            }
        }
        if !symbols.tree.is_empty() {
            symbols.add_stubs(binary);
        }
        symbols
    }

    /// The symbol at `offset`, which is mapped at `address`.
    pub fn find(&self, offset: FileOffset, address: Address) -> Option<Symbol<'_>> {
        let entry = self.tree.entry(self.tree.find(offset.0)?);
        let start = Address(address.0.wrapping_sub(offset.0 - entry.start));
        let name = entry.value.text.get_or_init(|| printable(&self.spell(&entry.value)));
        Some(Symbol { name, start, end: start.plus(entry.end - entry.start) })
    }

    /// The local entry point of the symbol at `offset`, which is mapped at `address`.
    pub fn local_entry(&self, offset: FileOffset, address: Address) -> Option<Address> {
        let distance = self.tree.entry(self.tree.find(offset.0)?).value.local_entry.distance()?;
        Some(self.find(offset, address)?.start.plus(distance))
    }

    pub fn raw_name_at(&self, offset: FileOffset) -> Option<&[u8]> {
        Some(self.raw_name(&self.tree.entry(self.tree.find(offset.0)?).value))
    }

    /// Where the symbols lie that have one of `names`, as they stand in the file.
    pub fn named(&self, names: &[&str]) -> Vec<Range<FileOffset>> {
        let is_wanted = |details| names.iter().any(|name| name.as_bytes() == self.raw_name(details));
        let entries = self.tree.in_order().into_iter().map(|node| self.tree.entry(node));
        let found = entries.filter(|entry| is_wanted(&entry.value));
        found.map(|entry| FileOffset(entry.start)..FileOffset(entry.end)).collect()
    }

    fn raw_name(&self, details: &Details) -> &[u8] {
        elf::string(&self.strings, details.name_at)
    }

    fn spell(&self, details: &Details) -> Cow<'_, [u8]> {
        let name = self.raw_name(details);
        match details.spelling {
            Spelling::Verbatim => name.into(),
            Spelling::Demangled => demangle(name),
            Spelling::Stub => plt::stub_name(&demangle(name)).into(),
        }
    }

    /// Keeps a name or a whole table of them, and tells where.
    fn keep(&mut self, strings: &[u8]) -> usize {
        let at = self.strings.len();
        self.strings.extend_from_slice(strings);
        self.strings.push(0);
        at
    }
}
