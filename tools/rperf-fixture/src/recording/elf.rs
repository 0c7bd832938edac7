//! Writes an image as a small ELF file: headers and build id on the first page, then code, then symbols.

use super::image::{BuildId, Image};

pub const PAGE_SIZE: u64 = 0x1000;
/// The file offset of every image's code.
pub const CODE_OFFSET: u64 = PAGE_SIZE;

const NOTE_OFFSET: u64 = 0x100;
const ET_DYN: u16 = 3;
const EM_386: u16 = 3;
const EM_ARM: u16 = 40;
const EM_X86_64: u16 = 62;
const EM_AARCH64: u16 = 183;
const PT_LOAD: u32 = 1;
const PT_NOTE: u32 = 4;
const PF_X: u32 = 1;
const PF_R: u32 = 4;
const SHT_PROGBITS: u32 = 1;
const SHT_SYMTAB: u32 = 2;
const SHT_STRTAB: u32 = 3;
const SHT_NOTE: u32 = 7;
const SHF_ALLOC_AND_EXEC: u64 = 6;
const GLOBAL_FUNCTION: u8 = 0x12;
const NT_GNU_BUILD_ID: u32 = 3;
const TEXT_SECTION: u16 = 1;
/// The last section. It holds the names of both sections and symbols.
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
    let text = out.section(intern(".text"), SHT_PROGBITS, |out| out.bytes.extend(&image.code));
    let text = Section { flags: SHF_ALLOC_AND_EXEC, address: image.address.0, ..text };
    let entry_size = if image.is_64_bit { 24 } else { 16 };
    let symbols = out.section(intern(".symtab"), SHT_SYMTAB, |out| {
        out.bytes.extend(vec![0; entry_size as usize]);
        for symbol in &image.symbols {
            let next = image.symbols.iter().map(|other| other.address).find(|&other| other > symbol.address);
            out.symbol(
                intern(&symbol.name),
                symbol.address.0,
                next.unwrap_or(image.end()).since(symbol.address),
            );
        }
    });
    let symbols = Section { link: STRING_SECTION.into(), info: 1, entry_size, ..symbols };
    let names = out.section(intern(".strtab"), SHT_STRTAB, |out| out.bytes.extend(&strings));

    let mut headers = Output { bytes: Vec::new(), is_64_bit: image.is_64_bit };
    headers.file_header(image, out.align());
    headers.segment(PT_LOAD, PF_R | PF_X, &text, PAGE_SIZE);
    headers.segment(PT_NOTE, PF_R, &note, 4);
    out.bytes[..headers.bytes.len()].copy_from_slice(&headers.bytes);
    for section in [Section::default(), text, note, symbols, names] {
        out.section_header(&section);
    }
    out.bytes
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

    fn symbol(&mut self, name: u32, address: u64, size: u64) {
        self.u32s(&[name]);
        if !self.is_64_bit {
            self.words(&[address, size]);
        }
        self.bytes.extend([GLOBAL_FUNCTION, 0]);
        self.u16s(&[TEXT_SECTION]);
        if self.is_64_bit {
            self.words(&[address, size]);
        }
    }

    fn file_header(&mut self, image: &Image, sections_offset: u64) {
        let (narrow, wide) = if image.is_arm { (EM_ARM, EM_AARCH64) } else { (EM_386, EM_X86_64) };
        let (class, machine, [own_size, segment_size, section_size]) =
            if self.is_64_bit { (2, wide, [64, 56, 64]) } else { (1, narrow, [52, 32, 40]) };
        self.bytes.extend([0x7f, b'E', b'L', b'F', class, 1, 1]);
        self.bytes.resize(16, 0);
        self.u16s(&[ET_DYN, machine]);
        self.u32s(&[1]);
        self.words(&[image.address.0, own_size.into(), sections_offset]);
        self.u32s(&[0]);
        self.u16s(&[own_size, segment_size, 2, section_size, STRING_SECTION + 1, STRING_SECTION]);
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
