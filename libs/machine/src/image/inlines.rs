//! The functions that were inlined at an address, from DWARF.

use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, Mutex, PoisonError};

use addr2line::Context;
use gimli::{Dwarf, EndianReader, RunTimeEndian, SectionId};
use rperf_flow::FileOffset;

use super::Contents;
use crate::elf::{Elf, Segment};
use crate::symbols::demangle;
use crate::text::printable;

#[derive(Clone, Debug)]
struct SharedContents(Arc<Contents>);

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

/// One image's debug information. Each compilation unit is read when an address first falls in it.
pub(super) struct Inlines {
    context: Mutex<Context<EndianReader<RunTimeEndian, SharedContents>>>,
    segments: Vec<Segment>,
}

impl Inlines {
    /// Reads the DWARF in `debug_file`, if it has any. `binary` is the file that ran, and gives the layout.
    pub fn new(binary: &[u8], debug_file: Arc<Contents>) -> Option<Self> {
        let elf = Elf::parse(&debug_file)?;
        elf.section(".debug_info").filter(|section| !section.data.is_empty())?;
        let endian = if elf.is_little_endian() { RunTimeEndian::Little } else { RunTimeEndian::Big };
        let whole = EndianReader::new(SharedContents(Arc::clone(&debug_file)), endian);
        let section = |id: SectionId| {
            let found = elf.section(id.name()).filter(|section| !section.data.is_empty());
            let range =
                found.map(|section| section.offset as usize..section.offset as usize + section.data.len());
            Ok::<_, gimli::Error>(whole.range(range.unwrap_or_default()))
        };
        let context = Context::from_dwarf(Dwarf::load(section).ok()?).ok()?;
        Some(Self { context: Mutex::new(context), segments: Elf::parse(binary)?.segments })
    }

    /// Innermost first, without the function that they all were inlined into.
    pub fn at(&self, offset: FileOffset) -> Option<Vec<Box<str>>> {
        let address = self.segments.iter().find_map(|segment| {
            let distance =
                offset.0.checked_sub(segment.offset).filter(|&distance| distance < segment.file_size)?;
            segment.address.checked_add(distance)
        })?;
        let context = self.context.lock().unwrap_or_else(PoisonError::into_inner);
        let mut frames = context.find_frames(address).skip_all_loads().ok()?;
        let mut names = Vec::new();
        while let Some(frame) = frames.next().ok()? {
            names.push(frame.function.map_or("??".into(), |function| printable(&demangle(&function.name))));
        }
        names.pop();
        Some(names)
    }
}

impl fmt::Debug for Inlines {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inlines").finish_non_exhaustive()
    }
}
