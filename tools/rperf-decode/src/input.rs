//! The options that all commands share.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use rperf::cs_etm::{Backend, Etm4Registers, TraceUnit};
use rperf::{Itrace, Options, RawFormat, RecordFormat, Recording, Source};
use rperf_files::Inputs;
use rperf_flow::Totals;
use rperf_machine::{KernelSearch, Overlay};
use rperf_text::{Outcome, losses, printable, printable_path};

use crate::debuginfod::Debuginfod;
use crate::failure::{Failure, warn};
use crate::trace_unit::UnitOptions;

/// They may come before or after the command's name.
#[derive(Args, Debug)]
#[command(next_help_heading = "Input")]
pub struct Input {
    /// The recording: a file, a folder, or - for standard input; export and report take many, and folders of them [default: perf.data]
    #[arg(id = "input", short, long, global = true, value_name = "FILE")]
    pub recordings: Vec<PathBuf>,
    /// Look for binaries under DIR, as if it were the recorded machine's root; DIR,flat has no subfolders
    #[arg(long, global = true, value_name = "DIR")]
    symfs: Option<PathBuf>,
    /// The build-id cache [default: .debug in the --symfs folder, or else in $HOME]
    #[arg(long, global = true, value_name = "DIR")]
    buildid_dir: Option<PathBuf>,
    /// The kernel's ELF file
    #[arg(short = 'k', long, global = true, value_name = "FILE")]
    vmlinux: Option<PathBuf>,
    /// A copy of /proc/kallsyms; if it keeps that name, a kcore beside it gives the kernel's code
    #[arg(long, global = true, value_name = "FILE")]
    kallsyms: Option<PathBuf>,
    /// The ELF file of the guests' kernel
    #[arg(long, global = true, value_name = "FILE")]
    guestvmlinux: Option<PathBuf>,
    /// A copy of the guests' /proc/kallsyms; a kcore beside it is used as for --kallsyms
    #[arg(long, global = true, value_name = "FILE")]
    guestkallsyms: Option<PathBuf>,
    /// A guest's code is at the same addresses in the process that runs it
    #[arg(long, global = true)]
    guest_code: bool,
    /// The input is a bare trace of this format
    #[arg(long, global = true, value_name = "FORMAT")]
    raw: Option<Raw>,
    #[arg(help = "Add code: an ELF file, or FILE[:OFFSET[:SIZE]]@ADDRESS; may be repeated")]
    #[arg(long, global = true, value_name = "IMAGE")]
    image: Vec<Overlay>,
    /// The number of threads [default: one for each core]
    #[arg(long, global = true, value_name = "N", value_parser = jobs)]
    jobs: Option<NonZeroUsize>,
    /// Exit with status 3 if any part of the recording is lost
    #[arg(long, global = true)]
    pub strict: bool,
    /// Intel PT: work around the errata of this CPU, such as 6/94 [default: the recorded one]
    #[arg(long, global = true, value_name = "FAMILY/MODEL", value_parser = cpu_model)]
    cpu_model: Option<(u32, u32)>,
    /// Intel PT: after a gap, go on at the next address that has code [default, unless a fixture was made without]
    #[arg(long, global = true, overrides_with = "no_resume_early")]
    resume_early: bool,
    /// Intel PT: after a gap, wait for a whole address, as perf does
    #[arg(long, global = true)]
    no_resume_early: bool,
    /// CoreSight: code that the trace cannot have run is an error [default, unless a fixture was made without]
    #[arg(long, global = true, overrides_with = "no_check_images")]
    check_images: bool,
    /// CoreSight: follow such code, as perf does
    #[arg(long, global = true)]
    no_check_images: bool,
    /// CoreSight: the decoder; auto takes the fast native one wherever it covers the trace
    #[arg(long, global = true, value_name = "NAME", default_value = "auto")]
    cs_backend: CsBackend,
    #[command(flatten)]
    unit: UnitOptions,
    /// Whether the real perf is to take a recording of which it can show more.
    #[arg(skip)]
    pub yields_to_perf: bool,
    /// Whether the command needs no trace.
    #[arg(skip)]
    pub reads_only_records: bool,
    /// From the options of a command that shows names.
    #[arg(skip)]
    pub demangles: Option<bool>,
    /// All that the command has read.
    #[arg(skip)]
    pub files: Arc<Inputs>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Raw {
    IntelPt,
    IntelBts,
    IntelBts32,
    Etm4,
    Ete,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum CsBackend {
    Opencsd,
    Native,
    Auto,
}

fn jobs(text: &str) -> Result<NonZeroUsize, String> {
    let jobs = text.parse().ok().filter(|jobs: &NonZeroUsize| jobs.get() <= Options::MAX_JOBS);
    jobs.ok_or_else(|| format!("expected a number from 1 to {}", Options::MAX_JOBS))
}

fn cpu_model(text: &str) -> Result<(u32, u32), &'static str> {
    let numbers =
        text.split_once(['/', ',']).and_then(|(family, model)| family.parse().ok().zip(model.parse().ok()));
    numbers.ok_or("expected a family and a model in decimal, such as 6/94")
}

pub fn nanoseconds(text: &str) -> Result<u64, String> {
    let text = text.trim().to_lowercase();
    let units = [("ns", 1.0), ("us", 1e3), ("µs", 1e3), ("ms", 1e6), ("s", 1e9), ("", 1.0)];
    let time = units
        .iter()
        .find_map(|(unit, size)| Some(text.strip_suffix(unit)?.trim().parse::<f64>().ok()? * size));
    let time = time.filter(|time| (0.0..u64::MAX as f64).contains(time));
    time.map(|time| time.round() as u64).ok_or_else(|| "give a time such as 500ns, 10us or 1.5ms".to_owned())
}

/// Parses one of a library's values by its name.
pub fn one_of<T: Copy + Send + Sync>(named: &'static [(&str, T)]) -> impl TypedValueParser<Value = T> {
    let value = |given: String| {
        named.iter().find(|(name, _)| name.eq_ignore_ascii_case(&given)).expect("clap checked it").1
    };
    PossibleValuesParser::new(named.iter().map(|&(name, _)| name)).map(value)
}

/// Stands for `--itrace` without letters. No command line can hold it.
pub const BARE: &str = "\0";

/// The letters of all options add up, and the last period counts.
pub fn itrace(options: &[&str], default: &str) -> Result<Itrace, Failure> {
    let given: Vec<_> = options.iter().copied().filter(|&letters| letters != BARE).collect();
    let (default, letters) = (if given.len() < options.len() { default } else { "" }, given.join(","));
    format!("{default},{letters}")
        .parse()
        .map_err(|cause| Failure::Usage(format!("--itrace={letters}: {cause}")))
}

/// The letters that stand for `--itrace` without any.
pub fn default_letters(recording: &Recording, usual: &'static str) -> &'static str {
    if recording.trace().is_some_and(|trace| !trace.has_flow()) { Itrace::SPE_DEFAULT } else { usual }
}

impl Input {
    pub fn open(&self) -> Result<Recording, Failure> {
        self.open_for(&Itrace::default())
    }

    pub fn open_for(&self, itrace: &Itrace) -> Result<Recording, Failure> {
        self.open_at(self.path(), itrace)
    }

    pub fn open_at(&self, path: &Path, itrace: &Itrace) -> Result<Recording, Failure> {
        let mut given = self.source()?;
        given.path = path.to_owned();
        let mut source = self.resolve(&given)?;
        (source.ignores_time, source.search.demangles) = (itrace.ignores_time, self.demangles);
        source.skips_unknown_trace = self.reads_only_records && !self.yields_to_perf;
        let mut recording = Recording::open(&source).map_err(|error| match error {
            rperf::Error::UnknownFormat { .. } if self.yields_to_perf => {
                Failure::LeftToPerf("its trace is of another format".to_owned())
            }
            error => error.into(),
        })?;
        recording.set_name(given.name().into());
        Ok(recording)
    }

    /// Warns of something that perf would print and this program does not, unless perf can take over.
    pub fn omit(&self, omission: String) -> Result<(), Failure> {
        if self.yields_to_perf {
            return Err(Failure::LeftToPerf(omission));
        }
        warn(omission);
        Ok(())
    }

    /// A fixture keeps the settings that it was made with, unless an option says otherwise.
    pub fn resolve(&self, given: &Source) -> Result<Source, Failure> {
        let mut source = rperf_regress::resolve(given)?;
        source.checks_images = (source.checks_images || self.check_images) && !self.no_check_images;
        source.resumes_early = (source.resumes_early || self.resume_early) && !self.no_resume_early;
        Ok(source)
    }

    /// Whether an option chooses what a fixture has a setting for.
    pub fn changes_decoding(&self) -> bool {
        let switches = [self.check_images, self.no_check_images, self.resume_early, self.no_resume_early];
        switches.contains(&true) || self.cpu_model.is_some()
    }

    pub fn source(&self) -> Result<Source, Failure> {
        let mut source = Source::new(self.path());
        source.cpu_model = self.cpu_model;
        source.raw = self.raw.map(|raw| match raw {
            Raw::IntelPt => RawFormat::IntelPt,
            Raw::IntelBts => RawFormat::IntelBts(RecordFormat::Bits64),
            Raw::IntelBts32 => RawFormat::IntelBts(RecordFormat::Bits32),
            Raw::Etm4 => self.unit.format(TraceUnit::etm4, Etm4Registers::ETM4),
            Raw::Ete => self.unit.format(TraceUnit::ete, Etm4Registers::ETE),
        });
        if self.unit != UnitOptions::default() && !matches!(self.raw, Some(Raw::Etm4 | Raw::Ete)) {
            return Err(Failure::Usage(
                "--trace-id and the --trc* options need --raw etm4 or --raw ete".into(),
            ));
        }
        source.jobs = self.options(Itrace::default()).jobs;
        source.cs_backend = match self.cs_backend {
            CsBackend::Opencsd => Backend::OpenCsd,
            CsBackend::Native => Backend::Native,
            CsBackend::Auto => Backend::Auto,
        };
        (source.images, source.inputs) = (self.image.clone(), Some(Arc::clone(&self.files)));
        source.search.build_id_dir = self.buildid_dir.clone();
        source.search.symfs = self.symfs.clone();
        source.search.kernel =
            KernelSearch { kallsyms: self.kallsyms.clone(), vmlinux: self.vmlinux.clone() };
        source.search.guest_kernel =
            KernelSearch { kallsyms: self.guestkallsyms.clone(), vmlinux: self.guestvmlinux.clone() };
        source.search.guest_code = self.guest_code;
        source.search.server = Debuginfod::from_environment().map(|server| Arc::new(server) as _);
        let with_layout = self.symfs.as_ref().and_then(|symfs| symfs.to_str()?.rsplit_once(','));
        if let Some((folder, layout @ ("flat" | "hierarchy"))) = with_layout {
            (source.search.symfs, source.search.flat_symfs) = (Some(folder.into()), layout == "flat");
        }
        Ok(source)
    }

    /// The recording as it was given.
    pub fn path(&self) -> &Path {
        self.recordings.first().map_or(Path::new("perf.data"), PathBuf::as_path)
    }

    /// All that were given.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        [self.path()].into_iter().chain(self.recordings.iter().skip(1).map(PathBuf::as_path))
    }

    /// The settings of a pass that makes these samples.
    pub fn options(&self, itrace: Itrace) -> Options {
        let mut options = Options::new(itrace);
        options.jobs = self.jobs.unwrap_or(options.jobs);
        options
    }

    /// Ends a command: tells of all that was lost, and fails if `--strict` is set and anything was.
    pub fn finish(&self, recording: &Recording, mut outcome: Outcome) -> Result<(), Failure> {
        outcome.warnings.iter().for_each(warn);
        recording.add_dropped(&mut outcome.totals);
        let name = printable_path(recording.name());
        let damage = recording.warnings().iter().chain(&outcome.damage);
        let mut losses: Vec<_> =
            damage.map(|words| format!("{name}: {}", printable(words.as_bytes()))).collect();
        losses.extend(outcome.missing_symbols(recording.machine()));
        losses.extend(losses::warnings(recording, &outcome.totals));
        losses.extend(losses::unpatched_kernel(recording.machine(), &outcome.totals));
        losses.iter().chain(&recording.machine().file_warnings()).for_each(warn);
        if self.strict && !losses.is_empty() { Err(Failure::LostTrace) } else { Ok(()) }
    }

    /// Like [`Self::finish`]. `damage` is what the command itself found to be unreadable.
    pub fn conclude(
        &self,
        recording: &Recording,
        totals: &Totals,
        damage: Option<String>,
    ) -> Result<(), Failure> {
        self.finish(recording, Outcome { totals: totals.clone(), damage, ..Outcome::default() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_has_a_unit_or_is_nanoseconds() {
        for (text, time) in
            [("250", 250), ("7ns", 7), ("10 US", 10_000), ("1.5ms", 1_500_000), ("2s", 2_000_000_000)]
        {
            assert_eq!(nanoseconds(text), Ok(time));
        }
        for text in ["", "us", "-1ms", "nan", "inf", "1e30s", "3 minutes"] {
            assert!(nanoseconds(text).is_err(), "{text}");
        }
    }
}
