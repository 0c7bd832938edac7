//! What this crate needs of an ELF file, whatever its class and byte order.
//!
//! Each table is read on its own, so that damage to one does not hide the others.

use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{Crel, FileHeader, NoteIterator, ProgramHeader, SectionHeader, Sym};
use object::{Endian, Endianness, FileKind, Pod};
use rperf_flow::{ElfAddress, FileOffset};

use crate::BuildId;

type Header32 = FileHeader32<Endianness>;
type Header64 = FileHeader64<Endianness>;

pub(crate) struct Elf<'file> {
    is_64_bit: bool,
    endian: Endianness,
    pub machine: elf::Machine,
    pub entry: ElfAddress,
    pub build_id: Option<BuildId>,
    /// Whether it ends before its section headers, which come last.
    pub is_cut_short: bool,
    pub segments: Vec<Segment>,
    pub sections: Vec<Section<'file>>,
}

/// A loadable segment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Segment {
    pub address: u64,
    pub offset: u64,
    pub file_size: u64,
    pub memory_size: u64,
    pub executable: bool,
}

impl Segment {
    /// The place in the file of an address, if this segment has it.
    pub fn offset_of(&self, address: ElfAddress) -> Option<FileOffset> {
        let distance = address.0.checked_sub(self.address)?;
        (distance < self.memory_size.max(self.file_size)).then(|| FileOffset(self.offset).plus(distance))
    }

    /// The address of a place in the file, if this segment loads it.
    pub fn address_of(&self, offset: FileOffset) -> Option<ElfAddress> {
        let distance = offset.0.checked_sub(self.offset).filter(|&distance| distance < self.file_size)?;
        self.address.checked_add(distance).map(ElfAddress)
    }
}

pub(crate) struct Section<'file> {
    pub name: &'file [u8],
    pub kind: elf::SectionType,
    pub is_allocated: bool,
    pub is_executable: bool,
    pub is_writable: bool,
    is_compressed: bool,
    pub address: u64,
    pub offset: u64,
    pub size: u64,
    pub alignment: u64,
    link: usize,
    /// For relocations, the section that they apply to.
    pub info: usize,
    /// Empty if the file does not hold all of it.
    pub data: &'file [u8],
}

pub(crate) struct ElfSymbol {
    /// A place in the string table.
    pub name: usize,
    pub value: u64,
    pub size: u64,
    pub kind: elf::SymbolType,
    pub binding: elf::SymbolBind,
    /// All of `st_other`.
    pub other: u8,
    /// `None` for an undefined or absolute symbol.
    pub section: Option<usize>,
}

pub(crate) fn is_64_bit(file: &[u8]) -> Option<bool> {
    match FileKind::parse(file) {
        Ok(FileKind::Elf32) => Some(false),
        Ok(FileKind::Elf64) => Some(true),
        _ => None,
    }
}

/// The string at a place in a string table; empty if there is none.
pub(crate) fn string(table: &[u8], at: usize) -> &[u8] {
    let rest = table.get(at..).unwrap_or_default();
    &rest[..memchr::memchr(0, rest).unwrap_or(0)]
}

impl<'file> Elf<'file> {
    pub fn parse(file: &'file [u8]) -> Option<Self> {
        if is_64_bit(file)? { Self::parse_as::<Header64>(file) } else { Self::parse_as::<Header32>(file) }
    }

    pub fn is_little_endian(&self) -> bool {
        self.endian == Endianness::Little
    }

    pub fn address_size(&self) -> u8 {
        if self.is_64_bit { 8 } else { 4 }
    }

