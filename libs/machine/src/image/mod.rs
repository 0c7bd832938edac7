//! The binaries, and the other things, that mappings show.

mod build_id;
mod catalog;
mod contents;
mod debug_files;
mod files;
mod identity;
mod lines;
mod missing;
mod search;
mod server;
mod warnings;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

pub use self::build_id::BuildId;
pub(crate) use self::catalog::{Catalog, module_name};
pub(crate) use self::contents::Contents;
pub use self::files::{Journal, SealedFiles};
use self::identity::Evidence;
pub use self::identity::{Inode, Provenance};
pub use self::missing::{Missing, Problem, RejectedPath};
pub use self::search::{ImageSearch, KernelSearch};
pub use self::server::{Artifact, FileServer};
use crate::elf::{self, Elf, Segment};
use crate::jit::{JIT_TEXT, JitFunction};
use crate::kernel::{KernelPart, Module};
use crate::source::{DebugInfo, LineTable};
use crate::symbols::Symbols;
use crate::text::printable_path;
use crate::unwind::{Architecture, DebugTable, EhTable, LandingPads};

/// Names one image. The same path with another build id or inode is another image.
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
    /// One function from a jitdump.
    JitFunction,
    Kernel,
    GuestKernel,
    Module,
    /// Code that the kernel made at run time, such as a BPF program.
    Generated,
    /// All guest memory that nothing is known of.
    UnknownGuest,
}

/// What an image belongs to, if it is no file of its own.
#[derive(Debug)]
enum Owner {
    Kernel(KernelPart),
    Jit(JitFunction),
}

/// A binary, or other memory with a name. Its file is searched for when it is first needed.
#[derive(Debug)]
pub struct Image {
    kind: Kind,
    name: Box<str>,
    path: PathBuf,
    build_id: Option<BuildId>,
    /// `None` for a file that the user gave.
    evidence: Option<Evidence>,
    search: Arc<ImageSearch>,
    warnings: Mutex<BTreeSet<String>>,
    owner: Option<Box<Owner>>,
    found: OnceLock<Result<Found, Missing>>,
    symbols: OnceLock<Option<Box<Symbols>>>,
    segments: OnceLock<Vec<Segment>>,
    debug_info: OnceLock<Option<Box<DebugInfo>>>,
    host_debug_info: OnceLock<Option<Box<DebugInfo>>>,
    table: OnceLock<Option<Box<LineTable>>>,
    eh_frame: OnceLock<Option<Box<EhTable>>>,
    debug_frame: OnceLock<Option<Box<DebugTable>>>,
    landing_pads: OnceLock<Option<LandingPads>>,
}

#[derive(Debug)]
pub(crate) struct Found {
    pub path: PathBuf,
    pub contents: Arc<Contents>,
    pub module: Option<Box<Module>>,
}

impl Found {
    pub fn new(path: &Path, contents: impl Into<Arc<Contents>>) -> Self {
        Self { path: path.into(), contents: contents.into(), module: None }
    }

    /// The first of `paths` that `open` accepts.
    pub fn first(
        paths: impl IntoIterator<Item = PathBuf>,
        open: impl Fn(&Path) -> Result<Self, Problem>,
    ) -> Result<Self, Missing> {
        let mut places = Vec::new();
        for path in paths {
            match open(&path) {
                Ok(found) => return Ok(found),
                Err(problem) => places.push(RejectedPath { path, problem }),
            }
        }
        Err(Missing::NotFound(places))
    }
}

impl Image {
    fn new(kind: Kind, path: &Path, build_id: Option<BuildId>, search: &Arc<ImageSearch>) -> Self {
        Self {
            kind,
            name: printable_path(path),
            path: path.to_owned(),
            build_id,
            evidence: Some(Evidence::default()),
            search: Arc::clone(search),
            warnings: Mutex::default(),
            owner: None,
            found: OnceLock::new(),
            symbols: OnceLock::new(),
            segments: OnceLock::new(),
            debug_info: OnceLock::new(),
            host_debug_info: OnceLock::new(),
            table: OnceLock::new(),
            eh_frame: OnceLock::new(),
            debug_frame: OnceLock::new(),
            landing_pads: OnceLock::new(),
        }
    }

    /// What perf prints in the `dso` field, as safe text.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The path that the recording knows it by. Unlike the name, this is not escaped.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether `name` is its [whole](Self::name) or its [short](Self::short_name) one.
    pub fn is_named(&self, name: &str) -> bool {
        self.name() == name || *self.short_name() == *name
    }

    /// The build id that was recorded; for an overlay, the file's own.
    pub fn build_id(&self) -> Option<BuildId> {
        self.build_id
    }

    /// What tells its build in any recording: the build id that was recorded, or else that of its file.
    pub fn build(&self) -> Option<BuildId> {
        self.build_id.or_else(|| BuildId::of_elf(self.bytes().ok()?))
    }

    /// Whether this is a kernel, one of its modules, or code that it made.
    pub fn is_kernel(&self) -> bool {
        matches!(self.owner.as_deref(), Some(Owner::Kernel(_)))
    }

    /// Whether this is the host's kernel itself.
    pub fn is_kernel_text(&self) -> bool {
        self.kind == Kind::Kernel
    }

