//! What a report shows.

use std::str::FromStr;

use super::branches::BranchView;
use super::graph::{CallGraph, Shape};
use crate::FilterOptions;

/// What a report shows.
#[derive(Clone, Debug)]
pub struct Options {
    /// What tells one row from another.
    pub sort: Vec<SortKey>,
    /// The length of the slices of [`SortKey::Time`], in nanoseconds.
    pub time_quantum: u64,
    /// Show their times in nanoseconds.
    pub shows_nanoseconds: bool,
    /// Show counts beside the percentages.
    pub show_nr_samples: bool,
    /// Show the sums of the samples' periods.
    pub show_total_period: bool,
    /// Show each row with all that it calls. By default, only samples with callchains are shown so.
    pub children: Option<bool>,
    /// What is drawn under each row. By default, only samples with callchains get a graph.
    pub call_graph: Option<CallGraph>,
    /// Leave out the rows under this percentage.
    pub percent_limit: Option<f64>,
    /// Percentages are of the rows that the filters keep, not of all that ran at the chosen times and CPUs.
    pub is_relative: bool,
    /// What gets a row.
    pub filter: FilterOptions,
    /// Only functions whose name holds this get one.
    pub symbol_filter: Option<String>,
    /// What stands between the columns in place of spaces.
    pub field_separator: Option<String>,
    /// Say how to see the recording's header.
    pub hints_at_header: bool,
    /// Print only the rows.
    pub quiet: bool,
    /// Show addresses and whole paths.
    pub verbose: bool,
    /// The most frames of a callchain.
    pub max_stack: usize,
    /// Give no rows to inlined functions in callchains.
    pub no_inline: bool,
    /// Show the folders of source files.
    pub full_source_path: bool,
    /// Leave the trace undecoded.
    pub no_itrace: bool,
    /// Report the samples' branch stacks.
    pub branches: Option<BranchView>,
}

impl Options {
    /// The graph of a table, which `has_callchains` if it is of such samples.
    pub(super) fn graph(&self, has_callchains: bool) -> Option<CallGraph> {
        self.call_graph.or(has_callchains.then(CallGraph::default)).filter(|graph| graph.shape != Shape::None)
    }

    /// A binary whose symbols are not needed is not missed.
    pub(super) fn needs_symbols(&self, has_graph: bool) -> bool {
        has_graph
            || self.sorts_by(SortKey::OF_CODE)
            || self.symbol_filter.is_some()
            || !self.filter.symbols.is_empty()
    }

    /// Whether rows or graphs tell the lines of a function apart.
    pub(super) fn shows_lines(&self) -> bool {
        self.sorts_by(&[SortKey::Srcline, SortKey::Block])
            || self.call_graph.is_some_and(|graph| graph.shows_lines)
    }

    /// Whether rows or filters go by the ids of threads.
    pub(super) fn tells_threads_apart(&self) -> bool {
        self.sorts_by(&[SortKey::Pid, SortKey::Tgid])
            || !(self.filter.pid.is_empty() && self.filter.tid.is_empty())
    }

    /// Whether any of `keys` is sorted by.
    pub(super) fn sorts_by(&self, keys: &[SortKey]) -> bool {
        self.sort.iter().any(|key| keys.contains(key))
    }
}

/// A column that tells rows apart. It is parsed from perf's name for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum SortKey {
    Comm,
    /// As in perf, it is the thread's id.
    Pid,
    /// The process.
    Tgid,
    Cpu,
    Time,
    /// It has no column. Rows are ordered by the keys before it, and then by their percentages.
    Overhead,
    Dso,
    Sym,
    Srcfile,
    Srcline,
    DsoFrom,
    DsoTo,
    SymFrom,
    SymTo,
    Mispredict,
    /// Those since the branch before.
    Cycles,
    /// The first and last line of a block of [`BranchView::Cycles`]. It has no name.
    Block,
}

impl SortKey {
    /// Those that need a binary's symbols or lines.
    pub(super) const OF_CODE: &[Self] =
        &[Self::Sym, Self::Srcfile, Self::Srcline, Self::SymFrom, Self::SymTo, Self::Block];
    /// Those that only a branch has a value for.
    pub const OF_BRANCHES: &[Self] =
        &[Self::DsoFrom, Self::DsoTo, Self::SymFrom, Self::SymTo, Self::Mispredict, Self::Cycles];
}

impl FromStr for SortKey {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Ok(match &*name.to_ascii_lowercase() {
            "comm" => Self::Comm,
            "pid" | "tid" => Self::Pid,
            "tgid" => Self::Tgid,
            "time" => Self::Time,
            "overhead" => Self::Overhead,
            "cpu" => Self::Cpu,
            "dso" => Self::Dso,
            "sym" | "symbol" => Self::Sym,
            "srcfile" => Self::Srcfile,
            "srcline" => Self::Srcline,
            "dso_from" => Self::DsoFrom,
            "dso_to" => Self::DsoTo,
            "symbol_from" | "sym_from" => Self::SymFrom,
            "symbol_to" | "sym_to" => Self::SymTo,
            "mispredict" => Self::Mispredict,
            "cycles" => Self::Cycles,
            _ => {
                return Err(
                    "keys other than overhead, comm, tid, pid, tgid, cpu, time, dso, sym, srcfile, srcline, dso_from, dso_to, \
                     symbol_from, symbol_to, mispredict and cycles are not implemented",
                );
            }
        })
    }
}
