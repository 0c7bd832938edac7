//! The options of `report`.

use clap::{Args, ValueEnum};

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
    #[arg(short, long, value_name = "KEYS", value_delimiter = ',', value_parser = sort_key)]
    #[arg(default_value = "comm,dso,sym", action = clap::ArgAction::Set)]
    pub sort: Vec<SortKey>,
    /// Show counts beside the percentages
    #[arg(short = 'n', long)]
    pub show_nr_samples: bool,
    /// Also show each row with all that it calls [default for samples with callchains]
    #[arg(long, overrides_with = "no_children")]
    pub children: bool,
    /// Show only what ran in each row itself
    #[arg(long)]
    pub no_children: bool,
    /// Show addresses and whole paths
    #[arg(short, long)]
    pub verbose: bool,
    /// At most this many frames of a sample's callchain
    #[arg(long, value_name = "N", default_value_t = 127)]
    pub max_stack: usize,
    /// Give no rows to inlined functions in callchains
    #[arg(long, overrides_with = "inline")]
    pub no_inline: bool,
    /// Give them rows (the default)
    #[arg(long)]
    inline: bool,
    /// Show the folders of source files
    #[arg(long)]
    pub full_source_path: bool,
    /// Leave the trace undecoded
    #[arg(long)]
    pub no_itrace: bool,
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

impl Options {
    /// Whether any of `keys` is sorted by.
    pub fn sorts_by(&self, keys: &[SortKey]) -> bool {
        self.sort.iter().any(|key| keys.contains(key))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum SortKey {
    Comm,
    /// As in perf, it is the thread's id.
    Pid,
    Cpu,
    Dso,
    #[value(alias = "symbol")]
    Sym,
    Srcfile,
    Srcline,
}

impl SortKey {
    /// Those that need a binary's symbols or lines.
    pub const OF_CODE: &[Self] = &[Self::Sym, Self::Srcfile, Self::Srcline];
}

fn sort_key(text: &str) -> Result<SortKey, &'static str> {
    SortKey::from_str(text, true)
        .or(Err("keys other than comm, pid, cpu, dso, sym, srcfile and srcline are not implemented"))
}

fn no_graph(text: &str) -> Result<String, &'static str> {
    (text == "none").then(|| text.into()).ok_or("perf's call graphs are not implemented; use --children")
}
