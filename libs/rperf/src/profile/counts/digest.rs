//! A pass that makes no samples: the workers boil each path down, and the caller takes the results in order of time.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;

use rperf_flow::{Ticks, Totals};

use crate::error::Error;
use crate::recording::Recording;
use crate::request::Options;
use crate::trace::{Inheritance, Path};
use crate::workers::{Task, Workers};

/// The results of one stream, each with its place in time.
struct Lane<'s, T> {
    ready: VecDeque<(Ticks, T)>,
    tasks: VecDeque<Task<'s, Vec<(Ticks, T)>>>,
}

impl<'s, T> Lane<'s, T> {
    /// The time of the next result. To find it, this may `start` tasks, until `window` are under way.
    fn next_time(
        &mut self,
        window: usize,
        mut start: impl FnMut() -> Option<Task<'s, Vec<(Ticks, T)>>>,
    ) -> Option<Ticks> {
        while self.ready.is_empty() {
            self.tasks.extend(std::iter::from_fn(&mut start).take(window - self.tasks.len()));
            self.ready = self.tasks.pop_front()?.wait().into();
        }
        Some(self.ready[0].0)
    }
}

/// Gives each path to `work`, with a value that `new` has made for that worker, and each result to `take`, with
/// the index of its stream and its time. Returns what `finish` makes of each worker's value.
pub(crate) fn digest<W: Send, T: Send, R: Send, E: From<Error>>(
    recording: &Recording,
    options: &Options,
    new: &(impl Fn() -> W + Sync),
    work: &(impl Fn(&mut W, usize, Path) -> Vec<(Ticks, T)> + Sync),
    finish: &(impl Fn(W) -> R + Sync),
    mut take: impl FnMut(usize, Ticks, T) -> Result<(), E>,
) -> Result<(Vec<R>, Totals), E> {
    let Some(trace) = recording.flow()? else { return Ok(Default::default()) };
    let options = options.only_window();
    let result = Workers::run(options.jobs, |workers| -> Result<_, E> {
        let (mut paths, locals) = (
            recording.paths(trace, &options, Some(Inheritance::Nothing), workers),
            Arc::new(workers.local()),
        );
        let window = (workers.window() / trace.streams.len().max(1)).max(workers.window().clamp(1, 2));
        let mut lanes: Vec<Lane<'_, T>> =
            trace.streams.iter().map(|_| Lane { ready: VecDeque::new(), tasks: VecDeque::new() }).collect();
        let mut start = |stream| {
            let (path, locals) = (paths.next_of(stream)?, Arc::clone(&locals));
            Some(workers.spawn_on(Some(path.maker), move || {
                work(locals.mine().get_or_insert_with(new), stream, path)
            }))
        };
        let mut waiting = BinaryHeap::new();
        for (stream, lane) in lanes.iter_mut().enumerate() {
            waiting.extend(lane.next_time(window, || start(stream)).map(|time| Reverse((time, stream))));
        }
        while let Some(Reverse((_, stream))) = waiting.pop() {
            lanes[stream].ready.pop_front().map(|(time, result)| take(stream, time, result)).transpose()?;
            waiting.extend(
                lanes[stream].next_time(window, || start(stream)).map(|time| Reverse((time, stream))),
            );
        }
        let last: Vec<_> =
            locals.drain().into_iter().map(|value| workers.spawn(move || finish(value))).collect();
        Ok((last.into_iter().map(Task::wait).collect(), paths.finish()))
    })??;
    recording.check_decoding()?;
    Ok(result)
}
