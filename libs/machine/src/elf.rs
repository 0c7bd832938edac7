//! What this crate needs of an ELF file, whatever its class and byte order.
//!
//! Each table is read on its own, so that damage to one does not hide the others.

use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader, SectionHeader};
use object::{Endianness, FileKind};

use crate::BuildId;

pub(crate) struct Elf {
    pub build_id: Option<BuildId>,
    pub segments: Vec<Segment>,
}

/// A loadable segment.
pub(crate) struct Segment {
    pub address: u64,
    pub offset: u64,
    pub file_size: u64,
    pub executable: bool,
}

pub(crate) fn is_64_bit(file: &[u8]) -> Option<bool> {
    match FileKind::parse(file) {
        Ok(FileKind::Elf32) => Some(false),
        Ok(FileKind::Elf64) => Some(true),
        _ => None,
    }
}

impl Elf {
    pub fn parse(file: &[u8]) -> Option<Self> {
        if is_64_bit(file)? {
            Self::parse_as::<FileHeader64<Endianness>>(file)
        } else {
            Self::parse_as::<FileHeader32<Endianness>>(file)
        }
    }

    fn parse_as<H: FileHeader<Endian = Endianness>>(file: &[u8]) -> Option<Self> {
        let header = H::parse(file).ok()?;
        let endian = header.endian().ok()?;
        let segments = header.program_headers(endian, file).unwrap_or_default();
        let sections = header.section_headers(endian, file).unwrap_or_default();
        let section_notes = sections.iter().map(|section| section.notes(endian, file));
        let segment_notes = segments.iter().map(|segment| segment.notes(endian, file));
        let build_id = section_notes.chain(segment_notes).find_map(|notes| build_id(notes.ok()??, endian));
        let loadable = segments.iter().filter(|segment| segment.p_type(endian) == elf::PT_LOAD);
        let segments = loadable.map(|segment| Segment {
            address: segment.p_vaddr(endian).into(),
            offset: segment.p_offset(endian).into(),
            file_size: segment.p_filesz(endian).into(),
            executable: segment.p_flags(endian).contains(elf::PF_X),
        });
        Some(Self { build_id, segments: segments.collect() })
    }
}

fn build_id<H: FileHeader>(notes: NoteIterator<'_, H>, endian: H::Endian) -> Option<BuildId> {
    let mut notes = notes.map_while(Result::ok);
    let note =
        notes.find(|note| note.name() == elf::ELF_NOTE_GNU && note.n_type(endian) == elf::NT_GNU_BUILD_ID);
    BuildId::new(note?.desc())
}
