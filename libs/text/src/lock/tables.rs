//! The text of the three reports, in perf's columns.

use std::cmp::Reverse;
use std::collections::HashMap;

use rperf::machine::{Machine, Moment};

use super::callers::{Frame, with_offset};
use super::columns::Column;
use super::ledger::{Ledger, Row};
use super::lock_type::LockType;
use super::options::{Contention, Options};
use super::tally::Grouping;
use crate::kernel::kernel_symbol;
use crate::text::Text;

const NAME_WIDTH: usize = 20;
/// In the order of [`Step`](super::ledger::Step).
const STEPS: [&str; 4] = ["acquire", "acquired", "contended", "release"];

pub struct Tables<'a> {
    machine: &'a Machine,
    options: &'a Options,
    grouping: Grouping,
    ledger: Ledger,
    rows: Vec<Row>,
    pub text: Text,
}

impl<'a> Tables<'a> {
    pub fn new(machine: &'a Machine, options: &'a Options, grouping: Grouping, mut ledger: Ledger) -> Self {
        let mut rows = ledger.drain_rows();
        for row in rows.iter_mut().filter(|_| grouping == Grouping::Thread) {
            row.name = comm(machine, row.key as i32);
        }
        Self { machine, options, grouping, ledger, rows, text: Text::default() }
    }

    pub fn info(&mut self, threads: bool, map: bool) {
        if threads || !map {
            writeln!(self.text, " Thread ID: comm");
            for &tid in &self.ledger.threads {
                writeln!(self.text, "{tid:10}: {}", comm(self.machine, tid));
            }
        }
        if map || !threads {
            writeln!(
                self.text.put(if threads == map { "\n" } else { "" }),
                "Address of instance: name of class"
            );
            self.rows.sort_by(|one, other| (&one.name, one.key).cmp(&(&other.name, other.key)));
            for row in &self.rows {
                writeln!(self.text.put(" ").c_hex(row.key), ": {}", row.name);
            }
        }
    }

    pub fn report(&mut self, combine_locks: bool) {
        use Column::*;
        if combine_locks {
            self.combine_by_name();
        }
        let columns = self.sort(Acquired, &[Acquired, Contended, AvgWait, WaitTotal, WaitMax, WaitMin]);
        if !self.options.quiet {
            cells(self.text.right("Name", NAME_WIDTH).put(" "), &columns, None, None).put("\n\n");
        }
        let mut left = self.options.entries.unwrap_or(usize::MAX);
        // As in perf, the rows after the last that is printed do not count for the broken sequences.
        let mut seen = 0;
        for row in self.rows.iter() {
            if left == 0 {
                break;
            }
            seen += 1;
            if row.acquired > 0 {
                let cut = (row.name.len() >= NAME_WIDTH)
                    .then(|| format!("{}...", &row.name[..row.name.floor_char_boundary(NAME_WIDTH - 4)]));
                self.text.right(cut.as_ref().unwrap_or(&row.name), NAME_WIDTH).put(" ");
                cells(&mut self.text, &columns, Some(row), None).put("\n");
                left -= 1;
            }
        }
        self.rows.truncate(seen);
        self.broken_sequences(None);
    }

