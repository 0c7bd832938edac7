//! The DWARF sections of an ELF file: decompressed and, in a module, relocated.

use std::iter;
use std::ops::{Deref, Range};
use std::sync::Arc;

use gimli::{EndianReader, RangeIter, RunTimeEndian, SectionId};
use object::elf::{ELFCOMPRESS_ZLIB, ELFCOMPRESS_ZSTD};

use crate::elf::{Elf, ElfSymbol};
use crate::image::Contents;
use crate::kernel::relocation;

/// The address that a module's debug information is linked for. Zero would read as code that was discarded.
pub(super) const MODULE_BASE: u64 = 0x10_0000;
/// The address given to a module's sections that are not in memory.
const ELSEWHERE: u64 = 1 << 40;

pub(crate) type Reader = EndianReader<RunTimeEndian, SharedContents>;

#[derive(Clone, Debug)]
pub(crate) struct SharedContents(Arc<Contents>);

impl Deref for SharedContents {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

// SAFETY: the bytes are those of a mapping or a vector that the `Arc` keeps alive and that nothing changes,
// so they stay at their address when this is moved.
unsafe impl gimli::StableDeref for SharedContents {}
// SAFETY: a clone shares the same bytes.
unsafe impl gimli::CloneStableDeref for SharedContents {}

/// The addresses of a file's code. A linker leaves the DWARF of a function that it drops, counting from address 0.
pub(super) struct LinkedCode(Vec<Range<u64>>);

impl LinkedCode {
    pub fn has(&self, address: u64) -> bool {
        self.0[..self.0.partition_point(|code| code.start <= address)]
            .last()
            .is_some_and(|code| address < code.end)
    }

    /// Those of `all` that start in the code.
    pub fn ranges(&self, all: gimli::Result<RangeIter<Reader>>) -> impl Iterator<Item = Range<u64>> {
        let mut all = all.ok();
        iter::from_fn(move || all.as_mut()?.next().ok()?)
            .map(|it| it.begin..it.end)
            .filter(|it| self.has(it.start))
    }
}

pub(crate) struct Sections<'file> {
    file: &'file Arc<Contents>,
    pub elf: Elf<'file>,
    /// For a module, where its sections are.
    pub places: Option<&'file [Option<u64>]>,
}

impl<'file> Sections<'file> {
    pub fn new(file: &'file Arc<Contents>) -> Option<Self> {
        Some(Self { file, elf: Elf::parse(file)?, places: None })
    }

    /// A section of an ordinary file. One that is absent or damaged is empty.
    pub fn get(&self, id: SectionId) -> Result<Reader, gimli::Error> {
        Ok(self.reader(id, Some(id.name())))
    }

    /// A section of a `.dwo` or `.dwp` file.
    pub fn get_split(&self, id: SectionId) -> Result<Reader, gimli::Error> {
        Ok(self.reader(id, id.dwo_name()))
    }

    pub(super) fn linked_code(&self) -> LinkedCode {
        let sections = self.elf.sections.iter().filter(|section| section.is_executable && section.size > 0);
        let mut code: Vec<_> = sections.map(|it| it.address..it.address.saturating_add(it.size)).collect();
        code.sort_by_key(|code| code.start);
        LinkedCode(if self.places.is_some() { iter::once(MODULE_BASE..ELSEWHERE).collect() } else { code })
    }

    pub fn empty(&self) -> Reader {
        self.reader(SectionId::DebugInfo, None)
    }

    fn reader(&self, id: SectionId, name: Option<&str>) -> Reader {
        use SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugNames, DebugTypes};
        // These are large and say nothing of lines or functions. A package's index points into them all the same.
        let is_split = name.is_some_and(|name| name.ends_with(".dwo"));
        let is_needed = is_split
            || !matches!(id, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugNames | DebugTypes);
        let contents = name.filter(|_| is_needed).and_then(|name| self.contents(name));
        let endian = if self.elf.is_little_endian() { RunTimeEndian::Little } else { RunTimeEndian::Big };
        EndianReader::new(SharedContents(Arc::new(contents.unwrap_or(Contents::Copied(Vec::new())))), endian)
    }

    fn contents(&self, name: &str) -> Option<Contents> {
        // Before ELF had a flag for it, compressed sections were told by their name.
        let old_name = name.replacen(".debug", ".zdebug", 1);
        let mut sections =
            self.elf.sections.iter().enumerate().filter(|(_, section)| !section.data.is_empty());
        let (index, section) =
            sections.find(|(_, section)| [name, &old_name].map(str::as_bytes).contains(&section.name))?;
        let zlib = |packed| Contents::unpack(flate2::bufread::ZlibDecoder::new(packed)).ok();
        let start = section.offset as usize;
        let contents = match self.elf.compression(section) {
            Some((ELFCOMPRESS_ZLIB, packed)) => zlib(packed)?,
            Some((ELFCOMPRESS_ZSTD, packed)) => {
                Contents::unpack(zstd::Decoder::with_buffer(packed).ok()?).ok()?
            }
            Some(_) => return None,
            // The word ZLIB and the size come first.
            None if section.name != name.as_bytes() => zlib(section.data.get(12..)?)?,
            None => Contents::Part(Arc::clone(self.file), start..start + section.data.len()),
        };
        let Some(places) = self.places else { return Some(contents) };
        let address_of = |_: &[u8], symbol: &ElfSymbol| {
            let start = match places.get(symbol.section?) {
                Some(Some(place)) => MODULE_BASE + place,
                _ if self.elf.sections.get(symbol.section?)?.is_allocated => ELSEWHERE,
                _ => 0,
            };
            Some(start.wrapping_add(symbol.value))
        };
        let mut bytes = contents.to_vec();
        relocation::apply(&self.elf, index, &mut bytes, 0, 0, address_of);
        Some(Contents::Copied(bytes))
    }
}
