//! Runs a scenario's commands, and compares what they print with what it expects.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use crate::scenario::block::{self, Block};
use crate::scenario::settings::Variant;
use crate::{Error, Scenario, recording};

/// A program that takes perf's command line.
#[derive(Clone, Debug)]
pub struct Program {
    path: PathBuf,
    is_perf: bool,
}

impl Program {
    /// `rperf-decode`, which must meet every expectation.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), is_perf: false }
    }

    /// perf. Blocks marked `not-perf` are skipped, and standard error is not looked at.
    pub fn perf(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), is_perf: true }
    }

    fn blocks<'a>(&self, scenario: &'a Scenario) -> impl DoubleEndedIterator<Item = &'a Block> {
        scenario.blocks.iter().filter(|block| !(self.is_perf && block.is_not_for_perf))
    }

    /// A command that runs in `folder`, without the user's settings, caches and servers.
    pub(crate) fn command(&self, folder: &Path) -> Result<Command, Error> {
        // The command runs in another folder, where a relative path would lead nowhere.
        let is_bare_name = self.path.components().count() == 1;
        let path = if is_bare_name { Ok(self.path.clone()) } else { std::path::absolute(&self.path) };
        let mut command = Command::new(path.map_err(Error::at(&self.path))?);
        let home = std::path::absolute(folder.join("home")).map_err(Error::at(folder))?;
        fs::create_dir_all(&home).map_err(Error::at(&home))?;
        command.current_dir(folder).env("HOME", home);
        command.env_remove("DEBUGINFOD_URLS").env_remove("PERF_BUILDID_DIR");
        Ok(command)
    }

    fn run(&self, block: &Block, folder: &Path) -> Result<Output, Error> {
        let mut command = self.command(folder)?;
        command.arg(&block.arguments[0]);
        if !block.arguments.iter().any(|argument| argument == "-i") {
            command.args(["-i", "perf.data", "--symfs", "root"]);
        }
        // These ask for what perf always does.
        let is_implied =
            |argument: &str| self.is_perf && ["--no-resume-early", "--no-join-gaps"].contains(&argument);
        command.args(block.arguments[1..].iter().filter(|argument| !is_implied(argument)));
        let recording = folder.join("perf.data");
        command.stdin(File::open(&recording).map_err(Error::at(&recording))?);
        let mut output = command.output().map_err(Error::at(&self.path))?;
        // `perf lock` prints its tables on standard error.
        if self.is_perf && block.arguments[0] == "lock" {
            std::mem::swap(&mut output.stdout, &mut output.stderr);
        }
        Ok(output)
    }
}

/// Builds the scenario in a temporary folder and runs each block, for every combination of its settings.
///
/// The error shows all differences.
pub fn check(scenario: &Scenario, program: &Program) -> Result<(), Error> {
    let path = scenario.path.display();
    if scenario.blocks.is_empty() {
        return Err(Error::Mismatch(format!("{path}: there is no `$` block to check")));
    }
    for variant in &scenario.variants {
        let folder = build(scenario, variant)?;
        let mut report = String::new();
        for block in program.blocks(scenario) {
            let output = program.run(block, folder.path())?;
            let problems = problems(block, &output, program);
            if !problems.is_empty() {
                report += &format!("{path}:{}: $ {}\n", block.line, block.arguments.join(" "));
                report.extend(variant.choices.iter().map(|choice| format!("with {choice}\n")));
                report.extend(problems.iter().map(|problem| format!("{problem}\n")));
                report.extend(lines(&output.stderr).iter().map(|line| format!("stderr: {line}\n")));
            }
        }
        if !report.is_empty() {
            return Err(Error::Mismatch(report + "(`rperf-fixture check --bless` rewrites expected output)"));
        }
    }
    Ok(())
}

/// Replaces the expected output in the scenario's file by what `program` prints. Review the change.
pub fn bless(scenario: &Scenario, program: &Program) -> Result<(), Error> {
    let folder = build(scenario, &scenario.variants[0])?;
    let mut text: Vec<_> = scenario.text.lines().map(str::to_owned).collect();
    // From the end, so that the line numbers of the other blocks stay true.
    for block in program.blocks(scenario).rev().filter(|block| block.has_whole_stdout()) {
        let stdout = lines(&program.run(block, folder.path())?.stdout);
        let place = block.stdout_lines.start - 1..block.stdout_lines.end - 1;
        text.splice(place, stdout.iter().map(|line| block::escape(line)));
    }
    recording::replace_file(&scenario.path, (text.join("\n") + "\n").as_bytes())
}

fn build(scenario: &Scenario, variant: &Variant) -> Result<tempfile::TempDir, Error> {
    let folder = tempfile::tempdir().map_err(Error::at(&std::env::temp_dir()))?;
    scenario.recording(variant).write(folder.path())?;
    Ok(folder)
}

/// Lines without trailing spaces, and without empty ones at either end.
fn lines(output: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(output);
    text.trim_end().lines().map(str::trim_end).skip_while(|line| line.is_empty()).map(str::to_owned).collect()
}

fn problems(block: &Block, output: &Output, program: &Program) -> Vec<String> {
    let mut problems = Vec::new();
    if output.status.code() != Some(block.status) {
        problems.push(format!("expected exit status: {}, got {}", block.status, output.status));
    }
    let printed = lines(&output.stdout);
    if block.has_whole_stdout() && printed != block.stdout {
        problems.push("- expected, + printed:".to_owned());
        problems.extend(difference(&block.stdout, &printed));
    }
    let (stdout, stderr) = (printed.join("\n"), String::from_utf8_lossy(&output.stderr));
    for text in block.stdout_has.iter().filter(|text| !stdout.contains(*text)) {
        problems.push(format!("stdout lacks {text:?}:\n{stdout}"));
    }
    if program.is_perf {
        return problems;
    }
    for text in block.stderr_has.iter().filter(|text| !stderr.contains(*text)) {
        problems.push(format!("stderr lacks {text:?}"));
    }
    for text in &block.stderr_has_once {
        let count = stderr.matches(text).count();
        problems.extend((count != 1).then(|| format!("stderr holds {text:?} {count} times, not once")));
    }
    if block.stderr_is_empty && !stderr.is_empty() {
        problems.push("stderr is not empty".to_owned());
    }
    problems
}

/// All lines, with marks on those between the common start and the common end.
fn difference(expected: &[String], printed: &[String]) -> Vec<String> {
    const MAX_SHOWN: usize = 60;
    let start = expected.iter().zip(printed).take_while(|(one, other)| one == other).count();
    let ends = expected[start..].iter().rev().zip(printed[start..].iter().rev());
    let end = ends.take_while(|(one, other)| one == other).count();
    let parts = [
        (' ', &expected[..start]),
        ('-', &expected[start..expected.len() - end]),
        ('+', &printed[start..printed.len() - end]),
        (' ', &expected[expected.len() - end..]),
    ];
    let mut shown = Vec::new();
    for (mark, lines) in parts {
        shown.extend(lines.iter().take(MAX_SHOWN).map(|line| format!("{mark} {line}")));
        shown.extend((lines.len() > MAX_SHOWN).then(|| format!("{mark} ({} more)", lines.len() - MAX_SHOWN)));
    }
    shown
}
