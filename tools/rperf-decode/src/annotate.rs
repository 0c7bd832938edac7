//! The command line of `annotate`.

use std::io::{IsTerminal, stdout};

use clap::Args;
use rperf::Itrace;
use rperf_text::{annotate, report};

use crate::demangling::Demangling;
use crate::failure::Failure;
use crate::input::Input;
use crate::{filter, output, progress};

const EXAMPLES: &str = "\
Examples:
  rperf-decode annotate parse               each instruction of one function, with how often it ran
  rperf-decode annotate --percent-limit 5   every function that has 5% of all instructions";

#[derive(Args, Debug)]
#[command(after_help = EXAMPLES)]
#[group(skip)]
pub struct Options {
    /// Only these functions
    #[arg(value_name = "SYMBOL")]
    names: Vec<String>,
    /// The same
    #[arg(short, long, value_name = "LIST")]
    symbol: Vec<String>,
    /// Only the functions of these binaries, by name or path
    #[arg(short, long, value_name = "LIST")]
    dsos: Vec<String>,
    /// Leave out the functions under this percentage
    #[arg(long, value_name = "N", default_value_t = 0.0, value_parser = report::percentage)]
    percent_limit: f64,
    /// Show no source lines
    #[arg(long, overrides_with = "source")]
    no_source: bool,
    /// Show them (the default)
    #[arg(long)]
    source: bool,
    /// Show each instruction's bytes
    #[arg(long)]
    asm_raw: bool,
    /// Show the folders of source files and binaries
    #[arg(short = 'P', long)]
    full_paths: bool,
    /// Annotate the recording's own samples, and leave the trace undecoded
    #[arg(long)]
    pub no_itrace: bool,
    #[command(flatten)]
    pub demangling: Demangling,
}

pub fn run(input: &Input, options: &Options) -> Result<(), Failure> {
    let wanted = annotate::Options {
        symbols: filter::names(&[&options.names[..], &options.symbol].concat())?,
        dsos: filter::names(&options.dsos)?,
        percent_limit: options.percent_limit,
        hides_source: options.no_source,
        shows_bytes: options.asm_raw,
        shows_folders: options.full_paths,
        no_itrace: options.no_itrace,
    };
    let (recording, pass, out) =
        (input.open()?, input.options(Itrace::default()), output::open().map_err(output::failure)?);
    let outcome = progress::watch(&recording, stdout().is_terminal(), || {
        annotate::write(&recording, &pass, &wanted, out)
    })?;
    input.finish(&recording, outcome)
}
