//! The options that choose samples.

use std::ops::RangeInclusive;

use clap::Args;
use rperf::{Itrace, Recording};
use rperf_text::{FilterOptions, TimeRanges};

use crate::failure::Failure;
use crate::input::Input;

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Filters")]
pub struct Window {
    /// Only these CPUs, such as 0,2-5
    #[arg(short = 'C', long, value_name = "LIST", value_delimiter = ',', value_parser = cpu_range)]
    cpu: Vec<RangeInclusive<i32>>,
    /// Only these processes
    #[arg(long, value_name = "LIST", value_delimiter = ',', allow_negative_numbers = true)]
    pid: Vec<i32>,
    /// Only these threads
    #[arg(long, value_name = "LIST", value_delimiter = ',', allow_negative_numbers = true)]
    tid: Vec<i32>,
    /// Only threads with these names
    #[arg(short, long, value_name = "LIST")]
    comms: Vec<String>,
    /// Only these times: START,STOP in seconds, several of those with spaces between, 10%/2 or 0%-25%
    #[arg(long, value_name = "RANGES")]
    pub time: Option<TimeRanges>,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Filters")]
pub struct Filter {
    #[command(flatten)]
    pub window: Window,
    /// Only code in these binaries, by name or path
    #[arg(long, value_name = "LIST")]
    dsos: Vec<String>,
    /// Only code in these functions, or at these hexadecimal addresses; file://PATH has one on each line
    #[arg(short = 'S', long, value_name = "LIST")]
    symbols: Vec<String>,
    /// How many bytes each of those addresses stands for
    #[arg(long, value_name = "N", default_value_t = 1, requires = "symbols")]
    addr_range: u64,
}

impl Window {
    fn options(&self) -> Result<FilterOptions, Failure> {
        let Self { cpu, pid, tid, comms, time } = self.clone();
        Ok(FilterOptions { cpu, pid, tid, comms: names(&comms)?, time, ..FilterOptions::default() })
    }

    /// The settings of a pass that makes a profile of it.
    pub fn pass(&self, input: &Input, recording: &Recording) -> Result<rperf::Options, Failure> {
        let mut pass = input.options(Itrace::default());
        pass.filter = self.options()?.window(recording)?;
        Ok(pass)
    }
}

impl Filter {
    pub fn options(&self) -> Result<FilterOptions, Failure> {
        let (dsos, symbols, addr_range) = (names(&self.dsos)?, names(&self.symbols)?, self.addr_range);
        Ok(FilterOptions { dsos, symbols, addr_range, ..self.window.options()? })
    }
}

pub fn cpu_range(text: &str) -> Result<RangeInclusive<i32>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = first.trim().parse().ok().zip(last.trim().parse().ok()).map(|(first, last)| first..=last);
    range.filter(|range| !range.is_empty()).ok_or("expected a CPU's number, or a range such as 2-5")
}

/// The names in lists such as `main,pow(int, int),file://more.txt`.
pub fn names(lists: &[String]) -> Result<Vec<String>, Failure> {
    let mut names = Vec::new();
    for list in lists {
        // A comma in brackets belongs to a name of C++ or Rust.
        let mut depth = 0usize;
        let items = list.split(|letter| {
            depth = match letter {
                '(' | '<' => depth + 1,
                ')' | '>' => depth.saturating_sub(1),
                _ => depth,
            };
            letter == ',' && depth == 0
        });
        let known = names.len();
        for item in items.map(str::trim) {
            let read = |path| {
                std::fs::read_to_string(path).map_err(|cause| Failure::Failed(format!("{item}: {cause}")))
            };
            let lines = item.strip_prefix("file://").map_or(Ok(item.to_owned()), read)?;
            names.extend(lines.lines().map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned));
        }
        if names.len() == known {
            return Err(Failure::Usage(format!("the list '{list}' has no name in it")));
        }
    }
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_keeps_the_commas_in_its_brackets() {
        let list = ["main, pow(int, int),,map<a, b>::at(a)".to_owned()];
        assert_eq!(names(&list).unwrap(), ["main", "pow(int, int)", "map<a, b>::at(a)"]);
        assert!(names(&[",".to_owned()]).is_err());
    }
}
