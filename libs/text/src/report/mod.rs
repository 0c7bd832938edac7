//! Where samples fall and where traced instructions ran, in the layout of `perf report --stdio`.

mod location;
mod options;
mod sampled;
mod table;
mod text;
mod traced;

use std::io::Write;

use rperf::Recording;
use rperf::flow::Totals;

pub use self::options::{Options, SortKey};
use crate::text::{Text, printable_path};
use crate::{Error, Outcome};

/// Prints a table for each event that has samples, and two for a trace.
pub fn write(
    recording: &Recording,
    pass: &rperf::Options,
    options: &Options,
    mut out: impl Write,
) -> Result<Outcome, Error> {
    let counts_trace = recording.trace().is_some() && !options.no_itrace;
    if counts_trace
        && options.children == Some(true)
        && options.sorts_by(&[SortKey::Srcline, SortKey::Srcfile])
    {
        let cause =
            "on a trace, --children counts whole functions, so it cannot be sorted by srcline or srcfile";
        return Err(Error::Usage(cause.to_owned()));
    }
    if counts_trace && options.sorts_by(&[SortKey::Cpu]) {
        let cause = "sorting a trace by cpu is not implemented; --no-itrace leaves only the samples";
        return Err(Error::Usage(cause.to_owned()));
    }
    let sampled::Profile { mut tables, lost, flaws, omission } =
        sampled::profile(recording, pass.clone(), options)?;
    let totals = if counts_trace {
        traced::profile(recording, pass, options, &mut tables)?
    } else {
        Totals::default()
    };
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
    writeln!(text, "#\n# Total Lost Samples: {lost}\n#");
    tables.into_iter().for_each(|table| text::write(&mut text, table, options));
    out.write_all(&text)?;
    Ok(outcome)
}
