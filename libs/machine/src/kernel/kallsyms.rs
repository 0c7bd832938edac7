//! The kernel's own list of its symbols, as `/proc/kallsyms` prints it.

use std::io::{BufRead, BufReader, Read};
use std::ops::Range;
use std::path::Path;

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
}

impl Kallsyms {
    pub(super) fn read(search: &ImageSearch, path: &Path, slide: u64) -> Result<Self, Problem> {
        let mut text = Vec::new();
        search.open_file(path)?.take(LARGEST_LIST).read_to_end(&mut text)?;
        Ok(Self { text, slide })
    }

    /// A list from another boot says nothing of where the modules were.
    pub fn lines(&self) -> impl Iterator<Item = Line<'_>> {
        let lines = list_lines(&self.text);
        let known = lines.filter(|line| line.address != 0 && (self.slide == 0 || line.module.is_empty()));
        known.map(|line| Line { address: line.address.wrapping_add(self.slide), ..line })
    }

    /// The addresses of the symbols that a module can import.
    pub fn globals(&self) -> FxHashMap<Box<[u8]>, u64> {
        // A module's symbols are in lower case unless they are exported.
        let globals = self.lines().filter(|line| line.kind.is_ascii_uppercase());
        globals.map(|line| (line.name.into(), line.address)).collect()
    }

    /// The symbols that name code or variables, each with how far it may reach. The list has no sizes, so that is
    /// up to the next address, but for the last of a module only to the end of the next page.
    pub fn symbols(&self) -> Vec<(Range<u64>, Line<'_>)> {
        let mut lines: Vec<_> = self.lines().filter(Line::is_shown).collect();
        lines.sort_by_key(|line| line.address);
        let (mut sized, mut next) = (Vec::with_capacity(lines.len()), None::<Line<'_>>);
        for aliases in lines.chunk_by(|one, other| one.address == other.address).rev() {
            let Line { address, module, .. } = aliases[0];
            let next_page = address.checked_next_multiple_of(PAGE).unwrap_or(u64::MAX);
            let end = match next.replace(aliases[0]) {
                Some(next) if next.module == module => next.address,
                next => next_page.saturating_add(PAGE).min(next.map_or(u64::MAX, |next| next.address)),
            };
            sized.extend(aliases.iter().rev().map(|&line| (address..end, line)));
        }
        sized.reverse();
        sized
    }
}