    pub fn contention(&mut self, options: &Contention) {
        use Column::*;
        let columns = self.sort(WaitTotal, &[Contended, WaitTotal, WaitMax, AvgWait]);
        let separator = options.field_separator.as_deref();
        let shows_stacks = self.options.verbose && self.grouping == Grouping::Caller;
        let (headings, width): (&[_], _) = match self.grouping {
            Grouping::Caller if shows_stacks => (&["type", "caller", "stacktrace"], 10),
            Grouping::Caller => (&["type", "caller"], 10),
            Grouping::Thread => (&["pid", "comm"], 10),
            Grouping::Lock => (&["address", "symbol", "type"], 16),
        };
        let text = &mut self.text;
        match separator {
            _ if self.options.quiet => {}
            Some(it) => writeln!(
                cells(text.put("# output: "), &columns, None, separator),
                "{}",
                headings.join(&format!("{it} "))
            ),
            None => {
                writeln!(cells(text, &columns, None, None), "  {:>width$}   {}\n", headings[0], headings[1])
            }
        }
        let waited = self.rows.iter().filter(|row| row.total_wait > 0);
        for row @ Row { key, name, .. } in waited.take(self.options.entries.unwrap_or(usize::MAX)) {
            let (LockType { name: lock, access, .. }, tid) = (LockType::of(row.flags), *key as i32);
            let frames = row.stack.iter().filter(|_| shows_stacks).map(|&Frame { address, site, .. }| {
                let symbol = kernel_symbol(self.machine, site);
                (address, symbol.map(|symbol| with_offset(symbol, address)).unwrap_or_default())
            });
            cells(text, &columns, Some(row), separator);
            match (self.grouping, separator) {
                (Grouping::Caller, Some(it)) => write!(text, "{access}{}", field(it, name)),
                (Grouping::Caller, None) => write!(text, "  {access:>width$}   {name}"),
                (Grouping::Thread, Some(it)) => write!(text, "{tid}{}", field(it, name)),
                (Grouping::Thread, None) => write!(text, "  {tid:width$}   {name}"),
                (Grouping::Lock, Some(it)) => write!(text, "{key:x}{}{it} {lock}", field(it, name)),
                (Grouping::Lock, None) => write!(text, "  {key:0width$x}   {name} ({lock})"),
            }
            match separator {
                Some(it) if shows_stacks && !row.stack.is_empty() => {
                    let frames: Vec<_> =
                        frames.map(|(address, place)| format!("{address:#x} {place}")).collect();
                    write!(text, "{}", field(it, &frames.join(": ")));
                }
                _ => frames.for_each(|(address, place)| write!(text, "\n\t\t\t{address:#x}  {place}")),
            }
            text.put("\n");
        }
        self.broken_sequences(separator);
    }

    /// Sorts the rows, and tells which columns to print.
    fn sort(&mut self, usual_key: Column, usual_columns: &[Column]) -> Vec<Column> {
        let (key, asked) = (self.options.key.unwrap_or(usual_key), &self.options.columns);
        self.rows.sort_by_key(|row| Reverse(key.value(row)));
        let mut columns = Vec::new();
        for &column in if asked.is_empty() { usual_columns } else { asked }.iter().chain([&key]) {
            if !columns.contains(&column) {
                columns.push(column);
            }
        }
        columns
    }

    fn combine_by_name(&mut self) {
        let mut places = HashMap::new();
        for row in std::mem::take(&mut self.rows) {
            let place = *places.entry(row.name.clone()).or_insert(self.rows.len());
            match self.rows.get_mut(place) {
                Some(first) => first.absorb(&row),
                None => self.rows.push(row),
            }
        }
    }

    fn broken_sequences(&mut self, separator: Option<&str>) {
        let (total, bad) = (self.rows.len(), self.rows.iter().filter(|row| row.is_broken).count());
        let (text, breaks) = (&mut self.text, STEPS.into_iter().zip(self.ledger.breaks));
        if self.options.quiet || total == 0 || (self.ledger.breaks == [0; 4] && !self.options.verbose) {
            return;
        }
        if let Some(it) = separator {
            // perf counts the broken rows twice here.
            write!(text, "# debug: total={}{it} bad={bad}", total + bad);
            breaks.for_each(|(step, count)| write!(text, "{it} bad_{step}={count}"));
            text.put("\n");
        } else {
            writeln!(text, "\n=== output for debug ===\n\nbad: {bad}, total: {total}");
            writeln!(text, "bad rate: {:.2} %", bad as f64 / total as f64 * 100.0);
            writeln!(text, "histogram of events caused bad sequence");
            breaks.for_each(|(step, count)| writeln!(text, " {step:>10}: {count}"));
        }
    }
}

/// The numbers of a row, or without one their headings.
fn cells<'t>(
    text: &'t mut Text,
    columns: &[Column],
    row: Option<&Row>,
    separator: Option<&str>,
) -> &'t mut Text {
    for column in columns {
        match (row, separator) {
            (Some(row), Some(it)) => text.unsigned(column.value(row), 0).put(it),
            (None, Some(it)) => text.put(column.heading()).put(it),
            (Some(row), None) => text.right(column.cell(row), column.width()),
            (None, None) => text.right(column.heading(), column.width()),
        };
        text.put(" ");
    }
    text
}

/// A separator and a name. Quotes take the place of perf's space, as CSV allows nothing before them.
fn field(separator: &str, name: &str) -> String {
    match name.contains(separator) {
        true => format!("{separator}\"{}\"", name.replace('"', "\"\"")),
        false => format!("{separator} {name}"),
    }
}

/// The last name of the last thread with this tid.
fn comm(machine: &Machine, tid: i32) -> String {
    machine
        .thread(tid, Moment::END)
        .map_or("Unknown", |thread| machine.comm(thread, Moment::END).0)
        .to_owned()
}
