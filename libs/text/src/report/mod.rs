//! Where samples fall and where traced instructions ran, in the layout of `perf report --stdio`.

mod binaries;
mod branches;
mod drawing;
mod graph;
mod hits;
mod location;
mod options;
mod sampled;
mod sites;
mod table;
mod tally;
mod text;
mod traced;

use rperf::{Recording, SyntheticEvents};

use self::binaries::{Binaries, Builds};
pub use self::branches::BranchView;
pub use self::graph::{CallGraph, percentage};
pub use self::options::{Options, SortKey};
use self::table::{Rules, Tables};
use crate::filter::Filter;
use crate::text::{Text, printable, printable_path};
use crate::{Error, Outcome};

/// A table for each event that has samples, and two exact ones for traces. They add up any number of recordings.
pub struct Report<'a> {
    options: &'a Options,
    tables: Tables,
    builds: Builds,
    /// How many samples the kernel could not store.
    lost: u64,
}

impl<'a> Report<'a> {
    /// An empty one.
    pub fn new(options: &'a Options) -> Self {
        Self { options, tables: Tables::default(), builds: Builds::default(), lost: 0 }
    }

    /// Adds a recording, which need not stay open. Its trace is counted, unless `pass` makes samples of it.
    pub fn add(&mut self, recording: &Recording, pass: &rperf::Options) -> Result<Outcome, Error> {
        let (options, before) = (self.options, self.tables.samples());
        if let Err(cause) = options.filter.check_cpus(recording) {
            // As in perf, that is an empty table and no failure. Others of many recordings may have CPUs.
            let warning = format!("{}: {cause}", printable_path(recording.name()));
            return Ok(Outcome { warnings: vec![warning], ..Outcome::default() });
        }
        let filter = Filter::new(&options.filter, recording)?;
        let binaries = &Binaries::new(recording.machine(), options, &self.builds);
        let rules = Rules { recording, machine: recording.machine(), options, filter: &filter, binaries };
        let is_sampled = !SyntheticEvents::new(recording, &pass.itrace).events().is_empty();
        let counts_trace =
            recording.trace().is_some() && !options.no_itrace && !is_sampled && options.branches.is_none();
        let is_stepped = counts_trace && !traced::can_count(rules);
        let sampled::Profile { mut totals, lost, flaws, omission } =
            sampled::profile(recording, pass.clone(), rules, is_stepped, &mut self.tables)?;
        if counts_trace && !is_stepped {
            totals = traced::profile(recording, pass, rules, &mut self.tables)?;
        }
        self.lost = self.lost.saturating_add(lost);
        let mut outcome = flaws.outcome(totals);
        outcome.warnings.extend(omission);
        if self.tables.samples() == before {
            let wanted = match options.branches {
                None => "samples or traced instructions",
                Some(BranchView::Cycles) => "branch stacks with cycles",
                Some(_) => "branch stacks, as from perf record -b or --itrace=il",
            };
            outcome.warnings.push(format!("{}: there are no {wanted}", printable_path(recording.name())));
        }
        Ok(outcome)
    }

    /// The tables as text.
    pub fn text(self) -> Vec<u8> {
        let (Self { options, tables, lost, .. }, mut text) = (self, Text::default());
        if options.hints_at_header && !options.quiet {
            text.put(
                "# To display the perf.data header info, please use --header/--header-only options.\n#\n",
            );
        }
        let tables: Vec<_> = tables.0.into_iter().filter(|table| table.total.samples > 0).collect();
        if tables.is_empty() {
            return text.to_vec();
        }
        text::single_values(options)
            .for_each(|(_, key, value)| writeln!(text, "# {key}: {}", printable(value.as_bytes())));
        if !options.quiet {
            writeln!(text, "#\n# Total Lost Samples: {lost}\n#");
        }
        tables.into_iter().for_each(|table| text::write(&mut text, table, options));
        text.to_vec()
    }
}
