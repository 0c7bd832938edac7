//! `inject`: a recording with samples in place of its trace.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use clap::Args;
use rperf::inject::{BuildIds, InjectError, Injection, Mode};
use rperf::{Itrace, Recording};
use rperf_files::Draft;
use rperf_flow::Totals;
use rperf_perf_data::WriteError;
use rperf_text::printable_path;

use crate::destination::{self, Destination};
use crate::failure::{Failure, warn};
use crate::input::{self, BARE, Input};
use crate::progress;

/// Where a folder of `perf record --kcore` has the kernel.
const KERNEL: &str = "kcore_dir";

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
    /// Leave a trace end and start out of branch stacks where the thread went on at the place it stopped, which is the default
    #[arg(long, requires = "itrace", overrides_with = "no_join_gaps")]
    join_gaps: bool,
    /// Keep every trace end and start in branch stacks, as perf does
    #[arg(long, requires = "itrace")]
    no_join_gaps: bool,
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
    pub fn itrace(&self, default: &str) -> Result<Itrace, Failure> {
        input::itrace(&self.itrace.iter().map(String::as_str).collect::<Vec<_>>(), default)
    }

    fn injection(&self, input: &Input) -> Result<Injection, Failure> {
        let mut options = input.options(self.itrace(Itrace::INJECT_DEFAULT)?);
        options.join_gaps = !self.no_join_gaps;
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
    let mut injection = options.injection(input)?;
    let recording = input.open_for(&injection.options.itrace)?;
    injection.options.itrace = options.itrace(input::default_letters(&recording, Itrace::INJECT_DEFAULT))?;
    let (path, kernel) = (&options.output, input.source()?.with_own_folder().path.join(KERNEL));
    let is_file = |destination: &Destination| matches!(destination, Destination::File(_));
    let mut leaves_kernel = kernel.is_dir();
    let write = || {
        let destination = (!is_earlier_output(path)).then(|| Destination::open(path, &input.files));
        let destination =
            destination.map(|opened| opened?.unless_terminal()).transpose().map_err(unwritable)?;
        // As in perf. The tools that read stripped recordings take no folder.
        if leaves_kernel && !options.strip && destination.as_ref().is_none_or(is_file) {
            leaves_kernel = false;
            return write_folder(&injection, &recording, &kernel, path, input);
        }
        let destination = destination.ok_or_else(|| unwritable(io::ErrorKind::IsADirectory.into()))?;
        let totals = match &destination {
            Destination::Stream(stream) => injection.write_pipe(&recording, stream),
            Destination::File(replacement) => {
                make_private(replacement.file());
                injection.write_file(&recording, replacement)
            }
        }?;
        destination.publish(&input.files).map(|()| totals).map_err(unwritable)
    };
    let totals = progress::watch(&recording, false, write).map_err(|error| match error {
        InjectError::Input(error) => error.into(),
        InjectError::Output(WriteError::Io(cause)) => destination::failure(path, cause),
        InjectError::Output(cause) => destination::failure(path, io::Error::other(cause)),
    })?;
    let name = printable_path(recording.name());
    if injection.mode != Mode::Copy && recording.trace().is_none() {
        warn(format_args!("{name}: --itrace found no trace to decode"));
    }
    let advice =
        || format!("the output lacks its kernel; give the reader --kallsyms {}/kallsyms", kernel.display());
    if leaves_kernel && options.strip {
        warn(format_args!("{name}: {}", advice()));
    }
    input.conclude(&recording, &totals, (leaves_kernel && !options.strip).then(advice))
}

/// Whether it is a folder with nothing but what [`write_folder`] puts there.
fn is_earlier_output(path: &Path) -> bool {
    path.join("data").is_file()
        && path.join(KERNEL).is_dir()
        && path.read_dir().is_ok_and(|all| all.count() == 2)
}

/// Writes a folder like that of `perf record --kcore`.
fn write_folder(
    injection: &Injection,
    recording: &Recording,
    kernel: &Path,
    path: &Path,
    input: &Input,
) -> Result<Totals, InjectError> {
    let start = || {
        let draft = Draft::new(path)?;
        let copy = draft.path().join(KERNEL);
        fs::create_dir_all(&copy)?;
        for entry in kernel.read_dir()? {
            let name = entry?.file_name();
            fs::copy(kernel.join(&name), copy.join(name))?;
        }
        File::create_new(draft.path().join("data")).map(|data| (draft, data))
    };
    let (draft, data) = start().map_err(unwritable)?;
    make_private(&data);
    let totals = injection.write_file(recording, &data)?;
    draft.publish(&input.files).map(|()| totals).map_err(unwritable)
}

/// As perf's recordings are, which can tell much about a machine.
fn make_private(file: &File) {
    // Some file systems have no permissions.
    let _ = file.set_permissions(Permissions::from_mode(0o600));
}

fn unwritable(cause: io::Error) -> InjectError {
    WriteError::Io(cause).into()
}
