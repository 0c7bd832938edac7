//! Finds the files that hold an image's symbols and debug information.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Contents, Image, Kind, Owner};
use crate::elf::{Elf, string};
use crate::source::DebugInfo;
use crate::symbols::Symbols;
use crate::text::printable_path;
use crate::{Artifact, BuildId, ImageSearch, Problem};

const DEBUG_ROOT: &str = ImageSearch::DEBUG_ROOT;

impl Image {
    /// Reads the symbols, if there is a file for them.
    pub(super) fn load_symbols(&self) -> Option<Symbols> {
        match (self.owner.as_deref(), self.kind) {
            (Some(Owner::Kernel(part)), _) => {
                let symbols = part.symbols(&self.path, || self.module()?.symbols());
                let useless = (symbols.is_none() && self.is_kernel_text()).then(|| part.useless_lists());
                useless.into_iter().flatten().for_each(|list| self.warn(format!("cannot use {list}")));
                symbols
            }
            (Some(Owner::Jit(function)), _) => {
                Some(Symbols::from_jit_function(&function.name, self.bytes().ok()?.len() as u64))
            }
            (None, Kind::File | Kind::Vdso | Kind::CompatVdso) => self.load_elf_symbols(),
            (None, Kind::Jit) => self.load_jit_map(),
            (None, _) => None,
        }
    }

    /// Under `--symfs`, this machine's own file of that name is another process's.
    fn load_jit_map(&self) -> Option<Symbols> {
        let path = self.search.local(&self.path);
        let warn = |problem: String| self.warn(format!("{}: {problem}", printable_path(&path)));
        match self.search.open(&path) {
            Ok(file) => {
                let (symbols, bad_line) = Symbols::from_jit_map(&file);
                bad_line.inspect(|line| {
                    warn(format!("line {line} is not START SIZE NAME; such lines are passed over"))
                });
                return Some(symbols);
            }
            Err(Problem::Absent | Problem::Sealed(_)) => {}
            Err(problem) => warn(problem.to_string()),
        }
        None
    }

    fn load_elf_symbols(&self) -> Option<Symbols> {
        let binary = self.bytes().ok().and_then(Elf::parse);
        let binary = binary.as_ref();
        let id = self.debug_id(binary);
        let own_size = binary.and_then(Elf::symtab).map_or(0, |table| table.size);
        let has_more = |file: &Contents| {
            Elf::parse(file).is_some_and(|elf| elf.symtab().is_some_and(|it| it.size > own_size))
        };
        let debug = self
            .debug_paths(binary, id)
            .iter()
            .find_map(|path| self.open_debug(path, binary, id).filter(has_more));
        let mini = binary.filter(|_| debug.is_none()).and_then(mini_debug_info);
        let other = debug.as_deref().or(mini.as_deref()).and_then(Elf::parse);
        let has_table = |file: &&Elf<'_>| file.symtab().or(file.dynsym()).is_some();
        let sources: Vec<_> = other.iter().chain(binary).filter(has_table).collect();
        Some(Symbols::from_elf(binary.unwrap_or(*sources.first()?), &sources))
    }

    pub(super) fn load_debug_info(&self) -> Option<DebugInfo> {
        self.read_debug_file(|file| self.parse_debug_info(file))
    }

    /// Under `--symfs`, this machine's own debug file of the build. It gives only lines, so that names do not
    /// depend on the machine.
    pub(super) fn load_host_debug_info(&self) -> Option<DebugInfo> {
        let binary = Elf::parse(self.linked_file()?);
        let id = self.debug_id(binary.as_ref()).filter(|_| self.search.symfs.is_some())?;
        let file = self.search.open(&self.search.host_debug_file(id)).ok()?.checked(Some(id)).ok()?;
        self.parse_debug_info(&file.into())
    }

    fn parse_debug_info(&self, file: &Arc<Contents>) -> Option<DebugInfo> {
        let places = self.module().map(|module| &module.places[..]);
        let info = DebugInfo::new(file, self.file_path(), places, &self.search)?;
        if let Some(shared) = &info.missing_shared_file {
            self.warn(format!(
                "{}: some inlined functions have no names, as {} is missing",
                self.name,
                printable_path(shared)
            ));
        }
        Some(info)
    }

