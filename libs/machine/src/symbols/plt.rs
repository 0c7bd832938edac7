//! Names the stubs of procedure linkage tables, which no symbol table lists, by the slots that they jump through.

use std::ops::Range;

use object::elf;
use rperf_flow::ElfAddress;
use rustc_hash::FxHashMap;

use super::aliases::Traits;
use super::{Spelling, Symbols, stub_code};
use crate::elf::{Elf, Section, string};

/// What the loader writes to a slot.
#[derive(Clone, Copy)]
enum Target<'file> {
    Named(&'file [u8]),
    /// What the resolver of an indirect function returns. The relocation has only that resolver's address.
    Resolved(ElfAddress),
}

impl Symbols {
    pub(super) fn add_stubs(&mut self, binary: &Elf<'_>) {
        let targets = targets(binary);
        self.entries.sort_by_key(|entry| entry.start);
        let defined = self.entries.len();
        let with_pointer = |pointer| {
            let sections = binary.stub_sections();
            sections.flat_map(|section| stubs(binary, section, pointer, &targets)).collect::<Vec<_>>()
        };
        let found = stub_code::table_pointers(binary).into_iter().map(with_pointer).max_by_key(Vec::len);
        for (code, target) in found.unwrap_or_default() {
            let name_at = match target {
                Target::Named(name) => Some(self.keep(name)),
                Target::Resolved(resolver) => self.indirect_function(binary, defined, resolver),
            };
            let name_at =
                name_at.unwrap_or_else(|| self.keep(format!("offset_{:#x}", code.start).as_bytes()));
            self.add(code, name_at, Spelling::Stub, Traits::function());
        }
        // What is no stub there calls the loader.
        if let Some(plt) = binary.section(".plt").filter(|plt| plt.is_executable && plt.size > 0) {
            let (code, name_at) = (plt.offset..plt.offset.saturating_add(plt.size), self.keep(b".plt"));
            self.add(code, name_at, Spelling::Verbatim, Traits::function());
        }
    }

    /// The name of the indirect function at `resolver`, among the first `defined` entries, which are in order.
    fn indirect_function(&self, binary: &Elf<'_>, defined: usize, resolver: ElfAddress) -> Option<usize> {
        let (entries, offset) = (&self.entries[..defined], binary.file_offset(resolver)?.0);
        let aliases = entries[entries.partition_point(|entry| entry.start < offset)..].iter();
        let aliases = aliases.take_while(|entry| entry.start == offset).filter(|entry| entry.traits.is_ifunc);
        Some(aliases.max_by(|one, other| self.compare(one, other))?.name_at)
    }
}

/// By the address of the slot.
fn targets<'file>(binary: &Elf<'file>) -> FxHashMap<u64, Target<'file>> {
    let mut targets = FxHashMap::default();
    // Those that `--emit-relocs` keeps are for the code, and not for the loader.
    for section in binary.sections.iter().filter(|section| section.is_allocated) {
        let table = binary.linked(section);
        let strings = table.and_then(|table| binary.linked(table)).map_or(&[][..], |strings| strings.data);
        for relocation in binary.relocations(section).unwrap_or_default() {
            let target = if stub_code::is_irelative(binary.machine, relocation.r_type) {
                let in_slot = || binary.word_at(ElfAddress(relocation.r_offset)).unwrap_or(0);
                let resolver =
                    if section.kind == elf::SHT_REL { in_slot() } else { relocation.r_addend as u64 };
                Some(Target::Resolved(ElfAddress(resolver & !u64::from(binary.machine == elf::EM_ARM))))
            } else {
                let symbol = table.and_then(|table| binary.symbol(table, relocation.r_sym as usize));
                symbol
                    .map(|symbol| string(strings, symbol.name))
                    .filter(|name| !name.is_empty())
                    .map(Target::Named)
            };
            targets.extend(target.map(|target| (relocation.r_offset, target)));
        }
    }
    targets
}

/// The file offsets of each stub in a section, and where it leads.
fn stubs<'file>(
    binary: &Elf<'_>,
    section: &Section<'_>,
    table_pointer: u64,
    targets: &FxHashMap<u64, Target<'file>>,
) -> Vec<(Range<u64>, Target<'file>)> {
    let (mut stubs, mut at) = (Vec::new(), 0);
    while let Some(code) = section.data.get(at as usize..) {
        let jump = stub_code::jump(binary, code, section.address.wrapping_add(at), table_pointer);
        let found = jump.and_then(|(slot, length)| Some((length, *targets.get(&slot)?)));
        let start = section.offset + at;
        stubs.extend(found.map(|(length, target)| (start..start + length, target)));
        at += found.map_or(1, |(length, _)| length).next_multiple_of(stub_code::ALIGNMENT);
    }
    if binary.machine != elf::EM_PPC64 {
        // In a table, each stub goes on after its jump, with the way to the loader or with padding.
        let starts = || stubs.iter().map(|(code, _)| code.start);
        let nexts = starts().skip(1).chain([section.offset + section.data.len() as u64]);
        let stride = starts().zip(nexts).map(|(start, next)| next - start).min().unwrap_or(0);
        stubs.iter_mut().for_each(|(code, _)| code.end = code.end.max(code.start + stride));
    }
    stubs
}
