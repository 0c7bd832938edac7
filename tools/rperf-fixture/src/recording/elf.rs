//! Writes an image as a small ELF file: headers and build id on the first page, then code, then symbols.

use super::image::{BuildId, Image, Role};

pub const PAGE_SIZE: u64 = 0x1000;
/// The file offset of every image's code.
pub const CODE_OFFSET: u64 = PAGE_SIZE;

const NOTE_OFFSET: u64 = 0x100;
const ET_REL: u16 = 1;
const ET_EXEC: u16 = 2;
const ET_DYN: u16 = 3;
const ET_CORE: u16 = 4;
const EM_386: u16 = 3;
const EM_ARM: u16 = 40;
const EM_AARCH64: u16 = 183;
pub const EM_X86_64: u16 = 62;
const PT_LOAD: u32 = 1;
const PT_NOTE: u32 = 4;
const PF_X: u32 = 1;
const PF_R: u32 = 4;
const SHT_PROGBITS: u32 = 1;
const SHT_SYMTAB: u32 = 2;
const SHT_STRTAB: u32 = 3;
const SHT_RELA: u32 = 4;
const SHT_NOTE: u32 = 7;
const SHF_ALLOC_AND_EXEC: u64 = 6;
const GLOBAL_FUNCTION: u8 = 0x12;
const NT_GNU_BUILD_ID: u32 = 3;
const TEXT_SECTION: u16 = 1;
const SYMBOL_SECTION: u32 = 3;
const R_X86_64_PLT32: u64 = 4;
/// It holds the names of both sections and symbols.
const STRING_SECTION: u16 = 4;

#[derive(Default)]
struct Section {
    name: u32,
    kind: u32,
    flags: u64,
    address: u64,
    offset: u64,
    size: u64,
    link: u32,
    info: u32,
    entry_size: u64,
}

/// Little-endian bytes, with words as wide as the file's class.
struct Output {
    bytes: Vec<u8>,
    is_64_bit: bool,
}

pub fn write(image: &Image, build_id: BuildId) -> Vec<u8> {
    let mut out = Output { bytes: vec![0; NOTE_OFFSET as usize], is_64_bit: image.is_64_bit };
    let mut strings = vec![0];
    let mut intern = |name: &str| {
        let offset = strings.len() as u32;
        strings.extend(name.bytes().chain([0]));
        offset
    };

    let note = out.section(intern(".note.gnu.build-id"), SHT_NOTE, |out| {
        out.u32s(&[4, build_id.len() as u32, NT_GNU_BUILD_ID]);
        out.bytes.extend(b"GNU\0".iter().chain(&build_id));
    });
    out.bytes.resize(CODE_OFFSET as usize, 0);
    let (kind, start) = match image.role {
        Role::Kernel { linked } => (ET_EXEC, linked.0),
        Role::Module => (ET_REL, 0),
        Role::Program | Role::Jit => (ET_DYN, image.address.0),
    };
    let mut code = image.code.clone();
    image.imports.iter().for_each(|&(end, _)| code[end - 4..end].fill(0));
    let text = out.section(intern(".text"), SHT_PROGBITS, |out| out.bytes.extend(code));
    let text = Section { flags: SHF_ALLOC_AND_EXEC, address: start, ..text };
    let entry_size = if image.is_64_bit { 24 } else { 16 };
    let symbols = out.section(intern(".symtab"), SHT_SYMTAB, |out| {
        out.bytes.extend(vec![0; entry_size as usize]);
        for symbol in &image.symbols {
            let address = start.wrapping_add(symbol.address.since(image.address));
            out.symbol(intern(&symbol.name), TEXT_SECTION, address, image.symbol_size(symbol));
        }
        image.imports.iter().for_each(|(_, name)| out.symbol(intern(name), 0, 0, 0));
    });
    let symbols = Section { link: STRING_SECTION.into(), info: 1, entry_size, ..symbols };
    let relocations = (kind == ET_REL).then(|| {
        let table = out.section(intern(".rela.text"), SHT_RELA, |out| {
            for (&(end, _), symbol) in image.imports.iter().zip(image.symbols.len() as u64 + 1..) {
                out.words(&[end as u64 - 4, symbol << 32 | R_X86_64_PLT32, -4i64 as u64]);
            }
        });
        Section { link: SYMBOL_SECTION, info: TEXT_SECTION.into(), entry_size: 24, ..table }
    });
    let names = out.section(intern(".strtab"), SHT_STRTAB, |out| out.bytes.extend(&strings));

    let mut headers = Output { bytes: Vec::new(), is_64_bit: image.is_64_bit };
    let counts = if kind == ET_REL { [0, STRING_SECTION + 2] } else { [2, STRING_SECTION + 1] };
    headers.file_header(image.is_arm, kind, start, out.align(), counts);
    headers.segment(PT_LOAD, PF_R | PF_X, &text, PAGE_SIZE);
    headers.segment(PT_NOTE, PF_R, &note, 4);
    out.bytes[..headers.bytes.len()].copy_from_slice(&headers.bytes);
    for section in [Section::default(), text, note, symbols, names].into_iter().chain(relocations) {
        out.section_header(&section);
    }
    out.bytes
}

