//! Collects a recording's side-band facts.

use rperf_flow::{Address, FileOffset, ThreadId};
use rustc_hash::FxHashMap;

use crate::image::{Catalog, Kind};
use crate::space::Spaces;
use crate::thread::Threads;
use crate::time::Timeline;
use crate::{BuildId, CpuMode, ImageSearch, Machine, Map, Mapping, Moment, Overlay, OverlayError};

/// Builds a [`Machine`] from facts given in order of time.
///
/// Facts at one moment apply in the order given. A fact dated before an earlier one takes that one's
/// moment. A pid of -1 stands for an unknown process.
#[derive(Debug)]
pub struct MachineBuilder {
    now: Moment,
    threads: Threads,
    spaces: Spaces,
    images: Catalog,
    cpus: FxHashMap<u32, Timeline<Option<ThreadId>>>,
    kernel_text: Option<Address>,
}

impl MachineBuilder {
    /// A machine with only the idle thread, whose binaries will be looked for as `search` says.
    pub fn new(search: ImageSearch) -> Self {
        let mut spaces = Spaces::new();
        let threads = Threads::new(&mut spaces);
        let images = Catalog::new(search);
        Self { now: Moment::START, threads, spaces, images, cpus: FxHashMap::default(), kernel_text: None }
    }

    /// Like [`Self::new`], with code that is in every address space and hides what is recorded there.
    /// A later overlay hides an earlier one.
    ///
    /// # Errors
    /// If an overlay's file cannot be read, or lacks what the overlay asks for.
    pub fn with_overlays(search: ImageSearch, overlays: &[Overlay]) -> Result<Self, OverlayError> {
        let mut builder = Self::new(search);
        for overlay in overlays {
            for map in overlay.load(&mut builder.images)? {
                builder.spaces.map_overlay(map);
            }
        }
        Ok(builder)
    }

    /// Gives the build id of mappings of `path` that have none of their own: the header's table.
    pub fn build_id(&mut self, path: &[u8], id: BuildId) {
        self.images.set_build_id(path, id);
    }

    /// Finds a thread, or creates it if this is the first that is heard of it.
    pub fn thread(&mut self, at: Moment, pid: i32, tid: i32) -> ThreadId {
        let at = self.advance(at);
        self.threads.find_or_create(at, pid, tid, &mut self.spaces)
    }

    /// A thread gets a name, and with `is_exec` starts a new program.
    pub fn comm(&mut self, at: Moment, pid: i32, tid: i32, name: &[u8], is_exec: bool) {
        let thread = self.thread(at, pid, tid);
        self.threads.rename(self.now, thread, name);
        if is_exec {
            self.threads.exec(self.now, thread);
            self.spaces.exec(self.now, self.threads.get(thread).process);
        }
    }

    /// Thread `ptid` of process `ppid` starts a thread or a process, which takes its name.
    ///
    /// `inherits_maps` is false for the records that perf makes up for processes that were already
    /// running (`PERF_RECORD_MISC_FORK_EXEC`).
    pub fn fork(&mut self, at: Moment, pid: i32, ppid: i32, tid: i32, ptid: i32, inherits_maps: bool) {
        let at = self.advance(at);
        let parent = self.threads.parent(at, ppid, ptid, &mut self.spaces);
        let process = if pid != tid {
            self.threads.process_of(at, pid, &mut self.spaces)
        } else if inherits_maps {
            self.spaces.fork(self.threads.get(parent).process)
        } else {
            self.spaces.create()
        };
        self.threads.fork(at, pid, tid, parent, process);
    }

    /// A thread exits.
    pub fn exit(&mut self, at: Moment, pid: i32, tid: i32) {
        let thread = self.thread(at, pid, tid);
        self.threads.exit(self.now, thread);
    }

    /// A CPU starts to run `thread`, or an unknown one.
    pub fn switch(&mut self, at: Moment, cpu: u32, thread: Option<ThreadId>) {
        let at = self.advance(at);
        self.cpus.entry(cpu).or_insert_with(|| Timeline::new(None)).set(at, thread);
    }

    /// Memory is mapped, in place of whatever was there.
    ///
    /// Kernel mappings belong to no thread and hold at all times. Those of [`CpuMode::Other`] are dropped.
    pub fn map(&mut self, at: Moment, pid: i32, tid: i32, mode: CpuMode, mapping: &Mapping<'_>) {
        match mode {
            CpuMode::User => {
                let thread = self.thread(at, pid, tid);
                let thread = self.threads.get(thread);
                let (kind, path) = self.images.identify_user(mapping, thread.pid());
                let process = thread.process;
                let map = self.place(kind, &path, mapping);
                self.spaces.map_user(self.now, process, map);
            }
            CpuMode::Kernel => {
                let Some((kind, path)) = Catalog::identify_kernel(mapping) else { return };
                let mut map = self.place(kind, path, mapping);
                if mapping.path.starts_with(path) && kind == Kind::Kernel {
                    self.kernel_text = Some(map.start);
                    // This is what perf records when the kernel hides its addresses.
                    if map.end.is_none() {
                        map.end = Address(u64::MAX);
                    }
                }
                self.spaces.map_kernel(map);
            }
            CpuMode::Other => {}
        }
    }

    /// The machine that the facts describe.
    pub fn finish(mut self) -> Machine {
        const UPPER_HALF: Address = Address(1 << 63);
        self.spaces.finish();
        Machine {
            threads: self.threads,
            spaces: self.spaces,
            images: self.images.finish(),
            cpus: self.cpus,
            kernel_start: self
                .kernel_text
                .filter(|text| !text.is_none())
                .unwrap_or(UPPER_HALF)
                .min(UPPER_HALF),
        }
    }

    fn place(&mut self, kind: Kind, path: &[u8], mapping: &Mapping<'_>) -> Map {
        let start = mapping.start;
        let offset = match kind {
            Kind::File | Kind::Special => mapping.offset,
            Kind::Vdso | Kind::CompatVdso | Kind::Module => FileOffset(0),
            Kind::Anonymous | Kind::Jit | Kind::Kernel => FileOffset(start.0),
        };
        let end = Address(start.0.saturating_add(mapping.length));
        Map { start, end, offset, image: self.images.intern(kind, path, mapping.build_id) }
    }

    fn advance(&mut self, at: Moment) -> Moment {
        self.now = self.now.max(at);
        self.now
    }
}
