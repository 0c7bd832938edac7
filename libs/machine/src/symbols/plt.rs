//! Names for the stubs of a procedure linkage table, which no symbol table lists.

use object::elf;
use object::read::elf::Crel;
use rperf_flow::ElfAddress;
use rustc_hash::FxHashMap;

use super::{Details, Spelling, Symbols};
use crate::elf::{Elf, Section};

/// perf cuts a stub's name off here, suffix and all.
const LONGEST_NAME: usize = 1023;

pub(super) fn stub_name(target: &[u8]) -> Vec<u8> {
    target.iter().chain(b"@plt").take(LONGEST_NAME).copied().collect()
}

/// A section of relocations, with the names that they refer to.
struct Relocations {
    entries: Vec<Crel>,
    /// For each symbol that has a name, its place in [`Symbols::strings`].
    names: Vec<Option<usize>>,
}

impl Relocations {
    fn name(&self, relocation: &Crel) -> Option<usize> {
        *self.names.get(relocation.r_sym as usize)?
    }
}

impl Symbols {
    pub(super) fn add_stubs(&mut self, binary: &Elf<'_>) {
        let Some(plt) = binary.section(".plt") else { return };
        // `_init` has no size, so it has been stretched over the table.
        if let Some(node) = self.tree.find(plt.offset)
            && self.tree.entry(node).start < plt.offset
        {
            self.tree.entry_mut(node).end = plt.offset;
        }
        let Some((header_size, mut stub_size)) = sizes(binary.machine, plt) else { return };
        let is_x86 = matches!(binary.machine, elf::EM_386 | elf::EM_X86_64);
        // With indirect branch tracking, calls go to a second table, and all of the first is one symbol.
        let second = binary.section(".plt.sec").filter(|_| is_x86);
        let name = Details::new(self.keep(b".plt"), Spelling::Verbatim);
        let header =
            self.tree.insert(plt.offset, if second.is_some() { plt.size } else { header_size }, name);
        if is_x86 {
            self.add_got_stubs(binary);
        }

        let section = binary.section(".rela.plt").or_else(|| binary.section(".rel.plt"));
        let Some(mut relocations) = self.relocations(binary, section) else { return };
        let mut offset = plt.offset;
        if let Some(second) = second {
            (offset, stub_size) = (second.offset, x86_stub_size(second));
        } else if stub_size.checked_mul(relocations.entries.len() as u64) == Some(plt.size) {
            // A static program binds nothing lazily, so its table has no header.
            self.tree.remove(header);
        } else {
            offset = offset.saturating_add(header_size);
        }
        if is_x86 {
            // The stubs are in the order of their slots; IRELATIVE relocations are not.
            relocations.entries.sort_by_key(|relocation| relocation.r_offset);
        }
        for relocation in &relocations.entries {
            let target = relocations.name(relocation).or_else(|| self.resolver_name(binary, relocation));
            self.add_stub(offset, stub_size, target);
            offset = offset.saturating_add(stub_size);
        }
    }

    /// Adds the stubs that jump through the slot of a function whose address is also taken.
    fn add_got_stubs(&mut self, binary: &Elf<'_>) {
        let Some(stubs) = binary.section(".plt.got").filter(|stubs| stubs.entry_size > 0) else { return };
        let section = binary.section(".rela.dyn").filter(|_| binary.machine == elf::EM_X86_64);
        let mut targets = FxHashMap::default();
        if let Some(relocations) = self.relocations(binary, section) {
            let entries = relocations.entries.iter();
            targets.extend(entries.filter_map(|entry| Some((entry.r_offset, relocations.name(entry)?))));
        }
        for at in (0..stubs.data.len()).step_by(usize::try_from(stubs.entry_size).unwrap_or(usize::MAX)) {
            let offset = stubs.offset + at as u64;
            // Like perf, this takes the stub's offset for its address, and so finds no name where they differ.
            let slot = distance_to_slot(&stubs.data[at..]).map(|distance| offset + u64::from(distance));
            self.add_stub(offset, stubs.entry_size, slot.and_then(|slot| targets.get(&slot).copied()));
        }
    }

    fn add_stub(&mut self, offset: u64, size: u64, target: Option<usize>) {
        let name_at = target.unwrap_or_else(|| self.keep(format!("offset_{offset:#x}").as_bytes()));
        self.tree.insert(offset, size, Details::new(name_at, Spelling::Stub));
    }

    /// An IRELATIVE relocation has no symbol, but the address of the function that picks its target.
    fn resolver_name(&self, binary: &Elf<'_>, relocation: &Crel) -> Option<usize> {
        if binary.machine != elf::EM_X86_64 || relocation.r_type != elf::R_X86_64_IRELATIVE {
            return None;
        }
        let offset = binary.file_offset(ElfAddress(relocation.r_addend as u64))?.0;
        let entry = self.tree.entry(self.tree.find(offset)?);
        (entry.start == offset && entry.value.traits.names_resolver()).then_some(entry.value.name_at)
    }

    fn relocations(&mut self, binary: &Elf<'_>, section: Option<&Section<'_>>) -> Option<Relocations> {
        let table = binary.linked(section?)?;
        let strings = binary.linked(table)?.data;
        let strings_at = self.keep(strings);
        let names = binary.symbols(table).map(|symbol| {
            strings.get(symbol.name).is_some_and(|&first| first != 0).then(|| strings_at + symbol.name)
        });
        Some(Relocations { entries: binary.relocations(section?)?, names: names.collect() })
    }
}

/// The sizes of a table's header and of each stub.
fn sizes(machine: elf::Machine, plt: &Section<'_>) -> Option<(u64, u64)> {
    match machine {
        elf::EM_ARM => Some((20, 12)),
        elf::EM_AARCH64 => Some((32, 16)),
        elf::EM_S390 => Some((32, 32)),
        elf::EM_386 | elf::EM_X86_64 => Some((x86_stub_size(plt), x86_stub_size(plt))),
        _ => None,
    }
}

/// Linkers do not always fill in the entry size.
fn x86_stub_size(plt: &Section<'_>) -> u64 {
    match (plt.entry_size, plt.alignment) {
        (size @ (8 | 16), _) | (_, size @ 8) => size,
        _ => 16,
    }
}

/// How far after the start of `[endbr64] [bnd] jmp *slot(%rip)` its slot lies.
fn distance_to_slot(stub: &[u8]) -> Option<u32> {
    let jump = stub.strip_prefix(b"\xf3\x0f\x1e\xfa").unwrap_or(stub);
    let jump = jump.strip_prefix(b"\xf2").unwrap_or(jump);
    let (displacement, rest) = jump.strip_prefix(b"\xff\x25")?.split_first_chunk()?;
    Some(u32::from_le_bytes(*displacement).wrapping_add((stub.len() - rest.len()) as u32))
}
