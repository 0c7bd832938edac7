//! Where binaries are looked for.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs};

use rperf_files::Inputs;

use super::{Contents, Found, Image, Kind};
use crate::elf::Elf;
use crate::{BuildId, FileServer, Journal, Missing, Problem, Provenance, SealedFiles};

/// The files of a kernel that the user names. They come before any that can be found.
#[derive(Clone, Debug, Default)]
pub struct KernelSearch {
    /// A copy of `/proc/kallsyms`. If it keeps that name, a `kcore` beside it gives the code.
    pub kallsyms: Option<PathBuf>,
    /// The kernel's ELF file.
    pub vmlinux: Option<PathBuf>,
}

/// Where to look for binaries: in the build-id cache, then at their recorded path.
#[derive(Clone, Debug, Default)]
pub struct ImageSearch {
    /// `--symfs`: a folder that stands for the recorded machine's root.
    pub symfs: Option<PathBuf>,
    /// `--symfs DIR,flat`: that folder holds the files under their last name alone.
    pub flat_symfs: bool,
    /// `--buildid-dir`: the build-id cache. By default it is `.debug` in `symfs`, or else in `$HOME`.
    pub build_id_dir: Option<PathBuf>,
    /// The recorded kernel's release. If that kernel is running and there is no `symfs`, its vDSO stands
    /// in for one that was recorded without a build id.
    pub kernel_release: Option<String>,
    /// Where and when the recording was made. Files that have no recorded build id are checked by it.
    pub provenance: Provenance,
    /// `--kallsyms` and `--vmlinux`.
    pub kernel: KernelSearch,
    /// `--guestkallsyms` and `--guestvmlinux`, for all guests.
    pub guest_kernel: KernelSearch,
    /// `--guest-code`: a guest's code is at the same addresses in the process that runs it.
    pub guest_code: bool,
    /// Whether all mangled names are demangled, or none. By default, those of kernels and of JIT maps are not.
    pub demangles: Option<bool>,
    /// Where to fetch what is not found on this machine.
    pub server: Option<Arc<dyn FileServer>>,
    /// If set, nothing but these files is ever read. See [`Self::seal`].
    pub only: Option<Arc<dyn SealedFiles>>,
    /// If set, it is told of every file that is opened.
    pub journal: Option<Arc<Journal>>,
    /// The files on the disk that have been read.
    pub inputs: Arc<Inputs>,
}

impl ImageSearch {
    pub(crate) const DEBUG_ROOT: &str = "/usr/lib/debug";

    /// Whether any place to search is given.
    pub fn names_places(&self) -> bool {
        let places = [&self.symfs, &self.build_id_dir, &self.kernel.kallsyms, &self.kernel.vmlinux];
        places.iter().any(|place| place.is_some()) || self.has_guests()
    }

    /// Where a path of the recorded machine is on this one.
    pub(crate) fn local(&self, path: &Path) -> PathBuf {
        self.known_as(|| Path::new("/").join(path), self.under_symfs(path))
    }

    fn under_symfs(&self, path: &Path) -> PathBuf {
        match &self.symfs {
            None => path.to_owned(),
            Some(root) if self.flat_symfs => root.join(path.file_name().unwrap_or_default()),
            Some(root) => root.join(path.strip_prefix("/").unwrap_or(path)),
        }
    }

    /// Whether anything was said of where guests have their code.
    pub fn has_guests(&self) -> bool {
        self.guest_code || self.guest_kernel.kallsyms.is_some() || self.guest_kernel.vmlinux.is_some()
    }

    /// Opens a file of the build, not of the recorded machine: under `--symfs`, or else at its own path.
    pub(crate) fn open_anywhere(&self, path: &Path) -> Result<Contents, Problem> {
        self.open(&self.local(path)).or_else(|_| self.open(path))
    }

    /// Where a distribution installs the debug file with this build id.
    pub(crate) fn debug_file(&self, id: BuildId) -> PathBuf {
        self.local(&Self::debug_name(id))
    }

