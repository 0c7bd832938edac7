//! The rows of one event.

use std::cmp::Reverse;

use rperf::flow::ThreadId;
use rperf::machine::{Machine, Moment};
use rustc_hash::FxHashMap;

use super::location::{Function, Location};
use super::options::{Options, SortKey};

#[derive(Clone, Copy, Default)]
pub struct Weight {
    pub samples: u64,
    /// The sum of their periods.
    pub events: u64,
}

impl Weight {
    pub fn exactly(count: u64) -> Self {
        Self { samples: count, events: count }
    }

    fn add(&mut self, more: Self) {
        self.samples = self.samples.saturating_add(more.samples);
        self.events = self.events.saturating_add(more.events);
    }
}

/// Who ran, beside the thread's name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Origin {
    pub thread: Option<ThreadId>,
    pub cpu: Option<i32>,
}

/// A row's value for one sort key.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cell {
    Text(String),
    /// With the name of its file: two libraries' functions of one name are two rows.
    Function(Function, String),
}

pub struct Row {
    /// The first location that fell in it.
    pub location: Location,
    pub own: Weight,
    /// The events in it and in all that it calls.
    pub with_children: u64,
}

pub struct Table {
    pub event: String,
    /// Whether its events were counted, not sampled.
    pub is_exact: bool,
    pub shows_children: bool,
    pub total: Weight,
    rows: Vec<Row>,
    numbers: FxHashMap<Vec<Cell>, usize>,
}

impl Table {
    pub fn new(event: &str, is_exact: bool, shows_children: bool) -> Self {
        let (total, rows, numbers) = Default::default();
        Self { event: event.into(), is_exact, shows_children, total, rows, numbers }
    }

    /// The number of the row for a location in a thread named `comm`. Numbers rise from 0.
    pub fn row(
        &mut self,
        machine: &Machine,
        options: &Options,
        comm: &str,
        origin: Origin,
        location: &Location,
    ) -> usize {
        let cells = options.sort.iter().map(|key| match (key, &location.function) {
            (SortKey::Comm, _) => Cell::Text(comm.into()),
            (SortKey::Pid, _) => Cell::Text(match origin.thread {
                Some(it) => {
                    format!("{:7}:{}", machine.thread_info(it).tid(), machine.comm(it, Moment::END).0)
                }
                None => format!("{:7}:{comm}", -1),
            }),
            (SortKey::Cpu, _) => Cell::Text(origin.cpu.map_or("-001".into(), |cpu| format!("{cpu:03}"))),
            (SortKey::Dso, _) => Cell::Text(location.file(machine, options)),
            (SortKey::Sym, bare @ Function::Bare(_)) => Cell::Function(bare.clone(), String::new()),
            (SortKey::Sym, function) => Cell::Function(function.clone(), location.file(machine, options)),
            (SortKey::Srcfile, _) => Cell::Text(location.source_file.clone()),
            (SortKey::Srcline, _) => Cell::Text(location.line.clone()),
        });
        *self.numbers.entry(cells.collect()).or_insert_with(|| {
            self.rows.push(Row { location: location.clone(), own: Weight::default(), with_children: 0 });
            self.rows.len() - 1
        })
    }

    pub fn add_own(&mut self, row: usize, weight: Weight) {
        self.rows[row].own.add(weight);
        self.total.add(weight);
    }

    /// The caller sees to it that no event is added to one row twice, as in a recursion.
    pub fn add_with_children(&mut self, row: usize, events: u64) {
        let sum = &mut self.rows[row].with_children;
        *sum = sum.saturating_add(events);
    }

    /// The heaviest come first, and of those a caller before what it calls.
    pub fn sorted(&self) -> Vec<(&[Cell], &Row)> {
        let mut rows: Vec<_> =
            self.numbers.iter().map(|(cells, &row)| (&cells[..], &self.rows[row])).collect();
        rows.retain(|(_, row)| row.own.samples > 0 || row.with_children > 0);
        rows.sort_by_key(|&(cells, row)| match self.shows_children {
            true => (Reverse(row.with_children), row.own.events, cells),
            false => (Reverse(row.own.events), 0, cells),
        });
        rows
    }
}
