//! Runs a program under qemu-user, and writes the recording that perf would have made on a CPU that traces.
//!
//! The flow is the program's own. Time and scheduling are made up.

mod block;
mod files;
mod log;
mod profiler;
mod qemu;
mod replay;
mod schedule;
mod stacks;
mod units;

use std::ffi::OsString;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rperf_regress::{Bundle, Execution};

use self::files::Files;
use self::log::Action;
use self::profiler::Profiler;
use self::replay::Truth;
use self::schedule::{Kernel, Written};
use self::units::{Bts, Etm, Unit};
use crate::random::{self, Tracer};
use crate::recording::{Buffer, Format, Recording, Settings, Task, Trace};
use crate::{Error, coresight};

/// What to record, and how: the arguments of `rperf-fixture record`.
#[derive(Clone, Debug, clap::Args)]
pub struct Record {
    /// The trace to write. Intel's formats take an x86-64 program, and Arm's an AArch64 one
    #[arg(long, default_value = "intel-pt")]
    format: TraceFormat,
    /// The folder for perf.data and root/. It must be new or empty
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Write a fixture instead, which expects what really ran. It replaces one that is there
    #[arg(long)]
    fixture: bool,
    /// Also write the true call stacks, which the `stacks` command reads
    #[arg(long, conflicts_with = "fixture")]
    stacks: bool,
    /// Keep only about so many bytes at the end of each CPU's trace, as `perf record -Se` does
    #[arg(long, value_name = "BYTES", conflicts_with = "fixture")]
    snapshot: Option<NonZeroUsize>,
    /// Trace and keep only the files in this folder, and record their paths as if it were /
    #[arg(long, value_name = "DIR")]
    only: Option<PathBuf>,
    /// Trace the first thread alone, without time. BTS always does
    #[arg(long)]
    per_thread: bool,
    /// The CPUs that the threads move between
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u32).range(1..=48))]
    cpus: u32,
    /// The instructions between two interrupts of the timer, each of which ends a time slice
    #[arg(long, value_name = "N", default_value = "100000")]
    slice: NonZeroU32,
    /// Take a cycles sample at each interrupt of the timer
    #[arg(long)]
    samples: bool,
    /// The bytes between two points of synchronisation
    #[arg(long, value_name = "BYTES", default_value_t = 4096, value_parser = clap::value_parser!(u32).range(64..))]
    sync_period: u32,
    /// Intel PT: write CYC packets
    #[arg(long)]
    cyc: bool,
    /// Intel PT: do not compress returns
    #[arg(long)]
    noretcomp: bool,
    /// ETMv4 and ETE: leave out the targets of returns that the return stack holds
    #[arg(long)]
    return_stack: bool,
    /// Arm SPE: the instructions from one sample to the next, on average
    #[arg(long, value_name = "N", default_value = "1024")]
    period: NonZeroU32,
    /// The program
    program: PathBuf,
    /// Its arguments
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum TraceFormat {
    IntelPt,
    IntelBts,
    Etm4,
    Ete,
    ArmSpe,
}

impl TraceFormat {
    fn is_arm(self) -> bool {
        matches!(self, Self::Etm4 | Self::Ete | Self::ArmSpe)
    }
}

impl Record {
    /// Runs the program and writes the folder. Returns how many instructions and taken branches the trace shows.
    ///
    /// # Errors
    /// If the options do not go together, `cc` or QEMU fails, or the folder cannot be written.
    pub fn run(&self) -> Result<(u64, u64), Error> {
        self.check().map_err(io::Error::other).map_err(Error::at(&self.output))?;
        let mut files = Files::new(self.only.as_deref())?;
        let mut log = qemu::run(&self.program, &self.arguments, self.format.is_arm(), self.stacks)?;
        if self.is_per_thread() {
            log.keep_first_thread();
        }
        for note in &log.notes {
            if let Action::Map(mapping) = &note.action {
                files::check_name(&mapping.path)?;
            }
        }
        let Written { events, buffers, mut truth } = Kernel::run(self, &log, &mut files);
        if truth.instructions == 0 {
            return Err(Error::at(&self.program)(io::Error::other("it ran no code that is traced")));
        }
        if self.format == TraceFormat::IntelBts {
            truth.instructions = truth.instructions_before_last_branch;
        }
        let (format, cpu) = (self.recorded_format(), |cpu| (!self.is_per_thread()).then_some(cpu));
        let trace =
            |(buffers, number)| Trace { format, cpu: cpu(number), task: Task::FIRST, buffers, last_tick: 0 };
        let kept =
            |all: Vec<_>| self.snapshot.and_then(|size| snapshot(&all, size)).map_or(all, |one| vec![one]);
        let traces = buffers.into_iter().map(kept).zip(0..).map(trace).collect();
        let recording = Recording {
            settings: self.settings(&files),
            images: files.identified(),
            tracepoints: Vec::new(),
            events,
            traces,
        };

        let parent = self.output.parent().filter(|path| *path != Path::new("")).unwrap_or(".".as_ref());
        let scratch = fs::create_dir_all(parent).and_then(|()| tempfile::tempdir_in(parent));
        let scratch = scratch.map_err(Error::at(parent))?;
        let (folder, counts) = (scratch.path().join("new"), (truth.instructions, truth.taken_branches));
        recording.write(&folder)?;
        files.write(&folder.join("root"))?;
        truth.stacks.take().map_or(Ok(()), |stacks| stacks.finish().write(&folder))?;
        let published =
            if self.fixture { self.bundle(&folder, truth) } else { fs::rename(&folder, &self.output) };
        published.map(|()| counts).map_err(Error::at(&self.output))
    }

