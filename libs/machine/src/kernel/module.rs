//! Lays out and links a module's code as the kernel's loader did.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use object::elf::STT_FUNC;
use rperf_flow::{Address, FileOffset};
use rustc_hash::FxHashMap;

use super::files::KernelFiles;
use super::{LARGEST_CODE, relocation};
use crate::Problem;
use crate::elf::{Elf, ElfSymbol};
use crate::image::{Contents, Found};
use crate::symbols::Symbols;

/// A module's file, and where its sections went.
#[derive(Debug)]
pub(crate) struct Module {
    pub file: Arc<Contents>,
    /// For each section that holds lasting code, its distance from the module's start.
    pub places: Vec<Option<u64>>,
}

impl Module {
    /// The contents of the result are the module's code as it lay in memory.
    pub(super) fn load(
        path: &Path,
        file: Contents,
        range: Range<Address>,
        kernel: &KernelFiles,
    ) -> Result<Found, Problem> {
        let elf = Elf::parse(&file).ok_or(Problem::NotElf)?;
        let places = places(&elf, &range, kernel);
        let placed = || {
            elf.sections
                .iter()
                .zip(&places)
                .filter_map(|(section, place)| Some((section.data, (*place)? as usize)))
        };
        let mut code =
            vec![0; placed().map(|(data, place)| place + data.len()).max().ok_or(Problem::NoCode)?];
        placed().for_each(|(data, place)| code[place..][..data.len()].copy_from_slice(data));

        let start = range.start.0;
        // Left as it is, a branch to an unknown place would lead to itself or to the next instruction, and
        // be followed. Past the code, decoding stops and reports a gap.
        let nowhere = start.wrapping_add((code.len() as u64).next_multiple_of(4));
        for (index, (section, place)) in elf.sections.iter().zip(&places).enumerate() {
            let Some(place) = *place else { continue };
            let address_of = |name: &[u8], symbol: &ElfSymbol| match symbol.section {
                Some(section) => {
                    Some(start.wrapping_add((*places.get(section)?)?).wrapping_add(symbol.value))
                }
                None => kernel.global(name),
            };
            let bytes = &mut code[place as usize..][..section.data.len()];
            relocation::apply(&elf, index, bytes, start.wrapping_add(place), nowhere, address_of);
        }
        let module = Some(Box::new(Self { file: file.into(), places }));
        Ok(Found { module, ..Found::new(path, Contents::Copied(code)) })
    }

    pub fn symbols(&self) -> Option<Symbols> {
        Symbols::from_kernel_file(&Elf::parse(&self.file)?, |section, value| {
            (*self.places.get(section)?)?.checked_add(value.0).map(FileOffset)
        })
    }

    /// The place in the file of the code at a distance from the module's start.
    pub fn file_offset(&self, distance: u64) -> Option<u64> {
        let elf = Elf::parse(&self.file)?;
        elf.sections.iter().zip(&self.places).find_map(|(section, place)| {
            let within = distance.checked_sub((*place)?).filter(|&within| within < section.size)?;
            Some(section.offset.wrapping_add(within))
        })
    }
}

/// The loader puts the executable sections one after the other, but for those that it frees after use.
/// It also resizes some, such as AArch64's `.plt`, so a function that kallsyms lists has the last word.
fn places(elf: &Elf<'_>, range: &Range<Address>, kernel: &KernelFiles) -> Vec<Option<u64>> {
    let listed = listed_places(elf, range, kernel);
    let size = range.end.since(range.start).min(LARGEST_CODE);
    let mut end = 0u64;
    let places = elf.sections.iter().enumerate().map(|(index, section)| {
        if !section.is_allocated || !section.is_executable || section.name.starts_with(b".init") {
            return None;
        }
        let place = listed.get(&index).copied().or(end.checked_next_multiple_of(section.alignment.max(1)))?;
        end = place.checked_add(section.size).filter(|&end| end <= size)?;
        Some(place)
    });
    places.collect()
}

fn listed_places(elf: &Elf<'_>, range: &Range<Address>, kernel: &KernelFiles) -> FxHashMap<usize, u64> {
    let lines = kernel.kallsyms().into_iter().flat_map(|list| list.lines());
    let mut addresses = FxHashMap::default();
    for line in lines.filter(|line| !line.module.is_empty() && range.contains(&Address(line.address))) {
        // Static functions can share a name.
        addresses.entry(line.name).and_modify(|address| *address = None).or_insert(Some(line.address));
    }
    let functions = elf.named_symbols().filter(|(_, symbol)| symbol.kind == STT_FUNC);
    let places = functions.filter_map(|(name, symbol)| {
        let distance = (*addresses.get(name)?)? - range.start.0;
        Some((symbol.section?, distance.checked_sub(symbol.value)?))
    });
    places.collect()
}
