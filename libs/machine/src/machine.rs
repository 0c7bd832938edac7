//! Answers questions about a recorded machine.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use rperf_flow::{Address, ElfAddress, FileOffset, MapId, SpaceId, ThreadId};
use rustc_hash::FxHashMap;

use crate::kernel::KernelPart;
use crate::source::SourceTexts;
use crate::space::{KernelSpace, NO_PROCESS, SpaceNames, Spaces};
use crate::thread::Threads;
use crate::time::Timeline;
use crate::{
    CpuMode, Image, ImageId, ImageSearch, Inlined, KernelNames, Map, Missing, Moment, SourceLine, Symbol,
    Thread, When,
};

/// What ran where, and what was mapped, at every moment of a recording.
///
/// An answer that comes with a [`Moment`] holds up to that moment, but not at it. Ids index the slices
/// that list all threads, maps and images; an id from another machine may cause a panic.
#[derive(Debug)]
pub struct Machine {
    pub(crate) threads: Threads,
    pub(crate) spaces: Spaces,
    pub(crate) images: Vec<Image>,
    pub(crate) cpus: FxHashMap<u32, Timeline<Option<ThreadId>>>,
    pub(crate) kernel_start: Address,
    pub(crate) kernel: KernelSpace,
    pub(crate) kernel_names: OnceLock<KernelNames>,
    /// By the process that runs them.
    pub(crate) guests: FxHashMap<i32, KernelSpace>,
    pub(crate) unknown_guest_memory: MapId,
    pub(crate) source_texts: SourceTexts,
    pub(crate) space_names: SpaceNames,
    pub(crate) search: Arc<ImageSearch>,
    pub(crate) warnings: Vec<String>,
}

impl Machine {
    pub(crate) const UPPER_HALF: Address = Address(1 << 63);
    /// Stands for the process of a guest that has no records of its own.
    pub(crate) const ANY_GUEST: i32 = 0;

    /// What is wrong with the kernel's files that the user named, and with jitdumps. It is safe text.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Where its files are looked for.
    pub fn search(&self) -> &ImageSearch {
        &self.search
    }

    /// The thread that last took `tid`, even if it has exited; before any did, the first that will.
    #[inline]
    pub fn thread(&self, tid: i32, at: Moment) -> Option<ThreadId> {
        self.threads.find(tid, at)
    }

    /// A thread's pid and tid, and when it called exec and exited.
    #[inline]
    pub fn thread_info(&self, thread: ThreadId) -> &Thread {
        self.threads.get(thread)
    }

    /// All threads. The first is the idle thread.
    pub fn threads(&self) -> &[Thread] {
        self.threads.all()
    }

    /// A thread's name, as safe text: its own, else its parent's at the fork, else `:tid`.
    #[inline]
    pub fn comm(&self, thread: ThreadId, at: Moment) -> (&str, Moment) {
        self.threads.name(thread, at)
    }

    /// What perf calls a thread while it runs a guest, if `space` is a guest's: `:tid`, or `[guest/pid]`.
    #[inline]
    pub fn guest_comm(&self, thread: ThreadId, space: SpaceId) -> Option<&str> {
        SpaceNames::is_guest(space).then(|| self.threads.get(thread).guest_name(self.search.guest_code))
    }

    /// The thread on a CPU, if it is known.
    pub fn running(&self, cpu: u32, at: Moment) -> (Option<ThreadId>, Moment) {
        let (thread, until) = self.cpus.get(&cpu).map_or((None, Moment::END), |threads| threads.at(at));
        // A tid can be put on a CPU before the fork that gives it to its thread.
        match thread.and_then(|known| self.threads.holder_for(known, at)) {
            Some((holder, passed_on)) => (Some(holder), until.min(passed_on)),
            None => (None, until),
        }
    }

    /// Names the state of a thread's address space, which the threads of a process share.
    ///
    /// It changes when a mapping is replaced, at an exec and when the kernel's code changes, but not when a
    /// process adds a mapping. Under one id, [`Self::find_map`]
    /// with an estimated time depends on the mode and the address alone.
    pub fn space(&self, thread: Option<ThreadId>, at: Moment) -> (SpaceId, Moment) {
        let state = |id| self.spaces.state(self.threads.get(id).process, at);
        let (process, remapped) = thread.map_or((NO_PROCESS, Moment::END), state);
        let (epoch, patched) = self.kernel.epoch(at);
        (self.space_names.combine(process, epoch), remapped.min(patched))
    }

