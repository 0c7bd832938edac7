//! Collects a recording's side-band facts.

mod jit;
mod kernel;
mod moved_text;

use std::collections::BTreeMap;

use rperf_flow::{Address, FileOffset, ThreadId};
use rustc_hash::FxHashMap;

use self::jit::JitCode;
use self::moved_text::Programs;
use crate::image::{Catalog, Kind};
use crate::kernel::Recorded;
use crate::space::Spaces;
use crate::thread::Threads;
use crate::time::Timeline;
use crate::{BuildId, CpuMode, ImageSearch, Inode, Machine, Map, Mapping, Moment, Overlay, OverlayError};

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
    kernel: Recorded,
    /// By the process that runs them.
    guests: BTreeMap<i32, Recorded>,
    jit: JitCode,
    programs: Programs,
    warnings: Vec<String>,
}

impl MachineBuilder {
    /// A machine with only the idle thread, whose binaries will be looked for as `search` says.
    pub fn new(search: ImageSearch) -> Self {
        let mut spaces = Spaces::new();
        let threads = Threads::new(&mut spaces);
        let images = Catalog::new(search);
        let (cpus, kernel, guests, jit, programs, warnings) = Default::default();
        Self { now: Moment::START, threads, spaces, images, cpus, kernel, guests, jit, programs, warnings }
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
            let process = self.threads.get(thread).process;
            self.spaces.exec(self.now, process);
            self.jit.forget(process);
            self.programs.forget(process);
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
            let original = self.threads.get(parent).process;
            let copy = self.spaces.fork(original);
            self.programs.fork(original, copy);
            copy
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
    /// Kernel mappings belong to no thread and hold at all times. A guest's kernel goes by the pid
    /// of the process that runs it. Mappings of a guest's processes and of a hypervisor are dropped.
    pub fn map(&mut self, at: Moment, pid: i32, tid: i32, mode: CpuMode, mapping: &Mapping<'_>) {
        self.map_inode(at, pid, tid, mode, mapping, None);
    }

    /// Like [`Self::map`], for a record that may give the file's inode.
    pub fn map_inode(
        &mut self,
        at: Moment,
        pid: i32,
        tid: i32,
        mode: CpuMode,
        mapping: &Mapping<'_>,
        inode: Option<Inode>,
    ) {
        match mode {
            CpuMode::User => {
                let thread = self.thread(at, pid, tid);
                let thread = self.threads.get(thread);
                let (kind, path) = self.images.identify_user(mapping, thread.pid());
                let process = thread.process;
                let (start, end) = (mapping.start, Address(mapping.start.0.saturating_add(mapping.length)));
                // The kernel reports a whole area again when it grows, or its protection changes.
                let is_fileless = matches!(kind, Kind::Jit | Kind::Anonymous | Kind::Special)
                    || path.starts_with(b"/memfd:");
                if !(is_fileless && self.jit.has_code(process, start..end)) {
                    let map = self.place(kind, &path, mapping, inode, end);
                    self.map_beside_moved_text(process, map, mapping.executable);
                }
            }
            CpuMode::Kernel => self.kernel.map(mapping),
            CpuMode::GuestKernel => self.guests.entry(pid.max(Machine::ANY_GUEST)).or_default().map(mapping),
            CpuMode::GuestUser | CpuMode::Other => {}
        }
    }

    /// The machine that the facts describe. This looks for the kernel's files, and reads their headers.
    pub fn finish(mut self) -> Machine {
        self.advance(Moment::END);
        self.spaces.finish();
        let (kernel_id, text) = (self.kernel.build_id(), self.kernel.text_start());
        let (kernel, guests) = self.finish_kernels();
        let unknown = self.images.intern(Kind::UnknownGuest, b"[unknown]", None);
        let everywhere = Map::new(Address(0), Address(u64::MAX), FileOffset(0), unknown);
        Machine {
            unknown_guest_memory: self.spaces.add_detached(everywhere),
            search: self.images.search().clone(),
            threads: self.threads,
            spaces: self.spaces,
            source_texts: Default::default(),
            space_names: Default::default(),
            images: self.images.finish(kernel_id),
            cpus: self.cpus,
            kernel,
            guests,
            kernel_names: Default::default(),
            kernel_start: text.unwrap_or(Machine::UPPER_HALF).min(Machine::UPPER_HALF),
            warnings: self.warnings,
        }
    }

    fn place(
        &mut self,
        kind: Kind,
        path: &[u8],
        mapping: &Mapping<'_>,
        inode: Option<Inode>,
        end: Address,
    ) -> Map {
        let offset = match kind {
            Kind::Vdso | Kind::CompatVdso => FileOffset(0),
            Kind::Anonymous | Kind::Jit => FileOffset(mapping.start.0),
            _ => mapping.offset,
        };
        let image = match inode.filter(|inode| kind == Kind::File && inode.number != 0) {
            Some(inode) => self.images.intern_file(mapping, inode, self.now > Moment::START),
            None => self.images.intern(kind, path, mapping.build_id),
        };
        Map::new(mapping.start, end, offset, image)
    }

    fn advance(&mut self, at: Moment) -> Moment {
        while let Some((loaded, process, map)) = self.jit.next_due(at) {
            self.now = self.now.max(loaded);
            self.spaces.map_user(self.now, process, map);
        }
        self.now = self.now.max(at);
        self.now
    }
}
