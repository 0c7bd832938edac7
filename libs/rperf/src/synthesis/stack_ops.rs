//! Reduces a path to what the stacks must be told.
//!
//! The stacks are kept in the one serial step, so it is told as little as will do: no call that has already
//! returned, and no branch that later ones would push out of the ring. After each flush they are up to date.

use std::ops::Range;

use rperf_flow::{
    Address, BlockRef, Branch, BranchFlags, DirectMapped, Graph, StackHints, Step, Transfer, Visit,
};
use rperf_thread_stack::{
    CallKind, CallStack, SkipBudget, StackOp, StepKind, TracedMachine, may_leave_frame,
};

use super::Synthesizer;
use super::branch_cache::BranchCache;
use super::step_table::Key;
use crate::recording::{Facts, StepRun};
use crate::trace::Format;

/// Within so many instructions of loading the stack pointer, code goes where it was loaded for.
const LANDING_DISTANCE: u32 = 64;

/// Remembers what the steps with hints have turned out to be.
#[derive(Default)]
pub(super) struct StepKinds(DirectMapped<(Key, StepKind), { 1 << 11 }>);

impl StepKinds {
    fn of(
        &mut self,
        run: &StepRun<'_>,
        index: usize,
        facts: &Facts<'_>,
        context: rperf_flow::Context,
    ) -> StepKind {
        let find = || {
            StepKind::of(run.visits(index), run.machine.kernel_start(), |address, fact| {
                facts.has(context, address, fact)
            })
        };
        let Some(next) = run.steps.get(index + 1) else { return find() };
        let key = Key::new(&run.steps[index], next.start, 0);
        let slot = self.0.slot_mut(key.hash());
        if slot.0 != key {
            *slot = (key, find());
        }
        slot.1
    }
}

