//! The command line of `report`.

use clap::Args;
use rperf::Itrace;
use rperf_text::report::{self, SortKey};

use crate::failure::Failure;
use crate::input::Input;
use crate::{output, progress};

const EXAMPLES: &str = "\
Examples:
  rperf-decode report -n                      samples or traced instructions, by function
  rperf-decode report --sort srcline          by source line
  rperf-decode report --children --sort sym   each function with all that it calls";

#[derive(Args, Debug)]
#[command(after_help = EXAMPLES)]
#[group(skip)]
pub struct Options {
    /// What tells one row from another: comm, pid, cpu, dso, sym, srcfile or srcline
    #[arg(short, long, value_name = "KEYS", value_delimiter = ',')]
    #[arg(default_value = "comm,dso,sym", action = clap::ArgAction::Set)]
    sort: Vec<SortKey>,
    /// Show counts beside the percentages
    #[arg(short = 'n', long)]
    show_nr_samples: bool,
    /// Also show each row with all that it calls [default for samples with callchains]
    #[arg(long, overrides_with = "no_children")]
    children: bool,
    /// Show only what ran in each row itself
    #[arg(long)]
    no_children: bool,
    /// Show addresses and whole paths
    #[arg(short, long)]
    verbose: bool,
    /// At most this many frames of a sample's callchain
    #[arg(long, value_name = "N", default_value_t = 127)]
    max_stack: usize,
    /// Give no rows to inlined functions in callchains
    #[arg(long, overrides_with = "inline")]
    no_inline: bool,
    /// Give them rows (the default)
    #[arg(long)]
    inline: bool,
    /// Show the folders of source files
    #[arg(long)]
    full_source_path: bool,
    /// Leave the trace undecoded
    #[arg(long)]
    no_itrace: bool,
    /// As always: draw no call graphs
    #[arg(short = 'g', long, value_name = "none", value_parser = no_graph)]
    call_graph: Option<String>,
    /// As always: give each event of a group its own table
    #[arg(long)]
    no_group: bool,
    /// As always: go by the samples' addresses, not by their branches
    #[arg(long)]
    no_branch_stack: bool,
    /// As always: give no table to an event without samples
    #[arg(long)]
    skip_empty: bool,
    /// As always: show names as the source has them
    #[arg(long)]
    demangle: bool,
    /// As always: print text
    #[arg(long)]
    stdio: bool,
    /// As always: read the recording, whoever owns it
    #[arg(short, long)]
    force: bool,
}

pub fn run(input: &Input, options: &Options) -> Result<(), Failure> {
    let &Options { show_nr_samples, verbose, max_stack, no_inline, full_source_path, no_itrace, .. } =
        options;
    let (sort, children) =
        (options.sort.clone(), (options.children || options.no_children).then_some(options.children));
    let wanted = report::Options {
        sort,
        show_nr_samples,
        children,
        verbose,
        max_stack,
        no_inline,
        full_source_path,
        no_itrace,
    };
    let (recording, pass, mut text) = (input.open()?, input.options(Itrace::default()), Vec::new());
    let outcome =
        progress::watch(&recording, false, || report::write(&recording, &pass, &wanted, &mut text))?;
    output::print(&text)?;
    input.finish(&recording, outcome)
}

fn no_graph(text: &str) -> Result<String, &'static str> {
    (text == "none").then(|| text.into()).ok_or("perf's call graphs are not implemented; use --children")
}
