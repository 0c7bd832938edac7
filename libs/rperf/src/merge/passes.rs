//! The passes that yield samples and records.

use std::collections::VecDeque;
use std::sync::Arc;

use rperf_flow::Totals;

use super::batch::{Item, Renderer};
use super::order::Merge;
use crate::error::Error;
use crate::recording::Recording;
use crate::request::Options;
use crate::synthesis::Plan;
use crate::workers::Workers;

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
        mut deliver: impl FnMut(R::Output) -> Result<(), E>,
    ) -> Result<Totals, E> {
        let mut deliver = |output| {
            self.check_decoding()?;
            deliver(output)
        };
        let plan = Plan::new(self, options)?;
        let totals = Workers::run(options.jobs, |workers| -> Result<_, E> {
            let mut batches = Merge::new(self, options, workers, plan.as_ref());
            let (scratch, mut tasks) = (Arc::new(workers.local()), VecDeque::new());
            for batch in &mut batches {
                let scratch = Arc::clone(&scratch);
                let render =
                    move || renderer.render(scratch.mine().get_or_insert_with(|| renderer.scratch()), &batch);
                tasks.push_back(workers.spawn(render));
                if tasks.len() > workers.window() {
                    tasks.pop_front().map(|task| deliver(task.wait())).transpose()?;
                }
            }
            tasks.into_iter().try_for_each(|task| deliver(task.wait()))?;
            Ok(batches.totals())
        })??;
        Ok(self.check_decoding().and(Ok(totals))?)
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
        mut visit: impl FnMut(Item<'_>) -> Result<(), E>,
    ) -> Result<Totals, E> {
        let plan = Plan::new(self, options)?;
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
