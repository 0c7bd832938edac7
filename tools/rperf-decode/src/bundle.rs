//! `bundle`: a recording and its binaries become a fixture.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use clap::Args;
use rperf::Itrace;
use rperf_regress::{Bundle, Bundled, Cut};
use rperf_text::TimeRanges;
use rperf_text::{Text, counted, printable_path};

use crate::failure::{Failure, warn};
use crate::filter::cpu_range;
use crate::input::Input;
use crate::output;

const EXAMPLES: &str = "\
Examples:
  rperf-decode bundle -o tests/crash                       all of ./perf.data
  rperf-decode bundle -o tests/spike --time 12.5,12.501    one millisecond of it";

#[derive(Args, Debug)]
#[command(after_help = EXAMPLES)]
#[group(skip)]
pub struct Options {
    /// The fixture's folder, which must be new or empty
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Keep every binary whole, not only the code and symbols that the recording touches
    #[arg(long)]
    whole_files: bool,
    /// Keep only this time, as START,STOP in seconds, from a sync point before it to the one after it
    #[arg(long, value_name = "RANGE", value_parser = time_range)]
    time: Option<RangeInclusive<u64>>,
    /// Keep only these CPUs, such as 0,2-5
    #[arg(short = 'C', long, value_name = "LIST", value_delimiter = ',', value_parser = cpu_range)]
    cpu: Vec<RangeInclusive<i32>>,
    /// Replace the folder if it is a fixture
    #[arg(long)]
    overwrite: bool,
}

fn time_range(text: &str) -> Result<RangeInclusive<u64>, String> {
    match text.parse()? {
        TimeRanges::Absolute(mut ranges) if ranges.len() == 1 => Ok(ranges.remove(0)),
        _ => Err("expected one range in seconds, such as 12.5,12.75".to_owned()),
    }
}

pub fn run(input: &Input, options: Options) -> Result<(), Failure> {
    let mut bundle = Bundle::new(input.resolve(&input.source()?)?);
    (bundle.whole_files, bundle.replaces) = (options.whole_files, options.overwrite);
    bundle.cut = Cut { time: options.time, cpus: options.cpu };
    bundle.jobs = input.options(Itrace::default()).jobs;
    let Bundled { recording, totals, bytes, windows, hidden_damage, .. } = bundle.write(&options.output)?;
    let (mut text, errors) = (Text::default(), recording.error_count(&totals));
    let (folder, size) = (printable_path(&options.output), counted(bytes, "byte"));
    writeln!(
        text,
        "{folder}: {size} for {} and {}",
        counted(totals.instructions, "instruction"),
        counted(errors, "error")
    );
    output::print(&text)?;
    if windows == 0 {
        warn(format_args!(
            "{folder}: the fixture has no stretch to check\n  \
             `regress` compares branches, branch stacks, decoding errors, and PTWRITE and power events, and this recording has none."
        ));
    }
    input.conclude(&recording, &totals, Some(hidden_damage.join("; ")).filter(|damage| !damage.is_empty()))
}