/// A core file with the memory of `images`, as `perf record --kcore` leaves it.
pub fn write_core(images: &[&Image]) -> Vec<u8> {
    let mut out = Output { bytes: Vec::new(), is_64_bit: true };
    out.file_header(images.iter().any(|image| image.is_arm), ET_CORE, 0, 0, [images.len() as u16, 0]);
    let first = (64 + 56 * images.len() as u64).next_multiple_of(PAGE_SIZE);
    let mut memory = Vec::new();
    for image in images {
        let (offset, size) = (first + memory.len() as u64, image.mapped_size());
        out.segment(
            PT_LOAD,
            PF_R | PF_X,
            &Section { address: image.address.0, offset, size, ..Section::default() },
            PAGE_SIZE,
        );
        memory.extend(image.code.iter().copied().chain(std::iter::repeat(0)).take(size as usize));
    }
    out.bytes.resize(first as usize, 0);
    [out.bytes, memory].concat()
}

impl Output {
    fn u16s(&mut self, values: &[u16]) {
        self.bytes.extend(values.iter().flat_map(|value| value.to_le_bytes()));
    }

    fn u32s(&mut self, values: &[u32]) {
        self.bytes.extend(values.iter().flat_map(|value| value.to_le_bytes()));
    }

    fn words(&mut self, values: &[u64]) {
        let size = if self.is_64_bit { 8 } else { 4 };
        self.bytes.extend(values.iter().flat_map(|value| value.to_le_bytes().into_iter().take(size)));
    }

    /// Pads to a multiple of 8 bytes, and returns that offset.
    fn align(&mut self) -> u64 {
        self.bytes.resize(self.bytes.len().next_multiple_of(8), 0);
        self.bytes.len() as u64
    }

    fn section(&mut self, name: u32, kind: u32, contents: impl FnOnce(&mut Self)) -> Section {
        let offset = self.align();
        contents(self);
        Section { name, kind, offset, size: self.bytes.len() as u64 - offset, ..Section::default() }
    }

    fn symbol(&mut self, name: u32, section: u16, address: u64, size: u64) {
        self.u32s(&[name]);
        if !self.is_64_bit {
            self.words(&[address, size]);
        }
        self.bytes.extend([GLOBAL_FUNCTION, 0]);
        self.u16s(&[section]);
        if self.is_64_bit {
            self.words(&[address, size]);
        }
    }

    fn file_header(
        &mut self,
        is_arm: bool,
        kind: u16,
        entry: u64,
        sections_offset: u64,
        [segments, sections]: [u16; 2],
    ) {
        let (narrow, wide) = if is_arm { (EM_ARM, EM_AARCH64) } else { (EM_386, EM_X86_64) };
        let (class, machine, [own_size, segment_size, section_size]) =
            if self.is_64_bit { (2, wide, [64, 56, 64]) } else { (1, narrow, [52, 32, 40]) };
        self.bytes.extend([0x7f, b'E', b'L', b'F', class, 1, 1]);
        self.bytes.resize(16, 0);
        self.u16s(&[kind, machine]);
        self.u32s(&[1]);
        self.words(&[entry, own_size.into(), sections_offset]);
        self.u32s(&[0]);
        self.u16s(&[own_size, segment_size, segments, section_size, sections, STRING_SECTION.min(sections)]);
    }

    fn segment(&mut self, kind: u32, flags: u32, section: &Section, alignment: u64) {
        self.u32s(&[kind]);
        if self.is_64_bit {
            self.u32s(&[flags]);
        }
        self.words(&[section.offset, section.address, section.address, section.size, section.size]);
        if !self.is_64_bit {
            self.u32s(&[flags]);
        }
        self.words(&[alignment]);
    }

    fn section_header(&mut self, section: &Section) {
        self.u32s(&[section.name, section.kind]);
        self.words(&[section.flags, section.address, section.offset, section.size]);
        self.u32s(&[section.link, section.info]);
        self.words(&[if section.kind == SHT_NOTE { 4 } else { 0 }, section.entry_size]);
    }
}