    /// Names the state of the host's kernel alone.
    pub fn kernel_space(&self, at: Moment) -> SpaceId {
        SpaceNames::kernel_alone(self.kernel.epoch(at).0)
    }

    /// The space of the guest that a thread runs while it has the space `host`.
    pub fn guest_space(&self, host: SpaceId) -> SpaceId {
        SpaceNames::guest(host)
    }

    /// Whose address this is, to judge by the space and the address alone.
    #[inline]
    pub fn mode(&self, space: SpaceId, address: Address) -> CpuMode {
        match SpaceNames::is_guest(space) {
            false if address < self.kernel_start => CpuMode::User,
            false => CpuMode::Kernel,
            true if address < Self::UPPER_HALF => CpuMode::GuestUser,
            true => CpuMode::GuestKernel,
        }
    }

    /// The map that holds `address`. Overlays and the kernel need no thread. A guest goes by the host's thread.
    ///
    /// As in perf, what was mapped before an exec is still found where nothing has replaced it. With an
    /// estimated time, a mapping that the new program is about to make comes before such a leftover.
    /// A map from the future is given whole, though other parts of its range may still hold other maps.
    pub fn find_map(
        &self,
        thread: Option<ThreadId>,
        mode: CpuMode,
        address: Address,
        when: When,
    ) -> Option<MapId> {
        let in_process = || self.spaces.find_user(self.threads.get(thread?).process, address, when);
        let in_hypervisor = || self.search.guest_code.then(in_process)?;
        self.spaces.find_overlay(address).or_else(|| match mode {
            CpuMode::User => in_process(),
            CpuMode::Kernel => self.spaces.find_kernel(&self.kernel, address, when),
            CpuMode::GuestUser => in_hypervisor(),
            CpuMode::GuestKernel => {
                let own = thread.and_then(|thread| self.guests.get(&self.threads.get(thread).pid()));
                let guest = own.or_else(|| self.guests.get(&Self::ANY_GUEST));
                guest.and_then(|guest| self.spaces.find_kernel(guest, address, when)).or_else(in_hypervisor)
            }
            CpuMode::Other => None,
        })
    }

    /// The map in which a decoder finds its code. It is that of [`Self::find_map`] at an estimated time, but
    /// where nothing is known of a guest's memory, it is one whose code is [`Missing::Guest`].
    pub fn find_code(
        &self,
        thread: Option<ThreadId>,
        mode: CpuMode,
        address: Address,
        at: Moment,
    ) -> Option<MapId> {
        let is_guest = matches!(mode, CpuMode::GuestUser | CpuMode::GuestKernel);
        self.find_map(thread, mode, address, When::Estimated(at))
            .or(is_guest.then_some(self.unknown_guest_memory))
    }

    /// What [`Self::find_code`] gives in user mode, if it is sure to give the same for all addresses of that map.
    pub fn find_whole_map(&self, thread: ThreadId, address: Address, at: Moment) -> Option<MapId> {
        let found = self.spaces.find_own(self.threads.get(thread).process, address, at);
        found.filter(|&map| self.map(map).end <= self.kernel_start)
    }

    /// The parts of a kernel's map that a patch or a program covers at some time, in order.
    pub fn holes(&self, map: MapId) -> &[Range<Address>] {
        self.spaces.holes.get(&map).map_or(&[], |holes| holes)
    }

    /// The code from the start of a map, with the kernel's patches. It may be shorter or longer than the map.
    ///
    /// # Errors
    /// As for [`Image::bytes`].
    pub fn code(&self, map: MapId) -> Result<&[u8], &Missing> {
        let map = self.map(map);
        self.spaces.patches.code(map, self.image(map.image))
    }

    /// The file and the offset that perf prints for `dsoff`, as safe text. Code that only a list names has none.
    pub fn place_in_file(&self, map: MapId, address: Address) -> Option<(Cow<'_, str>, u64)> {
        let map = self.map(map);
        self.image(map.image).shown_place(map.file_offset(address).0)
    }

    /// The address from which code is the kernel's: 2^63, or the start of a 32-bit kernel's text.
    pub fn kernel_start(&self) -> Address {
        self.kernel_start
    }

    /// The host kernel's symbols by name, and its lock functions. The first call reads them.
    pub fn kernel_names(&self) -> &KernelNames {
        self.kernel_names.get_or_init(|| self.kernel_text().map(KernelPart::names).unwrap_or_default())
    }

    /// Where one symbol of the host's kernel lies. That costs far less than [reading them all](Self::kernel_names).
    pub fn kernel_address(&self, name: &str) -> Option<Address> {
        self.kernel_text()?.address_of(name)
    }

