//! Puts the operations that Arm SPE has sampled in order of time.
//!
//! They have no stacks to follow, so the serial step only picks them. Each becomes its samples where it is rendered.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use rperf_flow::{Address, Branch, BranchFlags, Context, Event, Piece, Ticks};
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
    /// How many runs it has begun.
    runs: u64,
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
    /// The number of the last run that has its piece and its context as a source, and the index of that.
    source: (u64, u32),
}

/// Operations that follow one another in a batch.
#[derive(Debug)]
pub(super) struct OperationRun<'s> {
    /// Pieces, each with who ran and the CPU.
    sources: Vec<(Arc<Piece>, Context, i32)>,
    /// The index of each one's source, and of its event there.
    pub(super) operations: Vec<(u32, u32)>,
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
            runs: 0,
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
                Some((_, &Event::Context(context))) => {
                    (lane.context, lane.next, lane.source) = (context, lane.next + 1, (0, 0))
                }
                Some((time, _)) => {
                    return Some(if self.request.trace.is_timed() { time } else { lane.context.moment });
                }
                None => match lane.later.next() {
                    Some(piece) => (lane.piece, lane.next, lane.source) = (Arc::new(piece), 0, (0, 0)),
                    None => lane.later = self.paths.next_of(index)?.pieces.into_iter(),
                },
            }
        }
    }

    /// Adds the earliest operations, as far as they come before a record. False if none does.
    pub(super) fn merge_before(&mut self, record: Option<Moment>, batch: &mut Batch<'s>) -> bool {
        let is_first = |&&Reverse((order, _)): &&_| record.is_none_or(|record| Moment(order) < record);
        if self.waiting.peek().filter(is_first).is_none() {
            return false;
        }
        let (request, room) = (self.request, batch.room_for_operations());
        let mut run = OperationRun { sources: Vec::new(), operations: Vec::new(), request };
        self.runs += 1;
        while let Some(&Reverse((_, index))) = self.waiting.peek().filter(is_first)
            && run.operations.len() < room
        {
            let lane = &mut self.lanes[index];
            let is_gap = matches!(lane.piece.events[lane.next].kind, Event::Gap { .. });
            lane.passed += u64::from(!is_gap);
            if is_gap || lane.passed == request.period() {
                lane.passed = if is_gap { lane.passed } else { 0 };
                if lane.source.0 != self.runs {
                    lane.source = (self.runs, run.sources.len() as u32);
                    run.sources.push((
                        Arc::clone(&lane.piece),
                        lane.context,
                        request.trace.streams[index].cpu(),
                    ));
                }
                run.operations.push((lane.source.1, lane.next as u32));
            }
            lane.next += 1;
            match (self.peek(index), self.waiting.peek_mut()) {
                (Some(order), Some(mut first)) => first.0.0 = order,
                (_, first) => _ = first.map(std::collections::binary_heap::PeekMut::pop),
            }
        }
        batch.push_operations(run);
        true
    }
}

/// The samples that one operation can make, in perf's order.
fn kinds(period: u64) -> Vec<SampleKind> {
    let mut kinds: Vec<_> = MemoryEvent::ALL.map(|event| SampleKind::Memory { event, period }).into();
    kinds.insert(MemoryEvent::RemoteAccess as usize, SampleKind::Branch);
    kinds.push(SampleKind::Instruction { period });
    kinds
}

/// Those that an operation makes, as one bit for each of [`kinds`].
#[inline(always)]
fn kinds_of(is_branch: bool, has_memory: impl Fn(MemoryEvent) -> bool, is_instruction: bool) -> u16 {
    let branch = MemoryEvent::RemoteAccess as usize;
    let memory = |event: MemoryEvent| {
        u16::from(has_memory(event)) << (event as usize + usize::from(event as usize >= branch))
    };
    let others = u16::from(is_branch) << branch | u16::from(is_instruction) << (MemoryEvent::ALL.len() + 1);
    MemoryEvent::ALL.into_iter().fold(others, |all, event| all | memory(event))
}

impl OperationRun<'_> {
    /// Calls `visit` for each sample.
    #[inline(never)]
    pub(super) fn for_each(&self, visit: &mut impl FnMut(Item<'_>)) {
        let (Request { trace, itrace }, period) = (self.request, self.request.period());
        let (kinds, branch_period) = (kinds(period), period.try_into().unwrap_or(u32::MAX));
        let wanted = kinds_of(
            itrace.branches,
            |event| itrace.memory.contains(event.facts().1),
            itrace.instructions.is_some(),
        );
        for &(source, index) in &self.operations {
            let (piece, context, cpu) = &self.sources[source as usize];
            let event = &piece.events[index as usize];
            let time =
                if let Clock::Kernel(clock) = &trace.clock { clock.ticks_to_ns(event.time) } else { 0 };
            let blank = Sample { time, context: *context, ..Sample::blank(*cpu) };
            let (data, shown) = match &event.kind {
                Event::Notice { data, shown, .. } => (data.of(&piece.data), shown),
                &Event::Gap { fault, .. } if itrace.errors => {
                    visit(Item::Sample(
                        &Sample { kind: SampleKind::Error(fault), ..blank },
                        Stacks::default(),
                    ));
                    continue;
                }
                _ => continue,
            };
            let (spe, &Branch { from: ip, to, flags, length, set }) = (Spe(data), shown);
            let (last, (events, is_memory)) =
                (last_branches(shown, spe.previous_target()), (spe.events(), spe.data_source() != 0));
            let known = &last[usize::from(flags.is_empty())..2 - usize::from(last[1].to.is_none())];
            let branches = &known[..known.len().min(itrace.branch_stack.unwrap_or(0))];
            let has = |event: MemoryEvent| {
                if event == MemoryEvent::Any { is_memory } else { events.contains(event.facts().2) }
            };
            let mut left = wanted & kinds_of(!flags.is_empty(), has, true);
            while left != 0 {
                let kind = kinds[left.trailing_zeros() as usize];
                left &= left - 1;
                let (addr, flags, branches) = match kind {
                    SampleKind::Memory { .. } => (spe.data_address(), BranchFlags::empty(), &[][..]),
                    _ => (to, flags, branches),
                };
                let sample = Sample { kind, ip, addr, flags, length, set, branch_period, ..blank };
                visit(Item::Sample(&sample, Stacks { data, branches, ..Stacks::default() }));
            }
        }
    }
}

/// An operation as a branch, and the branch before it, of which only the target is known.
#[inline(always)]
fn last_branches(own: &Branch, previous_target: Address) -> [Branch; 2] {
    let mut flags = own.flags;
    flags.set(BranchFlags::PREDICTED, !flags.contains(BranchFlags::MISPREDICTED));
    [Branch { flags, ..*own }, Branch { to: previous_target, ..Branch::default() }]
}
