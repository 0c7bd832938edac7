//! The command line of `report`.

use std::collections::HashSet;

use clap::Args;
use rperf::perf_data::{Feature, SampleType};
use rperf::profile::has_branch_profile;
use rperf::{Itrace, Recording};
use rperf_text::report::{self, BranchView, CallGraph, Report, SortKey};

use crate::demangling::Demangling;
use crate::failure::Failure;
use crate::filter::Filter;
use crate::header::Header;
use crate::input::{self, BARE, Input};
use crate::recordings::Recordings;
use crate::{output, progress};

const EXAMPLES: &str = "\
Examples:
  rperf-decode report -n                      samples or traced instructions, by function
  rperf-decode report --sort srcline          by source line
  rperf-decode report --children --sort sym   each function with all that it calls
  rperf-decode report -g callee -S memcpy     who called memcpy, by the instructions that ran in it";

#[derive(Args, Debug)]
#[command(after_help = EXAMPLES, mut_arg("dsos", |it| it.short('d')))]
#[group(skip)]
pub struct Options {
    /// What tells one row from another: comm, tid, pid, tgid, cpu, time, dso, sym, srcfile or srcline; of branches,
    /// also dso_from, dso_to, symbol_from, symbol_to, mispredict or cycles. A + first adds to the default [default: comm,dso,sym]
    #[arg(short, long, value_name = "KEYS", value_parser = sort_keys)]
    sort: Option<SortKeys>,
    /// The length of the slices of the key time
    #[arg(long, value_name = "TIME", default_value = "100ms", value_parser = quantum)]
    time_quantum: u64,
    /// Show their times in nanoseconds
    #[arg(long)]
    ns: bool,
    /// Show counts beside the percentages
    #[arg(short = 'n', long)]
    show_nr_samples: bool,
    /// Show the sums of the samples' periods
    #[arg(long)]
    show_total_period: bool,
    /// Also show each row with all that it calls [default for samples with callchains]
    #[arg(long, overrides_with = "no_children")]
    children: bool,
    /// Show only what ran in each row itself
    #[arg(long)]
    no_children: bool,
    /// Call graphs: graph, fractal, flat, folded or none; a least percentage and a most of branches; caller or callee;
    /// function, address or srcline; percent, period or count [default for samples with callchains: graph,0.5]
    #[arg(short = 'g', long, value_name = "WORDS", num_args = 0..=1, default_missing_value = "graph")]
    call_graph: Option<CallGraph>,
    /// The same as -g caller
    #[arg(short = 'G', long)]
    inverted: bool,
    /// Leave out the rows under this percentage
    #[arg(long, value_name = "N", value_parser = report::percentage)]
    percent_limit: Option<f64>,
    /// Whether percentages are of all that ran, or of the rows that the filters keep
    #[arg(long, value_name = "OF", default_value = "absolute")]
    #[arg(value_parser = input::one_of(&[("absolute", false), ("relative", true)]), action = clap::ArgAction::Set)]
    percentage: bool,
    /// Only functions whose name holds this text
    #[arg(long, value_name = "TEXT")]
    symbol_filter: Option<String>,
    /// Only code that has a symbol
    #[arg(short = 'U', long)]
    hide_unresolved: bool,
    /// Put this between the columns, and no spaces
    #[arg(short = 't', long, value_name = "SEP", value_parser = separator)]
    field_separator: Option<String>,
    /// Print only the rows
    #[arg(short, long)]
    quiet: bool,
    /// Show addresses and whole paths
    #[arg(short, long)]
    verbose: bool,
    /// At most this many frames of a callchain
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
    /// Make samples from the trace, with the letters of script, in place of counting all of it
    #[arg(long, value_name = "LETTERS", num_args = 0..=1, require_equals = true, default_missing_value = BARE)]
    itrace: Vec<String>,
    /// Leave the trace undecoded
    #[arg(long)]
    pub no_itrace: bool,
    /// Count the branches in the samples' branch stacks [default for perf record -b and --itrace=il, without --sort or a graph]
    #[arg(short, long, overrides_with = "no_branch_stack")]
    branch_stack: bool,
    /// Count the samples themselves
    #[arg(long)]
    no_branch_stack: bool,
    /// Draw the branches that led to the samples as their call graphs
    #[arg(long)]
    branch_history: bool,
    /// Add up the cycles that the branch stacks give for the code between two branches
    #[arg(long, conflicts_with = "branch_history")]
    total_cycles: bool,
    #[command(flatten)]
    pub demangling: Demangling,
    #[command(flatten)]
    pub header: Header,
    #[command(flatten)]
    filter: Filter,
}

fn separator(text: &str) -> Result<String, &'static str> {
    let is_usable = !text.is_empty() && !text.contains('.');
    is_usable
        .then(|| text.to_owned())
        .ok_or("a separator cannot be empty or hold '.', which replaces it in names")
}

#[derive(Clone, Debug, Default)]
struct SortKeys {
    keys: Vec<SortKey>,
    /// Whether they take the place of the usual ones.
    replace: bool,
}

