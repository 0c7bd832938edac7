//! The rows of one event.

use std::cmp::Reverse;
use std::sync::Arc;

use rperf::Recording;
use rperf::flow::ThreadId;
use rperf::machine::{Machine, Moment};
use rustc_hash::FxHashMap;

use super::binaries::{Binaries, Binary};
use super::branches::End;
use super::graph::{CallGraph, Stacks};
use super::location::{Function, Location};
use super::options::{Options, SortKey};
use super::text;
use crate::filter::Filter;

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

    pub fn add(&mut self, more: Self) {
        self.samples = self.samples.saturating_add(more.samples);
        self.events = self.events.saturating_add(more.events);
    }
}

/// Who ran and when, beside the thread's name.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Origin {
    pub thread: Option<ThreadId>,
    pub cpu: Option<i32>,
    /// The start of its slice.
    pub time: u64,
    /// If it is a branch or a block that ran.
    pub end: Option<End>,
}

/// A row's value for one sort key.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cell {
    Text(String),
    Time(u64),
    Binary(Arc<Binary>),
    /// Two binaries' functions of one name are two rows.
    Function(Function, Arc<Binary>),
    /// A text, with the binary and the offsets that tell it from the same text for other code.
    Code(String, Arc<Binary>, [u64; 2]),
}

pub struct Row {
    pub number: usize,
    /// The first location that fell in it.
    pub location: Location,
    pub own: Weight,
    /// The events in it and in all that it calls.
    pub with_children: u64,
    /// The number of the last stack that was added to those.
    last_stack: u64,
}

/// What decides the rows of every table.
#[derive(Clone, Copy)]
pub struct Rules<'a> {
    pub recording: &'a Recording,
    pub machine: &'a Machine,
    pub options: &'a Options,
    pub filter: &'a Filter<'a>,
    pub binaries: &'a Binaries<'a>,
}

impl Rules<'_> {
    /// Tells the library the times and CPUs. The threads that get no rows still count for the percentages.
    pub fn narrow(self, filter: &mut rperf::Filter) {
        self.filter.narrow(filter);
        (filter.pids, filter.tids, filter.comms) = Default::default();
    }

    fn keep(self, comm: &str, origin: Origin, location: &Location) -> bool {
        let thread = origin.thread.map(|thread| self.machine.thread_info(thread));
        let (pid, tid) = thread.map_or((-1, -1), |thread| (thread.pid(), thread.tid()));
        let (image, name) = (location.image.map(|image| self.machine.image(image)), location.name());
        self.filter.keeps_thread(comm, pid, tid)
            && self.filter.keeps_code(image, name, location.address)
            && self
                .options
                .symbol_filter
                .as_ref()
                .is_none_or(|part| name.is_some_and(|name| name.contains(part)))
    }

    fn cell(self, key: SortKey, comm: &str, origin: Origin, location: &Location) -> Cell {
        let Self { machine, options, binaries, .. } = self;
        let numbered = |id: i32, thread: Option<ThreadId>| {
            Cell::Text(format!(
                "{id:7}:{}",
                thread.map_or(comm, |thread| machine.comm(thread, Moment::END).0)
            ))
        };
        let thread = origin.thread.map(|thread| machine.thread_info(thread));
        let end = || origin.end.map_or(location.clone(), |end| Location::at(self, end.frame, false));
        match (key, &location.function) {
            (SortKey::Comm, _) => Cell::Text(comm.into()),
            (SortKey::Pid, _) => numbered(thread.map_or(-1, |thread| thread.tid()), origin.thread),
            (SortKey::Tgid, _) => {
                let pid = thread.map_or(-1, |thread| thread.pid());
                numbered(pid, machine.thread(pid, Moment::END))
            }
            (SortKey::Cpu, _) => Cell::Text(origin.cpu.map_or("-001".into(), |cpu| format!("{cpu:03}"))),
            (SortKey::Time, _) => Cell::Time(origin.time),
            (SortKey::Overhead, _) => Cell::Text(String::new()),
            (SortKey::Dso | SortKey::DsoFrom, _) => Cell::Binary(binaries.of(location.image)),
            (SortKey::Sym | SortKey::SymFrom, function) => {
                Cell::Function(function.clone(), binaries.of(location.image))
            }
            (SortKey::Srcfile, _) => Cell::Text(location.source_file.clone()),
            (SortKey::Srcline, _) => Cell::Text(location.line.clone()),
            (SortKey::DsoTo, _) => Cell::Binary(binaries.of(end().image)),
            (SortKey::SymTo, _) => {
                let target = end();
                let start = if let Function::Named { start, .. } = target.function { start.0 } else { 0 };
                Cell::Code(
                    text::symbol(&target.function, &target, options),
                    binaries.of(target.image),
                    [start; 2],
                )
            }
            (SortKey::Mispredict, _) => {
                let is_wrong = origin.end.and_then(|end| end.is_mispredicted);
                Cell::Text(is_wrong.map_or("N/A", |is_wrong| if is_wrong { "Y" } else { "N" }).into())
            }
            (SortKey::Cycles, _) => {
                let end = origin.end.filter(|end| end.cycles > 0);
                Cell::Text(end.map_or("-".into(), |end| end.cycles.to_string()))
            }
            (SortKey::Block, _) => {
                let (first, last) = (location, end());
                let range = format!("[{} -> {}]", first.line, last.line);
                Cell::Code(range, binaries.of(first.image), [first.shown_address, last.shown_address])
            }
        }
    }
}

