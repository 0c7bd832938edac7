//! Runs a pass over a recording.
//!
//! ```text
//! decode      chunks of trace  -> paths      on the workers
//! synthesize  pieces of a path -> slices     on the workers
//! merge       slices, records  -> batches    on the calling thread, with the threads' stacks
//! render      batches          -> outputs    on the workers
//! deliver     outputs, in order              on the calling thread
//! ```
//!
//! Each step pulls from the one above and keeps a bounded number of tasks under way.

mod decode;
mod digest;
mod lane;
mod merge;
mod queues;
mod ring;
mod threads;
mod workers;

use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::sync::Arc;

use rperf_flow::{Graph, Totals};

use self::decode::Job;
pub(crate) use self::decode::{AnyFrontEnd, Path};
pub(crate) use self::digest::digest;
use self::merge::Merge;
pub(crate) use self::threads::is_retpoline;
use self::workers::Workers;
use crate::focus::Inheritance;
use crate::synthesis::Plan;
use crate::{Batch, Error, Itrace, Options, Recording, Renderer};

pub(crate) fn count(recording: &Recording, options: &Options) -> Result<Totals, Error> {
    let Some(trace) = recording.trace() else { return Ok(Totals::default()) };
    let job = Job::new(recording, trace, options, None);
    Workers::run(options, |workers| trace.front_end.paths(job, workers).finish())
}

/// What `work` makes of each item, on up to `jobs` threads.
pub(crate) fn map<T: Sync, R: Send>(
    jobs: NonZeroUsize,
    items: &[T],
    work: impl Fn(&T) -> R + Sync,
) -> Result<Vec<R>, Error> {
    let jobs = jobs.min(NonZeroUsize::new(items.len()).unwrap_or(NonZeroUsize::MIN));
    Workers::run(&Options { jobs, ..Options::new(Itrace::default()) }, |workers| {
        let tasks: Vec<_> = items.iter().map(|item| workers.spawn(|| work(item))).collect();
        tasks.into_iter().map(|task| task.wait()).collect()
    })
}

/// Calls `visit` for each graph that decoding fills, once that is done.
pub(crate) fn graphs(recording: &Recording, mut visit: impl FnMut(&Graph)) -> Result<(), Error> {
    let Some(trace) = recording.trace() else { return Ok(()) };
    // A single thread makes no guesses, and so reads no code that did not run.
    let options = Options { jobs: NonZeroUsize::MIN, ..Options::new(Itrace::default()) };
    Workers::run(&options, |workers| {
        let (mut paths, mut open) = (
            trace
                .front_end
                .paths(Job::new(recording, trace, &options, Some(Inheritance::Everything)), workers),
            None,
        );
        for stream in 0..trace.streams.len() {
            while let Some(path) = paths.next_of(stream) {
                let before = open.replace(Arc::clone(&path.graph));
                before.filter(|before| !Arc::ptr_eq(before, &path.graph)).inspect(|full| visit(full));
            }
        }
        open.inspect(|last| visit(last));
    })
}

fn merge<'a, 's>(
    recording: &'s Recording,
    options: &'s Options,
    plan: Option<&'s Plan<'s>>,
    workers: Workers<'a, 's>,
) -> Merge<'a, 's> {
    let paths = |plan: &'s Plan<'s>| {
        plan.trace
            .front_end
            .paths(Job::new(recording, plan.trace, options, Some(plan.inheritance())), workers)
    };
    Merge::new(recording, options, workers, plan.map(|plan| (plan, paths(plan))))
}

pub(crate) fn batches<E: From<Error>>(
    recording: &Recording,
    options: &Options,
    visit: impl FnMut(Batch<'_>) -> Result<(), E>,
) -> Result<Totals, E> {
    let plan = Plan::new(recording, options)?;
    Workers::run(options, |workers| {
        let mut batches = merge(recording, options, plan.as_ref(), workers);
        batches.by_ref().try_for_each(visit)?;
        Ok(batches.totals())
    })?
}

pub(crate) fn render<R: Renderer, E: From<Error>>(
    recording: &Recording,
    options: &Options,
    renderer: &R,
    mut deliver: impl FnMut(R::Output) -> Result<(), E>,
) -> Result<Totals, E> {
    let plan = Plan::new(recording, options)?;
    Workers::run(options, |workers| {
        let mut batches = merge(recording, options, plan.as_ref(), workers);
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
    })?
}