impl Synthesizer<'_> {
    /// Skips steps as far as the call stack need not see them, and returns the index of the first that is left.
    pub(super) fn skip_calls(&mut self, run: &StepRun<'_>, range: Range<usize>) -> usize {
        let compresses_returns = self.plan.trace.format == Format::IntelPt;
        let budget = SkipBudget { instructions: self.sampler.quiet(), compresses_returns };
        let kind_of = |index| self.step_kinds.of(run, index, self.facts, self.context);
        let (stop, instructions) = self.open_calls.skip(run.steps, range, budget, kind_of);
        self.sampler.skip(instructions);
        self.out.position += instructions as u32;
        stop
    }

    /// Tells the stacks of the steps that were skipped before the one at `end`.
    pub(super) fn flush(&mut self, run: &StepRun<'_>, end: usize, cache: &mut BranchCache) {
        let start = std::mem::replace(&mut self.first_skipped, end);
        if self.plan.tracks_calls && start < end {
            let open = self.open_calls.drain();
            let outermost = open.first().map_or(end, |&call| call as usize + 1);
            self.out.end_run(|| run.address_at(end), false, &run.steps[start..outermost]);
            for index in open.iter().map(|&call| call as usize) {
                let step = &run.steps[index];
                let is_retpoline = step.summary.has_hints()
                    && self.step_kinds.of(run, index, self.facts, self.context)
                        == StepKind::Calls(CallKind::Retpoline);
                let return_to = run.graph.block(step.open_call).start(run.base(step));
                self.out.op(if is_retpoline { StackOp::Retpoline } else { StackOp::Open(return_to) });
            }
        }
        let (mut first, mut branches) = (end, 0);
        while first > start && branches < self.plan.history {
            first -= 1;
            branches += usize::from(run.steps[first].summary.branches());
        }
        if branches > 0 {
            cache.prefetch(&run.steps[first..end]);
            self.out.history(|all| cache.append(run, first..end, all));
        }
    }

    /// The stack pointer may just have been loaded, unseen by this batch or stream.
    pub(super) fn watch_for_landing(&mut self, address: Address) {
        if self.plan.tracks_calls && address < self.plan.recording.machine().kernel_start() {
            self.landing_within = LANDING_DISTANCE;
        }
    }

    /// A block is about to run, and its calls and returns will each be told.
    #[inline]
    pub(super) fn enter_block(&mut self, visit: &Visit<'_>, base: Address) {
        if (1..=visit.count.into()).contains(&self.landing_within) {
            self.out.op(StackOp::NoLanding);
        }
        self.landing_within = self.landing_within.saturating_sub(visit.count.into());
        let (hints, start) = (visit.block.hints, visit.block.start(base));
        if !hints.is_empty() && self.plan.tracks_calls && start < self.plan.recording.machine().kernel_start()
        {
            if hints.contains(StackHints::SAVES_STACK_POINTER) {
                self.out.op(StackOp::SaveStackPointer);
            }
            if hints.contains(StackHints::LOADS_STACK_POINTER) {
                self.out.op(StackOp::LoadStackPointer);
                self.landing_within = LANDING_DISTANCE + u32::from(visit.count);
            }
        }
    }

    /// What the call stack must be told of a taken branch, which ends a block with that transfer and those hints.
    #[inline]
    pub(super) fn op_for(
        &mut self,
        branch: Branch,
        transfer: Transfer,
        hints: StackHints,
    ) -> Option<StackOp> {
        let code = |address, fact| self.facts.has(self.context, address, fact);
        let op = match branch.flags {
            _ if !self.plan.tracks_calls => return None,
            flags if flags.contains(BranchFlags::CALL) && flags.is_ordinary() => {
                match CallKind::of(&branch, hints, code) {
                    CallKind::Plain => StackOp::Branch(branch),
                    CallKind::Retpoline => return Some(StackOp::Retpoline),
                    CallKind::Dropped => return None,
                }
            }
            flags if CallStack::needs(flags) || branch.to.is_none() => StackOp::Branch(branch),
            _ if transfer != Transfer::IndirectJump => return None,
            // A jump may stay inside the code of a switch, so the watch goes on.
            _ if may_leave_frame(&branch, hints, code) => return Some(StackOp::Branch(branch)),
            _ if self.landing_within > 0 => return Some(StackOp::Landing(branch)),
            _ => return None,
        };
        self.landing_within = 0;
        Some(op)
    }

    /// Tells the stacks of an instruction that the path gives in full, after the steps of `run`. Returns the
    /// transfer and the hints of its block.
    pub(super) fn pass_explicit(&mut self, run: &StepRun<'_>, at: Branch) -> (Transfer, StackHints) {
        if !self.plan.tracks_calls || at.length == 0 {
            return (Transfer::None, StackHints::empty());
        }
        let locate = || {
            run.graph
                .locate(&*self.plan.recording.code, self.context, at.from, at.set.unwrap_or_default())
                .ok()
                .filter(|start| run.graph.block(start.block).count > 0)
        };
        let own = self.out.keeps_steps.then(locate).flatten().map(|start| Step {
            start,
            instructions: 1,
            ..Step::default()
        });
        // What the rest of its block has shown counts too.
        let ends_there = |step: &&Step| run.graph.block(step.start.block).last(run.base(step)).0 == at.from;
        let start =
            || run.steps[run.start..].last().filter(ends_there).map(|step| step.start).or_else(locate);
        let may_have_hints =
            at.flags.is_ordinary() && !at.flags.intersects(BranchFlags::RETURN | BranchFlags::CONDITIONAL);
        let found = may_have_hints.then(start).flatten().map(|start| kind_of(run.graph, start));
        self.out.begin_run(|| at.from);
        self.out.position += 1;
        self.out.end_run(|| at.from, true, own.as_slice());
        found.unwrap_or((Transfer::None, StackHints::empty()))
    }
}

fn kind_of(graph: &Graph, start: BlockRef) -> (Transfer, StackHints) {
    let block = graph.block(start.block);
    (block.transfer, block.hints)
}
