//! The command line of `tail`.

use std::io::{IsTerminal, stdout};

use clap::Args;
use rperf_text::{TimeRanges, tail};

use crate::failure::Failure;
use crate::filter::Window;
use crate::input::Input;
use crate::{output, progress};

const EXAMPLES: &str = "\
Examples:
  rperf-decode tail                            how each thread ended, its stack and its last instructions
  rperf-decode tail --calls -n 50 --tid 4201   the last calls and returns of one thread
  rperf-decode tail --at 1625.000301           what each thread was doing then";

#[derive(Args, Debug)]
#[command(after_help = EXAMPLES)]
#[group(skip)]
pub struct Options {
    /// How many instructions, or calls and returns, to show of each thread
    #[arg(short = 'n', long, value_name = "N", default_value_t = 20)]
    #[arg(value_parser = clap::value_parser!(u32).range(0..=100_000))]
    lines: u32,
    /// Show calls and returns in place of instructions
    #[arg(long)]
    calls: bool,
    /// Look back from this time, in seconds
    #[arg(long, value_name = "TIME", value_parser = up_to, conflicts_with = "time")]
    at: Option<TimeRanges>,
    /// At most this many frames of a stack
    #[arg(long, value_name = "N", default_value_t = 127, value_parser = clap::value_parser!(u16).range(1..=1024))]
    max_stack: u16,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    window: Window,
}

fn up_to(time: &str) -> Result<TimeRanges, &'static str> {
    let is_open = TimeRanges::Absolute(vec![0..=u64::MAX]);
    let ranges = format!(",{}", time.trim()).parse().ok().filter(|ranges| *ranges != is_open);
    ranges.ok_or("expected seconds after zero, with at most 9 decimals")
}

pub fn run(input: &Input, options: &Options) -> Result<(), Failure> {
    let &Options { lines, calls, max_stack, json, .. } = options;
    let wanted = tail::Options { count: lines as usize, calls, max_stack: max_stack.into(), json };
    let (recording, mut window) = (input.open()?, options.window.clone());
    window.time = window.time.or(options.at.clone());
    let (pass, out) = (window.pass(input, &recording)?, output::open().map_err(output::failure)?);
    let outcome =
        progress::watch(&recording, stdout().is_terminal(), || tail::write(&recording, &pass, wanted, out))?;
    input.finish(&recording, outcome)
}
