//! Files that are fetched by their build id, as a last resort.

use std::fmt::Debug;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use super::{Contents, Found};
use crate::elf::Elf;
use crate::{BuildId, ImageSearch, Missing, Problem, RejectedPath};

/// What is wanted of a build.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Artifact {
    /// The file that ran.
    Executable,
    /// The file with its DWARF.
    DebugInfo,
}

/// A source of files, such as debuginfod.
pub trait FileServer: Debug + Send + Sync {
    /// Puts a file on this machine and tells where. It must not keep one that `is_right` refuses.
    ///
    /// # Errors
    /// If the file is not to be had; with [`io::ErrorKind::NotFound`] if no server has it.
    fn fetch(&self, id: BuildId, artifact: Artifact, is_right: &dyn Fn(&File) -> bool)
    -> io::Result<PathBuf>;

    /// Why files could not be fetched, other than that no server has them. It is safe text.
    fn warnings(&self) -> Vec<String>;
}

impl ImageSearch {
    /// The first of `paths` that `open` accepts, or else the server's file.
    pub(crate) fn find_binary(
        &self,
        paths: impl IntoIterator<Item = PathBuf>,
        id: Option<BuildId>,
        open: impl Fn(&Path) -> Result<Found, Problem>,
    ) -> Result<Found, Missing> {
        let local = Found::first(paths, &open);
        let (Err(Missing::NotFound(places)), Some(id)) = (&local, id) else { return local };
        let Some(fetched) = self.fetch(id, Artifact::Executable) else { return local };
        fetched.and_then(|path| open(&path)).map_err(|problem| {
            Missing::NotFound([&places[..], &[RejectedPath { path: "debuginfod".into(), problem }]].concat())
        })
    }

    /// Asks the server, if there is one.
    pub(crate) fn fetch(&self, id: BuildId, artifact: Artifact) -> Option<Result<PathBuf, Problem>> {
        let server = self.server.as_ref().filter(|_| self.only.is_none())?;
        let is_whole = |file: Contents| {
            let has_code = |elf: &Elf<'_>| artifact == Artifact::DebugInfo || !elf.lacks_code();
            Elf::parse(&file)
                .is_some_and(|elf| elf.build_id == Some(id) && !elf.is_cut_short && has_code(&elf))
        };
        let is_right = |file: &File| Contents::read(file).and_then(Contents::unpacked).is_ok_and(is_whole);
        let name = || Self::cache_name(id, if artifact == Artifact::Executable { "elf" } else { "debug" });
        Some(server.fetch(id, artifact, &is_right).map(|path| self.known_as(name, path)).map_err(|cause| {
            if cause.kind() == io::ErrorKind::NotFound { Problem::Absent } else { Problem::NotServed }
        }))
    }
}
