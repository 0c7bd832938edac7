//! A recording in the making, whatever its trace format, and how it becomes a folder.

mod elf;
mod header;
mod image;
mod output;
mod records;
mod settings;
mod system;
pub mod tracepoint;

use std::path::Path;
use std::{fs, io};

use rperf_flow::{Address, FileOffset};

pub use self::image::{Image, Placement, Role, Symbol};
pub use self::settings::{BuildIds, Settings};
pub use self::system::CodeChange;
use self::tracepoint::{Tracepoint, Value};
use crate::{Error, arm_spe, coresight, intel_bts, intel_pt};

pub struct Recording {
    pub settings: Settings,
    pub images: Vec<Image>,
    pub tracepoints: Vec<Tracepoint>,
    pub events: Vec<Event>,
    pub traces: Vec<Trace>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Task {
    pub pid: i32,
    pub tid: i32,
}

impl Task {
    /// The process that every recording starts with.
    pub const FIRST: Self = Self { pid: 100, tid: 100 };
}

/// A side-band record or an ordinary sample.
#[derive(Clone, Debug)]
pub struct Event {
    /// In nanoseconds.
    pub time: u64,
    pub cpu: u32,
    pub task: Task,
    pub kind: EventKind,
}

#[derive(Clone, Debug)]
pub enum EventKind {
    Comm {
        name: String,
        is_exec: bool,
    },
    Fork {
        parent: Task,
    },
    Exit,
    /// The kernel dropped so many records.
    Lost(u64),
    Mmap(Mapping),
    Code(CodeChange),
    /// Only a CPU-wide record names the `other` thread.
    Switch {
        is_out: bool,
        is_preempted: bool,
        other: Option<Task>,
    },
    Sample {
        ip: Address,
        period: u64,
        is_guest: bool,
        callers: Vec<Address>,
        /// The cookie that stands for the rest of its callchain.
        deferred: Option<u64>,
        /// Sources and targets, newest first.
        branches: Vec<(Address, Address)>,
    },
    /// A sample of the tracepoint with this index. Its frames start with its own address.
    Tracepoint {
        index: usize,
        frames: Vec<Address>,
        values: Vec<Value>,
    },
    /// The user part of the callchains that end with this cookie.
    DeferredCallchain {
        cookie: u64,
        frames: Vec<Address>,
    },
}

#[derive(Clone, Debug, Default)]
pub struct Mapping {
    pub path: String,
    pub address: Address,
    pub size: u64,
    pub offset: FileOffset,
}

impl Mapping {
    /// All of an image's code, at its own address.
    pub fn of(image: &Image) -> Self {
        let offset = FileOffset(elf::CODE_OFFSET);
        Self { path: image.path.clone(), address: image.address, size: image.mapped_size(), offset }
    }
}

/// A kind of trace.
#[derive(Clone, Copy, Debug)]
pub enum Format {
    IntelPt,
    IntelBts,
    CoreSight(coresight::Source),
    ArmSpe,
}

/// The trace of one CPU, or of one thread.
#[derive(Clone, Debug)]
pub struct Trace {
    pub format: Format,
    pub cpu: Option<u32>,
    /// The thread that runs when the trace starts.
    pub task: Task,
    pub buffers: Vec<Buffer>,
    /// The greatest timestamp in the buffers.
    pub last_tick: u64,
}

/// The bytes of one AUXTRACE record.
#[derive(Clone, Debug, Default)]
pub struct Buffer {
    pub bytes: Vec<u8>,
    /// When it was read. By default, when the next one was, and the last after all else.
    pub time: Option<u64>,
    pub is_truncated: bool,
    /// How many bytes are missing before the next buffer.
    pub lost_after: u32,
}

/// What a trace format must know to describe itself.
#[derive(Clone, Copy)]
pub struct TraceMode {
    pub is_per_cpu: bool,
    pub is_timed: bool,
    pub has_switches: bool,
    /// `sched:sched_switch` takes the place of switch records.
    pub has_switch_tracepoint: bool,
    pub is_cpu_wide: bool,
}

/// How a trace format describes itself in perf.data.
pub struct TraceEvent {
    pub pmu: &'static str,
    pub pmu_type: u32,
    pub config: u64,
    pub auxtrace_type: u32,
    /// The words of the AUXTRACE_INFO record.
    pub info: Vec<u64>,
}

impl Recording {
    /// Writes `perf.data` and `root/`.
    pub fn write(&self, folder: &Path) -> Result<(), Error> {
        let (root, path) = (folder.join("root"), folder.join("perf.data"));
        let mode = self.trace_mode();
        let event = match self.format() {
            Format::IntelPt => intel_pt::trace_event(&self.settings, mode),
            Format::IntelBts => intel_bts::trace_event(&self.settings),
            Format::ArmSpe => arm_spe::trace_event(self.cpu_count(), mode.is_timed),
            Format::CoreSight(_) => coresight::trace_event(self, mode.is_timed),
        };
        let data = records::write(self, mode, &event);
        let data = data.map_err(io::Error::other).map_err(Error::at(&path))?;
        fs::create_dir_all(&root).map_err(Error::at(&root))?;
        let images = self
            .images
            .iter()
            .filter_map(Image::file)
            .map(|(place, contents)| (Path::new("root").join(place), contents));
        for (place, contents) in images.chain(self.system_files(&data)) {
            let file = folder.join(place);
            fs::create_dir_all(file.parent().unwrap_or(&root)).map_err(Error::at(&file))?;
            replace_file(&file, &contents)?;
        }
        replace_file(&path, &data)
    }

    fn format(&self) -> Format {
        self.traces.first().map_or(Format::IntelPt, |trace| trace.format)
    }

    pub fn cpu_count(&self) -> u32 {
        let event_cpus = self.events.iter().map(|event| event.cpu);
        event_cpus.chain(self.traces.iter().filter_map(|trace| trace.cpu)).max().unwrap_or(0) + 1
    }

    fn trace_mode(&self) -> TraceMode {
        let is_per_cpu = self.traces.iter().all(|trace| trace.cpu.is_some());
        let is_timed = self.settings.is_timed.unwrap_or(is_per_cpu);
        let names_other = |event: &Event| matches!(event.kind, EventKind::Switch { other: Some(_), .. });
        let is_cpu_wide = self.events.iter().any(names_other);
        let has_switch_tracepoint = self.tracepoints.iter().any(|it| it.full_name() == "sched:sched_switch");
        let has_switches = is_per_cpu && is_timed && !has_switch_tracepoint;
        TraceMode { is_per_cpu, is_timed, has_switches, has_switch_tracepoint, is_cpu_wide }
    }
}

/// Leaves either the old file or the whole new one.
pub fn replace_file(path: &Path, contents: &[u8]) -> Result<(), Error> {
    let unfinished = path.with_added_extension("unfinished");
    fs::write(&unfinished, contents).and_then(|()| fs::rename(&unfinished, path)).map_err(Error::at(path))
}
