//! The `rperf-decode` command: arguments, progress and exit status. The libraries decode and print.
//!
//! ```sh
//! rperf-decode script -i fixtures/demo/perf.data --symfs fixtures/demo/root --call-trace
//! ```

mod annotate;
mod buildid_list;
mod bundle;
mod debuginfod;
mod demangling;
mod destination;
mod drop_in;
mod dump;
mod export;
mod failure;
mod filter;
mod header;
mod info;
mod inject;
mod input;
mod latency;
mod lock;
mod output;
mod packets;
mod perf_options;
mod progress;
mod raw_dump;
mod recordings;
mod regress;
mod report;
mod script;
mod shell_help;
mod signals;
mod sqlite;
mod stats;
mod symbols;
mod tail;
mod trace_unit;
mod unimplemented;

use std::ffi::{OsStr, OsString};
use std::process::ExitCode;
use std::sync::mpsc;

use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::failure::Failure;
use crate::input::Input;

/// Paths and batches are large and short-lived. The system's allocator gives their pages back each time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const AFTER_HELP: &str = "\
Examples:
  rperf-decode script --call-trace      the calls in ./perf.data
  rperf-decode stats -i perf.data       how much ran, and how much trace was lost
  rperf-decode info --symfs root        which binaries are found under root/

Exit status: 0 done, 1 failed, 2 wrong usage, 3 trace was lost and --strict is set.

Called through a link named perf, it serves script, inject, buildid-list and --version,
and hands all else to the real perf on PATH. It then reads these variables:
  RPERF_SYMFS=DIR      stands for --symfs DIR
  RPERF_OLD_FLAGS=1    stands for script --old-flags, which magic-trace needs";

/// Decodes hardware traces, with the options and output of `perf script`.
#[derive(Parser, Debug)]
#[command(version, after_help = AFTER_HELP, infer_long_args = true, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    input: Input,
}

#[derive(Subcommand, Debug)]
enum Command {
    /// Print branches, instructions and samples, as `perf script` does
    Script(Box<script::Options>),
    /// Write a recording with samples in place of the trace, as `perf inject` does
    Inject(inject::Options),
    /// List the build ids of a recording's binaries, as `perf buildid-list` does
    BuildidList(buildid_list::Options),
    /// Report the waits for kernel locks, as `perf lock` does
    Lock(Box<lock::Options>),
    /// Show where samples fall and where traced instructions ran, as `perf report --stdio` does
    Report(Box<report::Options>),
    /// List functions' instructions beside their source, with how often each ran
    Annotate(annotate::Options),
    /// Show how long calls take, and why the slow ones do
    Latency(latency::Options),
    /// Show what each thread did last, as before a crash
    Tail(tail::Options),
    /// Write an exact profile, a timeline, coverage or a database, for BOLT, Clang, GCC, Perfetto, flame graphs, lcov or SQLite
    Export(export::Options),
    /// Count instructions, branches and lost trace
    Stats(stats::Options),
    /// Say what a recording holds, and which binaries it lacks
    #[command(after_help = info::EXAMPLES)]
    Info,
    /// List the symbols of an ELF file or of kallsyms, or compare the two
    Symbols(symbols::Options),
    /// Print the records and the trace's packets
    #[command(after_help = dump::EXAMPLES)]
    Dump,
    /// Keep a recording with its code and its expected results, as a fixture that needs nothing else
    Bundle(bundle::Options),
    /// Check fixtures against their expected results, or against another decoder
    Regress(regress::Options),
    /// Print the completions for a shell
    Completions(shell_help::Completions),
    /// Print the man page
    #[command(after_help = shell_help::MAN_EXAMPLES)]
    Man,
}

fn main() -> ExitCode {
    let outcome = match &*std::env::args_os().collect::<Vec<_>>() {
        [program, arguments @ ..] if drop_in::is_called(program) => drop_in::run(arguments),
        arguments => run(arguments),
    };
    outcome.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}

/// Huge pages would add a quarter to the memory, and a virtual machine must first get each from its host. The
/// allocator's own setting would also reach the programs that the drop-in's `perf record` starts.
fn avoid_huge_pages() {
    _ = rustix::thread::disable_transparent_huge_pages(true);
}

