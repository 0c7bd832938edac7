//! Where samples fall and where traced instructions ran, in the layout of `perf report --stdio`.

mod drawing;
mod graph;
mod location;
mod options;
mod sampled;
mod table;
mod text;
mod traced;

use std::io::Write;

use rperf::{Recording, SyntheticEvents};

pub use self::graph::{CallGraph, percentage};
pub use self::options::{Options, SortKey};
use self::table::Rules;
use crate::filter::Filter;
use crate::text::{Text, printable, printable_path};
use crate::{Error, Outcome};

/// Prints a table for each event that has samples, and two exact ones for a trace unless `pass` makes samples of it.
pub fn write(
    recording: &Recording,
    pass: &rperf::Options,
    options: &Options,
    mut out: impl Write,
) -> Result<Outcome, Error> {
    let filter = Filter::new(&options.filter, recording)?;
    let rules = Rules { machine: recording.machine(), options, filter: &filter };
    let is_sampled = !SyntheticEvents::new(recording, &pass.itrace).events().is_empty();
    let counts_trace = recording.trace().is_some() && !options.no_itrace && !is_sampled;
    let is_stepped = counts_trace && !traced::can_count(rules);
    let sampled::Profile { mut tables, mut totals, lost, flaws, omission } =
        sampled::profile(recording, pass.clone(), rules, is_stepped)?;
    if counts_trace && !is_stepped {
        totals = traced::profile(recording, pass, rules, &mut tables)?;
    }
    let mut outcome = flaws.outcome(totals);
    outcome.warnings.extend(omission);
    tables.retain(|table| table.total.samples > 0);
    if tables.is_empty() {
        outcome.warnings.push(format!(
            "{}: there are no samples or traced instructions",
            printable_path(recording.name())
        ));
    }

    let mut text = Text::default();
    text::single_values(options)
        .for_each(|(_, key, value)| writeln!(text, "# {key}: {}", printable(value.as_bytes())));
    if !options.quiet {
        writeln!(text, "#\n# Total Lost Samples: {lost}\n#");
    }
    tables.into_iter().for_each(|table| text::write(&mut text, table, options));
    out.write_all(&text)?;
    Ok(outcome)
}
