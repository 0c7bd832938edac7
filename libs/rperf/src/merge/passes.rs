//! The passes that yield samples and records.

use std::collections::VecDeque;
use std::sync::Arc;

use rperf_flow::{Branch, Datum, Totals};

use super::batch::{Batch, Item, Renderer, Stacks};
use super::order::Merge;
use super::rehearsal::Rehearsal;
use crate::error::Error;
use crate::recording::{Items, Recording};
use crate::request::Options;
use crate::sample::Sample;
use crate::synthesis::{Ipc, Plan};
use crate::workers::Workers;

/// A sample with its own copy of its [`Stacks`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SampleWithStacks {
    /// The sample.
    pub sample: Sample,
    /// See [`Stacks::depth`].
    pub depth: usize,
    /// See [`Stacks::callchain`].
    pub callchain: Vec<u64>,
    /// See [`Stacks::branches`].
    pub branches: Vec<Branch>,
    /// See [`Stacks::ipc`].
    pub ipc: Option<Ipc>,
    /// See [`Stacks::data`].
    pub data: Vec<Datum>,
}

/// What the workers do with batches.
pub(crate) struct Work<'a, N, R> {
    /// Makes a worker's scratch state.
    pub new: N,
    pub render: R,
    /// Renders the samples of a [`Rehearsal`].
    pub rehearse: Option<&'a (dyn Fn(&Batch<'_>) + Sync)>,
}

impl Recording {
    /// Renders all items on the worker threads, and hands the outputs to `deliver` in order, on this thread.
    /// Returns the totals of the trace, which are empty if the options do not need it decoded.
    ///
    /// # Errors
    /// If the recording cannot give what the options ask for, or `deliver` fails.
    pub fn render<R: Renderer, E: From<Error>>(
        &self,
        options: &Options,
        renderer: &R,
        deliver: impl FnMut(R::Output) -> Result<(), E>,
    ) -> Result<Totals, E> {
        let render = |scratch: &mut _, batch: &Batch<'_>, ()| renderer.render(scratch, batch);
        let rehearse = |batch: &Batch<'_>| _ = renderer.render(&mut renderer.scratch(), batch);
        let work = Work {
            new: || renderer.scratch(),
            render,
            rehearse: renderer.loads_symbols().then_some(&rehearse),
        };
        Ok(self.render_batches(options, Plan::new(self, options)?.as_ref(), |_| (), &work, deliver)?.1)
    }

    /// Like [`Self::render`], for output that depends on earlier items: `prepare` sees each batch first, in order and
    /// on this thread. `render` gets what that has found, and a value that `new` has made for its worker.
    ///
    /// # Errors
    /// As for [`Self::render`].
    pub fn render_prepared<P: Send, S: Send, O: Send, E: From<Error>>(
        &self,
        options: &Options,
        prepare: impl FnMut(&Batch<'_>) -> P,
        new: impl Fn() -> S + Sync,
        render: impl Fn(&mut S, &Batch<'_>, P) -> O + Sync,
        deliver: impl FnMut(O) -> Result<(), E>,
    ) -> Result<Totals, E> {
        let work = Work { new, render, rehearse: None };
        Ok(self.render_batches(options, Plan::new(self, options)?.as_ref(), prepare, &work, deliver)?.1)
    }

    /// Also returns the scratch state of each worker.
    pub(crate) fn render_batches<P: Send, S: Send, O: Send, E: From<Error>>(
        &self,
        options: &Options,
        plan: Option<&Plan<'_>>,
        mut prepare: impl FnMut(&Batch<'_>) -> P,
        Work { new, render, rehearse }: &Work<
            '_,
            impl Fn() -> S + Sync,
            impl Fn(&mut S, &Batch<'_>, P) -> O + Sync,
        >,
        mut deliver: impl FnMut(O) -> Result<(), E>,
    ) -> Result<(Vec<S>, Totals), E> {
        let mut deliver = |output| {
            self.check_decoding()?;
            deliver(output)
        };
        let result = Workers::run(options.jobs, |workers| -> Result<_, E> {
            let mut batches = Merge::new(self, options, workers, plan);
            let (scratch, mut tasks) = (Arc::new(workers.local()), VecDeque::new());
            let mut rehearsal = Rehearsal::default();
            for batch in &mut batches {
                if let Some(rehearse) = rehearse.filter(|_| workers.window() > 0) {
                    for early in rehearsal.pick(self, &batch) {
                        workers.spawn(move || rehearse(&early));
                    }
                }
                let window = if batch.is_huge() { options.jobs.get() - 1 } else { workers.window() };
                let (scratch, prepared) = (Arc::clone(&scratch), prepare(&batch));
                tasks.push_back(
                    workers.spawn(move || render(scratch.mine().get_or_insert_with(new), &batch, prepared)),
                );
                while tasks.len() > window {
                    tasks.pop_front().map(|task| deliver(task.wait())).transpose()?;
                }
            }
            tasks.into_iter().try_for_each(|task| deliver(task.wait()))?;
            Ok((scratch.drain(), batches.totals()))
        })??;
        Ok(self.check_decoding().and(Ok(result))?)
    }

    /// The samples that the options make from the trace, in order of time. It fails as [`Self::for_each`] does.
    pub fn samples(&self, options: &Options) -> Items<SampleWithStacks> {
        let options = Options { records: |_| false, ..options.clone() };
        Items::of(self, move |recording, out| {
            recording.try_for_each(&options, |item| {
                let Item::Sample(&sample, Stacks { depth, callchain, branches, ipc, data }) = item else {
                    return Ok(());
                };
                out.send(SampleWithStacks {
                    sample,
                    depth,
                    callchain: callchain.into(),
                    branches: branches.into(),
                    ipc,
                    data: data.into(),
                })
            })
        })
    }

    /// Like [`Self::render`], but calls `visit` for each item, in order and on this thread.
    ///
    /// # Errors
    /// If the recording cannot give what the options ask for.
    pub fn for_each(&self, options: &Options, mut visit: impl FnMut(Item<'_>)) -> Result<Totals, Error> {
        self.try_for_each(options, |item| {
            visit(item);
            Ok(())
        })
    }

    /// Like [`Self::for_each`], but stops at the first error of `visit`.
    ///
    /// # Errors
    /// If the recording cannot give what the options ask for, or `visit` fails.
    pub fn try_for_each<E: From<Error>>(
        &self,
        options: &Options,
        visit: impl FnMut(Item<'_>) -> Result<(), E>,
    ) -> Result<Totals, E> {
        self.follow_plan(options, Plan::new(self, options)?, visit)
    }

    pub(crate) fn follow_plan<E: From<Error>>(
        &self,
        options: &Options,
        plan: Option<Plan<'_>>,
        mut visit: impl FnMut(Item<'_>) -> Result<(), E>,
    ) -> Result<Totals, E> {
        let totals = Workers::run(options.jobs, |workers| -> Result<_, E> {
            let mut batches = Merge::new(self, options, workers, plan.as_ref());
            for batch in &mut batches {
                self.check_decoding()?;
                let mut failure = None;
                batch.for_each(|item| {
                    if failure.is_none() {
                        failure = visit(item).err();
                    }
                });
                failure.map_or(Ok(()), Err)?;
            }
            Ok(batches.totals())
        })??;
        Ok(self.check_decoding().and(Ok(totals))?)
    }
}
