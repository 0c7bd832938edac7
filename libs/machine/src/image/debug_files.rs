//! Finds the file that holds an image's symbols.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Contents, Image, Kind, Owner};
use crate::elf::{Elf, string};
use crate::source::DebugInfo;
use crate::symbols::Symbols;
use crate::{Artifact, BuildId, ImageSearch};

const DEBUG_ROOT: &str = ImageSearch::DEBUG_ROOT;

enum Source {
    File(PathBuf),
    Binary,
}

impl Image {
    /// Reads the symbols, if there is a file for them.
    pub(super) fn load_symbols(&self) -> Option<Symbols> {
        match (self.owner.as_deref(), self.kind) {
            (Some(Owner::Kernel(part)), _) => part.symbols(&self.path, || self.module()?.symbols()),
            (Some(Owner::Jit(function)), _) => {
                Some(Symbols::from_jit_function(&function.name, self.bytes().ok()?.len() as u64))
            }
            (None, Kind::File | Kind::Vdso | Kind::CompatVdso) => self.load_elf_symbols(),
            (None, Kind::Jit) => Some(Symbols::from_jit_map(&self.search.open_anywhere(&self.path).ok()?)),
            (None, _) => None,
        }
    }

    fn load_elf_symbols(&self) -> Option<Symbols> {
        let binary = self.bytes().ok().and_then(Elf::parse);
        let binary = binary.as_ref();
        let id = self.build_id.or_else(|| binary?.build_id);
        let own_size = binary.and_then(Elf::symtab).map_or(0, |table| table.size);
        let has_more = |file: &Contents| {
            Elf::parse(file).is_some_and(|elf| elf.symtab().is_some_and(|it| it.size > own_size))
        };
        let debug = self.sources(binary, id).into_iter().find_map(|source| match source {
            Source::File(path) => self.search.open(&path).ok()?.checked(id).ok().filter(has_more),
            Source::Binary => None,
        });
        let mini = binary.filter(|_| debug.is_none()).and_then(mini_debug_info);
        let other = debug.as_deref().or(mini.as_deref()).and_then(Elf::parse);
        let has_table = |file: &&Elf<'_>| file.symtab().or(file.dynsym()).is_some();
        let sources: Vec<_> = other.iter().chain(binary).filter(has_table).collect();
        Some(Symbols::from_elf(binary.unwrap_or(*sources.first()?), &sources))
    }

    /// Reads the debug information, which is where a full symbol table is.
    pub(super) fn load_debug_info(&self) -> Option<DebugInfo> {
        let places = self.module().map(|module| &module.places[..]);
        self.read_debug_file(|file| DebugInfo::new(file, &self.path, places, &self.search))
    }

    /// What `read` makes of the first file that is of use to it, among those that may have debug information.
    pub(super) fn read_debug_file<T>(&self, read: impl Fn(&Arc<Contents>) -> Option<T>) -> Option<T> {
        let own = match self.owner.as_deref() {
            None => &self.found().ok()?.contents,
            Some(Owner::Kernel(part)) if part.is_vmlinux() => &self.found().ok()?.contents,
            Some(_) => &self.module()?.file,
        };
        let binary = Elf::parse(own)?;
        let id = self.build_id.or(binary.build_id);
        let fetched =
            std::iter::once_with(|| Some(Source::File(self.search.fetch(id?, Artifact::DebugInfo)?.ok()?)));
        self.sources(Some(&binary), id).into_iter().chain(fetched.flatten()).find_map(|source| match source {
            Source::File(path) => read(&self.search.open(&path).ok()?.checked(id).ok()?.into()),
            Source::Binary => read(own),
        })
    }

    /// Where a full symbol table may be, in perf's order.
    fn sources(&self, binary: Option<&Elf<'_>>, id: Option<BuildId>) -> Vec<Source> {
        let local = |path: PathBuf| Source::File(self.search.local(&path));
        let cached = |name| id.map(|id| Source::File(self.search.cached(id, name)));
        let folder = self.path.parent().unwrap_or(Path::new("/"));
        let mut sources = Vec::new();
        if let Some(link) = binary.and_then(|binary| binary.section(".gnu_debuglink")) {
            let name = Path::new(OsStr::from_bytes(string(link.data, 0)));
            // Unlike perf, this does not try the current folder, and keeps all three under `--symfs`.
            let folders = [folder.to_owned(), folder.join(".debug"), under_debug_root(folder)];
            sources.extend(folders.map(|folder| local(folder.join(name))));
        }
        sources.extend(cached("elf").into_iter().chain(cached("debug")));
        let mirrored = under_debug_root(&self.path);
        sources.extend([mirrored.with_added_extension("debug"), mirrored].map(local));
        sources.extend(id.map(|id| Source::File(self.search.debug_file(id))));
        sources.extend([Source::Binary, local(self.path.clone())]);
        sources.extend(self.path.file_name().map(|name| local(folder.join(".debug").join(name))));
        // Ubuntu files some libraries of /usr/lib under /lib.
        let library = self.path.strip_prefix("/usr/lib").ok();
        sources.extend(library.map(|library| local(Path::new(DEBUG_ROOT).join("lib").join(library))));
        sources
    }
}

fn under_debug_root(path: &Path) -> PathBuf {
    Path::new(DEBUG_ROOT).join(path.strip_prefix("/").unwrap_or(path))
}

/// An ELF file with the symbols that `.dynsym` lacks.
fn mini_debug_info(binary: &Elf<'_>) -> Option<Contents> {
    let packed = binary.section(".gnu_debugdata")?.data;
    Contents::unpack(lzma_rust2::XzReader::new(packed, false)).ok()
}
