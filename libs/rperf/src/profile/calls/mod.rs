//! The passes that go through every call. Their stacks are those of callchains: the same tracker finds both.

mod histogram;
mod latency;
mod timeline;
mod tree;

use std::num::NonZeroUsize;

use rperf_flow::Totals;
use rperf_thread_stack::{Call, CallRecorder, OlderCallers, Replay, TimelineEvent};

pub use self::histogram::Histogram;
pub use self::latency::{Latencies, Latency};
pub use self::timeline::TimelinePart;
use self::tree::TreeBuilder;
pub use self::tree::{CallTree, Node};
use crate::error::Error;
use crate::merge::{Batch, Item, Merge, Work};
use crate::recording::{Facts, Items, Recording};
use crate::request::{Itrace, Options};
use crate::sample::Sample;
use crate::synthesis::Plan;
use crate::workers::Workers;

struct FirstSample(Option<Sample>);

impl From<Error> for FirstSample {
    fn from(_: Error) -> Self {
        Self(None)
    }
}

impl Recording {
    /// Each call of each thread, when it ends; so a call comes after those that it has made.
    pub fn calls(&self, options: &Options) -> Items<Call> {
        let options = options.clone();
        Items::of(self, move |recording, out| {
            let mut recorder = CallRecorder::default();
            recording
                .timeline(&options, |event| recorder.record(&event).map_or(Ok(()), |call| out.send(call)))
        })
    }

    /// Each call stack that a thread had, with its instructions and calls; and `with_time`, if the trace
    /// [has any](crate::Trace::is_timed), with its time.
    ///
    /// # Errors
    /// As for [`Self::totals`].
    pub fn call_tree(&self, options: &Options, with_time: bool) -> Result<(CallTree<'_>, Totals), Error> {
        let build = |tree: &mut TreeBuilder<'_>, replay: &Replay| replay.play(tree);
        let (parts, totals) = self.replay(
            options,
            with_time,
            || TreeBuilder::new(self, options.merges_threads),
            build,
            Ok::<_, Error>,
        )?;
        Ok((
            parts.into_iter().reduce(TreeBuilder::merge).map(TreeBuilder::finish).unwrap_or_default(),
            totals,
        ))
    }

    /// Tells `visit` each change of each thread's call stack. Those of one thread come in order.
    ///
    /// # Errors
    /// As for [`Self::totals`], or if `visit` fails.
    pub fn timeline<E: From<Error>>(
        &self,
        options: &Options,
        mut visit: impl FnMut(TimelineEvent) -> Result<(), E>,
    ) -> Result<Totals, E> {
        let collect = |(): &mut (), part: TimelinePart<'_>| {
            let mut events = Vec::new();
            part.for_each(|event| events.push(event));
            events
        };
        Ok(self
            .render_timeline(options, || (), collect, |events| events.into_iter().try_for_each(&mut visit))?
            .1)
    }

    /// Gives each part of the timeline to `render` on a worker thread, with a value that `new` has made for that
    /// worker, and the outputs to `deliver` in order, on this thread. Returns the workers' values.
    ///
    /// # Errors
    /// As for [`Self::totals`], or if `deliver` fails.
    pub fn render_timeline<S: Send, O: Send, E: From<Error>>(
        &self,
        options: &Options,
        new: impl Fn() -> S + Sync,
        render: impl Fn(&mut S, TimelinePart<'_>) -> O + Sync,
        deliver: impl FnMut(O) -> Result<(), E>,
    ) -> Result<(Vec<S>, Totals), E> {
        let render =
            |(own, facts): &mut (S, Facts<'_>), replay: &Replay| render(own, TimelinePart { replay, facts });
        let (all, totals) = self.replay(options, true, || (new(), Facts::new(self)), render, deliver)?;
        Ok((all.into_iter().map(|(own, _)| own).collect(), totals))
    }

    fn replay<S: Send, O: Send, E: From<Error>>(
        &self,
        options: &Options,
        with_time: bool,
        new: impl Fn() -> S + Sync,
        render: impl Fn(&mut S, &Replay) -> O + Sync,
        deliver: impl FnMut(O) -> Result<(), E>,
    ) -> Result<(Vec<S>, Totals), E> {
        let (learns, options) = (
            options.older_callers && !self.is_one_whole_program(),
            &Options { replays: true, ..options.only_window() },
        );
        let with_time = with_time || !(options.filter.times.is_empty() && options.filter.spans.is_empty());
        let older_callers = if learns {
            self.learn_older_callers(&options.only_how_to_run())?
        } else {
            OlderCallers::default()
        };
        let plan = Plan::for_replay(self, options, Some(with_time), Some(older_callers))?;
        let render = |own: &mut S, batch: &Batch<'_>, ()| render(own, &batch.replay);
        self.render_batches(options, plan.as_ref(), |_| (), &Work { new, render, rehearse: None }, deliver)
    }

    /// Whether the trace shows one process from its first instruction on, so that no thread has a caller from before.
    fn is_one_whole_program(&self) -> bool {
        let machine = self.machine();
        let leaders =
            machine.threads().iter().filter(|thread| thread.tid() > 0 && thread.pid() == thread.tid());
        let starts_at_entry = || {
            let mut options = Options::new(Itrace { branches: true, ..Itrace::default() });
            (options.jobs, options.chunk_bytes) = (NonZeroUsize::MIN, NonZeroUsize::new(1 << 12));
            let first = self.try_for_each(&options, |item| match item {
                Item::Sample(sample, _) => Err(FirstSample(Some(*sample))),
                Item::Record(_) => Ok(()),
            });
            let Sample { context, addr, .. } = first.err()?.0?;
            let map = self.find_map(context, addr)?;
            Some(machine.image(machine.map(map).image).entry()? == machine.elf_address(map, addr))
        };
        self.side_band.is_streamed && leaders.count() == 1 && starts_at_entry() == Some(true)
    }

    fn learn_older_callers(&self, options: &Options) -> Result<OlderCallers, Error> {
        let plan = Plan::for_replay(self, options, None, None)?;
        Workers::run(options.jobs, |workers| {
            let mut merge = Merge::new(self, options, workers, plan.as_ref());
            merge.by_ref().for_each(drop);
            merge.older_callers()
        })
    }
}
