//! Writes small ELF files for tests, for any of the architectures that `rperf-decode` reads.
//!
//! ```
//! use rperf_test_elf::{Binary, FUNCTION, TEXT, X86_64};
//!
//! let binary = Binary::new(X86_64, 0x40_0000).text(&[0xc3]).symbols(".symtab", &[("main", TEXT, 1, FUNCTION)]);
//! assert_eq!(binary.bytes()[TEXT as usize], 0xc3);
//! ```

use object::write::elf::{Encoder, FileHeader, FileHeaderLayout, ProgramHeader, Rel, SectionHeader, Sym};
use object::{Endian, Endianness, elf};

pub use object::elf::{
    EM_386 as I386, EM_AARCH64 as AARCH64, EM_ARM as ARM, EM_PPC64 as PPC64LE, EM_S390 as S390X,
    EM_X86_64 as X86_64, Machine,
};

pub use self::info::*;

/// `st_info` is a binding, a type, or both.
#[expect(missing_docs, reason = "the names say it")]
mod info {
    pub const LOCAL: u8 = 0x00;
    pub const GLOBAL: u8 = 0x10;
    pub const WEAK: u8 = 0x20;
    pub const LABEL: u8 = 0;
    pub const OBJECT: u8 = 1;
    pub const FUNCTION: u8 = 2;
    pub const IFUNC: u8 = 10;
}

/// The file offset of `.text`.
pub const TEXT: u64 = PAGE;
const PAGE: u64 = 0x1000;
const NOTE: u64 = 0x100;

/// A name, a file offset in `.text` (0 if undefined), a size and `st_info`.
pub type Symbol<'a> = (&'a str, u64, u64, u8);

/// One without an offset goes to the end of the file.
struct Section {
    name: String,
    header: SectionHeader,
    data: Vec<u8>,
}

/// A file with one executable segment, which shows its first 0x2000 bytes or up to the end of `.text`.
pub struct Binary {
    encoder: Encoder<Endianness>,
    header: FileHeader,
    /// That of offset 0.
    address: u64,
    /// The first has the number 1.
    sections: Vec<Section>,
    loads_only_text: bool,
}

impl Binary {
    /// A library whose `.text` is a page of x86 `nop`, and whose offset 0 is linked at `address`.
    pub fn new(machine: Machine, address: u64) -> Self {
        let endian = if machine == S390X { Endianness::Big } else { Endianness::Little };
        let encoder = Encoder::new(endian, !matches!(machine, I386 | ARM), machine);
        let header = FileHeader { e_type: elf::ET_DYN, e_machine: machine, ..FileHeader::default() };
        let empty = Self { encoder, header, address, sections: Vec::new(), loads_only_text: false };
        empty.code(".text", TEXT, &[0x90; PAGE as usize])
    }

    /// Makes it a file of this type that loads only `.text` and starts there. An object file loads nothing.
    pub fn linked_as(mut self, kind: elf::FileType) -> Self {
        (self.header.e_type, self.header.e_entry) = (kind, self.address.wrapping_add(TEXT));
        Self { loads_only_text: true, ..self }
    }

    /// Puts other bytes in `.text`.
    pub fn text(mut self, data: &[u8]) -> Self {
        self.sections[0].data = data.into();
        self
    }

    /// Leaves only the outline of `.text`, as a debug file does.
    pub fn without_code(mut self) -> Self {
        self.sections[0].header.sh_type = elf::SHT_NOBITS;
        self
    }

    /// Adds an executable section at a file offset.
    pub fn code(self, name: &str, sh_offset: u64, data: &[u8]) -> Self {
        let (sh_flags, sh_addr) = (elf::SHF_ALLOC | elf::SHF_EXECINSTR, self.address.wrapping_add(sh_offset));
        self.add(name, SectionHeader { sh_flags, sh_addr, sh_offset, ..of_type(elf::SHT_PROGBITS) }, data)
    }

