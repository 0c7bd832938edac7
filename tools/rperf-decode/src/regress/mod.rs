//! `regress`: runs fixtures, and tells where they differ.

mod junit;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{ArgGroup, Args, ValueEnum};
use rperf::Itrace;
use rperf_regress::{Decoder, Line, Mode, Outcome, TraceSpan, Verdict};
use rperf_text::{Text, counted, printable, printable_path};

use crate::destination::{self, Destination};
use crate::drop_in::real_perf;
use crate::failure::Failure;
use crate::input::Input;
use crate::{output, packets};

/// The most lines of packets that are shown for one place.
const MOST_PACKETS: usize = 24;

const EXAMPLES: &str = "\
Examples:
  rperf-decode regress tests                  check every fixture below tests/
  rperf-decode regress tests --bless          take the present results for right
  rperf-decode regress tests --against perf   compare the branches with perf's";

#[derive(Args, Debug)]
#[command(after_help = EXAMPLES)]
#[command(group = ArgGroup::new("decoder").args(["against", "against_command", "perf"]).multiple(true))]
#[group(skip)]
pub struct Options {
    /// Run the fixtures in and below these folders [default: that of -i, or else the current one]
    #[arg(value_name = "DIR")]
    folders: Vec<PathBuf>,
    /// Rewrite the expected results
    #[arg(long, conflicts_with_all = ["against", "against_command", "perf"])]
    bless: bool,
    /// Also write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Compare the branches with those of another decoder
    #[arg(long, value_name = "DECODER")]
    against: Option<Known>,
    /// The perf to compare with; implies --against perf [default: the one on the PATH]
    #[arg(long, value_name = "PATH")]
    perf: Option<PathBuf>,
    /// Compare with a shell command that reads $RPERF_RECORDING and $RPERF_SYMFS and prints lines of TID FROM TO
    #[arg(long, value_name = "COMMAND", conflicts_with_all = ["against", "perf"])]
    against_command: Option<OsString>,
    /// Stop the other decoder, and fail, if it takes longer than this for one fixture [default: 300]
    #[arg(long, value_name = "SECONDS", requires = "decoder", value_parser = seconds)]
    timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Known {
    Perf,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let limit = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    limit.filter(|limit| !limit.is_zero()).ok_or("not a number of seconds above 0")
}

impl Options {
    fn mode(&self) -> Result<Mode, Failure> {
        // A link to this program would agree with it on everything.
        let real_perf = || real_perf::find().ok_or(Failure::Failed("there is no real perf on PATH".into()));
        Ok(match (&self.against_command, self.against, &self.perf) {
            (Some(command), ..) => Mode::Against(Decoder::Command(command.clone())),
            (_, _, Some(path)) => Mode::Against(Decoder::Perf(path.clone())),
            (_, Some(Known::Perf), _) => Mode::Against(Decoder::Perf(real_perf()?)),
            _ if self.bless => Mode::Bless,
            _ => Mode::Check,
        })
    }

