//! How long the calls of each function take.
//!
//! Workers count the calls that lie within one part of the timeline, and the calling thread the few that cross parts.

use std::cmp::Reverse;

use rperf_flow::{Address, Context, Totals};
use rperf_thread_stack::{
    Call, CallRecorder, Change, FunctionId, FunctionRef, Remainder, Replay, Sink, TimelineEvent,
};
use rustc_hash::FxHashMap;

use super::Histogram;
use crate::error::Error;
use crate::recording::{Facts, Recording};
use crate::request::Options;
use crate::trace::Trace;

/// The calls of one function. Times are nanoseconds, or instructions if the trace has no time.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Latency {
    /// The function.
    pub function: FunctionId,
    /// How many are [whole](Call::is_whole).
    pub calls: u64,
    /// How many are not. They count only in `total` and `own`.
    pub cut_calls: u64,
    /// The time in which it was on a stack. A recursion counts once.
    pub total: u64,
    /// The time in which its own code was traced.
    pub own: u64,
    /// The duration of the slowest.
    pub max: u64,
    /// The durations of all.
    pub durations: Histogram,
    /// The slowest first.
    pub slowest: Vec<Call>,
    /// A shorter call is none of those.
    threshold: u64,
}

/// The calls of all functions.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Latencies {
    /// In the order of their images and of their code.
    pub functions: Vec<Latency>,
    /// The mean of the nanoseconds between two readings of the trace's clock, while code was traced.
    pub resolution: u64,
}

impl Latency {
    /// The least duration that so many percent of the calls do not exceed, to within 1%.
    pub fn percentile(&self, percent: u64) -> u64 {
        self.durations.percentile(percent).min(self.max)
    }

    #[inline(always)]
    fn add(&mut self, call: Call, is_outermost: bool, slowest: usize) {
        self.total = self.total.saturating_add(if is_outermost { call.duration() } else { 0 });
        if !call.is_whole() {
            return self.cut_calls += 1;
        }
        let duration = call.duration();
        (self.calls, self.max) = (self.calls + 1, self.max.max(duration));
        self.durations.add(duration);
        if duration >= self.threshold && slowest > 0 {
            self.slowest.push(call);
            if self.slowest.len() / 2 >= slowest {
                self.keep_slowest(slowest);
            }
        }
    }

    /// Of equal calls it keeps the earliest, whichever worker has met them.
    #[inline(never)]
    fn keep_slowest(&mut self, count: usize) {
        self.slowest.sort_unstable_by_key(|call| {
            (Reverse(call.duration()), call.start.time, call.track, call.start.instructions, call.depth)
        });
        self.slowest.truncate(count);
        self.threshold = self.slowest.last().map_or(0, Call::duration);
    }

    fn merge(&mut self, other: Self) {
        (self.calls, self.cut_calls) = (self.calls + other.calls, self.cut_calls + other.cut_calls);
        (self.total, self.own) = (self.total.saturating_add(other.total), self.own.wrapping_add(other.own));
        self.max = self.max.max(other.max);
        self.durations.merge(other.durations);
        self.slowest.extend(other.slowest);
    }
}

/// By function.
#[derive(Default)]
struct Table(Vec<Row>);

#[derive(Default)]
struct Row {
    latency: Latency,
    /// How often it is on the stack of the thread that runs.
    open: u32,
}

impl Table {
    #[inline(always)]
    fn of(&mut self, function: FunctionId) -> &mut Row {
        let index = function.0 as usize;
        if self.0.len() <= index {
            self.0.resize_with(index + 1, Row::default);
        }
        &mut self.0[index]
    }
}

struct Worker<'r> {
    facts: Facts<'r>,
    recorder: CallRecorder,
    table: Table,
    stack: Vec<FunctionId>,
    slowest: usize,
    is_timed: bool,
}