    /// Adds a section that is not loaded.
    pub fn data(self, name: &str, data: &[u8]) -> Self {
        self.add(name, of_type(elf::SHT_PROGBITS), data)
    }

    /// Adds the note with this build id.
    pub fn build_id(self, id: &[u8]) -> Self {
        let words = [4, id.len() as u32, 3].map(|word| self.encoder.endian().write_u32(word));
        let header = SectionHeader { sh_offset: NOTE, sh_addralign: 4, ..of_type(elf::SHT_NOTE) };
        self.add(".note.gnu.build-id", header, &[words.as_flattened(), b"GNU\0", id].concat())
    }

    /// Adds `.symtab` or `.dynsym`. Its symbols are numbered from 1.
    pub fn symbols(self, table: &str, symbols: &[Symbol<'_>]) -> Self {
        let (mut strings, mut data) = (vec![0], Vec::new());
        self.encoder.null_symbol(&mut data);
        for &(name, offset, st_size, info) in symbols {
            let symbol = Sym {
                section: (offset != 0).then_some(1),
                st_name: intern(&mut strings, name),
                st_info: elf::SymbolInfo(info),
                st_other: elf::SymbolOther(0),
                st_shndx: elf::SHN_UNDEF,
                st_value: if offset == 0 { 0 } else { self.address.wrapping_add(offset) },
                st_size,
            };
            self.encoder.symbol(&mut data, &symbol);
        }
        let (sh_type, names) =
            if table == ".symtab" { (elf::SHT_SYMTAB, ".strtab") } else { (elf::SHT_DYNSYM, ".dynstr") };
        let header = SectionHeader {
            sh_type,
            ..self.encoder.symtab_section_header(self.sections.len() as u32 + 2, 1)
        };
        self.add(table, header, &data).add(names, of_type(elf::SHT_STRTAB), &strings)
    }

    /// Sets `st_other` in the 64-bit symbol table that was added last.
    pub fn other(mut self, symbol: usize, value: u8) -> Self {
        let table = self.last_table();
        self.sections[table].data[24 * symbol + 5] = value;
        self
    }

    /// Adds relocations against the last symbol table: a slot's address, a symbol, a type and an addend.
    pub fn relocations(self, name: &str, entries: &[[u64; 4]]) -> Self {
        let (mut data, is_rela) = (Vec::new(), name.starts_with(".rela"));
        for &[r_offset, symbol, kind, addend] in entries {
            let (r_sym, r_type) = (symbol as u32, elf::RelocationType(kind as u32));
            self.encoder.relocation(
                &mut data,
                is_rela,
                &Rel { r_offset, r_sym, r_type, r_addend: addend as i64 },
            );
        }
        let mut header = SectionHeader {
            sh_link: self.last_table() as u32 + 1,
            ..self.encoder.relocation_section_header(is_rela)
        };
        if name == ".rela.text" {
            header.sh_info = 1
        } else {
            header.sh_flags = elf::SHF_ALLOC
        }
        self.add(name, header, &data)
    }

    /// The file.
    pub fn bytes(&self) -> Vec<u8> {
        let size = self.sections[0].data.len() as u64;
        let loaded = if self.loads_only_text { TEXT..TEXT + size } else { 0..TEXT + size.max(PAGE) };
        let (mut file, mut names, mut headers) = (vec![0; loaded.end as usize], vec![0], Vec::new());
        let mut segments =
            vec![segment(self.address.wrapping_add(loaded.start), loaded.start, loaded.end - loaded.start)];
        for Section { name, header, data } in &self.sections {
            let (sh_name, sh_size) = (intern(&mut names, name), data.len() as u64);
            let sh_offset = place(&mut file, header.sh_offset, data);
            headers.push(SectionHeader { sh_name, sh_offset, sh_size, ..*header });
            let note = ProgramHeader {
                p_type: elf::PT_NOTE,
                p_flags: elf::PF_R,
                p_align: 4,
                ..segment(0, sh_offset, sh_size)
            };
            segments.extend((header.sh_type == elf::SHT_NOTE).then_some(note));
        }
        let (sh_name, sh_size) = (intern(&mut names, ".shstrtab"), names.len() as u64);
        headers.push(SectionHeader {
            sh_name,
            sh_size,
            sh_offset: place(&mut file, 0, &names),
            ..of_type(elf::SHT_STRTAB)
        });
        segments.retain(|_| self.header.e_type != elf::ET_REL);
        self.finish(file, &segments, &headers)
    }

    /// A core file with this memory, each part at its address, as `perf record --kcore` leaves it.
    pub fn core(machine: Machine, memory: &[(u64, Vec<u8>)]) -> Vec<u8> {
        let mut core = Self::new(machine, 0);
        core.header.e_type = elf::ET_CORE;
        let headers =
            core.encoder.file_header_size() + core.encoder.program_header_size() * memory.len() as u64;
        let mut file = vec![0; headers.next_multiple_of(PAGE) as usize];
        let load = |(address, bytes): &(u64, Vec<u8>)| {
            segment(*address, place(&mut file, 0, bytes), bytes.len() as u64)
        };
        let segments: Vec<_> = memory.iter().map(load).collect();
        core.finish(file, &segments, &[])
    }

    /// Puts the headers around the contents. The last section has the names.
    fn finish(&self, mut file: Vec<u8>, segments: &[ProgramHeader], sections: &[SectionHeader]) -> Vec<u8> {
        let (e_phoff, segment_num) = (self.encoder.file_header_size(), segments.len() as u32);
        let (mut layout, mut start) =
            (FileHeaderLayout { e_phoff, segment_num, ..Default::default() }, Vec::new());
        if !sections.is_empty() {
            layout.e_shoff = place(&mut file, 0, &[]);
            (layout.section_num, layout.shstrtab_index) = (sections.len() as u32 + 1, sections.len() as u32);
            let all = [&SectionHeader::default()].into_iter().chain(sections).cloned().collect::<Vec<_>>();
            all.iter().for_each(|section| self.encoder.section_header(&mut file, section));
        }
        self.encoder.file_header(&mut start, &self.header, &layout).expect("the counts are small");
        segments.iter().for_each(|segment| self.encoder.program_header(&mut start, segment));
        file[..start.len()].copy_from_slice(&start);
        file
    }

    fn last_table(&self) -> usize {
        let is_table =
            |section: &Section| matches!(section.header.sh_type, elf::SHT_SYMTAB | elf::SHT_DYNSYM);
        self.sections.iter().rposition(is_table).expect("a symbol table comes first")
    }

    fn add(mut self, name: &str, header: SectionHeader, data: &[u8]) -> Self {
        self.sections.push(Section { name: name.into(), header, data: data.into() });
        self
    }
}

fn of_type(sh_type: elf::SectionType) -> SectionHeader {
    SectionHeader { sh_type, ..SectionHeader::default() }
}

fn segment(address: u64, p_offset: u64, size: u64) -> ProgramHeader {
    let (p_type, p_flags) = (elf::PT_LOAD, elf::PF_R | elf::PF_X);
    ProgramHeader {
        p_type,
        p_flags,
        p_offset,
        p_vaddr: address,
        p_paddr: address,
        p_filesz: size,
        p_memsz: size,
        p_align: PAGE,
    }
}

/// Adds a name to a string table, and tells where.
fn intern(strings: &mut Vec<u8>, name: &str) -> u32 {
    let at = strings.len() as u32;
    strings.extend(name.bytes().chain([0]));
    at
}

/// Puts `data` at `offset`, or if that is 0 at the end, and tells where.
fn place(file: &mut Vec<u8>, offset: u64, data: &[u8]) -> u64 {
    let at = if offset == 0 { file.len().next_multiple_of(8) } else { offset as usize };
    if !data.is_empty() || offset == 0 {
        file.resize(file.len().max(at + data.len()), 0);
        file[at..][..data.len()].copy_from_slice(data);
    }
    at as u64
}
