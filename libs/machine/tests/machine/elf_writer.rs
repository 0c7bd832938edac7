//! Writes ELF files, laid out as the System V ABI says.

pub const I386: u16 = 3;
pub const PPC64LE: u16 = 21;
/// The only big-endian one.
pub const S390X: u16 = 22;
pub const ARM: u16 = 40;
pub const X86_64: u16 = 62;
pub const AARCH64: u16 = 183;

// `st_info`: a binding, a type, or both.
pub const LOCAL: u8 = 0x00;
pub const GLOBAL: u8 = 0x10;
pub const WEAK: u8 = 0x20;
pub const LABEL: u8 = 0;
pub const OBJECT: u8 = 1;
pub const FUNCTION: u8 = 2;
pub const IFUNC: u8 = 10;

/// The section `.text`, as a file offset.
pub const TEXT: u64 = 0x1000;

/// A name, a file offset in `.text` (0 if undefined), a size and `st_info`.
pub type Symbol<'a> = (&'a str, u64, u64, u8);

#[derive(Default)]
struct Section {
    name: String,
    kind: u64,
    /// A fixed place in the file, for a section that is loaded.
    offset: Option<u64>,
    link: u64,
    entry_size: u64,
    data: Vec<u8>,
}

/// A file with one executable segment, which shows its first 0x2000 bytes or up to the end of `.text`.
pub struct Binary {
    machine: u16,
    address: u64,
    sections: Vec<Section>,
}

impl Binary {
    pub fn new(machine: u16, address: u64) -> Self {
        Self { machine, address, sections: vec![Section::default()] }.code(".text", TEXT, 0, &[0x90; 0x1000])
    }

    /// Puts other bytes in `.text`.
    pub fn text(mut self, data: &[u8]) -> Self {
        self.sections[1].data = data.into();
        self
    }

    /// Leaves only the outline of `.text`, as a debug file does.
    pub fn without_code(mut self) -> Self {
        self.sections[1].kind = 8;
        self
    }

    pub fn code(self, name: &str, offset: u64, entry_size: u64, data: &[u8]) -> Self {
        let offset = Some(offset);
        self.add(name, Section { kind: 1, offset, entry_size, data: data.into(), ..Section::default() })
    }

    pub fn data(self, name: &str, data: &[u8]) -> Self {
        self.add(name, Section { kind: 1, data: data.into(), ..Section::default() })
    }

    pub fn build_id(self, id: &[u8]) -> Self {
        let data = [&self.pack(&[(4, 4), (id.len() as u64, 4), (3, 4)]), &b"GNU\0"[..], id].concat();
        self.add(".note.gnu.build-id", Section { kind: 7, data, ..Section::default() })
    }

