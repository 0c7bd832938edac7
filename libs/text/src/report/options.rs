//! What a report shows.

use std::str::FromStr;

/// What a report shows.
#[derive(Clone, Debug)]
pub struct Options {
    /// What tells one row from another.
    pub sort: Vec<SortKey>,
    /// Show counts beside the percentages.
    pub show_nr_samples: bool,
    /// Show each row with all that it calls. By default, only samples with callchains are shown so.
    pub children: Option<bool>,
    /// Show addresses and whole paths.
    pub verbose: bool,
    /// The most frames of a sample's callchain.
    pub max_stack: usize,
    /// Give no rows to inlined functions in callchains.
    pub no_inline: bool,
    /// Show the folders of source files.
    pub full_source_path: bool,
    /// Leave the trace undecoded.
    pub no_itrace: bool,
}

impl Options {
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
    Cpu,
    Dso,
    Sym,
    Srcfile,
    Srcline,
}

impl SortKey {
    /// Those that need a binary's symbols or lines.
    pub(super) const OF_CODE: &[Self] = &[Self::Sym, Self::Srcfile, Self::Srcline];
}

impl FromStr for SortKey {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Ok(match &*name.to_ascii_lowercase() {
            "comm" => Self::Comm,
            "pid" => Self::Pid,
            "cpu" => Self::Cpu,
            "dso" => Self::Dso,
            "sym" | "symbol" => Self::Sym,
            "srcfile" => Self::Srcfile,
            "srcline" => Self::Srcline,
            _ => {
                return Err(
                    "keys other than comm, pid, cpu, dso, sym, srcfile and srcline are not implemented",
                );
            }
        })
    }
}
