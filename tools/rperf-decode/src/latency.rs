//! The command line of `latency`.

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command};
use rperf_text::latency::{self, Order};
use rperf_text::printable;

use crate::failure::Failure;
use crate::filter::{self, Window};
use crate::input::{Input, one_of};
use crate::{output, progress};

const EXAMPLES: &str = "\
Examples:
  rperf-decode latency                                  every function, the likeliest culprit first
  rperf-decode latency -S handle_request                its slow calls, and why they were slow
  rperf-decode latency -S 'parse_*' --slowest 20 --json";

pub const DEFAULT_SLOWEST: usize = 3;
const DEFAULT_TOP: usize = 30;

const ORDERS: &[(&str, Order)] = &[
    ("excess", Order::Excess),
    ("calls", Order::Calls),
    ("total", Order::Total),
    ("own", Order::Own),
    ("p50", Order::P50),
    ("p99", Order::P99),
    ("max", Order::Max),
];

#[derive(Args, Debug)]
#[command(after_help = EXAMPLES)]
#[group(skip)]
pub struct Options {
    /// Explain the calls of these functions: names, with or without scope and parameters, or globs
    #[arg(short = 'S', long, value_name = "LIST")]
    symbols: Vec<String>,
    /// With -S or --json: how many calls of each function to show [default: 3]
    #[arg(long, value_name = "N")]
    slowest: Option<usize>,
    /// The column that orders the table; excess is the time by which calls have exceeded their median
    #[arg(short, long, default_value = "excess", ignore_case = true, value_parser = one_of(ORDERS))]
    sort: Order,
    /// How many functions to list, or 0 for all [default: 30, but all with -S or --json]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Let inlined functions count as their callers
    #[arg(long)]
    no_inline: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    window: Window,
}

pub fn run(input: &Input, options: &Options, matches: &ArgMatches) -> Result<(), Failure> {
    let is_table = options.symbols.is_empty() && !options.json;
    if is_table && options.slowest.is_some() {
        return Err(Failure::Usage("--slowest needs -S FUNCTION or --json".to_owned()));
    }
    let wanted = latency::Options {
        functions: filter::names(&options.symbols)?,
        slowest: options.slowest.unwrap_or(DEFAULT_SLOWEST),
        order: options.sort,
        top: options.top.or(is_table.then_some(DEFAULT_TOP)).filter(|&top| top > 0),
        hides_inlined: options.no_inline,
        json: options.json,
        export_command: export_command(matches),
    };
    let (recording, mut text) = (input.open()?, Vec::new());
    let pass = options.window.pass(input, &recording)?;
    let outcome =
        progress::watch(&recording, false, || latency::write(&recording, &pass, &wanted, &mut text))?;
    output::print(&text)?;
    input.finish(&recording, outcome)
}

/// With the options for the input as they were given, for a shell.
fn export_command(matches: &ArgMatches) -> String {
    let (input, mut words) = (Input::augment_args(Command::new("")), "rperf-decode export".to_owned());
    for option in input.get_arguments() {
        let (id, name) = (option.get_id().as_str(), option.get_long().unwrap_or_default());
        let is_given = matches.value_source(id) == Some(ValueSource::CommandLine) && id != "jobs";
        for value in matches.get_raw(id).into_iter().flatten().filter(|_| is_given) {
            words += &format!(" --{name}");
            if option.get_action().takes_values() {
                words += &format!(
                    " {}",
                    shlex::try_quote(&printable(value.as_encoded_bytes())).unwrap_or_default()
                );
            }
        }
    }
    words
}