    /// Adds `.symtab` or `.dynsym`. Its symbols are numbered from 1.
    pub fn symbols(self, table: &str, symbols: &[Symbol<'_>]) -> Self {
        let entry_size = 8 + 2 * self.word() as u64;
        let (mut strings, mut data) = (vec![0], vec![0; entry_size as usize]);
        for &(name, offset, size, info) in symbols {
            let (section, value) = if offset == 0 { (0, 0) } else { (1, self.address + offset) };
            let (name_at, info) = ((strings.len() as u64, 4), [(info.into(), 1), (0, 1)]);
            data.extend(match self.word() {
                8 => self.pack(&[name_at, info[0], info[1], (section, 2), (value, 8), (size, 8)]),
                _ => self.pack(&[name_at, (value, 4), (size, 4), info[0], info[1], (section, 2)]),
            });
            strings.extend(name.bytes().chain([0]));
        }
        let (kind, strings_name) = if table == ".symtab" { (2, ".strtab") } else { (11, ".dynstr") };
        let link = self.sections.len() as u64;
        self.add(strings_name, Section { kind: 3, data: strings, ..Section::default() })
            .add(table, Section { kind, link, entry_size, data, ..Section::default() })
    }

    /// Sets `st_other` in the 64-bit symbol table that was added last.
    pub fn other(mut self, symbol: usize, value: u8) -> Self {
        self.sections.last_mut().unwrap().data[24 * symbol + 5] = value;
        self
    }

    /// Adds relocations against the last symbol table: a slot's address, a symbol, a type and an addend.
    pub fn relocations(self, name: &str, entries: &[[u64; 4]]) -> Self {
        let (kind, entry_size) = if self.word() == 8 { (4, 24) } else { (9, 8) };
        let data = entries.iter().flat_map(|&[slot, symbol, kind, addend]| match self.word() {
            8 => self.pack(&[(slot, 8), (symbol << 32 | kind, 8), (addend, 8)]),
            _ => self.pack(&[(slot, 4), (symbol << 8 | kind, 4)]),
        });
        let link = self.sections.iter().rposition(|section| matches!(section.kind, 2 | 11)).unwrap() as u64;
        let section = Section { kind, link, entry_size, data: data.collect(), ..Section::default() };
        self.add(name, section)
    }

    pub fn bytes(&self) -> Vec<u8> {
        let word = self.word();
        let names = self.sections.iter().flat_map(|section| section.name.bytes().chain([0]));
        let names = Section { kind: 3, data: names.chain([0]).collect(), ..Section::default() };
        let (mut file, mut headers, mut name_at) = (vec![0; self.segment_size() as usize], Vec::new(), 0);
        for section in self.sections.iter().chain([&names]) {
            let (offset, size) = (section.offset.unwrap_or(file.len() as u64), section.data.len());
            file.resize(file.len().max(offset as usize + size).next_multiple_of(8), 0);
            file[offset as usize..][..size].copy_from_slice(&section.data);
            let (flags, address) =
                section.offset.map_or((2 * u64::from(section.name.starts_with(".rel")), 0), |offset| {
                    (6, self.address + offset)
                });
            headers.extend(self.pack(&[(name_at, 4), (section.kind, 4), (flags, word), (address, word)]));
            let target = u64::from(section.name == ".rela.text");
            headers.extend(self.pack(&[(offset, word), (size as u64, word), (section.link, 4), (target, 4)]));
            headers.extend(self.pack(&[(4, word), (section.entry_size, word)]));
            name_at += section.name.len() as u64 + 1;
        }
        let start = self.file_header(file.len() as u64);
        file[..start.len()].copy_from_slice(&start);
        [file, headers].concat()
    }

    /// The file header and the program header after it.
    fn file_header(&self, section_headers_at: u64) -> Vec<u8> {
        let word = self.word();
        let [own_size, segment_size, section_size] = if word == 8 { [64, 56, 64] } else { [52, 32, 40] };
        let last_section = self.sections.len() as u64;
        let layout = [0, self.address, self.address, self.segment_size(), self.segment_size()]
            .map(|field| (field, word));
        let (load, read_and_execute, alignment) = ([(1, 4)], [(5, 4)], [(0x1000, word)]);
        let segment: [&[_]; 4] = match word {
            8 => [&load, &read_and_execute, &layout, &alignment],
            _ => [&load, &layout, &read_and_execute, &alignment],
        };
        [
            b"\x7fELF".to_vec(),
            self.pack(&[
                (word as u64 / 4, 1),
                (1 + u64::from(self.machine == S390X), 1),
                (1, 1),
                (0, 1),
                (0, 8),
                (3, 2),
                (self.machine.into(), 2),
                (1, 4),
            ]),
            self.pack(&[(0, word), (own_size, word), (section_headers_at, word), (0, 4)]),
            self.pack(
                &[own_size, segment_size, 1, section_size, last_section + 1, last_section].map(|n| (n, 2)),
            ),
            self.pack(&segment.concat()),
        ]
        .concat()
    }

    fn segment_size(&self) -> u64 {
        TEXT + self.sections[1].data.len().max(0x1000) as u64
    }

    /// Numbers, each with its size in bytes.
    fn pack(&self, fields: &[(u64, usize)]) -> Vec<u8> {
        let bytes = |&(value, size): &(u64, usize)| match self.machine {
            S390X => value.to_be_bytes()[8 - size..].to_vec(),
            _ => value.to_le_bytes()[..size].to_vec(),
        };
        fields.iter().flat_map(bytes).collect()
    }

    fn word(&self) -> usize {
        if matches!(self.machine, I386 | ARM) { 4 } else { 8 }
    }

    fn add(mut self, name: &str, section: Section) -> Self {
        self.sections.push(Section { name: name.into(), ..section });
        self
    }
}
