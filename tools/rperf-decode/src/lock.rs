//! The command line of `lock`, which is perf's.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::{ArgAction, Args, Subcommand};
use rperf::Itrace;
use rperf_text::lock::{self, Column, LockTypes};

use crate::destination::{self, Destination};
use crate::failure::Failure;
use crate::input::{self, Input, one_of};
use crate::progress;

const EXAMPLES: &str = "\
Examples:
  rperf-decode lock contention                   who waited for kernel locks, after `perf lock record`
  rperf-decode lock contention -l -x ,           the same for each lock, as CSV
  rperf-decode lock report -k wait_total         the locks of a kernel with CONFIG_LOCK_STAT";

#[derive(Args, Debug)]
#[command(after_help = EXAMPLES, infer_subcommands = true)]
#[group(skip)]
pub struct Options {
    #[command(subcommand)]
    command: Command,
    /// Write to this file, in place of standard output
    #[arg(long, global = true, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Add each caller's stack, and count the broken sequences even if there are none
    #[arg(short, long, global = true, action = ArgAction::Count)]
    verbose: u8,
    /// Print only the rows
    #[arg(short, long, global = true)]
    quiet: bool,
    /// As always: read the recording, whoever owns it
    #[arg(short, long, global = true)]
    force: bool,
    // It hides the general option of this name, whose `-k` is the sort key here. Its value still reaches that.
    /// The kernel's ELF file
    #[arg(long, global = true, value_name = "FILE")]
    vmlinux: Option<PathBuf>,
}

#[derive(Subcommand, Debug)]
enum Command {
    /// How often each lock was taken and waited for
    Report(Report),
    /// The threads and the locks that the events name
    Info(Info),
    /// The waits for locks, by caller, thread or lock
    Contention(Contention),
    #[command(hide = true)]
    Record(Refused),
    #[command(hide = true)]
    Script(Refused),
}

#[derive(Args, Debug)]
struct Refused {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

#[derive(Args, Debug)]
struct Report {
    #[command(flatten)]
    view: View,
    /// Add up the rows that have one name
    #[arg(short, long)]
    combine_locks: bool,
}

#[derive(Args, Clone, Debug, Default)]
struct View {
    /// Sort by this column [default: acquired for report, wait_total for contention]
    #[arg(short, long, value_name = "COLUMN", value_parser = one_of(&Column::NAMED))]
    key: Option<Column>,
    /// Print these columns, and the one of --key
    #[arg(short = 'F', long, value_name = "COLUMNS", value_delimiter = ',', value_parser = one_of(&Column::NAMED))]
    field: Vec<Column>,
    /// One row for each thread
    #[arg(short, long)]
    threads: bool,
    /// Print at most this many rows
    #[arg(short = 'E', long, value_name = "N")]
    entries: Option<usize>,
}

#[derive(Args, Debug)]
struct Info {
    /// List the threads [default: both lists]
    #[arg(short, long)]
    threads: bool,
    /// List the locks
    #[arg(short, long)]
    map: bool,
}

#[derive(Args, Debug)]
struct Contention {
    #[command(flatten)]
    view: View,
    /// One row for each lock
    #[arg(short, long, conflicts_with = "threads")]
    lock_addr: bool,
    /// Print CSV with this separator, and times in nanoseconds
    #[arg(short = 'x', long, value_name = "SEP", value_parser = separator)]
    field_separator: Option<String>,
    /// Look at this many frames of a callchain
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u16).range(..=1024))]
    max_stack: u16,
    /// Pass over this many frames before looking for the caller; perf's default is 4
    #[arg(long, value_name = "N", default_value_t = 0)]
    stack_skip: usize,
    /// Only these types of lock, such as spinlock, mutex or rwsem:R
    #[arg(short = 'Y', long, value_name = "TYPES")]
    type_filter: Vec<LockTypes>,
    /// Only these locks, by address or kernel symbol
    #[arg(short = 'L', long, value_name = "LOCKS")]
    lock_filter: Vec<String>,
    /// Only waits with a kernel function in their callchain whose name holds one of these
    #[arg(short = 'S', long, value_name = "NAMES")]
    callstack_filter: Vec<String>,
    /// G takes callchains from the hardware trace where the tracepoints have none, as is the default
    #[arg(long, value_name = "LETTERS", num_args = 0..=1, require_equals = true, default_missing_value = "G")]
    itrace: Option<String>,
}

fn separator(text: &str) -> Result<String, &'static str> {
    if text.is_empty() || text.contains([':', '+', '.']) {
        return Err(
            "a separator cannot be empty or hold ':', '+' or '.', which are in the types and callers",
        );
    }
    Ok(text.to_owned())
}

pub fn run(input: &Input, options: &Options) -> Result<(), Failure> {
    let refuse =
        |advice| Err(Failure::Usage(format!("this command of `perf lock` is not implemented; use {advice}")));
    let mut pass = input.options(Itrace::default());
    let (report, View { key, field: columns, threads, entries }) = match &options.command {
        &Command::Report(Report { ref view, combine_locks }) => {
            (lock::Report::Acquisitions { combine_locks }, view.clone())
        }
        &Command::Info(Info { threads, map }) => {
            (lock::Report::Info { map }, View { threads, ..View::default() })
        }
        Command::Contention(it) => {
            pass.itrace = itrace(it)?;
            let contention = lock::Contention {
                lock_addr: it.lock_addr,
                field_separator: it.field_separator.clone(),
                max_stack: it.max_stack.into(),
                stack_skip: it.stack_skip,
                type_filter: it.type_filter.clone(),
                lock_filter: it.lock_filter.clone(),
                callstack_filter: it.callstack_filter.clone(),
            };
            (lock::Report::Contention(contention), it.view.clone())
        }
        Command::Record(_) => return refuse("`perf lock record`"),
        Command::Script(_) => return refuse("`rperf-decode script`"),
    };
    let (verbose, quiet) = (options.verbose > 0, options.quiet);
    let wanted = lock::Options { report, threads, key, columns, entries, verbose, quiet };
    let (recording, mut text) = (input.open()?, Vec::new());
    let outcome = progress::watch(&recording, false, || lock::write(&recording, &pass, &wanted, &mut text))?;
    let path = options.output.as_deref().unwrap_or(Path::new("-"));
    Destination::open(path, &input.files)
        .and_then(|out| out.write(&text, &input.files))
        .map_err(|cause| destination::failure(path, cause))?;
    input.finish(&recording, outcome)
}

fn itrace(options: &Contention) -> Result<Itrace, Failure> {
    let mut wanted = Itrace::default();
    let Some(letters) = &options.itrace else { return Ok(wanted) };
    let given = input::itrace(&[letters], "")?;
    wanted.late_callchain = given.late_callchain;
    if wanted != given || given.late_callchain.is_none() {
        return Err(Failure::Usage(format!("--itrace={letters}: `lock contention` takes only G")));
    }
    wanted.late_callchain = given.late_callchain.max(Some(options.max_stack.into()));
    Ok(wanted)
}
