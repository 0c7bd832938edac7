//! Where binaries are looked for.

use std::path::{Path, PathBuf};
use std::{env, fs};

use super::{Contents, Found, Kind};
use crate::{BuildId, Missing, Place, Problem};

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
}

impl ImageSearch {
    /// Where a path of the recorded machine is on this one.
    pub(crate) fn local(&self, path: &Path) -> PathBuf {
        match &self.symfs {
            None => path.to_owned(),
            Some(root) if self.flat_symfs => root.join(path.file_name().unwrap_or_default()),
            Some(root) => root.join(path.strip_prefix("/").unwrap_or(path)),
        }
    }

    /// The cache's file of this name for a build id. An old cache has a single file for each id.
    pub(crate) fn cached(&self, id: BuildId, name: &str) -> PathBuf {
        let cache = self.build_id_dir.clone().unwrap_or_else(|| {
            let parent = self.symfs.clone().or_else(|| env::var_os("HOME").map(PathBuf::from));
            parent.unwrap_or_default().join(".debug")
        });
        let entry = cache.join(id.tree_path());
        if entry.is_file() { entry } else { entry.join(name) }
    }

    pub(super) fn find(&self, kind: Kind, path: &Path, id: Option<BuildId>) -> Result<Found, Missing> {
        let is_vdso = match kind {
            Kind::File => false,
            Kind::Vdso | Kind::CompatVdso => true,
            Kind::Anonymous | Kind::Jit | Kind::Special => return Err(Missing::Anonymous),
            Kind::Kernel | Kind::Module => return Err(Missing::Kernel),
        };
        let cached = id.map(|id| self.cached(id, if is_vdso { "vdso" } else { "elf" }));
        let plain = (!is_vdso || self.symfs.is_some()).then(|| self.local(path));
        let files = cached.into_iter().chain(plain).map(|path| (Contents::open(&path), path));
        let own_vdso = is_vdso.then_some(kind).into_iter();
        let own_vdso = own_vdso.map(|kind| (self.own_vdso(kind, id), "the running kernel's vDSO".into()));
        let mut places = Vec::new();
        for (contents, path) in files.chain(own_vdso) {
            match contents.and_then(|contents| contents.checked(id)) {
                Ok(contents) => return Ok(Found { path, contents: contents.into() }),
                Err(problem) => places.push(Place { path, problem }),
            }
        }
        Err(Missing::NotFound(places))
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