    /// The same on this machine, whatever `--symfs` says. A sealed search has it under a name of its own.
    pub(crate) fn host_debug_file(&self, id: BuildId) -> PathBuf {
        let name = || Self::cache_name(id, "host-debug");
        if self.only.is_some() { name() } else { self.known_as(name, Self::debug_name(id)) }
    }

    /// Other places of that file: `path` under `--symfs`, and as it is. A sealed search finds it by its id alone.
    pub(crate) fn debug_file_at(&self, id: BuildId, path: &Path) -> [PathBuf; 2] {
        [self.under_symfs(path), path.to_owned()].map(|path| self.known_as(|| Self::debug_name(id), path))
    }

    fn debug_name(id: BuildId) -> PathBuf {
        format!("{}/{}.debug", Self::DEBUG_ROOT, id.tree_path()).into()
    }

    pub(crate) fn cache(&self) -> PathBuf {
        self.build_id_dir.clone().unwrap_or_else(|| {
            let parent = self.symfs.clone().or_else(|| env::var_os("HOME").map(PathBuf::from));
            parent.unwrap_or_default().join(".debug")
        })
    }

    /// The cache's file of this name for a build id. An old cache has a single file for each id.
    pub(crate) fn cached(&self, id: BuildId, name: &str) -> PathBuf {
        let entry = self.cache().join(id.tree_path());
        let path = if self.only.is_none() && entry.is_file() { entry } else { entry.join(name) };
        self.known_as(|| Self::cache_name(id, name), path)
    }

    /// What a [sealed](Self::seal) search calls the cache's file `name` for a build id.
    pub fn cache_name(id: BuildId, name: &str) -> PathBuf {
        Path::new("/.debug").join(id.tree_path()).join(name)
    }

    pub(super) fn find(&self, image: &Image) -> Result<Found, Missing> {
        match image.kind {
            Kind::File => self.find_file(image),
            Kind::Vdso | Kind::CompatVdso => self.find_vdso(image),
            Kind::UnknownGuest => Err(Missing::Guest),
            _ => Err(Missing::Anonymous),
        }
    }

    fn find_file(&self, image: &Image) -> Result<Found, Missing> {
        let id = image.trusted_id();
        // What has taken the path of a deleted file can only be checked by a build id.
        let successor = Some(image.file_path()).filter(|path| id.is_some() && *path != image.path);
        let paths = [Some(&*image.path), successor].into_iter().flatten().map(|path| self.local(path));
        self.find_binary(id.map(|id| self.cached(id, "elf")).into_iter().chain(paths), id, |path| {
            let evidence = image.evidence.as_ref().filter(|_| id.is_none());
            evidence.map(|evidence| evidence.check_inode(self, path)).transpose()?;
            let contents = self.open(path)?.checked(id)?.with_code()?;
            evidence.and_then(|evidence| Some(evidence.check_size(&Elf::parse(&contents)?))).transpose()?;
            Ok(Found::new(path, contents))
        })
    }

    fn find_vdso(&self, image: &Image) -> Result<Found, Missing> {
        let (id, own) = (image.build_id, Path::new("the running kernel's vDSO"));
        let cached = id.map(|id| self.cached(id, "vdso"));
        let plain = self.symfs.is_some().then(|| self.local(&image.path));
        self.find_binary(
            cached.into_iter().chain(plain).chain(self.only.is_none().then(|| own.into())),
            id,
            |path| {
                let contents = if path == own { self.own_vdso(image.kind, id) } else { self.open(path) };
                Ok(Found::new(path, contents?.checked(id)?.with_code()?))
            },
        )
    }

    fn own_vdso(&self, kind: Kind, id: Option<BuildId>) -> Result<Contents, Problem> {
        let is_running = |release: &String| {
            fs::read_to_string("/proc/sys/kernel/osrelease").is_ok_and(|own| own.trim() == release)
        };
        let is_local = self.symfs.is_none() && self.kernel_release.as_ref().is_some_and(is_running);
        if id.is_some() || (is_local && kind == Kind::Vdso) {
            Contents::own_vdso()
        } else {
            Err(Problem::Unconfirmed)
        }
    }
}
