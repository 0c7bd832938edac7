//! `inject`: a recording with samples in place of its trace.

pub mod destination;
pub mod replacement;

use std::io;
use std::path::PathBuf;

use clap::Args;
use rperf::inject::{BuildIds, InjectError, Injection, Mode};
use rperf::{Itrace, Recording};
use rperf_flow::Totals;
use rperf_perf_data::WriteError;
use rperf_text::printable_path;

use self::destination::Destination;
use crate::failure::{Failure, warn};
use crate::input::{self, BARE, Input};
use crate::progress;

const AFTER_HELP: &str = "\
The letters of --itrace are those of `script`. Without letters it means i100usybepxwoI.

Examples:
  rperf-decode inject --itrace=i1000il --strip -o injected.data    for AutoFDO and llvm-profgen
  rperf-decode inject --itrace=GL --strip -o injected.data         stacks for the recorded samples
  rperf-decode inject --itrace=i100usg | perf report -i -";

#[derive(Args, Debug)]
#[command(after_help = AFTER_HELP)]
#[group(skip)]
pub struct Options {
    /// Where to write; - is standard output, which gets perf's pipe format
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,
    /// The samples to make from the trace [default: none, and the trace is copied]
    #[arg(long, value_name = "LETTERS", num_args = 0..=1, require_equals = true, default_missing_value = BARE)]
    itrace: Vec<String>,
    /// Leave out context switches, and the recording's own samples unless G or L gives them stacks
    #[arg(long, requires = "itrace")]
    strip: bool,
    /// Leave a trace end and start out of branch stacks where the thread went on at the place it stopped
    #[arg(long, requires = "itrace")]
    join_gaps: bool,
    /// List the build ids of the binaries that samples fall in
    #[arg(short, long)]
    build_ids: bool,
    /// List the build ids of all binaries
    #[arg(long)]
    buildid_all: bool,
    /// As always: read the recording, whoever owns it
    #[arg(short, long)]
    force: bool,
}

impl Options {
    /// The letters of all options add up, and the last period counts.
    pub fn itrace(&self) -> Result<Itrace, Failure> {
        input::itrace(&self.itrace.iter().map(String::as_str).collect::<Vec<_>>(), Itrace::INJECT_DEFAULT)
    }

    fn injection(&self, input: &Input) -> Result<Injection, Failure> {
        let mut options = input.options(self.itrace()?);
        options.join_gaps = self.join_gaps;
        let mode = match (self.itrace.is_empty(), self.strip) {
            (true, _) => Mode::Copy,
            (false, false) => Mode::Decode,
            (false, true) => Mode::Strip,
        };
        let build_ids = match (self.buildid_all, self.build_ids) {
            (true, _) => BuildIds::All,
            (false, true) => BuildIds::Hit,
            (false, false) => BuildIds::Recorded,
        };
        Ok(Injection { options, mode, build_ids })
    }
}

pub fn run(input: &Input, options: &Options) -> Result<(), Failure> {
    let injection = options.injection(input)?;
    let recording = input.open_for(&injection.options.itrace)?;
    let name = if options.output.as_os_str() == "-" {
        "standard output".into()
    } else {
        printable_path(&options.output)
    };
    let destination = Destination::open(&options.output, input, &recording);
    let totals = destination
        .map_err(unwritable)
        .and_then(|out| progress::watch(&recording, false, || write(&injection, &recording, out)));
    let totals = totals.map_err(|error| match error {
        InjectError::Input(error) => error.into(),
        InjectError::Output(WriteError::Io(cause)) if cause.kind() == io::ErrorKind::BrokenPipe => {
            Failure::ClosedPipe
        }
        InjectError::Output(cause) => Failure::Failed(format!("cannot write to {name}: {cause}")),
    })?;
    if injection.mode != Mode::Copy && recording.trace().is_none() {
        warn(format_args!("{}: --itrace found no trace to decode", printable_path(recording.name())));
    }
    input.conclude(&recording, &totals, None)
}

fn write(
    injection: &Injection,
    recording: &Recording,
    destination: Destination,
) -> Result<Totals, InjectError> {
    match destination {
        Destination::Stream(stream) => injection.write_pipe(recording, stream),
        Destination::File(replacement) => {
            let totals = injection.write_file(recording, replacement.file())?;
            replacement.commit().map_err(unwritable)?;
            Ok(totals)
        }
    }
}

fn unwritable(cause: io::Error) -> InjectError {
    WriteError::Io(cause).into()
}