impl Worker<'_> {
    #[inline(always)]
    fn keep(&mut self, height: u32) {
        while self.stack.len() > height as usize {
            self.stack.pop().into_iter().for_each(|function| self.table.of(function).open -= 1);
        }
    }
}

impl Sink for Worker<'_> {
    /// How many functions the stack has, and the newest.
    type Node = (u32, FunctionId);

    fn function(&mut self, context: Context, address: Address) -> FunctionRef {
        self.facts.function(context, address)
    }

    fn root(&mut self, _: Context) -> Self::Node {
        Self::Node::default()
    }

    #[inline(always)]
    fn node(&mut self, (height, _): Self::Node, function: FunctionId) -> Self::Node {
        self.keep(height);
        self.stack.push(function);
        self.table.of(function).open += 1;
        (height + 1, function)
    }

    #[inline(always)]
    fn run(&mut self, (_, function): Self::Node, instructions: u32, nanoseconds: u64) {
        let own = &mut self.table.of(function).latency.own;
        *own = own.wrapping_add(if self.is_timed { nanoseconds } else { instructions.into() });
    }

    /// Only the part in which a call begins knows its function: one that starts in a thunk takes the thunk for it.
    #[inline(always)]
    fn change(&mut self, (height, function): Self::Node, event: TimelineEvent) {
        let call = self.recorder.record(&event);
        if let Change::Leave(_) = event.change {
            let Row { latency, open } = self.table.of(function);
            if let Some(call) = call {
                latency.add(call, *open == 1, self.slowest);
            }
            self.keep(height - 1);
        }
    }
}

impl Recording {
    /// How long the calls of each function take, with so many of its `slowest`. An inlined function has no calls.
    ///
    /// # Errors
    /// As for [`Self::totals`].
    pub fn latencies(&self, options: &Options, slowest: usize) -> Result<(Latencies, Totals), Error> {
        let (options, is_timed) =
            (Options { inlined: false, ..options.clone() }, self.trace().is_some_and(Trace::is_timed));
        let new = || {
            let (facts, recorder, (table, stack)) =
                (Facts::new(self), CallRecorder::for_parts(), Default::default());
            Worker { facts, recorder, table, stack, slowest, is_timed }
        };
        let count = |worker: &mut Worker<'_>, replay: &Replay| {
            replay.play(worker);
            (worker.recorder.cut(), replay.clock_readings())
        };
        let (mut recorder, mut table, mut clock) = (CallRecorder::default(), Table::default(), (0, 0u64));
        // How often each function is open on each track, between two parts.
        let mut open = FxHashMap::<_, u32>::default();
        let (workers, totals) =
            self.replay(&options, true, new, count, |(remainder, (readings, time)): (Remainder, _)| {
                let begun: Vec<_> = remainder.open_calls().collect();
                recorder.join(remainder, |call| {
                    let count = open.remove(&(call.track, call.function)).unwrap_or(1);
                    open.extend((count > 1).then(|| ((call.track, call.function), count - 1)));
                    table.of(call.function).latency.add(call, count == 1, slowest)
                });
                begun.into_iter().for_each(|call| *open.entry(call).or_default() += 1);
                clock = (clock.0 + readings, clock.1.saturating_add(time));
                Ok::<_, Error>(())
            })?;
        for (row, id) in workers.into_iter().flat_map(|worker| worker.table.0.into_iter().zip(0..)) {
            table.of(FunctionId(id)).latency.merge(row.latency);
        }
        let all =
            table.0.into_iter().zip(0..).map(|(row, id)| Latency { function: FunctionId(id), ..row.latency });
        let mut functions: Vec<_> = all.filter(|latency| latency.calls + latency.cut_calls > 0).collect();
        functions.iter_mut().for_each(|latency| latency.keep_slowest(slowest));
        functions.sort_by_cached_key(|latency| {
            let function = self.function(latency.function);
            (function.image, function.offset, function.name)
        });
        Ok((Latencies { functions, resolution: clock.1 / clock.0.max(1) }, totals))
    }
}