    fn check(&self) -> Result<(), &'static str> {
        if (self.cyc || self.noretcomp) && self.format != TraceFormat::IntelPt {
            Err("--cyc and --noretcomp are for Intel PT")
        } else if self.return_stack && !matches!(self.format, TraceFormat::Etm4 | TraceFormat::Ete) {
            Err("--return-stack is for ETMv4 and ETE")
        } else if self.samples && self.is_per_thread() {
            Err("--samples needs time, which a per-thread recording lacks")
        } else if !self.fixture && self.output.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
            Err("this folder is not empty")
        } else {
            Ok(())
        }
    }

    fn bundle(&self, folder: &Path, truth: Truth) -> io::Result<()> {
        let mut source = rperf::Source::new(folder.join("perf.data"));
        source.search.symfs = Some(folder.join("root"));
        // BTS does not show where a thread has left its way, so a decoder must report a gap there.
        let is_whole = self.format != TraceFormat::IntelBts || !truth.has_detours;
        let (instructions, errors) = (
            (is_whole && self.format != TraceFormat::ArmSpe).then_some(truth.instructions),
            is_whole.then_some(0),
        );
        let mut bundle = Bundle::new(source);
        bundle.execution =
            Some(Execution { branches: truth.branches.unwrap_or_default(), instructions, errors });
        (bundle.whole_files, bundle.replaces) = (self.only.is_some(), true);
        let name = self.program.file_name().unwrap_or_default().display();
        bundle.notes.push(("simulated from".into(), format!("a run of {name} under qemu-user")));
        bundle.write(&self.output).map(drop).map_err(io::Error::other)
    }

    fn is_per_thread(&self) -> bool {
        self.per_thread || self.format == TraceFormat::IntelBts
    }

    fn cpu_count(&self) -> u32 {
        if self.is_per_thread() { 1 } else { self.cpus }
    }

    fn recorded_format(&self) -> Format {
        match self.format {
            TraceFormat::IntelPt => Format::IntelPt,
            TraceFormat::IntelBts => Format::IntelBts,
            TraceFormat::ArmSpe => Format::ArmSpe,
            TraceFormat::Etm4 => Format::CoreSight(coresight::Source::default()),
            TraceFormat::Ete => Format::CoreSight(coresight::Source::TRBE),
        }
    }

    fn settings(&self, files: &Files) -> Settings {
        let (intel_pt, address_filter) = (self.intel_pt().config(), files.address_filter());
        let is_snapshot = self.snapshot.is_some();
        let mut settings = Settings {
            intel_pt,
            address_filter,
            start: schedule::START - 1,
            is_snapshot,
            ..Settings::default()
        };
        settings.coresight.is_ete = self.format == TraceFormat::Ete;
        settings.coresight.has_return_stack = self.return_stack;
        settings
    }

    fn intel_pt(&self) -> random::Options {
        random::Options {
            instructions: 0,
            psb_period: self.sync_period as usize,
            return_compression: !self.noretcomp,
            deferred_tips: false,
            long_tnt: false,
            timed: !self.is_per_thread(),
            cycle_accurate: self.cyc,
            interrupts: true,
            overflows: false,
        }
    }

    fn unit(&self) -> Box<dyn Unit> {
        match self.format {
            TraceFormat::IntelPt => Box::new(Tracer::new(self.intel_pt())),
            TraceFormat::IntelBts => Box::new(Bts::default()),
            TraceFormat::ArmSpe => Box::new(Profiler::new(self.period.get().into(), !self.is_per_thread())),
            format => Box::new(Etm::new(
                format == TraceFormat::Ete,
                !self.is_per_thread(),
                self.sync_period as usize,
                self.return_stack,
            )),
        }
    }
}

/// The end of a CPU's `buffers`, as one.
fn snapshot(buffers: &[Buffer], size: NonZeroUsize) -> Option<Buffer> {
    /// A ring starts with a whole BTS record, and with a whole frame.
    const ALIGNMENT: usize = 48;
    let mut bytes: Vec<_> = buffers.iter().flat_map(|buffer| &buffer.bytes).copied().collect();
    bytes.drain(..bytes.len().saturating_sub(size.get()) / ALIGNMENT * ALIGNMENT);
    Some(Buffer { bytes, time: buffers.last()?.time, ..Buffer::default() })
}
