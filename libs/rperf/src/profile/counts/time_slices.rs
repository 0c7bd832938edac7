//! Cuts a path into time slices: stretches in which one thread runs without a break.
//!
//! A thread is on one CPU at a time, so its time slices can be put in order whole.

use std::ops::Range;

use rperf_flow::{BranchFlags, Context, Event, ThreadId, Ticks, Timestamp};

use super::counter::Counter;
use super::fragments::Leftovers;
use crate::recording::{Recording, StepRun, Window};
use crate::request::Filter;
use crate::trace::{Clock, Path};

/// Whose time slices follow on from one another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Owner {
    Thread(ThreadId),
    /// The idle thread, which runs on every CPU at once, or an unknown one, in the stream with this index.
    Stream(usize),
}

impl Owner {
    pub(super) fn of(recording: &Recording, context: Context, stream: usize) -> Self {
        let thread = context.thread.filter(|&thread| recording.machine().thread_info(thread).tid() != 0);
        thread.map_or(Self::Stream(stream), Self::Thread)
    }
}

/// Finds a time that lies within a time slice.
#[derive(Default)]
struct Dating {
    first: Option<Ticks>,
    /// A reading between two of its steps. CoreSight may start a time slice with a time from long before it.
    inner: Option<Ticks>,
}

impl Dating {
    /// Returns the time after the `steps` of a piece, which began at `time`.
    fn pass(&mut self, time: Ticks, steps: Range<u32>, timestamps: &[Timestamp]) -> Ticks {
        let after =
            |timestamps: &[Timestamp]| timestamps.last().map_or(time, |timestamp| timestamp.clock.max(time));
        if self.inner.is_none() && !steps.is_empty() {
            let (before, later) =
                timestamps.split_at(timestamps.partition_point(|timestamp| timestamp.steps <= steps.start));
            self.first.get_or_insert(after(before));
            self.inner = later
                .first()
                .filter(|timestamp| timestamp.steps < steps.end)
                .map(|timestamp| timestamp.clock.max(time));
        }
        after(timestamps)
    }
}

/// Counts a path of a stream, as far as `filter` keeps it, and returns what is left of each time slice, with its place in time.
pub(super) fn read(
    counter: &mut Counter<'_>,
    filter: &Filter,
    stream: usize,
    path: Path,
) -> Vec<(Ticks, (Context, Leftovers))> {
    let Some(start) = path.pieces.first().map(|piece| piece.start) else { return Vec::new() };
    let (mut context, mut time, mut dating) = (start.context, start.time.max(start.clock), Dating::default());
    let (recording, mut slices) = (counter.recording, Vec::new());
    let mut end = |counter: &mut Counter<'_>, context, time| {
        slices.extend(counter.end().map(|left| (order(recording, context, time), (context, left))));
    };
    let trace = recording.trace().expect("the path is of a trace");
    let window_of = |context| {
        (!filter.is_empty()).then(|| Window::of(recording, filter, trace.streams[stream].cpu(), context))
    };
    let mut window = window_of(context);
    counter.use_graph(&path.graph);
    counter.start(context);
    for (run, event) in
        path.pieces.iter().flat_map(|piece| StepRun::all(piece, &path.graph, recording.machine()))
    {
        let before = time;
        time = dating.pass(time, run.start as u32..run.steps.len() as u32, run.timestamps);
        let is_inside = |time| window.as_ref().is_none_or(|window| window.contains(trace.nanoseconds(time)));
        let (mut first, mut counts) = (run.start, is_inside(before));
        for timestamp in run.timestamps.iter().take_while(|_| window.is_some()) {
            if is_inside(timestamp.clock.max(before)) != counts {
                let steps = std::mem::replace(&mut first, timestamp.steps as usize)..first;
                counts = !counts;
                if !counts {
                    counter.count_steps(&run.part(steps));
                    counter.leave_window();
                }
            }
        }
        if counts {
            counter.count_steps(&run.part(first..run.steps.len()));
        }
        let Some(event) = event else { continue };
        time = if event.kind == Event::Restart { event.time } else { time.max(event.time) };
        if is_inside(time) {
            counter.count_event(event)
        } else {
            counter.leave_window()
        }
        let next = match event.kind {
            Event::Context(next) => next,
            Event::Branch(branch) if branch.flags.contains(BranchFlags::TRACE_END) => context,
            Event::Gap { .. } | Event::Restart => context,
            _ => continue,
        };
        end(counter, context, dating.inner.or(dating.first).unwrap_or(time));
        (context, dating) = (next, Dating::default());
        window = window_of(context);
        counter.start(context);
    }
    end(counter, context, dating.inner.or(dating.first).unwrap_or(time));
    slices
}

fn order(recording: &Recording, context: Context, time: Ticks) -> Ticks {
    match recording.trace().map(|trace| (trace.clock, trace.is_per_cpu)) {
        Some((Clock::Kernel(_) | Clock::Apart { orders_streams: true, .. }, _)) => time,
        Some((_, true)) => context.moment,
        _ => 0,
    }
}
