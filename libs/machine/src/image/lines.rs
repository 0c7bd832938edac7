//! An image's source lines, and its addresses as its debug information knows them.

use super::{Image, Kind, Owner, module_name};
use crate::elf::Elf;
use crate::jit::JIT_TEXT;
use crate::source::DebugInfo;
use crate::{Inlined, SourceLine};

impl Image {
    pub(crate) fn source_line(&self, offset: u64) -> Option<SourceLine> {
        match self.owner.as_deref() {
            Some(Owner::Jit(function)) => function.line(offset),
            _ => self.debug_info()?.line(self.link_address(offset)),
        }
    }

    pub(crate) fn inlined(&self, offset: u64) -> Option<Vec<Inlined>> {
        self.debug_info()?.inlined(self.link_address(offset), &self.search)
    }

    /// The address at which a disassembler shows the code at `offset`; without an ELF file, the offset.
    pub(crate) fn link_address(&self, offset: u64) -> u64 {
        let read = || match self.owner.as_deref() {
            Some(Owner::Kernel(part)) if !part.is_vmlinux() => part.text_segments(),
            Some(Owner::Jit(_)) => Vec::new(),
            _ => self.bytes().ok().and_then(Elf::parse).map(|elf| elf.segments).unwrap_or_default(),
        };
        let linked = self.segments.get_or_init(read).iter().find_map(|segment| {
            let distance =
                offset.checked_sub(segment.offset).filter(|&distance| distance < segment.file_size)?;
            segment.address.checked_add(distance)
        });
        linked.unwrap_or(offset.wrapping_add(if self.is_from_jitdump() { JIT_TEXT } else { 0 }))
    }

    /// The last part of its name, or a module's name in brackets.
    pub(crate) fn short_name(&self) -> Box<str> {
        match self.kind {
            Kind::Module => module_name(self.path.as_os_str().as_encoded_bytes()),
            _ => self.name.rsplit('/').next().unwrap_or_default().into(),
        }
    }

    fn debug_info(&self) -> Option<&DebugInfo> {
        self.debug_info.get_or_init(|| self.load_debug_info().map(Box::new)).as_deref()
    }
}
