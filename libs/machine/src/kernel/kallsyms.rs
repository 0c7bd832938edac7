//! The kernel's own list of its symbols, as `/proc/kallsyms` prints it.

use std::io::{BufRead, BufReader, Read};
use std::ops::Range;
use std::path::Path;
use std::sync::OnceLock;

use rustc_hash::FxHashMap;

use super::Reference;
use crate::text::lines;
use crate::{ImageSearch, Problem};

const PAGE: u64 = 4096;
/// Some fifty times the list of a distribution's kernel.
pub(crate) const LARGEST_LIST: u64 = 1 << 30;

/// One line, such as `ffffffffc02f0000 t joydev_read [joydev]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Line<'a> {
    pub address: u64,
    pub kind: u8,
    pub name: &'a [u8],
    /// With its brackets. Empty for the kernel itself.
    pub module: &'a [u8],
}

impl<'a> Line<'a> {
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        let address = u64::from_str_radix(str::from_utf8(words.next()?).ok()?, 16).ok()?;
        let &[kind] = words.next()? else { return None };
        // An empty slice that points nowhere is many times slower to compare.
        Some(Self { address, kind, name: words.next()?, module: words.next().unwrap_or(&line[..0]) })
    }

    /// Whether it names code or writable data, and is no assembler's or live patch's mark.
    fn is_shown(&self) -> bool {
        b"TWDB".contains(&self.kind.to_ascii_uppercase()) && !is_mark(self.name)
    }
}

/// The lines that name a symbol.
fn list_lines(text: &[u8]) -> impl Iterator<Item = Line<'_>> {
    lines(text).filter_map(Line::parse)
}

/// Whether a name is only a mark that a tool left in the kernel's symbols.
pub(super) fn is_mark(name: &[u8]) -> bool {
    [&b"$"[..], b".L", b"L0", b".klp.sym."].iter().any(|prefix| name.starts_with(prefix))
}

/// How far the recorded kernel lay above the one that a list is from. It reads no further than it must.
pub(super) fn slide(
    search: &ImageSearch,
    path: &Path,
    reference: Option<&Reference>,
) -> Result<u64, Problem> {
    let mut problem = Problem::NoSymbols;
    for text in BufReader::new(search.open_file(path)?.take(LARGEST_LIST)).split(b'\n') {
        for line in list_lines(&text?) {
            match reference {
                _ if line.address == 0 && problem == Problem::NoReference => {}
                _ if line.address == 0 => problem = Problem::HiddenAddresses,
                None => return Ok(0),
                Some(reference) if line.name == reference.name => return Ok(reference.slide(line.address)),
                Some(_) => problem = Problem::NoReference,
            }
        }
    }
    Err(problem)
}

/// A whole list, at the recorded addresses.
#[derive(Debug)]
pub(crate) struct Kallsyms {
    text: Vec<u8>,
    slide: u64,
    /// In order. Each module asks for them.
    symbols: OnceLock<Vec<Listed>>,
}

/// A symbol, with its name and module as places in the list.
#[derive(Debug)]
struct Listed {
    addresses: Range<u64>,
    name: Range<u32>,
    module: Range<u32>,
    kind: u8,
}

impl Kallsyms {
    pub(super) fn read(search: &ImageSearch, path: &Path, slide: u64) -> Result<Self, Problem> {
        let file = search.open_file(path)?;
        let mut text = Vec::with_capacity(file.metadata()?.len().min(LARGEST_LIST) as usize);
        file.take(LARGEST_LIST).read_to_end(&mut text)?;
        Ok(Self { text, slide, symbols: OnceLock::new() })
    }

    pub fn lines(&self) -> impl Iterator<Item = Line<'_>> {
        list_lines(&self.text).filter_map(|line| self.as_recorded(line))
    }

    /// A list from another boot says nothing of where the modules were.
    fn as_recorded<'a>(&self, line: Line<'a>) -> Option<Line<'a>> {
        let is_known = line.address != 0 && (self.slide == 0 || line.module.is_empty());
        is_known.then_some(Line { address: line.address.wrapping_add(self.slide), ..line })
    }

    /// Where one of the kernel's own symbols lies. It parses only the lines that hold the name.
    pub fn address_of(&self, name: &[u8]) -> Option<u64> {
        memchr::memmem::find_iter(&self.text, name).find_map(|at| {
            let start = memchr::memrchr2(b'\n', b'\r', &self.text[..at]).map_or(0, |end| end + 1);
            let line = self.as_recorded(Line::parse(lines(&self.text[start..]).next()?)?)?;
            (line.name == name && line.module.is_empty()).then_some(line.address)
        })
    }

    /// The addresses of the symbols that a module can import.
    pub fn globals(&self) -> FxHashMap<Box<[u8]>, u64> {
        // A module's symbols are in lower case unless they are exported.
        let globals = self.lines().filter(|line| line.kind.is_ascii_uppercase());
        globals.map(|line| (line.name.into(), line.address)).collect()
    }

    /// The symbols that name code or variables, each with how far it may reach. The list has no sizes, so that is
    /// up to the next address, but for the last of a module only to the end of the next page.
    pub fn symbols(&self) -> impl Iterator<Item = (Range<u64>, Line<'_>)> {
        self.symbols.get_or_init(|| self.sort_and_size()).iter().map(
            |Listed { addresses, name, module, kind }| {
                let (name, module) = (self.text_at(name), self.text_at(module));
                (addresses.clone(), Line { address: addresses.start, kind: *kind, name, module })
            },
        )
    }

    fn text_at(&self, place: &Range<u32>) -> &[u8] {
        &self.text[place.start as usize..place.end as usize]
    }

    fn sort_and_size(&self) -> Vec<Listed> {
        let place = |word: &[u8]| {
            let start = (word.as_ptr().addr() - self.text.as_ptr().addr()) as u32;
            start..start + word.len() as u32
        };
        let listed = |Line { address, kind, name, module }: Line<'_>| Listed {
            addresses: address..address,
            name: place(name),
            module: place(module),
            kind,
        };
        let mut symbols: Vec<_> = self.lines().filter(Line::is_shown).map(listed).collect();
        symbols.sort_by_key(|symbol| symbol.addresses.start);
        let mut next = None;
        for aliases in symbols.chunk_by_mut(|one, other| one.addresses.start == other.addresses.start).rev() {
            let (address, module) = (aliases[0].addresses.start, self.text_at(&aliases[0].module));
            let next_page = address.checked_next_multiple_of(PAGE).unwrap_or(u64::MAX);
            let end = match next.replace((address, module)) {
                Some((next, its_module)) if its_module == module => next,
                next => next_page.saturating_add(PAGE).min(next.map_or(u64::MAX, |(next, _)| next)),
            };
            aliases.iter_mut().for_each(|alias| alias.addresses.end = end);
        }
        symbols
    }
}
