//! `$` blocks: a command line and what it must do.

use std::ops::Range;

use super::words::{self, Cause};

#[derive(Clone, Debug, Default)]
pub struct Block {
    pub line: usize,
    pub arguments: Vec<String>,
    pub status: i32,
    /// Without trailing spaces.
    pub stdout: Vec<String>,
    /// The numbers of the lines that hold `stdout`, or would.
    pub stdout_lines: Range<usize>,
    pub stdout_has: Vec<String>,
    pub stderr_has: Vec<String>,
    pub stderr_has_once: Vec<String>,
    pub stderr_is_empty: bool,
    /// Whether perf is known to be wrong here, or has no such command.
    pub is_not_for_perf: bool,
    /// Empty lines since the last line of output. They count only if another follows.
    empty_lines: usize,
}

/// A line of output that starts with one of these is written with `\` before it.
const RESERVED: [char; 4] = ['$', '!', '#', '\\'];

impl Block {
    pub fn new(command: &str, line: usize) -> Result<Self, Cause> {
        let parts: Vec<_> = command.split('"').collect();
        if parts.len() % 2 == 0 {
            return Err("a quote is not closed".to_owned());
        }
        let mut arguments = Vec::new();
        for pair in parts.chunks(2) {
            arguments.extend(pair[0].split_whitespace().chain(pair.get(1).copied()).map(str::to_owned));
        }
        if arguments.is_empty() {
            return Err("a command is missing".to_owned());
        }
        Ok(Self { line, arguments, stdout_lines: line + 1..line + 1, ..Self::default() })
    }

    pub fn add_line(&mut self, text: &str, line: usize) -> Result<(), Cause> {
        if let Some(demand) = text.strip_prefix('!') {
            if !self.stdout.is_empty() {
                return Err("a `!` line must come before the output".to_owned());
            }
            self.stdout_lines = line + 1..line + 1;
            return self.add_demand(demand.trim());
        }
        if text.trim().is_empty() {
            self.empty_lines += 1;
        } else if !text.starts_with('#') {
            if self.stdout.is_empty() {
                self.stdout_lines.start = line;
            } else {
                self.stdout.resize(self.stdout.len() + self.empty_lines, String::new());
            }
            self.empty_lines = 0;
            self.stdout.push(text.strip_prefix('\\').unwrap_or(text).trim_end().to_owned());
            self.stdout_lines.end = line + 1;
        }
        Ok(())
    }

    fn add_demand(&mut self, demand: &str) -> Result<(), Cause> {
        let (keyword, text) = demand.split_once(char::is_whitespace).unwrap_or((demand, ""));
        let text = text.trim().to_owned();
        match (keyword.to_ascii_lowercase().as_str(), text.is_empty()) {
            ("status", false) => self.status = words::number(&text)?,
            ("stdout", false) => self.stdout_has.push(text),
            ("stderr", false) => self.stderr_has.push(text),
            ("stderr-once", false) => self.stderr_has_once.push(text),
            ("stderr-empty", true) => self.stderr_is_empty = true,
            ("not-perf", false) => self.is_not_for_perf = true,
            _ => {
                let known =
                    "status N, stdout TEXT, stderr TEXT, stderr-once TEXT, stderr-empty, not-perf REASON";
                return Err(format!("{demand:?} is not one of {known}"));
            }
        }
        Ok(())
    }

    /// Whether all of the output is given, not only parts.
    pub fn has_whole_stdout(&self) -> bool {
        self.stdout_has.is_empty() || !self.stdout.is_empty()
    }
}

/// A line of output as a scenario must spell it.
pub fn escape(line: &str) -> String {
    if line.starts_with(RESERVED) { format!("\\{line}") } else { line.to_owned() }
}
