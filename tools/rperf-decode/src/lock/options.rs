//! The options of `lock`, which are perf's.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{ArgAction, Args, Subcommand};

use super::columns::Column;
use super::lock_type;

const EXAMPLES: &str = "\
Examples:
  rperf-decode lock contention --stack-skip 0    who waited for kernel locks, after `perf lock record`
  rperf-decode lock contention -l -x ,           the same for each lock, as CSV
  rperf-decode lock contention --itrace=G        with the callers from a hardware trace
  rperf-decode lock report -k wait_total         the locks of a kernel with CONFIG_LOCK_STAT";

#[derive(Args, Debug)]
#[command(after_help = EXAMPLES, infer_subcommands = true)]
#[group(skip)]
pub struct Options {
    #[command(subcommand)]
    pub command: Command,
    /// Write to this file, in place of standard output
    #[arg(long, global = true, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Add each caller's stack, and count the broken sequences even if there are none
    #[arg(short, long, global = true, action = ArgAction::Count)]
    pub verbose: u8,
    /// Print only the rows
    #[arg(short, long, global = true)]
    pub quiet: bool,
    /// As always: read the recording, whoever owns it
    #[arg(short, long, global = true)]
    force: bool,
    // It hides the general option of this name, whose `-k` is the sort key here. Its value still reaches that.
    /// The kernel's ELF file
    #[arg(long, global = true, value_name = "FILE")]
    vmlinux: Option<PathBuf>,
}

#[derive(Subcommand, Debug)]
pub enum Command {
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
pub struct Refused {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

#[derive(Args, Debug)]
pub struct Report {
    #[command(flatten)]
    pub view: View,
    /// Add up the rows that have one name
    #[arg(short, long)]
    pub combine_locks: bool,
}

#[derive(Args, Debug)]
pub struct View {
    /// Sort by this column [default: acquired for report, wait_total for contention]
    #[arg(short, long, value_name = "COLUMN")]
    pub key: Option<Column>,
    /// Print these columns, and the one of --key
    #[arg(short = 'F', long, value_name = "COLUMNS", value_delimiter = ',')]
    pub field: Vec<Column>,
    /// One row for each thread
    #[arg(short, long)]
    pub threads: bool,
    /// Print at most this many rows
    #[arg(short = 'E', long, value_name = "N")]
    pub entries: Option<usize>,
}

#[derive(Args, Debug)]
pub struct Info {
    /// List the threads [default: both lists]
    #[arg(short, long)]
    pub threads: bool,
    /// List the locks
    #[arg(short, long)]
    pub map: bool,
}

#[derive(Args, Debug)]
pub struct Contention {
    #[command(flatten)]
    pub view: View,
    /// One row for each lock
    #[arg(short, long, conflicts_with = "threads")]
    pub lock_addr: bool,
    /// Print CSV with this separator, and times in nanoseconds
    #[arg(short = 'x', long, value_name = "SEP", value_parser = separator)]
    pub field_separator: Option<String>,
    /// Look at this many frames of a callchain
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u16).range(..=1024))]
    pub max_stack: u16,
    /// Pass over this many frames before looking for the caller [default: 4 as in perf, and 0 with a trace]
    #[arg(long, value_name = "N")]
    pub stack_skip: Option<usize>,
    /// Only these types of lock, such as spinlock, mutex or rwsem:R
    #[arg(short = 'Y', long, value_name = "TYPES", value_parser = lock_type::Selection::parse)]
    pub type_filter: Vec<lock_type::Selection>,
    /// Only these locks, by address or kernel symbol
    #[arg(short = 'L', long, value_name = "LOCKS")]
    pub lock_filter: Vec<String>,
    /// Only waits with a kernel function in their callchain whose name holds one of these
    #[arg(short = 'S', long, value_name = "NAMES")]
    pub callstack_filter: Vec<String>,
    /// G takes callchains from the hardware trace where the tracepoints have none
    #[arg(long, value_name = "LETTERS", num_args = 0..=1, require_equals = true, default_missing_value = "G")]
    pub itrace: Option<String>,
}

fn separator(text: &str) -> Result<String, &'static str> {
    if text.is_empty() || text.contains([':', '+', '.']) {
        return Err(
            "a separator cannot be empty or hold ':', '+' or '.', which are in the types and callers",
        );
    }
    Ok(text.to_owned())
}

/// The items of a list, which commas or spaces separate.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', ' ']).filter(|item| !item.is_empty())
}
