//! The command line of `export`.

use std::io::{self, BufWriter, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use rperf::{Itrace, Recording};
use rperf_export::sqlite::Contents;
use rperf_export::{Error, Export, Sum, Weight};
use rperf_text::{Outcome, latency, printable_path};

use crate::destination::{self, Destination};
use crate::failure::Failure;
use crate::filter::{self, Window};
use crate::input::{self, Input, nanoseconds, one_of};
use crate::latency::DEFAULT_SLOWEST;
use crate::recordings::Recordings;
use crate::{progress, sqlite};

const EXAMPLES: &str = "\
Examples:
  rperf-decode export --format bolt --binary app -o app.counts     for perf2bolt --pa
  rperf-decode export --format profgen --binary app -o app.counts  for llvm-profgen --use-offset=0
  rperf-decode export --format perfetto --min-duration 1us -o app.pftrace
  rperf-decode export --format perfetto -S handle_request --slowest 5 -o slow.pftrace
  rperf-decode export --format folded | inferno-flamegraph > app.svg
  rperf-decode export --format sqlite -o calls.db                  for SQL and exported-sql-viewer.py
  rperf-decode export --format lcov --binary app -o app.info       for genhtml";

const BUFFER_SIZE: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Format {
    /// Branch and range counts for perf2bolt, as a pre-aggregated profile
    Bolt,
    /// Branch and range counts for llvm-profgen, as an unsymbolized profile
    Profgen,
    /// Branch and range counts for create_gcov, as text
    Autofdo,
    /// A timeline of every call, for the Perfetto UI
    Perfetto,
    /// Call stacks for a flame graph
    Folded,
    /// Line, function and branch coverage for `genhtml`
    Lcov,
    /// Samples and calls, in the tables of perf's export-to-sqlite.py
    Sqlite,
}

#[derive(Args, Debug)]
#[command(after_help = EXAMPLES)]
#[group(skip)]
pub struct Options {
    /// What to write
    #[arg(long, value_name = "NAME", ignore_case = true)]
    format: Format,
    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,
    /// bolt, profgen, autofdo, lcov: the binary, by its name, its recorded path, its build id or a copy of it
    #[arg(long, value_name = "NAME", required_if_eq_any = [("format", "bolt"), ("format", "profgen"), ("format", "autofdo")])]
    binary: Option<PathBuf>,
    /// folded: what a stack weighs; time leaves out that in which the thread was not traced [default: instructions]
    #[arg(long, ignore_case = true, value_parser = one_of(&[("instructions", Weight::Instructions), ("time", Weight::Time)]))]
    weight: Option<Weight>,
    /// perfetto: leave out shorter calls; in ns, us, ms or s
    #[arg(long, value_name = "TIME", value_parser = nanoseconds)]
    min_duration: Option<u64>,
    /// perfetto, folded: only the slowest calls of these functions, named as for `latency`
    #[arg(short = 'S', long, value_name = "LIST")]
    symbols: Vec<String>,
    /// How many calls of each [default: 3]
    #[arg(long, value_name = "N", requires = "symbols")]
    slowest: Option<NonZeroUsize>,
    /// perfetto, folded: show inlined functions [default for perfetto]
    #[arg(long, overrides_with = "no_inline")]
    inline: bool,
    /// Leave them out
    #[arg(long)]
    no_inline: bool,
    /// sqlite: the samples to make from the trace, with the letters of script [default: bpw]
    #[arg(long, value_name = "LETTERS")]
    itrace: Option<String>,
    #[command(flatten)]
    window: Window,
}

impl Options {
    fn pass(&self, input: &Input, recording: &Recording) -> Result<rperf::Options, Failure> {
        let mut pass = self.window.pass(input, recording)?;
        if !self.symbols.is_empty() {
            let (names, count) =
                (filter::names(&self.symbols)?, self.slowest.map_or(DEFAULT_SLOWEST, usize::from));
            let calls = progress::watch(recording, false, || {
                latency::slowest_calls(recording, &pass, &names, count)
            })?;
            pass.filter.spans = calls
                .iter()
                .map(|call| (recording.ids(call.context).1, call.start.time..=call.end.time))
                .collect();
        }
        pass.inlined = self.inline || (self.format == Format::Perfetto && !self.no_inline);
        Ok(pass)
    }

    /// `None` for a database, which is no stream of bytes.
    fn export(&self) -> Result<Option<Export>, Failure> {
        let is_of_threads = matches!(self.format, Format::Folded | Format::Perfetto);
        let misplaced = [
            (
                (self.inline || self.no_inline || !self.symbols.is_empty()) && !is_of_threads,
                "-S, --inline and --no-inline are for --format perfetto or folded",
            ),
            (
                self.binary.is_some() && (is_of_threads || self.format == Format::Sqlite),
                "--binary is for --format bolt, profgen, autofdo or lcov",
            ),
            (self.itrace.is_some() && self.format != Format::Sqlite, "--itrace is for --format sqlite"),
            (self.weight.is_some() && self.format != Format::Folded, "--weight is for --format folded"),
            (
                self.min_duration.is_some() && self.format != Format::Perfetto,
                "--min-duration is for --format perfetto",
            ),
        ];
        if let Some(&(_, rule)) = misplaced.iter().find(|(is, _)| *is) {
            return Err(Failure::Usage(rule.to_owned()));
        }
        let binary = self.binary.clone();
        Ok(Some(match self.format {
            Format::Bolt => Export::Bolt(binary.unwrap_or_default()),
            Format::Profgen => Export::Profgen(binary.unwrap_or_default()),
            Format::Autofdo => Export::Autofdo(binary.unwrap_or_default()),
            Format::Perfetto => Export::Perfetto(self.min_duration.unwrap_or(0)),
            Format::Folded => Export::Folded(self.weight.unwrap_or(Weight::Instructions)),
            Format::Lcov => Export::Lcov(binary),
            Format::Sqlite => return Ok(None),
        }))
    }
}

pub fn run(input: &Input, options: &Options) -> Result<(), Failure> {
    let Some(export) = options.export()? else {
        let itrace = input::itrace(&[options.itrace.as_deref().unwrap_or("bpw")], "")?;
        let contents = Contents { calls: true, ..Contents::default() };
        return sqlite::run(input, itrace, &options.window, contents, &options.output);
    };
    let recordings = Recordings::new(input)?;
    if options.format == Format::Perfetto && !recordings.is_single() {
        return Err(Failure::Usage("--format perfetto shows one recording, and -i names several".to_owned()));
    }
    let unwritable = |cause| destination::failure(&options.output, cause);
    let open = || Destination::open(&options.output, &input.files).and_then(Destination::unless_terminal);
    let bare_name = options.binary.iter().filter(|name| name.components().count() == 1);
    let bare_name: Vec<_> = bare_name.map(|name| printable_path(name).into_owned()).collect();
    let first = recordings.builds_named(&bare_name).find(|builds| !builds.is_empty()).unwrap_or_default();
    let mut sum =
        Sum::new(&export, first.first().copied().filter(|id| first.iter().all(|other| other == id)));
    let verdict = recordings.for_each(&Itrace::default(), |recording| {
        let (pass, mut outcome) = (options.pass(input, recording)?, Outcome::default());
        let written = progress::watch(recording, false, || match recordings.is_single() {
            true => publish(open()?, input, |out| export.write(recording, &pass, out, &mut outcome)),
            false => sum.add(recording, &pass, &mut outcome),
        });
        let problem = match written {
            Ok(()) => return input.finish(recording, outcome),
            Err(Error::Input(error)) => return Err(error.into()),
            Err(Error::Output(cause)) => return Err(unwritable(cause)),
            Err(Error::Unusable(problem)) => problem,
            Err(Error::Lacks(what)) => {
                // What was lost is often the reason.
                let _ = input.finish(recording, outcome);
                format!("{}: {what}", printable_path(recording.name()))
            }
        };
        Err(Failure::Failed(problem))
    })?;
    if !recordings.is_single() {
        open()
            .and_then(|destination| publish(destination, input, |out| sum.write(out)))
            .map_err(unwritable)?;
    }
    verdict
}

fn publish<E: From<io::Error>>(
    destination: Destination,
    input: &Input,
    write: impl FnOnce(&mut BufWriter<&Destination>) -> Result<(), E>,
) -> Result<(), E> {
    let mut out = BufWriter::with_capacity(BUFFER_SIZE, &destination);
    let written = write(&mut out).and_then(|()| Ok(out.flush()?));
    // After an error, what is still in the buffer must not reach a pipe.
    let _ = out.into_parts();
    written?;
    Ok(destination.publish(&input.files)?)
}
