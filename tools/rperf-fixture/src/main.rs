//! Builds recordings from scenario files and from runs of programs, and checks a decoder against scenarios.

use std::io::{self, Write};
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use rperf_fixture::{Error, Program, Record, Scenario, StackScore};

/// Builds test recordings. fixtures/README.md describes the scenario format.
#[derive(Parser)]
enum Command {
    /// Write a scenario as a folder with perf.data and root/
    Build {
        /// The scenario
        file: PathBuf,
        /// The folder to write
        #[arg(short, long, value_name = "DIR")]
        output: PathBuf,
    },
    /// Run a program under qemu-user, and write a recording with the trace that a CPU would have made
    Record(Record),
    /// Hold a decoder's callchains against the true stacks of a recording, and print how many are false and whole
    Stacks {
        /// The decoder to run, which may be perf
        #[arg(long, value_name = "PATH")]
        program: PathBuf,
        /// Look at every Nth instruction
        #[arg(long, value_name = "N", default_value = "1")]
        period: NonZeroU64,
        /// A folder that `record --stacks` wrote
        #[arg(value_name = "DIR")]
        recording: PathBuf,
    },
    /// Run the commands of scenarios, and compare their output with what is expected
    Check {
        /// The decoder to run
        #[arg(long, value_name = "PATH")]
        program: PathBuf,
        /// The program is perf: skip the blocks marked not-perf, and ignore standard error
        #[arg(long)]
        perf: bool,
        /// First replace the expected output in the files by what the program prints
        #[arg(long)]
        bless: bool,
        /// The scenarios
        #[arg(required = true)]
        files: Vec<PathBuf>,
    },
}

fn main() -> ExitCode {
    let errors: Vec<Error> = match Command::parse() {
        Command::Build { file, output } => {
            Scenario::load(file).and_then(|scenario| scenario.build(&output)).err().into_iter().collect()
        }
        Command::Record(record) => {
            let report = |(instructions, branches)| {
                eprintln!("{instructions} instructions, {branches} taken branches")
            };
            record.run().map(report).err().into_iter().collect()
        }
        Command::Stacks { program, period, recording } => {
            let score = StackScore::measure(&recording, &Program::new(program), period);
            score.and_then(|score| print(&score)).err().into_iter().collect()
        }
        Command::Check { program, perf, bless, files } => {
            let program = if perf { Program::perf(program) } else { Program::new(program) };
            files.iter().filter_map(|file| check(file, &program, bless).err()).collect()
        }
    };
    errors.iter().for_each(|error| eprintln!("{error}"));
    if errors.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// A reader that has gone wants no more.
fn print(score: &StackScore) -> Result<(), Error> {
    match writeln!(io::stdout(), "{score}") {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::File { path: "standard output".into(), source: cause })
        }
        _ => Ok(()),
    }
}

fn check(file: &Path, program: &Program, bless: bool) -> Result<(), Error> {
    if bless {
        rperf_fixture::bless(&Scenario::load(file)?, program)?;
    }
    rperf_fixture::check(&Scenario::load(file)?, program)
}
