//! A table in perf's layout.

use rperf::machine::CpuMode;

use super::location::{Function, Location};
use super::options::{Options, SortKey};
use super::table::{Cell, Row, Table};
use crate::text::{Text, printable};

/// perf leaves room for an address in place of a file's name, if any row has no symbol.
const ADDRESS_DIGITS: usize = 16;

struct Column {
    title: &'static str,
    width: usize,
    is_number: bool,
    /// perf leaves these unpadded at the end of a line.
    is_ragged: bool,
    texts: Vec<String>,
}

pub fn write(text: &mut Text, table: Table, options: &Options) {
    let (name, kind) = (printable(table.event.as_bytes()), if table.is_exact { "exact" } else { "approx." });
    writeln!(text, "# Samples: {} of event '{name}'", rounded(table.total.samples));
    writeln!(text, "# Event count ({kind}): {}\n#", table.total.events);

    let columns = columns(&table, options);
    let line = |text: &mut Text, cell: &dyn Fn(&Column) -> String, is_heading: bool| {
        for (index, column) in columns.iter().enumerate() {
            let (cell, width) = (cell(column), column.width);
            text.put(if is_heading && index == 0 { "# " } else { "  " });
            match column.is_number {
                true => write!(text, "{cell:>width$}"),
                false if column.is_ragged && index + 1 == columns.len() && !is_heading => {
                    write!(text, "{cell}")
                }
                false => _ = text.put(&cell).spaces(width.saturating_sub(cell.len())),
            }
        }
        text.put("\n");
    };
    line(text, &|column| column.title.into(), true);
    line(text, &|column| ".".repeat(column.width), true);
    text.put("#\n");
    for row in 0..columns[0].texts.len() {
        line(text, &|column| column.texts[row].clone(), false);
    }
    text.put("\n\n");
}

fn columns(table: &Table, options: &Options) -> Vec<Column> {
    let (rows, mut columns) = (table.sorted(), Vec::new());
    let mut add = |title: &'static str, least_width: usize, key, text: &dyn Fn(&[Cell], &Row) -> String| {
        let texts: Vec<_> = rows.iter().map(|(cells, row)| text(cells, row)).collect();
        let width = texts.iter().map(String::len).fold(least_width.max(title.len()), usize::max);
        let is_ragged = matches!(key, Some(SortKey::Sym | SortKey::Srcfile | SortKey::Srcline));
        columns.push(Column { title, width, is_number: key.is_none(), is_ragged, texts });
    };
    let share = |events: u64| format!("{:.2}%", 100.0 * events as f64 / table.total.events.max(1) as f64);
    if table.shows_children {
        add("Children", 8, None, &|_, row| share(row.with_children));
    }
    add(if table.shows_children { "Self" } else { "Overhead" }, 8, None, &|_, row| share(row.own.events));
    if options.show_nr_samples {
        if table.shows_children && table.is_exact {
            add("Inclusive", 12, None, &|_, row| row.with_children.to_string());
        }
        add("Samples", 12, None, &|_, row| row.own.samples.to_string());
    }
    let has_bare = rows.iter().any(|(_, row)| matches!(row.location.function, Function::Bare(_)));
    for (index, &key) in options.sort.iter().enumerate() {
        let (title, least_width) = match key {
            SortKey::Comm => ("Command", 0),
            SortKey::Pid => ("    Pid:Command", 0),
            SortKey::Cpu => ("CPU", 0),
            SortKey::Dso => ("Shared Object", if has_bare { ADDRESS_DIGITS } else { 0 }),
            SortKey::Sym => ("Symbol", 0),
            SortKey::Srcfile => ("Source File", 0),
            SortKey::Srcline => ("Source:Line", 0),
        };
        add(title, least_width, Some(key), &|cells, row| match &cells[index] {
            Cell::Text(text) => text.clone(),
            Cell::Function(function, _) => symbol(function, &row.location, options),
        });
    }
    columns
}

fn symbol(function: &Function, location: &Location, options: &Options) -> String {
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
        // C's `%#.16x` leaves zero without its `0x`.
        Function::Bare(0) => "0".repeat(ADDRESS_DIGITS),
        Function::Bare(address) => format!("{address:#018x}"),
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
