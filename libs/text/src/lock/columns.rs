//! The columns of numbers, by which rows are also sorted.

use super::ledger::Row;

const UNITS: [(f32, &str); 5] = [(3.6e12, "h "), (6e10, "m "), (1e9, "s "), (1e6, "ms"), (1e3, "us")];

/// A column of numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Column {
    Acquired,
    Contended,
    AvgWait,
    WaitTotal,
    WaitMax,
    WaitMin,
}

impl Column {
    /// Each with perf's name for it.
    pub const NAMED: [(&str, Self); 6] = [
        ("acquired", Self::Acquired),
        ("contended", Self::Contended),
        ("avg_wait", Self::AvgWait),
        ("wait_total", Self::WaitTotal),
        ("wait_max", Self::WaitMax),
        ("wait_min", Self::WaitMin),
    ];

    pub(super) fn heading(self) -> &'static str {
        match self {
            Self::Acquired => "acquired",
            Self::Contended => "contended",
            Self::AvgWait => "avg wait",
            Self::WaitTotal => "total wait",
            Self::WaitMax => "max wait",
            Self::WaitMin => "min wait",
        }
    }

    pub(super) fn value(self, row: &Row) -> u64 {
        match self {
            Self::Acquired => row.acquired,
            Self::Contended => row.contended,
            Self::AvgWait => row.mean_wait,
            Self::WaitTotal => row.total_wait,
            Self::WaitMax => row.longest_wait,
            Self::WaitMin => row.shortest_wait.unwrap_or(0),
        }
    }

    pub(super) fn width(self) -> usize {
        if self.is_time() { 12 } else { 10 }
    }

    /// Its value for people.
    pub(super) fn cell(self, row: &Row) -> String {
        if self.is_time() { duration(self.value(row)) } else { self.value(row).to_string() }
    }

    fn is_time(self) -> bool {
        !matches!(self, Self::Acquired | Self::Contended)
    }
}

/// Single precision decides the last digit as it does in perf.
fn duration(nanoseconds: u64) -> String {
    match UNITS.into_iter().find(|&(size, _)| nanoseconds as f32 >= size) {
        Some((size, unit)) => format!("{:.2} {unit}", nanoseconds as f32 / size),
        None => format!("{nanoseconds} ns"),
    }
}
