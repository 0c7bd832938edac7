//! Puts the operations that Arm SPE has sampled in order of time.
//!
//! They have no stacks to follow, so the serial step only picks them. Each becomes its samples where it is rendered.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::sync::Arc;

use rperf_flow::{Branch, BranchFlags, Context, Event, Piece, Ticks};
use rperf_machine::Moment;

use super::batch::{Batch, Item, Stacks};
use crate::recording::Recording;
use crate::request::{Itrace, Options, Period};
use crate::sample::{MemoryEvent, Sample, SampleKind, Spe};
use crate::trace::{Clock, Inheritance, Paths, Trace};
use crate::workers::Workers;

/// The operations of all streams.
pub(super) struct Operations<'a, 's> {
    paths: Box<dyn Paths + 'a>,
    lanes: Vec<Lane>,
    /// The order and the index of each lane that has more.
    waiting: BinaryHeap<Reverse<(Ticks, usize)>>,
    request: Request<'s>,
}

/// What to make of each operation.
#[derive(Clone, Copy, Debug)]
struct Request<'s> {
    trace: &'s Trace,
    itrace: &'s Itrace,
}

#[derive(Default)]
struct Lane {
    later: std::vec::IntoIter<Piece>,
    piece: Arc<Piece>,
    /// The index of its next event.
    next: usize,
    context: Context,
    /// The operations since the last that was kept.
    passed: u64,
}

/// Operations of one thread that follow one another in a stream and in a batch.
#[derive(Debug)]
pub(super) struct OperationRun<'s> {
    piece: Arc<Piece>,
    events: Range<usize>,
    context: Context,
    cpu: i32,
    request: Request<'s>,
}

impl Request<'_> {
    /// Of so many operations, one is kept.
    fn period(self) -> u64 {
        if let Some(Period::Instructions(period @ 1..)) = self.itrace.instructions { period } else { 1 }
    }
}

impl<'a, 's> Operations<'a, 's> {
    /// `None` unless samples are asked of Arm SPE.
    pub(super) fn new(
        recording: &'s Recording,
        options: &'s Options,
        workers: Workers<'a, 's>,
    ) -> Option<Self> {
        let trace = recording.trace().filter(|trace| !trace.has_flow() && options.itrace.decodes())?;
        let mut all = Self {
            paths: recording.paths(trace, options, Some(Inheritance::Everything), workers),
            lanes: trace.streams.iter().map(|_| Lane::default()).collect(),
            waiting: BinaryHeap::new(),
            request: Request { trace, itrace: &options.itrace },
        };
        all.waiting =
            (0..all.lanes.len()).filter_map(|index| Some(Reverse((all.peek(index)?, index)))).collect();
        Some(all)
    }

    pub(super) fn totals(mut self) -> rperf_flow::Totals {
        self.paths.finish()
    }

    /// Moves a lane on to its next operation or gap, and gives the place of that among the records.
    #[inline]
    fn peek(&mut self, index: usize) -> Option<Ticks> {
        let lane = &mut self.lanes[index];
        loop {
            match lane.piece.events.get(lane.next).map(|next| (next.time, &next.kind)) {
                Some((_, &Event::Context(context))) => (lane.context, lane.next) = (context, lane.next + 1),
                Some((time, _)) => {
                    return Some(if self.request.trace.is_timed() { time } else { lane.context.moment });
                }
                None => match lane.later.next() {
                    Some(piece) => (lane.piece, lane.next) = (Arc::new(piece), 0),
                    None => lane.later = self.paths.next_of(index)?.pieces.into_iter(),
                },
            }
        }
    }

