//! The binaries, and the other things, that mappings show.

mod build_id;
mod catalog;
mod contents;
mod debug_files;
mod inlines;
mod missing;
mod search;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use rperf_flow::FileOffset;

pub use self::build_id::BuildId;
pub(crate) use self::catalog::Catalog;
pub(crate) use self::contents::Contents;
use self::inlines::Inlines;
pub use self::missing::{Missing, Place, Problem};
pub use self::search::ImageSearch;
use crate::elf;
use crate::symbols::Symbols;
use crate::text::printable_path;

/// Names one image. The same path with another build id is another image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ImageId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    File,
    Vdso,
    /// The vDSO of a 32-bit process.
    CompatVdso,
    Anonymous,
    /// Anonymous memory that can hold code.
    Jit,
    /// Pages that the kernel lends to a process, such as `[vvar]`.
    Special,
    Kernel,
    Module,
}

/// A binary, or other memory with a name. Its file is searched for when it is first needed.
#[derive(Debug)]
pub struct Image {
    kind: Kind,
    name: Box<str>,
    path: PathBuf,
    build_id: Option<BuildId>,
    search: Arc<ImageSearch>,
    found: OnceLock<Result<Found, Missing>>,
    symbols: OnceLock<Option<Box<Symbols>>>,
    inlines: OnceLock<Option<Box<Inlines>>>,
}

#[derive(Debug)]
struct Found {
    path: PathBuf,
    contents: Arc<Contents>,
}

impl Image {
    fn new(kind: Kind, path: &Path, build_id: Option<BuildId>, search: &Arc<ImageSearch>) -> Self {
        Self {
            kind,
            name: printable_path(path),
            path: path.to_owned(),
            build_id,
            search: Arc::clone(search),
            found: OnceLock::new(),
            symbols: OnceLock::new(),
            inlines: OnceLock::new(),
        }
    }

    /// What perf prints in the `dso` field, as safe text.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The build id that was recorded; for an overlay, the file's own.
    pub fn build_id(&self) -> Option<BuildId> {
        self.build_id
    }

    /// Whether this is the kernel or one of its modules.
    pub fn is_kernel(&self) -> bool {
        matches!(self.kind, Kind::Kernel | Kind::Module)
    }

    /// The whole file. A damaged or replaced one may be shorter than its maps.
    ///
    /// # Errors
    /// If there is no file, or none with the recorded build id was found.
    pub fn bytes(&self) -> Result<&[u8], &Missing> {
        Ok(&self.found()?.contents)
    }

    /// Where the file was found. Unlike the name, this is not escaped.
    ///
    /// # Errors
    /// As for [`Self::bytes`].
    pub fn location(&self) -> Result<&Path, &Missing> {
        Ok(&self.found()?.path)
    }

    /// Whether this is a 64-bit or a 32-bit ELF file, if it was found and is one.
    pub fn is_64_bit(&self) -> Option<bool> {
        elf::is_64_bit(self.bytes().ok()?)
    }

    pub(crate) fn symbols(&self) -> Option<&Symbols> {
        self.symbols.get_or_init(|| self.load_symbols().map(Box::new)).as_deref()
    }

    pub(crate) fn inlined(&self, offset: FileOffset) -> Option<Vec<Box<str>>> {
        self.inlines.get_or_init(|| self.load_inlines().map(Box::new)).as_ref()?.at(offset)
    }

    /// Whether an ELF symbol table was found for it.
    pub(crate) fn has_elf_symbols(&self) -> bool {
        self.kind != Kind::Jit && self.symbols().is_some()
    }

    fn found(&self) -> Result<&Found, &Missing> {
        self.found.get_or_init(|| self.search.find(self.kind, &self.path, self.build_id)).as_ref()
    }
}
