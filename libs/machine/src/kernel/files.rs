//! Finds the files that hold a kernel's code and symbols.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use object::elf::{SHT_NOBITS, STB_LOCAL};
use rperf_flow::{ElfAddress, FileOffset};
use rustc_hash::FxHashMap;

use super::kallsyms::{self, Kallsyms};
use super::kcore::Kcore;
use super::{Recorded, Reference};
use crate::elf::{self, Elf, Segment};
use crate::image::Contents;
use crate::symbols::Symbols;
use crate::{BuildId, ImageSearch, KernelSearch, Problem, RejectedPath};

/// The kernel as it was linked.
#[derive(Debug)]
pub(super) struct Vmlinux {
    pub path: PathBuf,
    pub contents: Arc<Contents>,
    /// At the recorded addresses.
    pub segments: Vec<Segment>,
    pub slide: u64,
}

impl Vmlinux {
    fn open(
        search: &ImageSearch,
        path: &Path,
        id: Option<BuildId>,
        reference: Option<&Reference>,
    ) -> Result<Self, Problem> {
        let contents = search.open(path)?.checked(id)?;
        let elf = Elf::parse(&contents).ok_or(Problem::NotElf)?;
        let text = elf.section(".text").filter(|text| text.kind != SHT_NOBITS).ok_or(Problem::NoCode)?;
        let slide = match reference {
            None => 0,
            Some(reference) => {
                let named = elf.named_symbols().find(|(name, _)| *name == reference.name);
                // A stripped x86 kernel has both `_text` and `_stext` at the start of its text.
                let stripped =
                    (elf.symtab().is_none() && elf.machine == object::elf::EM_X86_64).then_some(text.address);
                reference
                    .slide(named.map(|(_, symbol)| symbol.value).or(stripped).ok_or(Problem::NoReference)?)
            }
        };
        // The pattern of the per-CPU data is linked at address zero, and is never seen there.
        let segments = elf.segments.iter().filter(|segment| segment.address != 0);
        let moved =
            segments.map(|segment| Segment { address: segment.address.wrapping_add(slide), ..*segment });
        Ok(Self { path: path.into(), segments: moved.collect(), contents: Arc::new(contents), slide })
    }
}

/// What was found of one kernel. Opening reads only headers; symbols are read when they are needed.
#[derive(Debug, Default)]
pub(crate) struct KernelFiles {
    pub(super) vmlinux: Option<Vmlinux>,
    pub(super) kcore: Option<Kcore>,
    /// Where code was looked for in vain.
    pub(super) searched: Vec<RejectedPath>,
    /// What is wrong with the files that the user named.
    pub(super) complaints: Vec<RejectedPath>,
    /// Whether the symbols of `vmlinux` come before a list's.
    pub(super) prefers_vmlinux: bool,
    search: ImageSearch,
    reference: Option<Reference>,
    lists: Vec<PathBuf>,
    kallsyms: OnceLock<Option<Kallsyms>>,
    globals: OnceLock<FxHashMap<Box<[u8]>, u64>>,
}

impl KernelFiles {
    /// Takes the files that the user named, and only without any looks in the usual places, in perf's order.
    pub(super) fn find(
        search: &ImageSearch,
        named: &KernelSearch,
        recorded: &Recorded,
        is_host: bool,
    ) -> Self {
        let mut files =
            Self { search: search.clone(), reference: recorded.reference.clone(), ..Self::default() };
        let id = recorded.build_id();
        if let Some(list) = &named.kallsyms {
            match kallsyms::slide(search, list, recorded.reference.as_ref()) {
                Ok(_) => files.lists.push(list.clone()),
                Err(problem) => files.complaints.push(RejectedPath { path: list.clone(), problem }),
            }
            if let Some(folder) = list.parent().filter(|_| list.ends_with("kallsyms")) {
                files.try_kcore(folder, recorded);
            }
        }
        if let Some(path) = &named.vmlinux {
            let in_symfs = Some(search.local(path))
                .filter(|local| path.is_relative() && search.open_file(local).is_ok());
            if !files.try_vmlinux(in_symfs.as_ref().unwrap_or(path), id) {
                let is_needed = |place: &RejectedPath| {
                    files.kcore.is_none() || !matches!(place.problem, Problem::Sealed(_))
                };
                files.complaints.extend(files.searched.last().cloned().filter(is_needed));
            }
        }
        files.prefers_vmlinux = files.lists.is_empty() && files.kcore.is_none();
        // Beside a kcore, a vmlinux gives the linked addresses and the source lines.
        if named.vmlinux.is_none() && (files.kcore.is_none() || id.is_some()) {
            let cached = id.map(|id| search.cached(id, "elf"));
            let usual = is_host.then(|| usual_vmlinux_paths(search, recorded)).into_iter().flatten();
            _ = cached.into_iter().chain(usual).any(|path| files.try_vmlinux(&path, id));
        }
        let Some(id) = id.filter(|_| files.lists.is_empty()) else { return files };
        let is_running = is_host && search.symfs.is_none() && running_build_id() == Some(id);
        let running = is_running.then(|| PathBuf::from("/proc"));
        if files.kcore.is_none() && named.vmlinux.is_none() {
            let mut folders = running.iter().cloned().chain(cached_kcore_folders(search, id));
            let with_kcore = folders.find(|folder| files.try_kcore(folder, recorded));
            files.lists.extend(with_kcore.map(|folder| folder.join("kallsyms")));
        }
        files.prefers_vmlinux &= files.kcore.is_none();
        files.lists.extend(running.map(|folder| folder.join("kallsyms")));
        files.lists.push(search.cached(id, "kallsyms"));
        files
    }

