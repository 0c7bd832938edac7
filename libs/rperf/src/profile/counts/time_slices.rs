//! Cuts a path into time slices: stretches in which one thread runs without a break.
//!
//! A thread is on one CPU at a time, so its time slices can be put in order whole.

use std::ops::Range;

use rperf_flow::{BranchFlags, Context, Event, Ticks, Timestamp};

use super::counter::Counter;
use super::fragments::Leftovers;
use super::{Group, Grouping};
use crate::profile::Owner;
use crate::recording::{Recording, StepRun, Window};
use crate::request::Filter;
use crate::trace::{Clock, Path, Trace};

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

/// What a worker cannot count, with its place in time.
type Slices<'r> = Vec<(Ticks, (Owner, Group<'r>, Leftovers))>;

/// The time slice at hand.
struct Slice<'r> {
    context: Context,
    group: Group<'r>,
    window: Option<Window>,
    dating: Dating,
}

struct Reader<'a, 'r> {
    counter: &'a mut Counter<'r>,
    trace: &'r Trace,
    filter: &'a Filter,
    grouping: Grouping,
    stream: usize,
    slices: Slices<'r>,
}

impl<'r> Reader<'_, 'r> {
    fn start(&mut self, context: Context) -> Slice<'r> {
        let (recording, cpu) = (self.counter.recording, self.trace.streams[self.stream].cpu());
        let window = (!self.filter.is_empty()).then(|| Window::of(recording, self.filter, cpu, context));
        let group = self.grouping.of(recording, context, cpu);
        self.counter.start(context, group);
        Slice { context, group, window, dating: Dating::default() }
    }

    fn end(&mut self, &Slice { context, group, ref dating, .. }: &Slice<'r>, time: Ticks) {
        let (recording, time) = (self.counter.recording, dating.inner.or(dating.first).unwrap_or(time));
        let placed =
            |left| (order(recording, context, time), (recording.owner(context, self.stream), group, left));
        self.slices.extend(self.counter.end().map(placed));
    }

    /// The period that a time counts for, unless it is outside the window.
    fn period_at(&self, slice: &Slice<'r>, time: Ticks) -> Option<u64> {
        let time = self.trace.nanoseconds(time);
        slice
            .window
            .as_ref()
            .is_none_or(|window| window.contains(time))
            .then(|| self.grouping.period_of(time))
    }

    /// Tells whether what runs at a time is counted, and lets it count for its period.
    fn reach(&mut self, slice: &mut Slice<'r>, time: Ticks) -> bool {
        let Some(period) = self.period_at(slice, time) else {
            self.counter.leave_window();
            return false;
        };
        if period != slice.group.time {
            self.end(slice, time);
            slice.group.time = period;
            self.counter.start(slice.context, slice.group);
        }
        true
    }

    /// Counts steps that begin at `time`.
    fn steps(&mut self, slice: &mut Slice<'r>, run: &StepRun<'_>, time: Ticks) {
        let has_edges = !(self.filter.times.is_empty() && self.filter.spans.is_empty())
            || self.grouping.time_quantum.is_some();
        let (mut first, mut since, mut period) = (run.start, time, self.period_at(slice, time));
        for timestamp in run.timestamps.iter().take_while(|_| has_edges) {
            let (now, end) = (timestamp.clock.max(time), timestamp.steps as usize);
            let next = self.period_at(slice, now);
            if next != period {
                if self.reach(slice, since) {
                    self.counter.count_steps(&run.part(first..end));
                }
                (first, since, period) = (end, now, next);
            }
        }
        if self.reach(slice, since) {
            self.counter.count_steps(&run.part(first..run.steps.len()));
        }
    }
}

/// Counts a path of a stream, as far as `filter` keeps it, and returns what is left of each time slice.
pub(super) fn read<'r>(
    counter: &mut Counter<'r>,
    filter: &Filter,
    grouping: Grouping,
    stream: usize,
    path: Path,
) -> Slices<'r> {
    let Some(start) = path.pieces.first().map(|piece| piece.start) else { return Vec::new() };
    let (recording, mut time) = (counter.recording, start.time.max(start.clock));
    let trace = recording.trace().expect("the path is of a trace");
    counter.use_graph(&path.graph);
    let mut reader = Reader { counter, trace, filter, grouping, stream, slices: Vec::new() };
    let mut slice = reader.start(start.context);
    for (run, event) in
        path.pieces.iter().flat_map(|piece| StepRun::all(piece, &path.graph, recording.machine()))
    {
        let before = time;
        time = slice.dating.pass(time, run.start as u32..run.steps.len() as u32, run.timestamps);
        reader.steps(&mut slice, &run, before);
        let Some(event) = event else { continue };
        time = if event.kind == Event::Restart { event.time } else { time.max(event.time) };
        if reader.reach(&mut slice, time) {
            reader.counter.count_event(event);
        }
        let next = match event.kind {
            Event::Context(next) => next,
            Event::Branch(branch) if branch.flags.contains(BranchFlags::TRACE_END) => slice.context,
            Event::Gap { .. } | Event::Restart => slice.context,
            _ => continue,
        };
        reader.end(&slice, time);
        slice = reader.start(next);
    }
    reader.end(&slice, time);
    reader.slices
}

fn order(recording: &Recording, context: Context, time: Ticks) -> Ticks {
    match recording.trace().map(|trace| (trace.clock, trace.is_per_cpu)) {
        Some((Clock::Kernel(_) | Clock::Apart { orders_streams: true, .. }, _)) => time,
        Some((_, true)) => context.moment,
        _ => 0,
    }
}
