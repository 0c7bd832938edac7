//! A table in perf's layout.

use rperf::machine::CpuMode;

use super::binaries;
use super::branches::BranchView;
use super::location::{Function, Location};
use super::options::{Options, SortKey};
use super::table::{Cell, Row, Table};
use crate::FilterOptions;
use crate::text::{Text, printable};

struct Column {
    title: &'static str,
    width: usize,
    is_number: bool,
    /// perf leaves these unpadded at the end of a line.
    is_ragged: bool,
    texts: Vec<String>,
}

pub fn write(text: &mut Text, table: Table, options: &Options) {
    let total = if options.is_relative { table.kept() } else { table.total };
    let leading = options.sort.iter().position(|&key| key == SortKey::Overhead).unwrap_or(0);
    let mut rows = table.sorted(leading);
    let mut columns = columns(&table, &rows, total.events, options);
    // Like perf's, the columns have room for the rows under the limit too.
    let least = options.percent_limit.unwrap_or(0.0) * total.events as f64;
    let is_shown: Vec<_> = rows.iter().map(|(_, row)| 100.0 * table.events(row) as f64 >= least).collect();
    retain(&mut rows, &is_shown);
    columns.iter_mut().for_each(|column| retain(&mut column.texts, &is_shown));

    let line = |text: &mut Text, cell: &dyn Fn(&Column) -> String, is_heading: bool| {
        for (index, column) in columns.iter().enumerate() {
            let (cell, width) = (cell(column), column.width);
            let lead = if is_heading && index == 0 { "# " } else { "  " };
            match &options.field_separator {
                Some(separator) => {
                    let lead = if index > 0 { separator } else { lead.trim_start() };
                    text.put(lead).put(cell.trim().replace(separator, "."))
                }
                None if column.is_number => text.put(lead).right(cell, width),
                None if column.is_ragged && index + 1 == columns.len() && !is_heading => {
                    text.put(lead).put(cell)
                }
                None => text.put(lead).put(&cell).spaces(width.saturating_sub(cell.len())),
            };
        }
        text.put("\n");
    };
    if !options.quiet {
        let (name, kind) =
            (printable(table.event.as_bytes()), if table.is_exact { "exact" } else { "approx." });
        writeln!(
            text,
            "# Samples: {} of event '{name}'",
            rounded(table.branch_stacks.unwrap_or(total.samples))
        );
        writeln!(text, "# Event count ({kind}): {}\n#", total.events);
        line(text, &|column| column.title.into(), true);
        if options.field_separator.is_none() {
            line(text, &|column| ".".repeat(column.width), true);
            text.put("#\n");
        }
    }
    let weighed: Vec<_> = rows.iter().map(|(_, row)| (row.number, table.events(row))).collect();
    let graphs = table.stacks.as_ref().map(|stacks| stacks.draw(&weighed, total.events, options));
    for row in 0..rows.len() {
        line(text, &|column| column.texts[row].clone(), false);
        text.put(graphs.as_ref().map_or(&[][..], |graphs| &graphs[row]));
    }
    text.put("\n\n");
}

fn retain<T>(items: &mut Vec<T>, is_kept: &[bool]) {
    let mut is_kept = is_kept.iter();
    items.retain(|_| is_kept.next() == Some(&true));
}

/// The keys that a filter leaves one value, with perf's word for each. They get a line in place of a column.
pub fn single_values(options: &Options) -> impl Iterator<Item = (SortKey, &str, &str)> {
    let FilterOptions { comms, dsos, symbols, .. } = &options.filter;
    let lists =
        [(SortKey::Comm, "comm", comms), (SortKey::Dso, "dso", dsos), (SortKey::Sym, "symbol", symbols)];
    let single = move |key| lists.into_iter().find(|&(known, _, list)| known == key && list.len() == 1);
    options.sort.iter().filter_map(move |&key| single(key)).map(|(key, word, list)| (key, word, &*list[0]))
}

