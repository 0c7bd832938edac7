//! Exact profiles: every instruction, branch and call of a trace is counted, with no sampling period.
//!
//! ```
//! use rperf::{Itrace, Options, Recording, Source};
//!
//! let mut source = Source::new("demo/perf.data");
//! source.search.symfs = Some("demo/root".into());
//! let recording = Recording::open(&source)?;
//! let (tree, totals) = recording.call_tree(&Options::new(Itrace::default()), false)?;
//! assert_eq!(tree.nodes.iter().map(|node| node.instructions).sum::<u64>(), totals.instructions);
//! assert!(tree.functions.iter().any(|function| function.name == Some("main")));
//! # Ok::<(), rperf::Error>(())
//! ```
//!
//! Of their [`Options`], these passes heed those that say how to run. All fail as [`Recording::totals`] does.

mod counter;
mod counts;
mod digest;
mod follower;
mod fragments;
mod functions;
mod known;
mod mover;
mod moves;
mod sites;
mod sprint;
mod stopwatch;
mod table;
mod timeline;
mod track;
mod tree;
mod turns;

use std::collections::BTreeMap;

use rperf_flow::{Context, ThreadId, Totals};

use self::counter::Counter;
pub use self::counts::{BranchCount, Counts, InstructionCount, RangeCount};
use self::digest::digest;
use self::follower::Follower;
use self::fragments::Joiner;
pub use self::functions::Function;
use self::functions::Functions;
pub use self::sites::CodeLocation;
use self::timeline::Narrator;
pub use self::timeline::{Change, Happening};
pub use self::tree::{CallTree, Node};
use crate::{Error, Options, Recording};

/// A thread under one of its names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct NamedThread<'r> {
    /// The thread, if it is known.
    pub thread: Option<ThreadId>,
    /// What perf prints in the `comm` field, as safe text.
    pub name: Option<&'r str>,
}

impl<'r> NamedThread<'r> {
    fn of(recording: &'r Recording, context: Context) -> Self {
        Self { thread: context.thread, name: recording.comm(context) }
    }
}

impl Recording {
    /// How often each instruction, taken branch and straight run of the trace ran.
    ///
    /// # Errors
    /// As for [`Self::totals`].
    pub fn counts(&self, options: &Options) -> Result<(Counts, Totals), Error> {
        let (mut all, totals) = self.count_by(options, false)?;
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
        self.count_by(options, true)
    }

    /// Each call stack that a thread had, with its instructions and calls; and `with_time`, if the trace
    /// [has any](crate::Trace::is_timed), with its time.
    ///
    /// # Errors
    /// As for [`Self::totals`].
    pub fn call_tree(&self, options: &Options, with_time: bool) -> Result<(CallTree<'_>, Totals), Error> {
        let functions = Functions::new(self.machine());
        let mut follower = Follower::new(self, &functions, with_time, None);
        let totals = follower.run(options, |_| Ok::<_, Error>(()))?;
        Ok((follower.tree.finish(&functions), totals))
    }

    /// Tells `visit` each change of each thread's call stack. Those of one thread come in order.
    ///
    /// # Errors
    /// As for [`Self::totals`], or if `visit` fails.
    pub fn timeline<'r, E: From<Error>>(
        &'r self,
        options: &Options,
        mut visit: impl FnMut(Happening<'r>) -> Result<(), E>,
    ) -> Result<Totals, E> {
        let functions = Functions::new(self.machine());
        Follower::new(self, &functions, true, Some(Narrator::default()))
            .run(options, |narrator| narrator.tell(&functions, &mut visit))
    }

    fn count_by(
        &self,
        options: &Options,
        by_thread: bool,
    ) -> Result<(BTreeMap<NamedThread<'_>, Counts>, Totals), Error> {
        let mut joiner = Joiner::default();
        let join = |stream, _, (context, leftovers)| {
            let runner = if by_thread { NamedThread::of(self, context) } else { NamedThread::default() };
            joiner.take(turns::Owner::of(self, context, stream), runner, leftovers);
            Ok::<_, Error>(())
        };
        let (tallies, totals) =
            digest(self, options, &|| Counter::new(self, by_thread), &turns::read, &Counter::finish, join)?;
        let mut all = joiner.finish();
        for (runner, tally) in tallies.into_iter().flatten() {
            all.entry(runner).or_default().add(tally);
        }
        Ok((all.into_iter().map(|(runner, tally)| (runner, tally.finish())).collect(), totals))
    }
}
