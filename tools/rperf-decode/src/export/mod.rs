//! `export`: exact profiles, timelines and coverage, each in the format of the tool that reads it.

mod binary;
mod feedback;
mod folded;
mod lcov;
mod packets;
mod perfetto;
mod protobuf;

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use rperf::profile::Function;
use rperf::{Itrace, Recording};
use rperf_flow::Totals;
use rperf_machine::Machine;

use self::binary::Choice;
use self::feedback::Feedback;
use self::folded::Weight;
use crate::failure::Failure;
use crate::inject::destination::Destination;
use crate::input::Input;
use crate::progress;
use crate::text::{grouped, printable_path};

const EXAMPLES: &str = "\
Examples:
  rperf-decode export --format bolt --binary app -o app.counts     for perf2bolt --pa
  rperf-decode export --format profgen --binary app -o app.counts  for llvm-profgen --use-offset=0
  rperf-decode export --format perfetto --min-duration 1us -o app.pftrace
  rperf-decode export --format folded | inferno-flamegraph > app.svg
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
    /// folded: what a stack weighs [default: instructions]
    #[arg(long, ignore_case = true)]
    weight: Option<Weight>,
    /// perfetto: leave out shorter calls; in ns, us, ms or s
    #[arg(long, value_name = "TIME", value_parser = nanoseconds)]
    min_duration: Option<u64>,
}

impl Options {
    fn check(&self) -> Result<(), Failure> {
        let is_of_threads = matches!(self.format, Format::Folded | Format::Perfetto);
        let misplaced = [
            (
                self.binary.is_some() && is_of_threads,
                "--binary is for --format bolt, profgen, autofdo or lcov",
            ),
            (self.weight.is_some() && self.format != Format::Folded, "--weight is for --format folded"),
            (
                self.min_duration.is_some() && self.format != Format::Perfetto,
                "--min-duration is for --format perfetto",
            ),
        ];
        misplaced.iter().find(|(is, _)| *is).map_or(Ok(()), |&(_, rule)| Err(Failure::Usage(rule.to_owned())))
    }
}

fn nanoseconds(text: &str) -> Result<u64, String> {
    let text = text.trim().to_lowercase();
    let units = [("ns", 1.0), ("us", 1e3), ("µs", 1e3), ("ms", 1e6), ("s", 1e9), ("", 1.0)];
    let time = units
        .iter()
        .find_map(|(unit, size)| Some(text.strip_suffix(unit)?.trim().parse::<f64>().ok()? * size));
    let time = time.filter(|time| (0.0..u64::MAX as f64).contains(time));
    time.map(|time| time.round() as u64).ok_or_else(|| "give a time such as 500ns, 10us or 1.5ms".to_owned())
}

/// Why nothing, or not all, was written.
enum Stop {
    Input(rperf::Error),
    Output(io::Error),
    /// The recording does not have what the export needs.
    Lacks(String),
    /// The file that `--binary` names cannot be one that ran.
    Unusable(String),
}

impl From<rperf::Error> for Stop {
    fn from(error: rperf::Error) -> Self {
        Self::Input(error)
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Output(error)
    }
}

type Out<'a> = BufWriter<&'a File>;

pub fn run(input: &Input, options: &Options) -> Result<(), Failure> {
    options.check()?;
    let (recording, mut totals) = (input.open()?, Totals::default());
    let written =
        Destination::open(&options.output, input, &recording).map_err(Stop::from).and_then(|destination| {
            destination.follow_umask();
            let mut out = BufWriter::with_capacity(BUFFER_SIZE, destination.file());
            let pass = input.options(Itrace::default());
            let written = progress::watch(&recording, false, || {
                write(&recording, options, &pass, &mut totals, &mut out)
            });
            let written = written.and_then(|()| Ok(out.flush()?));
            // After an error, what is still in the buffer must not reach a pipe.
            let _ = out.into_parts();
            written?;
            // More files have been read by now.
            destination.refuse_input(input, &recording)?;
            Ok(destination.commit()?)
        });
    let problem = match written {
        Ok(()) => return input.conclude(&recording, &totals, None),
        Err(Stop::Input(error)) => return Err(error.into()),
        Err(Stop::Output(cause)) if cause.kind() == ErrorKind::BrokenPipe => return Err(Failure::ClosedPipe),
        Err(Stop::Output(cause)) if options.output.as_os_str() == "-" => {
            format!("cannot write to standard output: {cause}")
        }
        Err(Stop::Output(cause)) => format!("cannot write to {}: {cause}", printable_path(&options.output)),
        Err(Stop::Unusable(problem)) => problem,
        Err(Stop::Lacks(what)) => {
            // What was lost is often the reason.
            let _ = input.conclude(&recording, &totals, None);
            format!("{}: {what}", printable_path(recording.name()))
        }
    };
    Err(Failure::Failed(problem))
}

/// It sets `totals` even if they then prove to hold nothing to write.
fn write(
    recording: &Recording,
    options: &Options,
    pass: &rperf::Options,
    totals: &mut Totals,
    out: &mut Out<'_>,
) -> Result<(), Stop> {
    let machine = recording.machine();
    let trace =
        recording.trace().ok_or_else(|| Stop::Lacks("it has no hardware trace to export".to_owned()))?;
    let has_run = |totals: &Totals| match totals.instructions {
        0 => Err(Stop::Lacks("no instruction of its trace could be decoded".to_owned())),
        _ => Ok(()),
    };
    match options.format {
        Format::Perfetto => {
            let (least, longest);
            least = options.min_duration.unwrap_or(0);
            (*totals, longest) = perfetto::write(recording, pass, least, out)?;
            has_run(totals)?;
            if longest < least {
                let longest = grouped(longest);
                return Err(Stop::Lacks(format!(
                    "--min-duration leaves out every call; the longest takes {longest} ns"
                )));
            }
            Ok(())
        }
        Format::Folded => {
            let (tree, weight);
            weight = options.weight.unwrap_or(Weight::Instructions);
            if weight == Weight::Time && !trace.is_timed() {
                return Err(Stop::Lacks("its trace has no times; use --weight instructions".to_owned()));
            }
            (tree, *totals) = recording.call_tree(pass, weight == Weight::Time)?;
            has_run(totals)?;
            folded::write(machine, &tree, weight, out)
        }
        Format::Bolt | Format::Profgen | Format::Autofdo | Format::Lcov => {
            let (choice, counts);
            choice = options.binary.as_deref().map(|name| Choice::new(machine, name)).transpose()?;
            (counts, *totals) = recording.counts(pass)?;
            let Some(binary) = choice.map(|choice| choice.that_ran(&counts)).transpose()? else {
                has_run(totals)?;
                return lcov::write(&binary::all_that_ran(machine, &counts), &counts, out);
            };
            match options.format {
                Format::Bolt => Ok(Feedback::new(&binary, &counts)?.write_bolt(out)?),
                Format::Profgen => Ok(Feedback::new(&binary, &counts)?.write_profgen(out)?),
                Format::Autofdo => Ok(Feedback::new(&binary, &counts)?.write_autofdo(out)?),
                _ => lcov::write(&[binary], &counts, out),
            }
        }
    }
}

/// A function's symbol, or else its image in brackets. It is safe text.
fn name_of<'r>(machine: &Machine, function: Function<'r>) -> Cow<'r, str> {
    if let Some(name) = function.name.filter(|name| !name.trim().is_empty()) {
        return name.into();
    }
    let image = function.image.map_or("unknown".into(), |image| machine.image(image).short_name());
    format!("[{}]", image.trim_matches(['[', ']'])).into()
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
