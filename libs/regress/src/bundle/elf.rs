//! What must stay of an ELF file, beside its code, for it to be the same file to us and to perf.
//!
//! Nothing moves: a symbol that is left out becomes the null symbol, and its name becomes zeros.

use std::ffi::CStr;

use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader, Rela, SectionHeader, Sym};
use object::{Endianness, FileKind};
use rustc_hash::FxHashSet;

use crate::fixture::Excerpt;

type Names = FxHashSet<Vec<u8>>;

/// Small sections that say what the file is, lead to its symbols or name its stubs.
const OUTLINE: [&[u8]; 9] = [
    b".iplt",
    b".rela.iplt",
    b".rel.iplt",
    b".interp",
    b".gnu_debuglink",
    b".gnu_debugaltlink",
    b".gnu_debugdata",
    b".rela.plt",
    b".rel.plt",
];

/// The stacks go by the extents of functions and by their landing pads.
const UNWIND_TABLES: [&[u8]; 2] = [b".eh_frame", b".gcc_except_table"];

/// Its headers, its notes, its unwind tables and the symbols with these `names`, or all. `None` if it is no ELF file.
pub(super) fn outline(file: &[u8], names: Option<&Names>) -> Option<Excerpt> {
    match FileKind::parse(file).ok()? {
        FileKind::Elf32 => Outline::<FileHeader32<Endianness>>::of(file, names),
        FileKind::Elf64 => Outline::<FileHeader64<Endianness>>::of(file, names),
        _ => None,
    }
}

struct Outline<'a, H: FileHeader> {
    file: &'a [u8],
    endian: Endianness,
    sections: &'a [H::SectionHeader],
    kept: Excerpt,
}

impl<'a, H: FileHeader<Endian = Endianness>> Outline<'a, H> {
    fn of(file: &'a [u8], names: Option<&Names>) -> Option<Excerpt> {
        let header = H::parse(file).ok()?;
        let endian = header.endian().ok()?;
        let segments = header.program_headers(endian, file).unwrap_or_default();
        let sections = header.section_headers(endian, file).unwrap_or_default();
        let mut outline = Self { file, endian, sections, kept: Excerpt::default() };
        outline.keep(header);
        outline.keep(segments);
        outline.keep(sections);
        for notes in segments.iter().filter(|segment| segment.p_type(endian) == elf::PT_NOTE) {
            outline.keep(notes.data(endian, file).unwrap_or_default());
        }
        let section_names = header.section_strings(endian, file, sections).unwrap_or_default();
        for (index, section) in sections.iter().enumerate() {
            let (name, kind) =
                (section.name(endian, section_names).unwrap_or_default(), section.sh_type(endian));
            outline.keep(name);
            let is_named = OUTLINE.contains(&name) || UNWIND_TABLES.contains(&name);
            if kind == elf::SHT_NOTE || is_named || name.starts_with(b".plt") {
                outline.keep(outline.data(section));
            } else if kind == elf::SHT_SYMTAB || kind == elf::SHT_DYNSYM {
                outline.symbols(index, names);
            }
        }
        Some(outline.kept)
    }

    /// Keeps something that was lent from the file.
    fn keep<T: ?Sized>(&mut self, part: &T) {
        let offset = std::ptr::from_ref(part).addr().wrapping_sub(self.file.as_ptr().addr());
        self.kept.keep(offset as u64, size_of_val(part) as u64);
    }

    fn data(&self, section: &H::SectionHeader) -> &'a [u8] {
        section.data(self.endian, self.file).unwrap_or_default()
    }

    fn symbols(&mut self, table: usize, names: Option<&Names>) {
        let (endian, section) = (self.endian, &self.sections[table]);
        let symbols: &[H::Sym] = section.data_as_array(endian, self.file).unwrap_or_default();
        let strings =
            self.sections.get(section.sh_link(endian) as usize).map_or(&[][..], |strings| self.data(strings));
        let name = |symbol: &H::Sym| {
            let rest = strings.get(symbol.st_name(endian) as usize..).unwrap_or_default();
            CStr::from_bytes_until_nul(rest).map_or(&[][..], CStr::to_bytes)
        };
        let mut is_kept: Vec<_> =
            symbols.iter().map(|symbol| names.is_none_or(|names| names.contains(name(symbol)))).collect();
        self.add_neighbours(symbols, &mut is_kept);
        for (symbol, _) in symbols.iter().zip(&is_kept).filter(|(_, is_kept)| **is_kept) {
            self.keep(symbol);
            self.keep(name(symbol));
        }
        // These name the stubs of `.plt.got`.
        for section in self.sections.iter().filter(|section| section.sh_link(endian) as usize == table) {
            let relocations = section.rela(endian, self.file).ok().flatten().map_or(&[][..], |(all, _)| all);
            for relocation in relocations {
                let symbol = relocation.r_sym(endian, false) as usize;
                if symbol > 0 && is_kept.get(symbol) == Some(&true) {
                    self.keep(relocation);
                }
            }
        }
    }

    /// Adds a kept symbol's aliases and, if it has no size, the symbols that it reaches to.
    fn add_neighbours(&self, symbols: &[H::Sym], is_kept: &mut [bool]) {
        let address = |&index: &usize| symbols[index].st_value(self.endian).into();
        let is_sized = |&index: &usize| symbols[index].st_size(self.endian).into() > 0;
        let is_defined = |&index: &usize| {
            let kinds = [elf::STT_FUNC, elf::STT_GNU_IFUNC, elf::STT_OBJECT, elf::STT_NOTYPE];
            symbols[index].st_shndx(self.endian).index().is_some()
                && kinds.contains(&symbols[index].st_type())
        };
        let mut order: Vec<_> = (0..symbols.len()).filter(is_defined).collect();
        order.sort_by_key(address);
        let mut is_reached = true;
        for aliases in order.chunk_by(|one, other| address(one) == address(other)) {
            if is_reached || aliases.iter().any(|&index| is_kept[index]) {
                aliases.iter().for_each(|&index| is_kept[index] = true);
                is_reached = !aliases.iter().any(is_sized);
            }
        }
    }
}
