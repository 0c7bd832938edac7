//! Lines and inlined functions, from DWARF.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use addr2line::{Context, Location, LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{Dwarf, DwarfPackage};
use rperf_flow::{ElfAddress, FileOffset};

use super::sections::{MODULE_BASE, Reader, Sections};
use super::{Inlined, LineRows, SourceLine, shared};
use crate::ImageSearch;
use crate::image::Contents;
use crate::symbols::demangle;
use crate::text::printable;

/// One image's debug information. Each compilation unit is read when an address first falls in it.
pub(crate) struct DebugInfo {
    dwarf: Arc<Dwarf<Reader>>,
    context: Mutex<Context<Reader>>,
    /// What the addresses in it are higher by.
    base: u64,
    /// The units that `-gsplit-dwarf` left out, if `dwp` has gathered them.
    package: Option<DwarfPackage<Reader>>,
    /// The recorded path of the binary.
    binary: PathBuf,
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
        if let Some(shared) = shared::find(&sections.elf, binary, search) {
            let shared = Sections::new(&shared)?;
            dwarf.load_sup(|id| shared.get(id)).ok()?;
        }
        let package = search.open(&search.local(&binary.with_added_extension("dwp"))).ok().and_then(|file| {
            let file = Arc::new(file);
            let sections = Sections::new(&file)?;
            DwarfPackage::load(|id| sections.get_split(id), sections.empty()).ok()
        });
        let dwarf = Arc::new(dwarf);
        let base = places.map_or(0, |_| MODULE_BASE);
        Some(Self {
            context: Mutex::new(Context::from_arc_dwarf(Arc::clone(&dwarf)).ok()?),
            dwarf,
            base,
            package,
            binary: binary.into(),
        })
    }

    pub fn line(&self, address: ElfAddress) -> Option<SourceLine> {
        let context = self.context.lock().unwrap_or_else(PoisonError::into_inner);
        source_line(context.find_location(address.0.checked_add(self.base)?).ok()?)
    }

    /// `place` tells where an address lies in the file, if code does.
    pub fn rows(&self, place: impl Fn(ElfAddress) -> Option<FileOffset>) -> LineRows {
        LineRows::read(&self.dwarf, |address| place(ElfAddress(address.checked_sub(self.base)?)))
    }

    /// Innermost first, without the function that they all were inlined into.
    pub fn inlined(&self, address: ElfAddress, search: &ImageSearch) -> Option<Vec<Inlined>> {
        let context = self.context.lock().unwrap_or_else(PoisonError::into_inner);
        let mut lookup = context.find_frames(address.0.checked_add(self.base)?);
        let mut frames = loop {
            match lookup {
                LookupResult::Output(frames) => break frames.ok()?,
                LookupResult::Load { load, continuation } => {
                    lookup = continuation.resume(self.split_unit(&load, search).map(Arc::new));
                }
            }
        };
        let (mut inlined, mut callee) = (Vec::new(), None);
        while let Some(frame) = frames.next().ok()? {
            let own = frame.function.map_or("??".into(), |function| printable(&demangle(&function.name)));
            inlined.extend(
                callee.replace(own).map(|name| Inlined { name, called_at: source_line(frame.location) }),
            );
        }
        Some(inlined)
    }

    /// Looks in the package, where the compiler wrote the unit, and beside the binary.
    fn split_unit(&self, load: &SplitDwarfLoad<Reader>, search: &ImageSearch) -> Option<Dwarf<Reader>> {
        let packed =
            self.package.as_ref().and_then(|package| package.find_cu(load.dwo_id, &load.parent).ok()?);
        packed.or_else(|| {
            let path = |bytes: &Reader| PathBuf::from(OsStr::from_bytes(bytes));
            let name = path(load.path.as_ref()?);
            let compiled = load.comp_dir.as_ref().map(path).unwrap_or_default().join(&name);
            [compiled, self.binary.with_file_name(name.file_name()?)].iter().find_map(|path| {
                let file = Arc::new(search.open_anywhere(path).ok()?);
                let sections = Sections::new(&file)?;
                let mut dwarf = Dwarf::load(|id| sections.get_split(id)).ok()?;
                dwarf.make_dwo(&load.parent);
                let unit = dwarf.unit(dwarf.units().next().ok()??).ok()?;
                (unit.dwo_id == Some(load.dwo_id)).then_some(dwarf)
            })
        })
    }
}

impl fmt::Debug for DebugInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DebugInfo").finish_non_exhaustive()
    }
}

fn source_line(location: Option<Location<'_>>) -> Option<SourceLine> {
    location.and_then(|location| Some(SourceLine::new(location.file?.as_bytes(), location.line.unwrap_or(0))))
}
