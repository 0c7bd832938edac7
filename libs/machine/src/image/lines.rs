//! An image's source lines, and its addresses as its debug information knows them.

use std::path::{Path, PathBuf};

use object::elf;
use rperf_flow::{ElfAddress, FileOffset, InstructionSet};

use super::{Image, Kind, Owner, module_name};
use crate::elf::{Elf, Segment};
use crate::jit::JIT_TEXT;
use crate::source::{DebugInfo, LineTable};
use crate::text::printable_path;
use crate::{ImageSearch, Inlined, LineRows, SourceLine};

impl Image {
    pub(crate) fn source_line(&self, offset: u64) -> Option<SourceLine> {
        match (self.owner.as_deref(), self.table()) {
            (Some(Owner::Jit(function)), _) => function.line(offset),
            (_, Some(table)) => table.at(offset)?.0,
            _ => self.line_info()?.line(self.elf_address(FileOffset(offset))),
        }
    }

    pub(crate) fn inlined(&self, offset: u64) -> Option<Vec<Inlined>> {
        match self.table() {
            Some(table) => Some(table.at(offset)?.1),
            None => self.debug_info()?.inlined(self.elf_address(FileOffset(offset)), &self.search, |unit| {
                let (unit, name) = (printable_path(unit), &self.name);
                self.warn(format!(
                    "{name}: inlined functions are not shown, as {unit} is missing or of another build"
                ));
            }),
        }
    }

    /// Whether anything tells the source of its code. The first call looks for that.
    pub fn has_source_lines(&self) -> bool {
        self.table().is_some() || self.debug_info().is_some()
    }

    /// The source lines of all its code, if it is a linked ELF file and its DWARF is found.
    pub fn line_rows(&self) -> Option<LineRows> {
        let file = Elf::parse(self.bytes().ok()?)?;
        let mut rows =
            self.line_info()?.rows(|address| self.segments().iter().find_map(|it| it.offset_of(address)));
        rows.set = match file.machine {
            elf::EM_X86_64 => Some(InstructionSet::X86Bits64),
            elf::EM_386 => Some(InstructionSet::X86Bits32),
            elf::EM_AARCH64 => Some(InstructionSet::A64),
            _ => None,
        };
        Some(rows)
    }

    /// Where its ELF file has an address; without such a file, the same number. For the kernel that file is the
    /// vmlinux, even if the code comes from a kcore.
    pub fn elf_offset(&self, address: ElfAddress) -> Option<FileOffset> {
        match (self.kernel_part().filter(|_| self.is_kernel_text()), self.segments()) {
            (Some(part), _) => part.vmlinux_offset(address),
            (None, []) => Some(FileOffset(address.0)),
            (None, segments) => segments.iter().find_map(|segment| segment.offset_of(address)),
        }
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
        let linked = self.segments().iter().find_map(|segment| segment.address_of(offset));
        linked.unwrap_or(ElfAddress(offset.0).plus(if self.is_from_jitdump() { JIT_TEXT } else { 0 }))
    }

    fn segments(&self) -> &[Segment] {
        let of_file = |file: &[u8]| Some(Elf::parse(file)?.segments);
        self.segments.get_or_init(|| match (self.owner.as_deref(), self.bytes()) {
            (Some(Owner::Kernel(part)), _) if !part.is_vmlinux() => part.text_segments(),
            (Some(Owner::Jit(_)), _) => Vec::new(),
            (_, Ok(bytes)) => of_file(bytes).unwrap_or_default(),
            (_, Err(_)) => self.read_debug_file(|file| of_file(file)).unwrap_or_default(),
        })
    }

    /// The last part of its name, or a module's name in brackets.
    pub fn short_name(&self) -> Box<str> {
        match self.kind {
            Kind::Module => module_name(self.path.as_os_str().as_encoded_bytes()),
            _ => self.name.rsplit('/').next().unwrap_or_default().into(),
        }
    }

    fn line_info(&self) -> Option<&DebugInfo> {
        let of_host =
            || self.host_debug_info.get_or_init(|| self.load_host_debug_info().map(Box::new)).as_deref();
        self.debug_info().or_else(of_host)
    }

    fn debug_info(&self) -> Option<&DebugInfo> {
        self.debug_info.get_or_init(|| self.load_debug_info().map(Box::new)).as_deref()
    }
}
