//! Lines and inlined functions, from DWARF.
//!
//! The crate `addr2line` cannot be told which code the linker dropped, and lets that hide the code that ran.

use std::cmp::Reverse;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::{fmt, iter};

use gimli::{
    AttributeValue, Dwarf, DwarfPackage, Unit, UnitOffset, UnitRef, UnitSectionOffset, constants as dw,
};
use rperf_flow::{ElfAddress, FileOffset};

use super::inlines::InlinedCalls;
use super::program::LineProgram;
use super::sections::{LinkedCode, MODULE_BASE, Reader, Sections};
use super::{Inlined, LineRows, SourceLine, shared};
use crate::ImageSearch;
use crate::image::Contents;
use crate::symbols::demangle;
use crate::text::printable;
use crate::topmost::Topmost;

/// One image's debug information. Each compilation unit is read when an address first falls in it.
pub(crate) struct DebugInfo {
    dwarf: Dwarf<Reader>,
    units: Vec<LazyUnit>,
    /// Those of the file that `dwz` shares.
    shared_units: Vec<LazyUnit>,
    /// Of units that claim one address, the one whose range starts last, and then the first.
    by_address: Topmost<(u64, Reverse<usize>)>,
    linked: LinkedCode,
    /// What the addresses in it are higher by.
    base: u64,
    /// The units that `-gsplit-dwarf` left out, if `dwp` has gathered them.
    package: Option<DwarfPackage<Reader>>,
    /// The recorded path of the binary.
    binary: PathBuf,
    pub missing_shared_file: Option<PathBuf>,
}

/// What `-gsplit-dwarf` has moved out of a unit.
type SplitUnit = (Dwarf<Reader>, Unit<Reader>);

struct LazyUnit {
    unit: Unit<Reader>,
    lines: OnceLock<LineProgram>,
    split: OnceLock<Option<Box<SplitUnit>>>,
    calls: OnceLock<InlinedCalls>,
}

impl LazyUnit {
    fn all(dwarf: &Dwarf<Reader>) -> Vec<Self> {
        let mut headers = dwarf.units();
        let units = iter::from_fn(|| headers.next().ok()?).filter_map(|header| dwarf.unit(header).ok());
        units
            .map(|unit| Self { unit, lines: OnceLock::new(), split: OnceLock::new(), calls: OnceLock::new() })
            .collect()
    }
}

impl DebugInfo {
    /// Reads the DWARF in `file`, if it has any. For a module, `places` says where its sections are.
    pub fn new(
        file: &Arc<Contents>,
        binary: &Path,
        places: Option<&[Option<u64>]>,
        search: &ImageSearch,
    ) -> Option<Self> {
        let mut sections = Sections::new(file)?;
        sections.places = places;
        [".debug_info", ".zdebug_info"].iter().find_map(|name| sections.elf.section(name)?.data.first())?;
        let mut dwarf = Dwarf::load(|id| sections.get(id)).ok()?;
        let shared = shared::find(&sections.elf, binary, search);
        if let Some(Ok(shared)) = &shared {
            let shared = Sections::new(shared)?;
            dwarf.load_sup(|id| shared.get(id)).ok()?;
        }
        let package = search.open(&search.local(&binary.with_added_extension("dwp"))).ok().and_then(|file| {
            let file = Arc::new(file);
            let sections = Sections::new(&file)?;
            DwarfPackage::load(|id| sections.get_split(id), sections.empty()).ok()
        });
        let info = Self {
            units: LazyUnit::all(&dwarf),
            shared_units: dwarf.sup().map(LazyUnit::all).unwrap_or_default(),
            by_address: Topmost::default(),
            linked: sections.linked_code(),
            base: places.map_or(0, |_| MODULE_BASE),
            binary: binary.into(),
            missing_shared_file: shared.and_then(Result::err),
            dwarf,
            package,
        };
        let mut ranges = Vec::new();
        for (index, unit) in info.units.iter().enumerate() {
            let mut own: Vec<_> = info.linked.ranges(info.dwarf.unit_ranges(&unit.unit)).collect();
            // A unit need not say where its code is.
            if own.is_empty() {
                own.extend(info.lines(unit).rows.iter().map(|row| row.code.clone()));
            }
            ranges.extend(own.into_iter().map(|range| (range.clone(), (range.start, Reverse(index)))));
        }
        Some(Self { by_address: Topmost::new(ranges), ..info })
    }

    pub fn line(&self, address: ElfAddress) -> Option<SourceLine> {
        self.unit_at(address).and_then(|(unit, address)| self.lines(unit).find(address))
    }

    /// `place` tells where an address lies in the file, if code does.
    pub fn rows(&self, place: impl Fn(ElfAddress) -> Option<FileOffset>) -> LineRows {
        let programs =
            self.units.iter().map(|it| LineProgram::read(it.unit.unit_ref(&self.dwarf), &self.linked));
        LineRows::join(programs, |address| place(ElfAddress(address.checked_sub(self.base)?)))
    }