    fn fixtures(&self, input: &Input) -> Result<Vec<PathBuf>, Failure> {
        let (source, mut roots) = (input.source()?, self.folders.clone());
        if source.raw.is_some()
            || source.search.names_places()
            || !source.images.is_empty()
            || input.changes_decoding()
        {
            return Err(Failure::Usage(
                "a fixture brings its own code and input options, so regress takes none".into(),
            ));
        }
        roots.extend_from_slice(&input.recordings);
        roots.extend(roots.is_empty().then(|| ".".into()));
        let mut folders =
            roots.iter().map(|root| rperf_regress::find(root)).collect::<Result<Vec<_>, _>>()?.concat();
        let mut seen = std::collections::BTreeSet::new();
        folders.retain(|folder| seen.insert(folder.canonicalize().unwrap_or_else(|_| folder.clone())));
        Ok(folders)
    }
}

/// An outcome as safe text.
struct Report {
    name: String,
    outcome: Outcome,
    details: Vec<String>,
}

pub fn run(input: &Input, options: &Options) -> Result<(), Failure> {
    let (folders, mode) = (options.fixtures(input)?, options.mode()?);
    let files = &input.files;
    let open = |path| {
        folders
            .iter()
            .flat_map(|folder| rperf_regress::files(folder))
            .for_each(|file| files.note_path(&file));
        Destination::open(path, files)
            .map(|out| (path, out))
            .map_err(|cause| destination::failure(path, cause))
    };
    let junit = options.junit.as_deref().map(open).transpose()?;
    let (jobs, limit) =
        (input.options(Itrace::default()).jobs, options.timeout.unwrap_or(Decoder::TIME_LIMIT));
    let outcomes = rperf_regress::run_within(&folders, &mode, jobs, limit);
    let reports: Vec<_> = outcomes.into_iter().map(report).collect();
    let (mut text, [mut failed, mut skipped]) = (Text::default(), [0; 2]);
    for Report { name, outcome, details } in &reports {
        let (word, count) = match outcome.verdict {
            Verdict::Passed => ("ok", &mut 0),
            Verdict::Blessed => ("blessed", &mut 0),
            Verdict::Skipped(_) => ("skipped", &mut skipped),
            Verdict::Differs(_) | Verdict::Broken(_) => ("FAILED", &mut failed),
        };
        *count += 1;
        writeln!(text, "{word:7} {name}");
        details.iter().for_each(|line| writeln!(text, "  {line}"));
    }
    let (all, passed) = (counted(reports.len() as u64, "fixture"), reports.len() - failed - skipped);
    writeln!(text, "{all}: {passed} passed, {failed} failed, {skipped} skipped");
    // A closed pipe must not turn a failure into a success.
    let printed = output::print(&text);
    if let Some((path, out)) = junit {
        out.write(&junit::xml(&reports), files).map_err(|cause| destination::failure(path, cause))?;
    }
    let differs = |report: &Report| matches!(report.outcome.verdict, Verdict::Differs(_));
    match (failed, passed) {
        (0, 0) => Err(Failure::Failed("no fixture was run".into())),
        (0, _) => printed,
        _ if matches!(mode, Mode::Check) && reports.iter().any(differs) => Err(Failure::Failed(format!(
            "{failed} of {all} failed; if the new results are right, --bless keeps them"
        ))),
        _ => Err(Failure::Failed(format!("{failed} of {all} failed"))),
    }
}

fn report(outcome: Outcome) -> Report {
    let lines = |line: &Line| match line {
        Line::Packets(span) => packets_of(&outcome.folder, span).unwrap_or_else(|_| vec![line.to_string()]),
        Line::Text(text) => vec![text.clone()],
    };
    let details = match &outcome.verdict {
        Verdict::Passed | Verdict::Blessed => Vec::new(),
        Verdict::Skipped(reason) => vec![(*reason).to_owned()],
        Verdict::Differs(all) => all.iter().flat_map(lines).collect(),
        Verdict::Broken(error) => vec![error.to_string()],
    };
    let details = details.iter().map(|line| printable(line.as_bytes()).into_owned()).collect();
    Report { name: printable_path(&outcome.folder).into_owned(), outcome, details }
}

fn packets_of(folder: &Path, TraceSpan { stream, offsets }: &TraceSpan) -> Result<Vec<String>, Failure> {
    let (mut lines, mut count) =
        (vec![format!("packets from {:#x} to {:#x}:", offsets.start, offsets.end)], 0);
    packets::list(&rperf_regress::open(folder)?, *stream, offsets.clone(), &mut |line| {
        count += 1;
        lines.extend((count <= MOST_PACKETS).then(|| String::from_utf8_lossy(line).trim_end().to_owned()));
        Ok(())
    })?;
    lines.extend(
        (count > MOST_PACKETS).then(|| format!("  and {} more, which `dump` shows", count - MOST_PACKETS)),
    );
    Ok(lines)
}
