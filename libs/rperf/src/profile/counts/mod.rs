//! Counts every instruction, branch and straight run.
//!
//! Workers count whole steps. The calling thread only joins the runs that an interrupt or a chunk's end has cut.

mod counter;
mod digest;
mod fragments;
mod grouping;
mod locations;
mod sampled;
mod tally;
mod time_slices;

use std::collections::BTreeMap;

use rperf_flow::Totals;

use self::counter::Counter;
use self::digest::digest;
use self::fragments::Joiner;
pub use self::grouping::{Group, Grouping};
pub use self::locations::CodeLocation;
pub use self::sampled::has_branch_profile;
pub use self::tally::{BranchCount, Counts, InstructionCount, RangeCount};
use crate::error::Error;
use crate::recording::Recording;
use crate::request::Options;

impl Recording {
    /// How often each instruction, taken branch and straight run of the trace ran.
    ///
    /// # Errors
    /// As for [`Self::totals`].
    pub fn counts(&self, options: &Options) -> Result<(Counts, Totals), Error> {
        let (mut all, totals) = self.counts_by(options, Grouping::default())?;
        Ok((all.pop_first().unwrap_or_default().1, totals))
    }

    /// Like [`Self::totals`], with only the instructions and branches that the filter keeps.
    ///
    /// # Errors
    /// As for [`Self::totals`], or if the filter has times and the trace has none.
    pub fn totals_in_window(&self, options: &Options) -> Result<Totals, Error> {
        if options.filter.is_empty() {
            return self.totals(options);
        }
        let (Counts { instructions, branches, .. }, totals) = self.counts(options)?;
        let taken_branches = branches.iter().map(|branch| branch.count).sum();
        Ok(Totals { instructions: instructions.iter().map(|it| it.count).sum(), taken_branches, ..totals })
    }

    /// Like [`Self::counts`], for each group that ran anything.
    ///
    /// # Errors
    /// As for [`Self::totals_in_window`].
    pub fn counts_by(
        &self,
        options: &Options,
        grouping: Grouping,
    ) -> Result<(BTreeMap<Group<'_>, Counts>, Totals), Error> {
        self.check_times(&options.filter)?;
        let mut joiner = Joiner::default();
        let join = |_, _, (owner, group, leftovers)| {
            joiner.join(owner, group, leftovers);
            Ok::<_, Error>(())
        };
        let (tallies, totals) = digest(
            self,
            options,
            &|| Counter::new(self),
            &|counter, stream, path| time_slices::read(counter, &options.filter, grouping, stream, path),
            &Counter::finish,
            join,
        )?;
        let mut all = joiner.finish();
        for (group, tally) in tallies.into_iter().flatten() {
            all.entry(group).or_default().add(tally);
        }
        Ok((all.into_iter().map(|(group, tally)| (group, tally.finish())).collect(), totals))
    }
}
