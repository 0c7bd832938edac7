//! An image's source lines, and its addresses as its debug information knows them.

use std::path::{Path, PathBuf};

use object::elf;
use rperf_flow::{ElfAddress, FileOffset, InstructionSet};

use super::{Image, Kind, Owner, module_name};
use crate::elf::Elf;
use crate::jit::JIT_TEXT;
use crate::source::{DebugInfo, LineTable};
use crate::{ImageSearch, Inlined, LineRows, SourceLine};

impl Image {
    pub(crate) fn source_line(&self, offset: u64) -> Option<SourceLine> {
        match (self.owner.as_deref(), self.table()) {
            (Some(Owner::Jit(function)), _) => function.line(offset),
            (_, Some(table)) => table.at(offset)?.0,
            _ => self.debug_info()?.line(self.elf_address(FileOffset(offset))),
        }
    }

    pub(crate) fn inlined(&self, offset: u64) -> Option<Vec<Inlined>> {
        match self.table() {
            Some(table) => Some(table.at(offset)?.1),
            None => self.debug_info()?.inlined(self.elf_address(FileOffset(offset)), &self.search),
        }
    }

    /// The source lines of all its code, if it is a linked ELF file and its DWARF is found.
    pub fn line_rows(&self) -> Option<LineRows> {
        let file = Elf::parse(self.bytes().ok()?)?;
        let mut rows = self.debug_info()?.rows(|address| file.file_offset(address));
        rows.set = match file.machine {
            elf::EM_X86_64 => Some(InstructionSet::X86Bits64),
            elf::EM_386 => Some(InstructionSet::X86Bits32),
            elf::EM_AARCH64 => Some(InstructionSet::A64),
            _ => None,
        };
        Some(rows)
    }

    /// The address of its first loadable segment; without an ELF file, zero.
    pub fn load_address(&self) -> ElfAddress {
        let file = self.bytes().ok().and_then(Elf::parse);
        ElfAddress(file.and_then(|file| Some(file.segments.first()?.address)).unwrap_or(0))
    }

    /// What its debug information says of these offsets, which must rise, as a file that takes its place.
    /// `None` if it says nothing.
    pub fn line_table(&self, offsets: &[u64]) -> Option<String> {
        let answer = |offset| (self.source_line(offset), self.inlined(offset).unwrap_or_default());
        (!self.is_from_jitdump()).then(|| LineTable::write(offsets, answer))?
    }

    /// The name under which a [sealed](ImageSearch::seal) search finds that file, if it knows the image by `path`.
    pub fn line_table_name(&self, path: &Path) -> PathBuf {
        let by_path = || Path::new("/.lines").join(path.strip_prefix("/").unwrap_or(path));
        self.build_id.map_or_else(by_path, |id| ImageSearch::cache_name(id, "lines"))
    }

    fn table(&self) -> Option<&LineTable> {
        let load = || {
            self.search.only.as_ref()?;
            Some(Box::new(LineTable::parse(&self.search.open(&self.line_table_name(&self.path)).ok()?)))
        };
        self.table.get_or_init(load).as_deref()
    }

    /// The address at which a disassembler shows the code at `offset`; without an ELF file, the offset.
    pub(crate) fn elf_address(&self, offset: FileOffset) -> ElfAddress {
        let read = || match self.owner.as_deref() {
            Some(Owner::Kernel(part)) if !part.is_vmlinux() => part.text_segments(),
            Some(Owner::Jit(_)) => Vec::new(),
            _ => self.bytes().ok().and_then(Elf::parse).map(|elf| elf.segments).unwrap_or_default(),
        };
        let linked = self.segments.get_or_init(read).iter().find_map(|segment| segment.address_of(offset));
        linked.unwrap_or(ElfAddress(offset.0).plus(if self.is_from_jitdump() { JIT_TEXT } else { 0 }))
    }

    /// The last part of its name, or a module's name in brackets.
    pub fn short_name(&self) -> Box<str> {
        match self.kind {
            Kind::Module => module_name(self.path.as_os_str().as_encoded_bytes()),
            _ => self.name.rsplit('/').next().unwrap_or_default().into(),
        }
    }

    fn debug_info(&self) -> Option<&DebugInfo> {
        self.debug_info.get_or_init(|| self.load_debug_info().map(Box::new)).as_deref()
    }
}