    /// Adds the earliest operation, if it comes before a record.
    #[inline]
    pub(super) fn merge_before(&mut self, record: Option<Moment>, batch: &mut Batch<'s>) -> bool {
        let is_first = |&&Reverse((order, _)): &&_| record.is_none_or(|record| Moment(order) < record);
        let Some(&Reverse((_, index))) = self.waiting.peek().filter(is_first) else { return false };
        let (lane, request) = (&mut self.lanes[index], self.request);
        let is_gap = matches!(lane.piece.events[lane.next].kind, Event::Gap { .. });
        lane.passed += u64::from(!is_gap);
        if is_gap || lane.passed == request.period() {
            lane.passed %= request.period();
            match batch.count_operation() {
                Some(last) if Arc::ptr_eq(&last.piece, &lane.piece) && last.events.end == lane.next => {
                    last.events.end += 1
                }
                _ => batch.push_operations(OperationRun {
                    piece: Arc::clone(&lane.piece),
                    events: lane.next..lane.next + 1,
                    context: lane.context,
                    cpu: request.trace.streams[index].cpu(),
                    request,
                }),
            }
        }
        lane.next += 1;
        match (self.peek(index), self.waiting.peek_mut()) {
            (Some(order), Some(mut first)) => first.0.0 = order,
            (_, first) => _ = first.map(std::collections::binary_heap::PeekMut::pop),
        }
        true
    }
}

impl OperationRun<'_> {
    /// Calls `visit` for each sample, in perf's order.
    #[inline(never)]
    pub(super) fn for_each(&self, visit: &mut dyn FnMut(Item<'_>)) {
        let (Request { trace, itrace }, period) = (self.request, self.request.period());
        for event in &self.piece.events[self.events.clone()] {
            let time = if let Clock::Kernel(clock) = trace.clock { clock.ticks_to_ns(event.time) } else { 0 };
            let blank = Sample { time, context: self.context, ..Sample::blank(self.cpu) };
            let (data, shown) = match event.kind {
                Event::Notice { data, shown, .. } => (data.of(&self.piece.data), shown),
                Event::Gap { fault, .. } if itrace.errors => {
                    visit(Item::Sample(
                        &Sample { kind: SampleKind::Error(fault), ..blank },
                        Stacks::default(),
                    ));
                    continue;
                }
                _ => continue,
            };
            let (spe, Branch { from: ip, to, flags, length, set }) = (Spe(data), shown);
            let (own, stacks) = (Sample { ip, length, set, ..blank }, Stacks { data, ..Stacks::default() });
            let memory = |event: MemoryEvent, visit: &mut dyn FnMut(Item<'_>)| {
                let (_, letter, events) = event.facts();
                let is_there = if event == MemoryEvent::Any {
                    spe.data_source() != 0
                } else {
                    spe.events().contains(events)
                };
                if itrace.memory.contains(letter) && is_there {
                    let kind = SampleKind::Memory { event, period };
                    visit(Item::Sample(&Sample { kind, addr: spe.data_address(), ..own }, stacks));
                }
            };
            let predicted = if flags.contains(BranchFlags::MISPREDICTED) {
                flags
            } else {
                flags | BranchFlags::PREDICTED
            };
            let last = [
                Branch { flags: predicted, ..shown },
                Branch { to: spe.previous_target(), ..Branch::default() },
            ];
            let known = &last[usize::from(flags.is_empty())..2 - usize::from(last[1].to.is_none())];
            let stacks =
                Stacks { branches: &known[..known.len().min(itrace.branch_stack.unwrap_or(0))], ..stacks };
            let own = Sample { addr: to, flags, ..own };

            let (before, after) = MemoryEvent::ALL.split_at(MemoryEvent::RemoteAccess as usize);
            before.iter().for_each(|&event| memory(event, visit));
            if itrace.branches && !flags.is_empty() {
                let branch_period = period.try_into().unwrap_or(u32::MAX);
                visit(Item::Sample(&Sample { branch_period, ..own }, stacks));
            }
            after.iter().for_each(|&event| memory(event, visit));
            if itrace.instructions.is_some() {
                visit(Item::Sample(&Sample { kind: SampleKind::Instruction { period }, ..own }, stacks));
            }
        }
    }
}