    fn kernel_text(&self) -> Option<&KernelPart> {
        self.images.iter().find(|image| image.is_kernel_text())?.kernel_part()
    }

    /// A map's range and image.
    #[inline]
    pub fn map(&self, map: MapId) -> &Map {
        &self.maps()[map.0 as usize]
    }

    /// All maps that ever were, with the parts of those that were split, and one for unknown guest memory.
    #[inline]
    pub fn maps(&self) -> &[Map] {
        self.spaces.maps()
    }

    /// The symbol that perf names for an address in `map`. The first call for an image loads its symbols.
    pub fn symbol(&self, map: MapId, address: Address) -> Option<Symbol<'_>> {
        let map = self.map(map);
        self.image(map.image).symbols()?.find(map.file_offset(address), address, self.search.demangles)
    }

    /// On ppc64le, where local calls enter [that symbol](Self::symbol) and a probe belongs, unless at its start.
    pub fn local_entry(&self, map: MapId, address: Address) -> Option<Address> {
        let map = self.map(map);
        self.image(map.image).symbols()?.local_entry(map.file_offset(address), address)
    }

    /// The name of [that symbol](Self::symbol) as it stands in its file: not demangled, and without `@plt`.
    pub fn raw_symbol_name(&self, map: MapId, address: Address) -> Option<&[u8]> {
        let map = self.map(map);
        self.image(map.image).symbols()?.raw_name_at(map.file_offset(address))
    }

    /// The ELF binding of [that symbol](Self::symbol), such as `STB_LOCAL`. One from a text list is global.
    pub fn symbol_binding(&self, map: MapId, address: Address) -> Option<u8> {
        let map = self.map(map);
        self.image(map.image).symbols()?.binding_at(map.file_offset(address))
    }

    /// Whether [that symbol](Self::symbol) is a function in Arm's T32 instruction set.
    pub fn is_thumb(&self, map: MapId, address: Address) -> bool {
        let map = self.map(map);
        self.image(map.image).symbols().is_some_and(|symbols| symbols.is_thumb(map.file_offset(address)))
    }

    /// Where an image's symbols lie that have one of `names`, undemangled. It reads all the image's symbols.
    pub fn symbols_named(&self, image: ImageId, names: &[&str]) -> Vec<Range<FileOffset>> {
        self.image(image).symbols().map_or_else(Vec::new, |symbols| symbols.named(names))
    }

    /// The source line of an address in `map`; within an inlined function, that function's.
    ///
    /// The first call for an image loads its debug information. Answers are not kept.
    pub fn source_line(&self, map: MapId, address: Address) -> Option<SourceLine> {
        let map = self.map(map);
        self.image(map.image).source_line(map.file_offset(address).0)
    }

    /// The functions that were inlined at an address in `map`, innermost first. It costs as [`Self::source_line`] does.
    pub fn inlined(&self, map: MapId, address: Address) -> Vec<Inlined> {
        let map = self.map(map);
        self.image(map.image).inlined(map.file_offset(address).0).unwrap_or_default()
    }

    /// What a source line says, if its file is under `--symfs` or at its own path. It is safe text, but for tabs.
    pub fn source_text(&self, line: &SourceLine) -> Option<String> {
        self.source_texts.line(&self.search, line)
    }

    /// What perf prints in place of an unknown source line: the image's short name, and the address in its ELF file.
    pub fn linked_place(&self, map: MapId, address: Address) -> (Box<str>, u64) {
        (self.image(self.map(map).image).short_name(), self.elf_address(map, address).0)
    }

    /// The address that a disassembler shows for an address in `map`; without an ELF file, its file offset.
    pub fn elf_address(&self, map: MapId, address: Address) -> ElfAddress {
        let map = self.map(map);
        self.image(map.image).elf_address(map.file_offset(address))
    }

    /// What perf prints in `brstackoff` for an address in `map`: the address itself if the image has an
    /// ELF symbol table, and else the file offset.
    ///
    /// perf also prints the file offset until it happens to load the image's symbols. This does not.
    pub fn branch_stack_offset(&self, map: MapId, address: Address) -> u64 {
        let map = self.map(map);
        if self.image(map.image).has_elf_symbols() { address.0 } else { map.file_offset(address).0 }
    }

    /// An image's name and contents.
    #[inline]
    pub fn image(&self, image: ImageId) -> &Image {
        &self.images[image.0 as usize]
    }

    /// All images.
    pub fn images(&self) -> &[Image] {
        &self.images
    }
}