    /// Innermost first, without the function that they all were inlined into. `miss` is told once of each `.dwo`
    /// file that is needed and not found.
    pub fn inlined(
        &self,
        address: ElfAddress,
        search: &ImageSearch,
        miss: impl Fn(&Path),
    ) -> Option<Vec<Inlined>> {
        let (lazy, address) = self.unit_at(address)?;
        let load = || self.split_unit(&lazy.unit, search, miss).map(Box::new);
        let unit = match lazy.split.get_or_init(load).as_deref() {
            Some((dwarf, unit)) => unit.unit_ref(dwarf),
            None => lazy.unit.unit_ref(&self.dwarf),
        };
        let calls = lazy.calls.get_or_init(|| InlinedCalls::read(unit, &self.linked)).at(address);
        let inlined = calls.map(|call| Inlined {
            name: self.name(unit, call.entry).map_or("??".into(), |name| match search.demangles {
                Some(false) => printable(&name),
                _ => printable(&demangle(&name)),
            }),
            called_at: call.called_at.and_then(|(file, line)| self.lines(lazy).line(file, line)),
        });
        Some(inlined.collect())
    }

    fn unit_at(&self, address: ElfAddress) -> Option<(&LazyUnit, u64)> {
        let address = address.0.checked_add(self.base)?;
        self.by_address.find(address).map(|(_, Reverse(index))| (&self.units[index], address))
    }

    fn lines<'a>(&self, lazy: &'a LazyUnit) -> &'a LineProgram {
        lazy.lines.get_or_init(|| LineProgram::read(lazy.unit.unit_ref(&self.dwarf), &self.linked))
    }

    /// A function's name, from its own entry or from those that this refers to.
    fn name<'a>(&'a self, mut unit: UnitRef<'a, Reader>, mut at: UnitOffset) -> Option<Reader> {
        const MOST_REFERENCES: usize = 16;
        for _ in 0..MOST_REFERENCES {
            let entry = unit.entry(at).ok()?;
            let first = |names: &[dw::DwAt]| names.iter().find_map(|&name| entry.attr_value(name));
            if let Some(name) = first(&[dw::DW_AT_linkage_name, dw::DW_AT_MIPS_linkage_name, dw::DW_AT_name])
            {
                return unit.attr_string(name).ok();
            }
            let is_shared = self.dwarf.sup().is_some_and(|shared| std::ptr::eq(shared, unit.dwarf));
            let (dwarf, units, offset) = match first(&[dw::DW_AT_abstract_origin, dw::DW_AT_specification])? {
                AttributeValue::UnitRef(offset) => {
                    at = offset;
                    continue;
                }
                AttributeValue::DebugInfoRef(offset) if !is_shared => (&self.dwarf, &self.units, offset),
                AttributeValue::DebugInfoRef(offset) | AttributeValue::DebugInfoRefSup(offset) => {
                    (self.dwarf.sup()?, &self.shared_units, offset)
                }
                _ => return None,
            };
            let before = units.partition_point(|it| it.unit.header.offset() <= UnitSectionOffset(offset.0));
            unit = units[..before].last()?.unit.unit_ref(dwarf);
            at = offset.to_unit_offset(&unit.header)?;
        }
        None
    }

    /// Looks in the package, where the compiler wrote the unit, and beside the binary.
    fn split_unit(
        &self,
        skeleton: &Unit<Reader>,
        search: &ImageSearch,
        miss: impl Fn(&Path),
    ) -> Option<SplitUnit> {
        let (id, path) = (skeleton.dwo_id?, |bytes: &Reader| PathBuf::from(OsStr::from_bytes(bytes)));
        let with_unit = |dwarf: Dwarf<Reader>| {
            let mut unit = LazyUnit::all(&dwarf).into_iter().find(|it| it.unit.dwo_id == Some(id))?.unit;
            unit.copy_relocated_attributes(skeleton);
            Some((dwarf, unit))
        };
        let packed = self.package.as_ref().and_then(|package| package.find_cu(id, &self.dwarf).ok()?);
        packed.and_then(with_unit).or_else(|| {
            let name = path(&self.dwarf.attr_string(skeleton, skeleton.dwo_name().ok()??).ok()?);
            let compiled = skeleton.comp_dir.as_ref().map(path).unwrap_or_default().join(&name);
            let found = [&compiled, &self.binary.with_file_name(name.file_name()?)].iter().find_map(|path| {
                let file = Arc::new(search.open_anywhere(path).ok()?);
                let sections = Sections::new(&file)?;
                let mut dwarf = Dwarf::load(|id| sections.get_split(id)).ok()?;
                dwarf.make_dwo(&self.dwarf);
                with_unit(dwarf)
            });
            if found.is_none() {
                miss(&compiled);
            }
            found
        })
    }
}

impl fmt::Debug for DebugInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DebugInfo").finish_non_exhaustive()
    }
}