fn run(arguments: &[OsString]) -> Result<(), Failure> {
    avoid_huge_pages();
    let (program, parsed) = parse(arguments);
    let has_escape = |argument: &OsString| {
        rperf_text::printable(argument.as_encoded_bytes()) != argument.to_string_lossy()
    };
    let (cli, matches) = match parsed {
        Ok(parsed) => parsed,
        Err(help) if !help.use_stderr() => return print_help(&help),
        // In its own colours, clap would repeat such an argument as it is.
        Err(error)
            if unimplemented::refusal(&program, &error).is_some() || arguments.iter().any(has_escape) =>
        {
            return Err(Failure::Usage(complaint(&program, &error)));
        }
        Err(error) => error.exit(),
    };
    execute(cli, &matches)
}

fn parse(arguments: &[impl AsRef<OsStr>]) -> (clap::Command, Result<(Cli, ArgMatches), clap::Error>) {
    // Of an option on both sides of a command's name, clap keeps only one side. No recording may be dropped so.
    let (sender, recordings) = mpsc::channel();
    let noting = PathBufValueParser::new().map(move |path| {
        _ = sender.send(path.clone());
        path
    });
    let mut program =
        unimplemented::guarded(Cli::command().mut_arg("input", |input| input.value_parser(noting)));
    let parsed = program.try_get_matches_from_mut(arguments.iter().map(AsRef::as_ref)).and_then(|matches| {
        let mut cli = Cli::from_arg_matches(&matches)?;
        cli.input.recordings = recordings.try_iter().collect();
        Ok((cli, matches))
    });
    (program, parsed)
}

/// What is wrong with a command line, as plain text.
fn complaint(program: &clap::Command, error: &clap::Error) -> String {
    let text = || error.to_string().trim_start_matches("error: ").trim_end().to_owned();
    unimplemented::refusal(program, error).unwrap_or_else(text)
}

fn print_help(help: &clap::Error) -> Result<(), Failure> {
    output::print(format!("{}\n", help.to_string().trim_end()).as_bytes())
}

fn execute(Cli { command, mut input }: Cli, matches: &ArgMatches) -> Result<(), Failure> {
    if input.recordings.len() > 1 && !matches!(command, Command::Export(_) | Command::Report(_)) {
        return Err(Failure::Usage(
            "this command reads one recording, and -i is given more than once".into(),
        ));
    }
    input.demangles = match &command {
        Command::Script(options) => options.demangling.demangles(),
        Command::Report(options) => options.demangling.demangles(),
        Command::Annotate(options) => options.demangling.demangles(),
        _ => None,
    };
    input.reads_only_records = match &command {
        Command::Script(options) => options.no_itrace || options.header.header_only,
        Command::Report(options) => options.no_itrace || options.header.header_only,
        Command::Annotate(options) => options.no_itrace,
        other => matches!(other, Command::Info | Command::Dump | Command::BuildidList(_)),
    };
    signals::watch()?;
    let outcome = dispatch(command, &input, matches);
    // A file that has changed is the cause of whatever else went wrong.
    input.files.check_unchanged().map_err(rperf::Error::from)?;
    outcome
}

fn dispatch(command: Command, input: &Input, matches: &ArgMatches) -> Result<(), Failure> {
    match command {
        Command::Script(options) => {
            script::run(input, &options, matches.subcommand_matches("script").expect("it is the command"))
        }
        Command::Inject(options) => inject::run(input, &options),
        Command::BuildidList(options) => buildid_list::run(input, &options),
        Command::Lock(options) => lock::run(input, &options),
        Command::Report(options) => report::run(input, &options),
        Command::Annotate(options) => annotate::run(input, &options),
        Command::Latency(options) => latency::run(input, &options, matches),
        Command::Tail(options) => tail::run(input, &options),
        Command::Export(options) => export::run(input, &options),
        Command::Stats(options) => stats::run(input, &options),
        Command::Info => info::run(input),
        Command::Symbols(options) => symbols::run(&options),
        Command::Dump => dump::run(input),
        Command::Bundle(options) => bundle::run(input, options),
        Command::Regress(options) => regress::run(input, &options),
        Command::Completions(options) => shell_help::completions(Cli::command(), &options),
        Command::Man => shell_help::man(Cli::command()),
    }
}
