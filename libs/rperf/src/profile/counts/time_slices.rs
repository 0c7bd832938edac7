//! Cuts a path into time slices: stretches in which one thread runs without a break.
//!
//! A thread is on one CPU at a time, so its time slices can be put in order whole.

use std::ops::Range;

use rperf_flow::{BranchFlags, Context, Event, ThreadId, Ticks, Timestamp};

use super::counter::Counter;
use super::fragments::Leftovers;
use crate::recording::{Recording, StepRun};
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

/// Counts a path, and returns what is left of each time slice, with its place in time.
pub(super) fn read(counter: &mut Counter<'_>, path: Path) -> Vec<(Ticks, (Context, Leftovers))> {
    let Some(start) = path.pieces.first().map(|piece| piece.start) else { return Vec::new() };
    let (mut context, mut time, mut dating) = (start.context, start.time.max(start.clock), Dating::default());
    let (recording, mut slices) = (counter.recording, Vec::new());
    let mut end = |counter: &mut Counter<'_>, context, time| {
        slices.extend(counter.end().map(|left| (order(recording, context, time), (context, left))));
    };
    counter.use_graph(&path.graph);
    counter.start(context);
    for (run, event) in
        path.pieces.iter().flat_map(|piece| StepRun::all(piece, &path.graph, recording.machine()))
    {
        time = dating.pass(time, run.start as u32..run.steps.len() as u32, run.timestamps);
        counter.count_steps(&run);
        let Some(event) = event else { continue };
        time = if event.kind == Event::Restart { event.time } else { time.max(event.time) };
        counter.count_event(event);
        let next = match event.kind {
            Event::Context(next) => next,
            Event::Branch(branch) if branch.flags.contains(BranchFlags::TRACE_END) => context,
            Event::Gap { .. } | Event::Restart => context,
            _ => continue,
        };
        end(counter, context, dating.inner.or(dating.first).unwrap_or(time));
        (context, dating) = (next, Dating::default());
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