    /// What `read` makes of the first file that is of use to it, among those that may have debug information.
    pub(super) fn read_debug_file<T>(&self, read: impl Fn(&Arc<Contents>) -> Option<T>) -> Option<T> {
        let own = self.linked_file();
        // Without its file, the parts of a kernel have no known place.
        if own.is_none() && self.owner.is_some() {
            return None;
        }
        let binary = own.and_then(|own| Elf::parse(own));
        let (binary, id) = (binary.as_ref(), self.debug_id(binary.as_ref()));
        let read_path = |path: PathBuf| read(&self.open_debug(&path, binary, id)?.into());
        let found = self.debug_paths(binary, id).into_iter().find_map(read_path).or_else(|| read(own?));
        found.or_else(|| read_path(self.search.fetch(id?, Artifact::DebugInfo)?.ok()?))
    }

    /// The ELF file whose addresses its debug information has.
    fn linked_file(&self) -> Option<&Arc<Contents>> {
        match self.owner.as_deref() {
            None => Some(&self.found().ok()?.contents),
            Some(Owner::Kernel(part)) if self.module().is_none() => part.vmlinux(),
            Some(_) => Some(&self.module()?.file),
        }
    }

    fn debug_id(&self, binary: Option<&Elf<'_>>) -> Option<BuildId> {
        self.trusted_id().or_else(|| binary?.build_id)
    }

    /// Opens a file if it is of the same build: by its id, else by the checksum in the link to it, else by its layout.
    fn open_debug(&self, path: &Path, binary: Option<&Elf<'_>>, id: Option<BuildId>) -> Option<Contents> {
        // With neither, there is nothing to check a file by.
        if id.is_none() && binary.is_none() {
            return None;
        }
        let file = self.search.open(path).ok()?.checked(id).ok()?;
        let Some(binary) = binary.filter(|_| id.is_none()) else { return Some(file) };
        let is_same_build = match debug_link(binary) {
            _ if self.location() == Ok(path) => true,
            // Sealed files can be excerpts.
            Some((_, checksum)) if self.search.only.is_none() => crc32fast::hash(&file) == checksum,
            _ => Elf::parse(&file).is_some_and(|debug| debug.has_layout_of(binary)),
        };
        if !is_same_build {
            self.warn(format!(
                "cannot use {}: it is not from the build of {}",
                printable_path(path),
                self.name
            ));
        }
        is_same_build.then_some(file)
    }

    /// Where a full symbol table may be, in perf's order.
    fn debug_paths(&self, binary: Option<&Elf<'_>>, id: Option<BuildId>) -> Vec<PathBuf> {
        let (path, local) = (self.file_path(), |path: PathBuf| self.search.local(&path));
        let cached = |name| id.map(|id| self.search.cached(id, name));
        let folder = path.parent().unwrap_or(Path::new("/"));
        let mut paths = Vec::new();
        if let Some((name, _)) = binary.and_then(debug_link) {
            // Unlike perf, this does not try the current folder, and keeps all three under `--symfs`.
            let folders = [folder.to_owned(), folder.join(".debug"), under_debug_root(folder)];
            paths.extend(folders.map(|folder| local(folder.join(name))));
        }
        paths.extend(cached("elf").into_iter().chain(cached("debug")));
        let mirrored = under_debug_root(path);
        paths.extend([mirrored.with_added_extension("debug"), mirrored].map(local));
        paths.extend(id.map(|id| self.search.debug_file(id)));
        // The cache's copy of the binary may have been stripped.
        paths.extend(id.map(|_| local(path.into())));
        paths.extend(path.file_name().map(|name| local(folder.join(".debug").join(name))));
        // Ubuntu files some libraries of /usr/lib under /lib.
        let library = path.strip_prefix("/usr/lib").ok();
        paths.extend(library.map(|library| local(Path::new(DEBUG_ROOT).join("lib").join(library))));
        paths
    }
}

/// The name and the CRC-32 of a binary's debug file.
fn debug_link<'file>(binary: &Elf<'file>) -> Option<(&'file Path, u32)> {
    let link = binary.section(".gnu_debuglink")?.data;
    Some((Path::new(OsStr::from_bytes(string(link, 0))), binary.word(*link.last_chunk()?)))
}

fn under_debug_root(path: &Path) -> PathBuf {
    Path::new(DEBUG_ROOT).join(path.strip_prefix("/").unwrap_or(path))
}

/// An ELF file with the symbols that `.dynsym` lacks.
fn mini_debug_info(binary: &Elf<'_>) -> Option<Contents> {
    let packed = binary.section(".gnu_debugdata")?.data;
    Contents::unpack(lzma_rust2::XzReader::new(packed, false)).ok()
}