fn sort_keys(text: &str) -> Result<SortKeys, &'static str> {
    let (added, is_separator) =
        (text.trim().strip_prefix('+'), |letter: char| letter == ',' || letter.is_whitespace());
    let words = added.unwrap_or(text).split(is_separator).filter(|word| !word.is_empty());
    let keys: Vec<_> = words.map(str::parse).collect::<Result<_, _>>()?;
    if keys.is_empty() { Err("it has no key") } else { Ok(SortKeys { keys, replace: added.is_none() }) }
}

fn quantum(text: &str) -> Result<u64, String> {
    Some(input::nanoseconds(text)?).filter(|&time| time > 0).ok_or("it cannot be 0".to_owned())
}

pub fn run(input: &Input, options: &Options) -> Result<(), Failure> {
    let letters: Vec<_> = options.itrace.iter().filter(|_| !options.no_itrace).map(String::as_str).collect();
    let itrace = input::itrace(&letters, Itrace::INJECT_DEFAULT)?;
    let (mut of_samples, mut of_branches) = (options.wanted(false)?, options.wanted(true)?);
    let (recordings, mut report) = (Recordings::new(input)?, None);
    let builds: HashSet<_> = recordings.builds_named(&of_samples.filter.dsos).flatten().collect();
    of_samples.filter.builds.extend(&builds);
    of_branches.filter.builds.extend(&builds);
    let verdict = recordings.for_each(&itrace, |recording| {
        if options.header.print(recording)?.is_break() {
            return input.finish(recording, Default::default());
        }
        // What has only samples cannot be counted.
        let is_sampled = recording.trace().is_some_and(|trace| !trace.has_flow()) && !options.no_itrace;
        let letters = if is_sampled && letters.is_empty() { &[BARE][..] } else { &letters };
        let pass =
            input.options(input::itrace(letters, input::default_letters(recording, Itrace::INJECT_DEFAULT))?);
        // The first recording decides what the rows are.
        let wanted = if is_about_branches(recording, &pass.itrace) { &of_branches } else { &of_samples };
        let report = report.get_or_insert_with(|| Report::new(wanted));
        let outcome = progress::watch(recording, false, || report.add(recording, &pass))?;
        input.finish(recording, outcome)
    })?;
    if let Some(report) = report {
        output::print(&report.text())?;
    }
    verdict
}

/// As perf decides it.
fn is_about_branches(recording: &Recording, itrace: &Itrace) -> bool {
    let is_recorded = recording.perf_data().is_some_and(|data| {
        let mut attrs = data.events().iter().map(|event| &event.attr);
        data.raw_feature(Feature::BRANCH_STACK).is_some()
            && attrs.clone().any(has_branch_profile)
            && !attrs.any(|attr| attr.sample_type.contains(SampleType::STACK_USER))
    });
    is_recorded || (recording.trace().is_some() && itrace.branch_stack.or(itrace.late_branch_stack).is_some())
}

impl Options {
    fn wanted(&self, is_about_branches: bool) -> Result<report::Options, Failure> {
        let SortKeys { keys, replace } = self.sort.clone().unwrap_or_default();
        let has_branch_key = keys.iter().any(|key| SortKey::OF_BRANCHES.contains(key));
        let is_of_samples = replace || self.children || self.call_graph.is_some() || self.inverted;
        let is_of_branches = has_branch_key || (is_about_branches && !is_of_samples);
        let branches = match (self.total_cycles, self.branch_history) {
            (true, _) => Some(BranchView::Cycles),
            (_, true) => Some(BranchView::History),
            _ => (self.branch_stack || (is_of_branches && !self.no_branch_stack))
                .then_some(BranchView::Branches),
        };
        if has_branch_key && matches!(branches, None | Some(BranchView::History)) {
            return Err(Failure::Usage(
                "--sort has a key of branches, and these rows are of samples".to_owned(),
            ));
        }
        let usual =
            branches.map_or(&[SortKey::Comm, SortKey::Dso, SortKey::Sym][..], BranchView::default_keys);
        let mut sort = if replace { Vec::new() } else { usual.to_vec() };
        for key in keys {
            if !sort.contains(&key) {
                sort.push(key);
            }
        }
        let mut call_graph = self.call_graph.or("address".parse().ok().filter(|_| self.branch_history));
        if self.inverted {
            call_graph.get_or_insert_default().callers_first = Some(true);
        }
        Ok(report::Options {
            sort,
            time_quantum: self.time_quantum,
            shows_nanoseconds: self.ns,
            show_nr_samples: self.show_nr_samples,
            show_total_period: self.show_total_period,
            children: (self.children || self.no_children).then_some(self.children),
            call_graph,
            percent_limit: self.percent_limit,
            is_relative: self.percentage,
            filter: self.filter.options()?,
            symbol_filter: self.symbol_filter.clone().or(self.hide_unresolved.then(String::new)),
            field_separator: self.field_separator.clone(),
            hints_at_header: !self.header.is_shown(),
            quiet: self.quiet,
            verbose: self.verbose,
            max_stack: self.max_stack,
            no_inline: self.no_inline,
            full_source_path: self.full_source_path,
            no_itrace: self.no_itrace,
            branches,
        })
    }
}
