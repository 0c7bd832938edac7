//! Answers questions about a recorded machine.

use std::ops::Range;

use rperf_flow::{Address, FileOffset, MapId, SpaceId, ThreadId};
use rustc_hash::FxHashMap;

use crate::space::{NO_PROCESS, Spaces};
use crate::thread::Threads;
use crate::time::Timeline;
use crate::{CpuMode, Image, ImageId, Map, Moment, Symbol, Thread, When};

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
}

impl Machine {
    /// The thread that last took `tid`, even if it has exited; before any did, the first that will.
    pub fn thread(&self, tid: i32, at: Moment) -> Option<ThreadId> {
        self.threads.find(tid, at)
    }

    /// A thread's pid and tid, and when it called exec and exited.
    pub fn thread_info(&self, thread: ThreadId) -> &Thread {
        self.threads.get(thread)
    }

    /// All threads. The first is the idle thread.
    pub fn threads(&self) -> &[Thread] {
        self.threads.all()
    }

    /// A thread's name, as safe text: its own, else its parent's at the fork, else `:tid`.
    pub fn comm(&self, thread: ThreadId, at: Moment) -> (&str, Moment) {
        self.threads.name(thread, at)
    }

    /// The thread on a CPU, if it is known.
    pub fn running(&self, cpu: u32, at: Moment) -> (Option<ThreadId>, Moment) {
        self.cpus.get(&cpu).map_or((None, Moment::END), |threads| threads.at(at))
    }

    /// Names the state of a thread's address space, which the threads of a process share.
    ///
    /// It changes when a mapping is replaced and at an exec, not when one is added. Under one id,
    /// [`Self::find_map`] with an estimated time depends on the mode and the address alone.
    pub fn space(&self, thread: Option<ThreadId>, at: Moment) -> (SpaceId, Moment) {
        thread.map_or((NO_PROCESS, Moment::END), |id| self.spaces.state(self.threads.get(id).process, at))
    }

    /// The map that holds `address`. Overlays and the kernel need no thread.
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
        self.spaces.find_overlay(address).or_else(|| match mode {
            CpuMode::User => self.spaces.find_user(self.threads.get(thread?).process, address, when),
            CpuMode::Kernel => self.spaces.find_kernel(address),
            CpuMode::Other => None,
        })
    }

    /// The address from which code is the kernel's: 2^63, or the start of a 32-bit kernel's text.
    pub fn kernel_start(&self) -> Address {
        self.kernel_start
    }

    /// A map's range and image.
    pub fn map(&self, map: MapId) -> &Map {
        &self.maps()[map.0 as usize]
    }

    /// All maps that ever were, with the parts of those that were split.
    pub fn maps(&self) -> &[Map] {
        self.spaces.maps()
    }

    /// The symbol that perf names for an address in `map`. The first call for an image loads its symbols.
    pub fn symbol(&self, map: MapId, address: Address) -> Option<Symbol<'_>> {
        let map = self.map(map);
        self.image(map.image).symbols()?.find(map.file_offset(address), address)
    }

    /// Where an image's symbols lie that have one of `names`, undemangled. It reads all the image's symbols.
    pub fn symbols_named(&self, image: ImageId, names: &[&str]) -> Vec<Range<FileOffset>> {
        self.image(image).symbols().map_or_else(Vec::new, |symbols| symbols.named(names))
    }

    /// The functions that were inlined at an address in `map`, innermost first, as safe text.
    ///
    /// The first call for an image loads its DWARF, unless that is compressed or split. Answers are not kept.
    pub fn inlined(&self, map: MapId, address: Address) -> Vec<Box<str>> {
        let map = self.map(map);
        self.image(map.image).inlined(map.file_offset(address)).unwrap_or_default()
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
    pub fn image(&self, image: ImageId) -> &Image {
        &self.images[image.0 as usize]
    }

    /// All images.
    pub fn images(&self) -> &[Image] {
        &self.images
    }
}