fn columns(table: &Table, rows: &[(&[Cell], &Row)], total: u64, options: &Options) -> Vec<Column> {
    let column = |title: &'static str, least_width: usize, key, text: &dyn Fn(&[Cell], &Row) -> String| {
        let texts: Vec<_> = rows.iter().map(|(cells, row)| text(cells, row)).collect();
        let width = texts.iter().map(String::len).fold(least_width.max(title.len()), usize::max);
        let is_ragged = matches!(key, Some(SortKey::Sym | SortKey::Srcfile | SortKey::Srcline));
        Column { title, width, is_number: key.is_none(), is_ragged, texts }
    };
    let share = |events: u64| format!("{:.2}%", 100.0 * events as f64 / total.max(1) as f64);
    let (children, counts) = (table.shows_children, options.show_nr_samples);
    let cycles = options.branches == Some(BranchView::Cycles);
    let overhead = if cycles { "Sampled Cycles%" } else { "Overhead" };
    let numbers = [
        (children, "Children", 8, &(|row: &Row| share(row.with_children)) as &dyn Fn(&Row) -> String),
        (true, if children { "Self" } else { overhead }, 8, &|row| share(row.own.events)),
        (cycles, "Sampled Cycles", 0, &|row| row.own.events.to_string()),
        (cycles, "Avg Cycles", 0, &|row| (row.own.events / row.own.samples.max(1)).to_string()),
        (counts && children && table.is_exact, "Inclusive", 12, &|row| row.with_children.to_string()),
        (counts, "Samples", 12, &|row| row.own.samples.to_string()),
        (options.show_total_period, "Period", 12, &|row| row.own.events.to_string()),
    ];
    let numbers = numbers.into_iter().filter(|number| number.0);
    let numbers = numbers.map(|(_, title, width, text)| column(title, width, None, &|_, row| text(row)));

    let mut hidden: Vec<_> = single_values(options).map(|(key, ..)| key).collect();
    if hidden.len() == options.sort.len() {
        hidden.clear();
    }
    let mut columns: Vec<_> = numbers.collect();
    for (index, &key) in options.sort.iter().enumerate().filter(|(_, key)| !hidden.contains(key)) {
        let (title, least_width) = match key {
            SortKey::Comm => ("Command", 0),
            SortKey::Pid => ("    Pid:Command", 0),
            SortKey::Tgid => ("   Tgid:Command", 0),
            SortKey::Cpu => ("CPU", 0),
            SortKey::Time => ("Time", if options.shows_nanoseconds { 16 } else { 12 }),
            SortKey::Dso => ("Shared Object", 0),
            SortKey::Sym => ("Symbol", 0),
            SortKey::Srcfile => ("Source File", 0),
            SortKey::Srcline => ("Source:Line", 0),
            SortKey::DsoFrom => ("Source Shared Object", 0),
            SortKey::DsoTo => ("Target Shared Object", 0),
            SortKey::SymFrom => ("Source Symbol", 0),
            SortKey::SymTo => ("Target Symbol", 0),
            SortKey::Mispredict => ("Branch Mispredicted", 0),
            SortKey::Cycles => ("Basic Block Cycles", 0),
            SortKey::Block => ("[Program Block Range]", 0),
            SortKey::Overhead => continue,
        };
        let name = binaries::namer(rows.iter().filter_map(|(cells, _)| match &cells[index] {
            Cell::Binary(binary) => Some(&**binary),
            _ => None,
        }));
        columns.push(column(title, least_width, Some(key), &|cells, row| match &cells[index] {
            Cell::Text(text) | Cell::Code(text, ..) => text.clone(),
            Cell::Binary(binary) => name(binary),
            &Cell::Time(time) => Text::default().time(time, 0, options.shows_nanoseconds).to_string(),
            Cell::Function(function, _) => symbol(function, &row.location, options),
        }));
    }
    columns
}

pub fn symbol(function: &Function, location: &Location, options: &Options) -> String {
    let level = match location.mode {
        CpuMode::User => '.',
        CpuMode::Kernel => 'k',
        CpuMode::GuestUser => 'u',
        CpuMode::GuestKernel => 'g',
        CpuMode::Other => 'H',
    };
    let name = match function {
        Function::Named { name, is_inlined: true, .. } => format!("{name} (inlined)"),
        Function::Named { name, .. } => name.to_string(),
        Function::Unknown => "[unknown]".into(),
    };
    if !options.verbose {
        return format!("[{level}] {name}");
    }
    let origin = match (location.image, location.mode) {
        (None, _) => '!',
        (_, CpuMode::Kernel | CpuMode::GuestKernel) => 'k',
        _ => 'd',
    };
    format!("{:<#18x} {origin} [{level}] {name}", location.shown_address)
}

/// As perf rounds the number of samples: down, to a unit that it exceeds.
fn rounded(count: u64) -> String {
    let units = [(1_000_000_000, 'G'), (1_000_000, 'M'), (1000, 'K')];
    let (size, unit) = units.into_iter().find(|&(size, _)| count > size).unwrap_or((1, ' '));
    format!("{}{unit}", count / size)
}