    pub fn section(&self, name: &str) -> Option<&Section<'file>> {
        self.sections.iter().find(|section| section.name == name.as_bytes())
    }

    /// How a compressed section is compressed, and its data after the header that says so.
    pub fn compression(&self, section: &Section<'file>) -> Option<(elf::CompressionType, &'file [u8])> {
        let kind = self.endian.read_u32(*section.data.first_chunk().filter(|_| section.is_compressed)?);
        Some((elf::CompressionType(kind), section.data.get(if self.is_64_bit { 24 } else { 12 }..)?))
    }

    pub fn symtab(&self) -> Option<&Section<'file>> {
        self.section(".symtab").filter(|section| section.kind == elf::SHT_SYMTAB)
    }

    pub fn dynsym(&self) -> Option<&Section<'file>> {
        self.section(".dynsym").filter(|section| section.kind == elf::SHT_DYNSYM)
    }

    /// The symbol table of a relocation section, or the string table of a symbol table.
    pub fn linked(&self, section: &Section<'_>) -> Option<&Section<'file>> {
        self.sections.get(section.link).filter(|_| section.link != 0)
    }

    /// The sections that hold stubs for calls into other files. On ppc64 those lie among the code.
    pub fn stub_sections(&self) -> impl Iterator<Item = &Section<'file>> {
        let is_table = |name: &[u8]| name.starts_with(b".plt") || name == b".iplt";
        let code = self.sections.iter().filter(|section| section.is_executable);
        code.filter(move |section| is_table(section.name) || self.machine == elf::EM_PPC64)
    }

    /// The 32 bits that the file has for an address.
    pub fn word_at(&self, address: ElfAddress) -> Option<u64> {
        let mut loaded = self.sections.iter().filter(|section| section.is_allocated);
        let word =
            loaded.find_map(|it| it.data.get(address.0.checked_sub(it.address)? as usize..)?.first_chunk());
        Some(self.word(*word?).into())
    }

    pub fn word(&self, bytes: [u8; 4]) -> u32 {
        self.endian.read_u32(bytes)
    }

    /// Whether it has only the outline of its code, as a debug file does.
    pub fn lacks_code(&self) -> bool {
        let mut code =
            self.sections.iter().filter(|section| section.is_executable && section.size > 0).peekable();
        code.peek().is_some() && code.all(|section| section.kind == elf::SHT_NOBITS)
    }

    /// Whether its code has the addresses and sizes of that of `other`.
    pub fn has_layout_of(&self, other: &Elf<'_>) -> bool {
        let layout = |file: &Elf<'_>| {
            let code = file.sections.iter().filter(|section| section.is_executable);
            code.map(|section| (section.address, section.size)).collect::<Vec<_>>()
        };
        layout(self) == layout(other)
    }

    /// The place in the file that a link-time address is loaded from.
    pub fn file_offset(&self, address: ElfAddress) -> Option<FileOffset> {
        self.segments.iter().find_map(|segment| segment.offset_of(address))
    }

    pub fn symbols(&self, table: &Section<'_>) -> impl Iterator<Item = ElfSymbol> {
        (0..).map_while(|index| self.symbol(table, index))
    }

    pub fn symbol(&self, table: &Section<'_>, index: usize) -> Option<ElfSymbol> {
        if self.is_64_bit {
            self.symbol_as::<Header64>(table, index)
        } else {
            self.symbol_as::<Header32>(table, index)
        }
    }

    /// The symbols of `.symtab`, with their names.
    pub fn named_symbols(&self) -> impl Iterator<Item = (&'file [u8], ElfSymbol)> {
        let strings =
            self.symtab().and_then(|table| self.linked(table)).map_or(&[][..], |strings| strings.data);
        let symbols = self.symtab().into_iter().flat_map(|table| self.symbols(table));
        symbols.map(move |symbol| (string(strings, symbol.name), symbol))
    }

    pub fn relocations(&self, section: &Section<'_>) -> Option<Vec<Crel>> {
        if self.is_64_bit {
            self.relocations_as::<Header64>(section)
        } else {
            self.relocations_as::<Header32>(section)
        }
    }

    fn parse_as<H: FileHeader<Endian = Endianness>>(file: &'file [u8]) -> Option<Self> {
        let header = H::parse(file).ok()?;
        let endian = header.endian().ok()?;
        let segments = header.program_headers(endian, file).unwrap_or_default();
        let sections = header.section_headers(endian, file).unwrap_or_default();
        let section_notes = sections.iter().map(|section| section.notes(endian, file));
        let segment_notes = segments.iter().map(|segment| segment.notes(endian, file));
        let build_id = section_notes.chain(segment_notes).find_map(|notes| build_id(notes.ok()??, endian));

        let loadable = segments.iter().filter(|segment| segment.p_type(endian) == elf::PT_LOAD);
        let alignments = loadable.clone().map(|segment| segment.p_align(endian).into());
        let segments = loadable.map(|segment| Segment {
            address: segment.p_vaddr(endian).into(),
            offset: segment.p_offset(endian).into(),
            file_size: segment.p_filesz(endian).into(),
            memory_size: segment.p_memsz(endian).into(),
            executable: segment.p_flags(endian).contains(elf::PF_X),
        });
        let names = header.section_strings(endian, file, sections).unwrap_or_default();
        let sections = sections.iter().map(|section| Section {
            name: section.name(endian, names).unwrap_or_default(),
            kind: section.sh_type(endian),
            is_allocated: section.sh_flags(endian).contains(elf::SHF_ALLOC),
            is_executable: section.sh_flags(endian).contains(elf::SHF_EXECINSTR),
            is_writable: section.sh_flags(endian).contains(elf::SHF_WRITE),
            is_compressed: section.sh_flags(endian).contains(elf::SHF_COMPRESSED),
            address: section.sh_addr(endian).into(),
            offset: section.sh_offset(endian).into(),
            size: section.sh_size(endian).into(),
            alignment: section.sh_addralign(endian).into(),
            link: section.sh_link(endian) as usize,
            info: section.sh_info(endian) as usize,
            data: section.data(endian, file).unwrap_or_default(),
        });
        let mut file = Self {
            is_64_bit: header.is_type_64(),
            endian,
            machine: header.e_machine(endian),
            entry: ElfAddress(header.e_entry(endian).into()),
            build_id,
            is_cut_short: header.section_headers(endian, file).is_err(),
            segments: segments.collect(),
            sections: sections.collect(),
        };
        if file.lacks_code() && file.segments.iter().any(|it| it.executable && it.file_size < it.memory_size)
        {
            file.restore_offsets(alignments);
        }
        Some(file)
    }

    /// objcopy gives the segments of a debug file other offsets than the binary has. Linkers put each at the first
    /// free offset that agrees with its address.
    fn restore_offsets(&mut self, alignments: impl Iterator<Item = u64>) {
        let mut free = 0u64;
        for (segment, alignment) in self.segments.iter_mut().zip(alignments) {
            segment.offset = free.saturating_add(segment.address.wrapping_sub(free) % alignment.max(1));
            segment.file_size = segment.memory_size;
            free = segment.offset.saturating_add(segment.file_size);
        }
    }

    fn symbol_as<H: FileHeader<Endian = Endianness>>(
        &self,
        table: &Section<'_>,
        index: usize,
    ) -> Option<ElfSymbol> {
        records::<H::Sym>(table.data).nth(index).map(|symbol| ElfSymbol {
            name: symbol.st_name(self.endian) as usize,
            value: symbol.st_value(self.endian).into(),
            size: symbol.st_size(self.endian).into(),
            kind: symbol.st_type(),
            binding: symbol.st_bind(),
            other: symbol.st_other().0,
            section: symbol.st_shndx(self.endian).index().map(usize::from),
        })
    }

    fn relocations_as<H: FileHeader<Endian = Endianness>>(&self, section: &Section<'_>) -> Option<Vec<Crel>> {
        let (data, endian) = (section.data, self.endian);
        match section.kind {
            elf::SHT_REL => Some(records::<H::Rel>(data).map(|rel| Crel::from_rel(rel, endian)).collect()),
            elf::SHT_RELA => {
                Some(records::<H::Rela>(data).map(|rel| Crel::from_rela(rel, endian, false)).collect())
            }
            _ => None,
        }
    }
}

fn records<T: Pod>(data: &[u8]) -> impl Iterator<Item = &T> {
    let whole = object::slice_from_bytes(data, data.len() / size_of::<T>());
    whole.map_or(&[][..], |(records, _)| records).iter()
}

/// The build id among bare notes in this machine's byte order.
pub(crate) fn build_id_in_notes(notes: &[u8]) -> Option<BuildId> {
    let endian = Endianness::default();
    build_id(NoteIterator::<Header64>::new(endian, 4, notes).ok()?, endian)
}

fn build_id<H: FileHeader>(notes: NoteIterator<'_, H>, endian: H::Endian) -> Option<BuildId> {
    let mut notes = notes.map_while(Result::ok);
    let note =
        notes.find(|note| note.name() == elf::ELF_NOTE_GNU && note.n_type(endian) == elf::NT_GNU_BUILD_ID);
    BuildId::new(note?.desc())
}
