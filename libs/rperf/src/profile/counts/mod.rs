//! Counts every instruction, branch and straight run.
//!
//! Workers count whole steps. The calling thread only joins the runs that an interrupt or a chunk's end has cut.

mod counter;
mod digest;
mod fragments;
mod locations;
mod sampled;
mod tally;
mod time_slices;

use std::collections::BTreeMap;

use rperf_flow::{Context, Totals};

use self::counter::Counter;
use self::digest::digest;
use self::fragments::Joiner;
pub use self::locations::CodeLocation;
pub use self::sampled::has_branch_profile;
pub use self::tally::{BranchCount, Counts, InstructionCount, RangeCount};
use self::time_slices::Owner;
use super::thread::NamedThread;
use crate::error::Error;
use crate::recording::Recording;
use crate::request::Options;

/// Whose counts are kept apart.
#[derive(Clone, Copy)]
enum Grouping {
    All,
    Name,
    Thread,
}

impl Grouping {
    fn of(self, recording: &Recording, context: Context) -> NamedThread<'_> {
        match self {
            Self::All => NamedThread::default(),
            Self::Name => NamedThread { thread: None, ..NamedThread::of(recording, context) },
            Self::Thread => NamedThread::of(recording, context),
        }
    }
}

impl Recording {
    /// How often each instruction, taken branch and straight run of the trace ran.
    ///
    /// # Errors
    /// As for [`Self::totals`].
    pub fn counts(&self, options: &Options) -> Result<(Counts, Totals), Error> {
        let (mut all, totals) = self.count_by(options, Grouping::All)?;
        Ok((all.pop_first().unwrap_or_default().1, totals))
    }

    /// Like [`Self::counts`], for each thread and each of its names.
    ///
    /// # Errors
    /// As for [`Self::totals`].
    pub fn counts_by_thread(
        &self,
        options: &Options,
    ) -> Result<(BTreeMap<NamedThread<'_>, Counts>, Totals), Error> {
        self.count_by(options, Grouping::Thread)
    }

    /// Like [`Self::counts`], for each name of a thread. Many short processes then cost no more than one.
    ///
    /// # Errors
    /// As for [`Self::totals`].
    pub fn counts_by_name(
        &self,
        options: &Options,
    ) -> Result<(BTreeMap<NamedThread<'_>, Counts>, Totals), Error> {
        self.count_by(options, Grouping::Name)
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

    fn count_by(
        &self,
        options: &Options,
        grouping: Grouping,
    ) -> Result<(BTreeMap<NamedThread<'_>, Counts>, Totals), Error> {
        self.check_times(&options.filter)?;
        let mut joiner = Joiner::default();
        let join = |stream, _, (context, leftovers)| {
            let thread = grouping.of(self, context);
            joiner.join(Owner::of(self, context, stream), thread, leftovers);
            Ok::<_, Error>(())
        };
        let (tallies, totals) = digest(
            self,
            options,
            &|| Counter::new(self, grouping),
            &|counter: &mut Counter<'_>, stream, path| {
                time_slices::read(counter, &options.filter, stream, path)
            },
            &Counter::finish,
            join,
        )?;
        let mut all = joiner.finish();
        for (thread, tally) in tallies.into_iter().flatten() {
            all.entry(thread).or_default().add(tally);
        }
        Ok((all.into_iter().map(|(thread, tally)| (thread, tally.finish())).collect(), totals))
    }
}
