//! The symbols of one image, by file offset. The innermost one that covers a place names it.

mod aliases;
mod defined;
mod demangle;
mod extents;
mod jit;
mod kernel;
mod listing;
mod local_entry;
mod plt;
mod stub_code;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::OnceLock;

use rperf_flow::{Address, FileOffset};

use self::aliases::Traits;
pub(crate) use self::demangle::demangle;
pub use self::listing::{ListedSymbol, SymbolFile, SymbolFileError};
use self::local_entry::LocalEntry;
use crate::elf::{self, Elf};
use crate::text::printable;
use crate::topmost::Topmost;

/// A function, an object or a label, at its run-time addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Symbol<'machine> {
    /// What is printed in the `sym` field, as safe text.
    pub name: &'machine str,
    /// Its first address, from which `symoff` counts.
    pub start: Address,
    /// The address after its last. Another symbol may lie within it.
    pub end: Address,
}

/// How to spell a name, given a place in [`Symbols::strings`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Spelling {
    Verbatim,
    Demangled,
    /// Demangled, then `@plt`.
    Stub,
}

#[derive(Debug)]
struct Entry {
    start: u64,
    /// For a symbol without a size, this is at first only how far it may reach.
    end: u64,
    name_at: usize,
    /// How many were added before it.
    number: u32,
    spelling: Spelling,
    traits: Traits,
    local_entry: LocalEntry,
    is_thumb: bool,
    text: OnceLock<Box<str>>,
}

#[derive(Debug, Default)]
pub(crate) struct Symbols {
    /// With all aliases. Where they overlap, the later one is shown.
    entries: Vec<Entry>,
    shown: Topmost<u32>,
    /// Copies of string tables. Names stay mangled until they are asked for.
    strings: Vec<u8>,
}

impl Symbols {
    /// Merges all symbol tables of `sources`. `binary` is the file that ran, and gives the layout.
    pub fn from_elf(binary: &Elf<'_>, sources: &[&Elf<'_>]) -> Self {
        let mut symbols = Self::default();
        for source in sources {
            for table in [source.symtab(), source.dynsym()].into_iter().flatten() {
                symbols.add_table(source, table, Spelling::Demangled, |_, section, address| {
                    defined::place(binary, section, address)
                });
            }
        }
        symbols.add_stubs(binary);
        symbols.nested()
    }

    /// The symbol at `offset`, which is mapped at `address`.
    pub fn find(&self, offset: FileOffset, address: Address, demangles: Option<bool>) -> Option<Symbol<'_>> {
        let entry = self.at(offset)?;
        let start = Address(address.0.wrapping_sub(offset.0 - entry.start));
        let name = entry.text.get_or_init(|| printable(&self.spell(entry, demangles)));
        Some(Symbol { name, start, end: start.plus(entry.end - entry.start) })
    }

    /// The local entry point of the symbol at `offset`, which is mapped at `address`.
    pub fn local_entry(&self, offset: FileOffset, address: Address) -> Option<Address> {
        let entry = self.at(offset)?;
        Some(Address(address.0.wrapping_sub(offset.0 - entry.start)).plus(entry.local_entry.distance()?))
    }

    pub fn is_thumb(&self, offset: FileOffset) -> bool {
        self.at(offset).is_some_and(|entry| entry.is_thumb)
    }

    pub fn raw_name_at(&self, offset: FileOffset) -> Option<&[u8]> {
        Some(self.raw_name(self.at(offset)?))
    }

    /// Where the symbols lie that have one of `names`, as they stand in the file, even if an alias is shown.
    pub fn named(&self, names: &[&str]) -> Vec<Range<FileOffset>> {
        let is_wanted = |entry: &&Entry| names.iter().any(|name| name.as_bytes() == self.raw_name(entry));
        let found = self.entries.iter().filter(is_wanted);
        let mut ranges: Vec<_> = found.map(|entry| FileOffset(entry.start)..FileOffset(entry.end)).collect();
        ranges.dedup();
        ranges
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    fn add(&mut self, code: Range<u64>, name_at: usize, spelling: Spelling, traits: Traits) -> &mut Entry {
        let (Range { start, end }, number) = (code, self.entries.len() as u32);
        let (local_entry, is_thumb, text) = Default::default();
        self.entries.push_mut(Entry {
            start,
            end,
            name_at,
            number,
            spelling,
            traits,
            local_entry,
            is_thumb,
            text,
        })
    }

    /// Prepares for lookups, once the entries are in their order.
    fn indexed(self) -> Self {
        let shown = self.entries.iter().zip(0..).filter(|(entry, _)| !entry.traits.is_hidden);
        Self { shown: Topmost::new(shown.map(|(entry, index)| (entry.start..entry.end, index))), ..self }
    }

    fn at(&self, offset: FileOffset) -> Option<&Entry> {
        Some(&self.entries[self.shown.find(offset.0)? as usize])
    }

    fn raw_name(&self, entry: &Entry) -> &[u8] {
        elf::string(&self.strings, entry.name_at)
    }

    fn spell(&self, entry: &Entry, demangles: Option<bool>) -> Cow<'_, [u8]> {
        let name = self.raw_name(entry);
        let name = if demangles.unwrap_or(entry.spelling != Spelling::Verbatim) {
            demangle(name)
        } else {
            name.into()
        };
        if entry.spelling == Spelling::Stub { [&name[..], b"@plt"].concat().into() } else { name }
    }

    /// Keeps a name or a whole table of them, and tells where.
    fn keep(&mut self, strings: &[u8]) -> usize {
        let at = self.strings.len();
        self.strings.reserve(strings.len() + 1);
        self.strings.extend_from_slice(strings);
        self.strings.push(0);
        at
    }
}
