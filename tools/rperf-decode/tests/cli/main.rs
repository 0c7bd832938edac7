//! Runs the built program as a user would.

mod agreement;
mod callchains;
mod changed_files;
mod commands;
mod counters;
mod cross_compiled;
mod cut_short;
mod debuginfod;
mod dlfilter;
mod drop_in;
mod export;
mod help;
mod inlined;
mod json;
mod latency;
mod losses;
mod many;
mod many_samples;
mod outputs;
mod perf_options;
mod progress;
mod readme;
mod report;
mod sampled;
mod scenarios;
mod source_lines;
mod sqlite;
mod statuses;
mod symbols;
mod system;
mod tail;
mod threads;
mod values;
mod window;

use std::path::{Path, PathBuf};
use std::process::Command;

use rperf_fixture::Scenario;
use tempfile::TempDir;

const PROGRAM: &str = env!("CARGO_BIN_EXE_rperf-decode");

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures")
}

/// The program in `folder`, which is also its home, so that no build-id cache is found.
fn command_in(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(PROGRAM);
    command
        .args(arguments.split_whitespace())
        .current_dir(folder)
        .env("HOME", folder)
        .env_remove("DEBUGINFOD_URLS");
    command
}

fn demo(arguments: &str) -> Command {
    command_in(&fixtures().join("demo"), arguments)
}

fn build(scenario: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    Scenario::parse("test", scenario).unwrap().build(folder.path()).unwrap();
    folder
}

#[derive(Debug)]
struct Run {
    status: i32,
    stdout: String,
    stderr: String,
}

fn run(command: &mut Command) -> Run {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Run { status: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

/// The output of a run that must succeed without a warning.
#[track_caller]
fn printed(command: &mut Command) -> String {
    let run = run(command);
    assert_eq!((run.status, run.stderr.as_str()), (0, ""));
    run.stdout
}

/// Runs of spaces count as one.
#[track_caller]
fn assert_holds(text: &str, parts: &[&str]) {
    let squeezed = text.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    for part in parts {
        assert!(squeezed.contains(part), "{part:?} is not in:\n{text}");
    }
}