/// They outlast each recording, so nothing in them may be looked up in a machine.
#[derive(Default)]
pub struct Tables(pub Vec<Table>);

impl Tables {
    /// The index of each of a recording's `empty` tables: that of its like from an earlier recording, or a new one.
    pub fn join(&mut self, empty: impl IntoIterator<Item = Table>) -> Vec<usize> {
        let (mut indices, form) =
            (Vec::new(), |it: &Table| (it.is_exact, it.shows_children, it.stacks.is_some()));
        for table in empty {
            let is_like = |known: &Table| known.event == table.event && form(known) == form(&table);
            let like = (0..self.0.len()).find(|index| is_like(&self.0[*index]) && !indices.contains(index));
            indices.push(like.unwrap_or(self.0.len()));
            self.0.extend(like.is_none().then_some(table));
        }
        indices
    }

    pub fn samples(&self) -> u64 {
        self.0.iter().fold(0, |sum, table| sum.saturating_add(table.total.samples))
    }
}

pub struct Table {
    pub event: String,
    /// Whether its events were counted, not sampled.
    pub is_exact: bool,
    pub shows_children: bool,
    /// If its rows get call graphs.
    pub stacks: Option<Stacks>,
    /// With what the filters leave out.
    pub total: Weight,
    /// If its rows count the parts of branch stacks, how many samples had those.
    pub branch_stacks: Option<u64>,
    rows: Vec<Row>,
    added_stacks: u64,
    numbers: FxHashMap<Vec<Cell>, usize>,
}

impl Table {
    pub fn new(event: &str, is_exact: bool, shows_children: bool, graph: Option<CallGraph>) -> Self {
        let (total, rows, added_stacks, numbers) = Default::default();
        let stacks = graph.map(|graph| Stacks::new(graph, shows_children));
        Self {
            event: event.into(),
            is_exact,
            shows_children,
            stacks,
            total,
            branch_stacks: None,
            rows,
            added_stacks,
            numbers,
        }
    }

    /// The number of the row for a location in a thread named `comm`, unless a filter hides it. Numbers rise from 0.
    pub fn row(
        &mut self,
        rules: Rules<'_>,
        comm: &str,
        origin: Origin,
        location: &Location,
    ) -> Option<usize> {
        rules.keep(comm, origin, location).then(|| {
            let cells = rules.options.sort.iter().map(|&key| rules.cell(key, comm, origin, location));
            *self.numbers.entry(cells.collect()).or_insert_with(|| {
                let (number, location) = (self.rows.len(), location.clone());
                self.rows.push(Row {
                    number,
                    location,
                    own: Weight::default(),
                    with_children: 0,
                    last_stack: 0,
                });
                number
            })
        })
    }

    pub fn add_own(&mut self, row: Option<usize>, weight: Weight) {
        row.into_iter().for_each(|row| self.rows[row].own.add(weight));
        self.total.add(weight);
    }

    /// The caller sees to it that no event is added to one row twice, as in a recursion.
    pub fn add_with_children(&mut self, row: usize, events: u64) {
        let sum = &mut self.rows[row].with_children;
        *sum = sum.saturating_add(events);
    }

    /// Adds events to the rows of a stack, once to each.
    pub fn add_stack(&mut self, rows: impl Iterator<Item = usize>, events: u64) {
        self.added_stacks += 1;
        for row in rows {
            if std::mem::replace(&mut self.rows[row].last_stack, self.added_stacks) != self.added_stacks {
                self.add_with_children(row, events);
            }
        }
    }

    /// Whether the frames of its callchains come with their inlined functions.
    pub fn shows_inlined(&self, rules: Rules<'_>) -> bool {
        !rules.options.no_inline && !self.is_exact
    }

    /// What the filters keep.
    pub fn kept(&self) -> Weight {
        let mut sum = Weight::default();
        self.rows.iter().for_each(|row| sum.add(row.own));
        sum
    }

    /// The events that a row's first percentage stands for.
    pub fn events(&self, row: &Row) -> u64 {
        if self.shows_children { row.with_children } else { row.own.events }
    }

    /// Of those with the same `leading` cells, the heaviest come first, and of those a caller before what it calls.
    pub fn sorted(&self, leading: usize) -> Vec<(&[Cell], &Row)> {
        let mut rows: Vec<_> =
            self.numbers.iter().map(|(cells, &row)| (&cells[..], &self.rows[row])).collect();
        rows.retain(|(_, row)| row.own.samples > 0 || (self.shows_children && row.with_children > 0));
        let depths =
            self.stacks.as_ref().filter(|_| self.shows_children).map(Stacks::depths).unwrap_or_default();
        rows.sort_by_key(|&(cells, row)| {
            (&cells[..leading], Reverse(self.events(row)), row.own.events, depths.get(row.number), cells)
        });
        rows
    }
}