    /// The first list that is from the recorded boot, or else the first of any use.
    pub fn kallsyms(&self) -> Option<&Kallsyms> {
        let read = || {
            let slide = |path| kallsyms::slide(&self.search, path, self.reference.as_ref()).ok();
            let usable = self.lists.iter().filter_map(|path| Some((path, slide(path)?)));
            let (path, slide) = usable.min_by_key(|&(_, slide)| slide != 0)?;
            Kallsyms::read(&self.search, path, slide).ok()
        };
        self.kallsyms.get_or_init(read).as_ref()
    }

    /// The lists that are there and cannot be used.
    pub(super) fn useless_lists(&self) -> Vec<RejectedPath> {
        let problem = |path| kallsyms::slide(&self.search, path, self.reference.as_ref()).err();
        let useless = self
            .lists
            .iter()
            .filter_map(|path| Some(RejectedPath { path: path.clone(), problem: problem(path)? }));
        useless.filter(|list| !matches!(list.problem, Problem::Absent | Problem::Sealed(_))).collect()
    }

    /// The address of a symbol that a module imports.
    pub fn global(&self, name: &[u8]) -> Option<u64> {
        let read = || {
            let mut globals = self.kallsyms().map(Kallsyms::globals).unwrap_or_default();
            if let Some(vmlinux) = &self.vmlinux
                && let Some(elf) = Elf::parse(&vmlinux.contents)
            {
                let defined = elf
                    .named_symbols()
                    .filter(|(_, symbol)| symbol.binding != STB_LOCAL && symbol.section.is_some());
                globals.extend(
                    defined.map(|(name, symbol)| (name.into(), symbol.value.wrapping_add(vmlinux.slide))),
                );
            }
            globals
        };
        self.globals.get_or_init(read).get(name).copied()
    }

    /// Where one of the kernel's own symbols lies, without the cost of [`Self::symbols`].
    pub(super) fn address_of(&self, name: &[u8]) -> Option<u64> {
        let linked = self.vmlinux.as_ref().filter(|_| self.prefers_vmlinux).and_then(|vmlinux| {
            let (_, symbol) = Elf::parse(&vmlinux.contents)?.named_symbols().find(|(own, _)| *own == name)?;
            Some(symbol.value.wrapping_add(vmlinux.slide))
        });
        linked.or_else(|| self.kallsyms()?.address_of(name))
    }

    /// All symbols, with their recorded addresses in place of offsets.
    pub(super) fn symbols(&self) -> Option<Symbols> {
        let linked = self.vmlinux.as_ref().filter(|_| self.prefers_vmlinux).and_then(|vmlinux| {
            let moved = |_, address: ElfAddress| Some(FileOffset(address.0.wrapping_add(vmlinux.slide)));
            Symbols::from_kernel_file(&Elf::parse(&vmlinux.contents)?, moved)
        });
        let listed =
            |list: &Kallsyms| Symbols::from_list(list.symbols().map(|(range, line)| (range, line.name)));
        linked.or_else(|| self.kallsyms().map(listed))
    }

    fn try_vmlinux(&mut self, path: &Path, id: Option<BuildId>) -> bool {
        let opened = Vmlinux::open(&self.search, path, id, self.reference.as_ref());
        self.vmlinux =
            opened.map_err(|problem| self.searched.push(RejectedPath { path: path.into(), problem })).ok();
        self.vmlinux.is_some()
    }

    fn try_kcore(&mut self, folder: &Path, recorded: &Recorded) -> bool {
        let opened = Kcore::open(&self.search, folder, recorded);
        self.kcore = opened
            .map_err(|problem| self.searched.push(RejectedPath { path: folder.join("kcore"), problem }))
            .ok();
        self.kcore.is_some()
    }
}

/// Without a build id to check, a path is tried only if `--symfs` or the kernel's release vouches for it.
fn usual_vmlinux_paths(search: &ImageSearch, recorded: &Recorded) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    if recorded.build_id().is_some() || search.symfs.is_some() {
        paths.extend(
            recorded
                .listed
                .iter()
                .map(|(path, _)| PathBuf::from(OsStr::from_bytes(path)))
                .filter(|path| path.is_absolute()),
        );
        paths.extend(["vmlinux", "/boot/vmlinux"].map(PathBuf::from));
    }
    if let Some(release) = search.kernel_release.as_ref().filter(|release| !release.contains('/')) {
        let with_release = [
            format!("/boot/vmlinux-{release}"),
            format!("/usr/lib/debug/boot/vmlinux-{release}"),
            format!("/lib/modules/{release}/build/vmlinux"),
            format!("/usr/lib/debug/lib/modules/{release}/vmlinux"),
        ];
        paths.extend(with_release.map(PathBuf::from));
    }
    paths.iter().map(|path| search.local(path)).collect()
}

/// `perf buildid-cache --kcore` makes a folder for each copy, named by its date. The newest comes first.
fn cached_kcore_folders(search: &ImageSearch, id: BuildId) -> Vec<PathBuf> {
    if search.only.is_some() {
        return Vec::new();
    }
    let entries = fs::read_dir(search.cache().join("[kernel.kcore]").join(id.to_string()));
    let mut folders: Vec<_> = entries.into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    folders.sort_by(|one, other| other.cmp(one));
    folders
}

/// The build id of the kernel that this program runs on.
pub(crate) fn running_build_id() -> Option<BuildId> {
    elf::build_id_in_notes(&fs::read("/sys/kernel/notes").ok()?)
}