    /// Whether this is a guest's kernel, or guest memory that nothing is known of.
    pub fn is_guest(&self) -> bool {
        matches!(self.kind, Kind::GuestKernel | Kind::UnknownGuest)
    }

    /// Whether this is one function from a jitdump.
    pub fn is_from_jitdump(&self) -> bool {
        self.kind == Kind::JitFunction
    }

    /// The whole file. A damaged or replaced one may be shorter than its maps. For a module it is the code as it
    /// was loaded, and for a function from a jitdump its code alone.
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

    /// What its ELF header says that it is for, if it was found and such stacks can be unwound.
    pub fn architecture(&self) -> Option<Architecture> {
        Architecture::of_elf(&Elf::parse(self.bytes().ok()?)?)
    }

    /// Where its ELF header says that a program starts.
    pub fn entry(&self) -> Option<rperf_flow::ElfAddress> {
        Some(Elf::parse(self.bytes().ok()?)?.entry)
    }

    /// Whether any source of its symbols was found. The first call loads them.
    #[inline]
    pub fn has_symbols(&self) -> bool {
        self.symbols().is_some()
    }

    /// Whether its symbols have been asked for, and neither its file nor any other source of them was found.
    pub fn has_missed_symbols(&self) -> bool {
        self.symbols.get().is_some_and(Option::is_none)
            && matches!(self.location(), Err(Missing::NotFound(_)))
    }

    #[inline]
    pub(crate) fn symbols(&self) -> Option<&Symbols> {
        self.symbols.get_or_init(|| self.load_symbols().map(Box::new)).as_deref()
    }

    pub(crate) fn eh_frame(&self) -> Option<&EhTable> {
        self.eh_frame.get_or_init(|| EhTable::read(&self.found().ok()?.contents).map(Box::new)).as_deref()
    }

    pub(crate) fn debug_frame(&self) -> Option<&DebugTable> {
        self.debug_frame.get_or_init(|| self.read_debug_file(DebugTable::read).map(Box::new)).as_deref()
    }

    pub(crate) fn landing_pads(&self) -> Option<&LandingPads> {
        self.landing_pads.get_or_init(|| LandingPads::read(self.bytes().ok()?, self.eh_frame()?)).as_ref()
    }

    /// Whether an ELF symbol table was found for it.
    pub(crate) fn has_elf_symbols(&self) -> bool {
        self.kind != Kind::Jit && !self.is_kernel() && self.symbols().is_some()
    }

    /// The file's name and the place in it that perf prints for `dsoff`, unless the code lies in no file.
    pub(crate) fn shown_place(&self, offset: u64) -> Option<(Cow<'_, str>, u64)> {
        let name = Cow::Borrowed(self.name());
        match (self.owner.as_deref(), self.kind) {
            (_, Kind::Generated) => None,
            (None, Kind::Jit) if self.symbols().is_some() => None,
            (None, _) => Some((name, offset)),
            (Some(Owner::Jit(_)), _) => Some((name, offset.wrapping_add(JIT_TEXT))),
            (Some(Owner::Kernel(part)), _) if part.has_only_a_list() => None,
            (Some(Owner::Kernel(_)), Kind::Module) => {
                let in_file = self.module().and_then(|module| module.file_offset(offset));
                Some((printable_path(&self.path).into_string().into(), in_file.unwrap_or(offset)))
            }
            (Some(Owner::Kernel(_)), _) => {
                let Ok(path) = self.location() else { return Some((name, offset)) };
                let within = self.search.symfs.as_ref().and_then(|root| path.strip_prefix(root).ok());
                Some((printable_path(within.unwrap_or(path)).into_string().into(), offset))
            }
        }
    }

    pub(crate) fn kernel_part(&self) -> Option<&KernelPart> {
        match self.owner.as_deref()? {
            Owner::Kernel(part) => Some(part),
            Owner::Jit(_) => None,
        }
    }

    /// The recorded build id, unless it may be that of a file that came later.
    fn trusted_id(&self) -> Option<BuildId> {
        self.build_id
            .filter(|_| !self.evidence.as_ref().is_some_and(|it| it.is_replaced(&self.search, &self.path)))
    }

    /// Its path, without the remark that the kernel adds to that of an unlinked file.
    fn file_path(&self) -> &Path {
        let unlinked = self.path.as_os_str().as_bytes().strip_suffix(b" (deleted)");
        unlinked.map_or(&self.path, |path| Path::new(OsStr::from_bytes(path)))
    }

    /// The vmlinux or the module's file that it has its code from.
    fn kernel_file(&self) -> Option<&Arc<Contents>> {
        let part = self.kernel_part()?;
        if part.is_vmlinux() { part.vmlinux() } else { Some(&self.module()?.file) }
    }

    fn module(&self) -> Option<&Module> {
        self.found().ok()?.module.as_deref()
    }

    fn found(&self) -> Result<&Found, &Missing> {
        let find = || match self.owner.as_deref() {
            Some(Owner::Kernel(part)) => part.find(&self.search, &self.path, self.build_id),
            _ => self.search.find(self),
        };
        self.found.get_or_init(find).as_ref()
    }
}
