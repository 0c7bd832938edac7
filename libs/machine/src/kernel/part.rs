//! The code and symbols of one of a kernel's images.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use rperf_flow::{Address, ElfAddress, FileOffset};

use super::files::KernelFiles;
use super::kallsyms::Line;
use super::{KernelNames, Module};
use crate::elf::{Elf, Segment};
use crate::image::{Contents, Found, module_name};
use crate::symbols::Symbols;
use crate::{BuildId, ImageSearch, Missing, RejectedPath};

#[derive(Debug)]
pub(super) enum Role {
    Text,
    Module,
    /// Made at run time. The recording has the code of some BPF programs.
    Generated {
        name: Vec<u8>,
        code: Option<Vec<u8>>,
    },
}

/// What an image needs to know of the kernel that it belongs to.
#[derive(Debug)]
pub(crate) struct KernelPart {
    files: Arc<KernelFiles>,
    role: Role,
    /// Where it is mapped, and the place in the image that each range starts at. Only the text has several.
    ranges: Vec<(Range<Address>, FileOffset)>,
}

impl KernelPart {
    pub(super) fn new(
        files: &Arc<KernelFiles>,
        role: Role,
        ranges: Vec<(Range<Address>, FileOffset)>,
    ) -> Self {
        Self { files: Arc::clone(files), role, ranges }
    }

    pub fn find(&self, search: &ImageSearch, path: &Path, id: Option<BuildId>) -> Result<Found, Missing> {
        let files = &*self.files;
        let is_live = files.kcore.as_ref().is_some_and(|kcore| kcore.is_live());
        match (&self.role, &files.kcore, &files.vmlinux) {
            (Role::Text | Role::Module, ..) if is_live => self.in_memory(),
            (Role::Text, Some(kcore), _) => {
                let path = &kcore.path;
                let missing = |problem| Missing::NotFound(vec![RejectedPath { path: path.clone(), problem }]);
                Ok(Found::new(path, search.open(path).map_err(missing)?))
            }
            (Role::Text, None, Some(vmlinux)) => Ok(Found::new(&vmlinux.path, Arc::clone(&vmlinux.contents))),
            (Role::Text, None, None) => Err(Missing::NotFound(files.searched.clone())),
            (Role::Module, ..) => {
                let cached = id.map(|id| search.cached(id, "elf"));
                let paths = cached.into_iter().chain(path.is_absolute().then(|| search.local(path)));
                search.find_binary(paths, id, |path| {
                    let file = search.open(path)?.unpacked()?.checked(id)?.with_code()?;
                    Module::load(path, file, self.range(), files)
                })
            }
            (Role::Generated { code: Some(code), .. }, ..) => {
                Ok(Found::new(path, Contents::Copied(code.clone())))
            }
            (Role::Generated { name, .. }, Some(_), _) if self.is_listed(name) => self.in_memory(),
            (Role::Generated { .. }, ..) => Err(Missing::Kernel),
        }
    }

    pub fn symbols(&self, path: &Path, in_file: impl FnOnce() -> Option<Symbols>) -> Option<Symbols> {
        let files = &*self.files;
        match &self.role {
            Role::Text => {
                let vmlinux = files.vmlinux.as_ref().filter(|_| files.prefers_vmlinux);
                let elf = vmlinux.and_then(|vmlinux| Elf::parse(&vmlinux.contents));
                let linked = elf
                    .and_then(|elf| Symbols::from_kernel_file(&elf, |_, address| elf.file_offset(address)));
                linked.or_else(|| self.listed(|line| line.module.is_empty() || files.kcore.is_some()))
            }
            Role::Module => in_file().or_else(|| {
                let name = module_name(path.as_os_str().as_encoded_bytes());
                self.listed(|line| line.module == name.as_bytes())
            }),
            Role::Generated { name, .. } => {
                let range = self.range();
                Some(Symbols::from_list([(0..range.end.since(range.start), &name[..])]))
            }
        }
    }

    pub fn names(&self) -> KernelNames {
        KernelNames::read(&self.files)
    }

    pub fn address_of(&self, name: &str) -> Option<Address> {
        self.files.address_of(name.as_bytes()).map(Address)
    }

    /// Whether its symbols come from a list, with no code to go with them.
    pub fn has_only_a_list(&self) -> bool {
        matches!(self.role, Role::Text)
            && self.files.kcore.is_none()
            && self.files.vmlinux.is_none()
            && self.files.kallsyms().is_some()
    }

    pub fn is_vmlinux(&self) -> bool {
        matches!(self.role, Role::Text) && self.files.kcore.is_none() && self.files.vmlinux.is_some()
    }

    pub fn useless_lists(&self) -> Vec<RejectedPath> {
        self.files.useless_lists()
    }

    /// The file that the kernel's text was linked as, even if the code comes from a kcore.
    pub fn vmlinux(&self) -> Option<&Arc<Contents>> {
        self.files
            .vmlinux
            .as_ref()
            .filter(|_| matches!(self.role, Role::Text))
            .map(|vmlinux| &vmlinux.contents)
    }

    pub fn vmlinux_offset(&self, linked: ElfAddress) -> Option<FileOffset> {
        let vmlinux = self.files.vmlinux.as_ref()?;
        vmlinux.segments.iter().find_map(|segment| segment.offset_of(linked.plus(vmlinux.slide)))
    }

    /// For the kernel's text, where its parts were linked; without a vmlinux, where they were in memory.
    pub fn text_segments(&self) -> Vec<Segment> {
        let ranges = self.ranges.iter().rev().filter(|_| matches!(self.role, Role::Text));
        let segments = ranges.map(|(range, offset)| {
            let size = range.end.since(range.start);
            Segment {
                address: self.linked(range.start).0,
                offset: offset.0,
                file_size: size,
                memory_size: size,
                executable: true,
            }
        });
        segments.collect()
    }

    fn linked(&self, address: Address) -> ElfAddress {
        let slide = self.files.vmlinux.as_ref().map_or(0, |vmlinux| vmlinux.slide);
        let moved_back = ElfAddress(address.0.wrapping_sub(slide));
        // A kcore holds the modules too.
        if self.vmlinux_offset(moved_back).is_some() { moved_back } else { ElfAddress(address.0) }
    }

    fn range(&self) -> Range<Address> {
        self.ranges.first().map(|(range, _)| range.clone()).unwrap_or_default()
    }

    /// Whether it was there when the memory was copied.
    fn is_listed(&self, name: &[u8]) -> bool {
        let is_this = |(_, line): (_, Line<'_>)| line.address == self.range().start.0 && line.name == name;
        self.files.kallsyms().is_some_and(|list| list.symbols().any(is_this))
    }

    fn in_memory(&self) -> Result<Found, Missing> {
        let (kcore, range) = (self.files.kcore.as_ref().ok_or(Missing::Kernel)?, self.range());
        Found::first([kcore.path.clone()], |path| {
            Ok(Found::new(path, kcore.read(range.start.0, range.end.since(range.start))?))
        })
    }

    fn listed(&self, is_own: impl Fn(&Line<'_>) -> bool) -> Option<Symbols> {
        let symbols = self.files.kallsyms()?.symbols().filter(|(_, line)| is_own(line));
        Some(Symbols::from_list(symbols.filter_map(|(span, line)| {
            let start = Address(span.start);
            let (range, offset) = self.ranges.iter().rfind(|(range, _)| range.contains(&start))?;
            let place = |address: u64| offset.0.saturating_add(address - range.start.0);
            Some((place(span.start)..place(span.end.min(range.end.0)), line.name))
        })))
    }
}
