//! Cuts a path into turns: stretches in which one thread runs without a break.
//!
//! A thread is on one CPU at a time, so its turns can be put in order whole.

use std::ops::Range;
use std::sync::Arc;

use rperf_flow::{Address, BranchFlags, Context, Event, Graph, PathEvent, Step, ThreadId, Ticks, Timestamp};

use crate::Recording;
use crate::trace::Clock;
use crate::trace::Path;

/// Whose turns follow on from one another.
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

/// The steps between two marks. There may be none.
pub(super) struct Stretch<'a> {
    pub steps: &'a [Step],
    /// They count steps from the start of the piece, in which the stretch starts at `first`.
    pub ticks: &'a [Timestamp],
    pub first: u32,
    /// Where the last step led.
    pub reached: Address,
}

/// Makes something of each turn.
pub(super) trait Reader {
    type Turn;

    fn recording(&self) -> &Recording;

    /// The graph of the steps that follow.
    fn use_graph(&mut self, graph: &Arc<Graph>);

    fn start(&mut self, context: Context, time: Ticks);

    fn take_stretch(&mut self, graph: &Graph, stretch: &Stretch<'_>);

    fn take_mark(&mut self, mark: &PathEvent);

    /// `None` if nothing has happened.
    fn finish(&mut self) -> Option<Self::Turn>;
}

/// Finds a time that lies within a turn.
#[derive(Default)]
struct Dating {
    first: Option<Ticks>,
    /// A reading between two of its steps. CoreSight may start a turn with a time from long before it.
    inner: Option<Ticks>,
}

impl Dating {
    /// Returns the time after the `steps` of a piece, which began at `time`.
    fn pass(&mut self, time: Ticks, steps: Range<u32>, ticks: &[Timestamp]) -> Ticks {
        let after = |ticks: &[Timestamp]| ticks.last().map_or(time, |tick| tick.clock.max(time));
        if self.inner.is_none() && !steps.is_empty() {
            let (before, later) = ticks.split_at(ticks.partition_point(|tick| tick.steps <= steps.start));
            self.first.get_or_insert(after(before));
            self.inner = later.first().filter(|tick| tick.steps < steps.end).map(|tick| tick.clock.max(time));
        }
        after(ticks)
    }
}

/// The turns of a path, each with its place in time.
pub(super) fn read<R: Reader>(reader: &mut R, path: Path) -> Vec<(Ticks, (Context, R::Turn))> {
    let Some(head) = path.pieces.first().map(|piece| piece.start) else { return Vec::new() };
    let (mut context, mut time, mut dating) = (head.context, head.time.max(head.clock), Dating::default());
    let mut turns = Vec::new();
    let mut finish = |reader: &mut R, context, time| {
        let order = order(reader.recording(), context, time);
        turns.extend(reader.finish().map(|turn| (order, (context, turn))));
    };
    reader.use_graph(&path.graph);
    reader.start(context, time);
    for piece in &path.pieces {
        let (mut steps, mut ticks) = (0..0, 0..0);
        for mark in piece.events.iter().map(Some).chain([None]) {
            steps = steps.end..mark.map_or(piece.steps.len() as u32, |mark| mark.steps);
            ticks = ticks.end..mark.map_or(piece.timestamps.len(), |mark| mark.timestamps as usize);
            let stretch = Stretch {
                steps: &piece.steps[steps.start as usize..steps.end as usize],
                ticks: &piece.timestamps[ticks.clone()],
                first: steps.start,
                reached: mark.map_or(piece.end, |mark| mark.reached),
            };
            time = dating.pass(time, steps.clone(), stretch.ticks);
            reader.take_stretch(&path.graph, &stretch);
            let Some(mark) = mark else { break };
            time = if mark.kind == Event::Restart { mark.time } else { time.max(mark.time) };
            reader.take_mark(mark);
            let next = match mark.kind {
                Event::Context(next) => next,
                Event::Branch(branch) if branch.flags.contains(BranchFlags::TRACE_END) => context,
                Event::Gap { .. } | Event::Restart => context,
                _ => continue,
            };
            finish(reader, context, dating.inner.or(dating.first).unwrap_or(time));
            (context, dating) = (next, Dating::default());
            reader.start(context, time);
        }
    }
    finish(reader, context, dating.inner.or(dating.first).unwrap_or(time));
    turns
}

fn order(recording: &Recording, context: Context, time: Ticks) -> Ticks {
    match recording.trace().map(|trace| (trace.clock, trace.is_per_cpu)) {
        Some((Clock::Kernel(_) | Clock::Apart { orders_streams: true, .. }, _)) => time,
        Some((_, true)) => context.moment,
        _ => 0,
    }
}
