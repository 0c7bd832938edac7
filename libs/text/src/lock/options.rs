//! What the tables of locks show.

use super::{Column, LockTypes};

/// What is printed.
#[derive(Clone, Debug)]
pub struct Options {
    /// Which of perf's reports it is.
    pub report: Report,
    /// One row for each thread.
    pub threads: bool,
    /// The column to sort by, if not the report's usual one.
    pub key: Option<Column>,
    /// The columns, if not the report's usual ones.
    pub columns: Vec<Column>,
    /// The most rows.
    pub entries: Option<usize>,
    /// Add each caller's stack, and count the broken sequences even if there are none.
    pub verbose: bool,
    /// Print only the rows.
    pub quiet: bool,
}

/// A command of `perf lock`.
#[derive(Clone, Debug)]
pub enum Report {
    /// How often each lock was taken and waited for.
    Acquisitions {
        /// Add up the rows that have one name.
        combine_locks: bool,
    },
    /// The threads and the locks that the events name.
    Info {
        /// List the locks. If neither they nor the threads are asked for, both are listed.
        map: bool,
    },
    /// The waits for locks. A pass with the `--itrace` letter `G` takes their callers from the trace.
    Contention(Contention),
}

/// Which waits count, and how they are grouped. An empty list allows all.
#[derive(Clone, Debug)]
pub struct Contention {
    /// One row for each lock.
    pub lock_addr: bool,
    /// Print CSV with this separator.
    pub field_separator: Option<String>,
    /// The most frames of a callchain to look at.
    pub max_stack: usize,
    /// How many frames to pass over before looking for the caller.
    pub stack_skip: usize,
    /// Types of lock.
    pub type_filter: Vec<LockTypes>,
    /// Lists of locks, by address or kernel symbol.
    pub lock_filter: Vec<String>,
    /// Lists of names, one of which must be part of a kernel function's in the callchain.
    pub callstack_filter: Vec<String>,
}

/// The items of a list, which commas or spaces separate.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', ' ']).filter(|item| !item.is_empty())
}
