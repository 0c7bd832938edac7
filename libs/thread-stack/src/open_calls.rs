//! Passes over steps, and keeps only the calls that have not returned.
//!
//! It stops at all that a stack must see: a return that it cannot match, and a step that is no plain one.

use std::ops::Range;

use rperf_flow::{Address, BlockId, BlockRef, Branch, BranchFlags, StackHints, Step, Visit};

use crate::{CallKind, Fact, may_leave_frame};

/// What a step with [hints](rperf_flow::Summary::has_hints) turns out to be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StepKind {
    /// The call that it leaves open, if any, is of this kind, and all else is plain.
    Calls(CallKind),
    /// The stack must see it.
    #[default]
    Rare,
}

impl StepKind {
    /// That of a step with these `visits`, each with its branch. The kernel's changes of stack follow its calls.
    pub fn of<'a>(
        visits: impl Iterator<Item = (Visit<'a>, Branch)>,
        kernel_start: Address,
        code: impl Fn(Address, Fact) -> bool,
    ) -> Self {
        let mut last_call = CallKind::Plain;
        for (Visit { block, is_taken, .. }, branch) in visits {
            let stack_pointer = StackHints::LOADS_STACK_POINTER | StackHints::SAVES_STACK_POINTER;
            let moves = is_taken && branch.flags.intersects(BranchFlags::CALL | BranchFlags::RETURN);
            if (block.hints.intersects(stack_pointer) && branch.from < kernel_start)
                || (moves && last_call != CallKind::Plain)
                || (is_taken && may_leave_frame(&branch, block.hints, &code))
            {
                return Self::Rare;
            }
            if moves && !block.hints.is_empty() && branch.flags.contains(BranchFlags::CALL) {
                last_call = CallKind::of(&branch, block.hints, &code);
            }
        }
        Self::Calls(last_call)
    }
}

/// What lets steps be skipped.
#[derive(Clone, Copy, Debug)]
pub struct SkipBudget {
    /// How many instructions.
    pub instructions: u64,
    /// Whether a return whose step ends in a set bit was compressed, and so has gone back to its call.
    pub compresses_returns: bool,
}

/// The calls of the steps that were skipped since the stack was last told anything.
#[derive(Debug, Default)]
pub struct OpenCalls {
    /// Up to `depth`, the indexes of the steps whose calls have not returned.
    steps: Vec<u32>,
    depth: usize,
}

impl OpenCalls {
    /// Skips `steps` in `range`, as far as it can. Tells where it has stopped, and after how many instructions.
    pub fn skip(
        &mut self,
        steps: &[Step],
        Range { start: mut index, end }: Range<usize>,
        budget: SkipBudget,
        mut kind_of: impl FnMut(usize) -> StepKind,
    ) -> (usize, u64) {
        if self.steps.len() <= self.depth + end - index {
            self.steps.resize(self.depth + end - index + 1, 0);
        }
        let (mut left, mut is_plain) = (budget.instructions, false);
        loop {
            let start = index;
            (index, left) =
                self.skip_plain(steps, index..end, SkipBudget { instructions: left, ..budget }, is_plain);
            let Some(step) = steps[..end].get(index).filter(|step| u64::from(step.instructions) <= left)
            else {
                break;
            };
            let mut kind = |index: usize| {
                if steps[index].summary.has_hints() {
                    kind_of(index)
                } else {
                    StepKind::Calls(CallKind::Plain)
                }
            };
            let newest = self.steps[..self.depth].last().map(|&call| call as usize);
            match kind(index) {
                StepKind::Rare => break,
                StepKind::Calls(CallKind::Dropped) => {}
                _ if step.summary.returns()
                    && newest.map(kind) == Some(StepKind::Calls(CallKind::Retpoline)) =>
                {
                    self.depth -= 1;
                }
                _ if step.summary.has_hints() && !(is_plain && index == start) => {
                    is_plain = true;
                    continue;
                }
                _ => break,
            }
            (index, left, is_plain) = (index + 1, left - u64::from(step.instructions), false);
        }
        (index, budget.instructions - left)
    }

    /// Skips steps without hints; the first may have some if it `is_plain`. Tells the instructions that are left.
    #[inline(never)]
    fn skip_plain(
        &mut self,
        all: &[Step],
        range: Range<usize>,
        budget: SkipBudget,
        is_plain: bool,
    ) -> (usize, u64) {
        let (steps, open_calls) = (&all[..range.end], &mut self.steps[..]);
        let (mut depth, mut index, mut left) = (self.depth, range.start, budget.instructions);
        let trusted_outcomes = u8::from(budget.compresses_returns);
        if !is_plain && steps.get(index).is_some_and(|first| first.summary.has_hints()) {
            return (index, left);
        }
        while let Some(step) = steps.get(index)
            && let Some(rest) = left.checked_sub(step.instructions.into())
        {
            // Calls and returns follow no pattern that the CPU could learn, so both are done without a branch.
            let returns = step.summary.returns();
            let Some(inner) = depth.checked_sub(returns.into()) else { break };
            if step.outcomes & trusted_outcomes | u8::from(!returns) == 0 {
                let call = &steps[open_calls[inner] as usize];
                let return_to = BlockRef { block: call.open_call, ..call.start };
                if all.get(index + 1).is_none_or(|next| next.start != return_to) {
                    break;
                }
            }
            open_calls[inner] = index as u32;
            (depth, left) = (inner + usize::from(step.open_call != BlockId::NONE), rest);
            index += 1;
            if steps.get(index).is_none_or(|next| next.summary.has_hints()) {
                break;
            }
        }
        self.depth = depth;
        (index, left)
    }

    /// The indexes of the steps whose calls are open, oldest first. They are then forgotten.
    pub fn drain(&mut self) -> &[u32] {
        &self.steps[..std::mem::take(&mut self.depth)]
    }
}
