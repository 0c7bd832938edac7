//! What the stacks must learn of steps that were skipped.
//!
//! The stacks are kept in the one serial step, so it is told as little as will do: no call that has already
//! returned, and no branch that later ones would push out of the ring.

use std::ops::Range;

use rperf_flow::{BlockId, BlockRef, BranchFlags};

use super::expansions::Expansions;
use super::slice::{Note, SliceWriter};
use super::stretch::Stretch;

/// The skipped steps since the stacks were last told anything.
#[derive(Debug, Default)]
pub(super) struct Skipped {
    /// The first of them.
    pub start: usize,
    /// Up to `depth`, the steps whose calls have not returned.
    open_calls: Vec<u32>,
    depth: usize,
}

/// What lets steps be skipped.
#[derive(Clone, Copy)]
pub(super) struct Leave<'a> {
    pub instructions: u64,
    /// For each map, whether it is known to hold no code that switches stacks. The first step must switch none.
    pub plain_maps: &'a [bool],
    /// Whether a return whose step ends in a set bit was compressed, and so has gone back to its call.
    pub compresses_returns: bool,
}

impl Skipped {
    /// Takes the calls and returns of the steps in `range`, as far as it has `leave`. It also stops at a step whose
    /// return the stack itself must see. Tells where it has stopped, and after how many instructions.
    #[inline(never)]
    pub(super) fn take(
        &mut self,
        stretch: &Stretch<'_>,
        range: Range<usize>,
        leave: Leave<'_>,
    ) -> (usize, u64) {
        if self.open_calls.len() <= self.depth + range.len() {
            self.open_calls.resize(self.depth + range.len() + 1, 0);
        }
        let (steps, open_calls) = (&stretch.steps[..range.end], &mut self.open_calls[..]);
        let (mut depth, mut index, mut left) = (self.depth, range.start, leave.instructions);
        let trusted_outcomes = u8::from(leave.compresses_returns);
        while let Some(step) = steps.get(index)
            && let Some(rest) = left.checked_sub(step.instructions.into())
        {
            // Calls and returns follow no pattern that the CPU could learn, so both are done without a branch.
            let returns = step.summary.returns();
            let Some(inner) = depth.checked_sub(returns.into()) else { break };
            if step.outcomes & trusted_outcomes | u8::from(!returns) == 0 {
                let call = &steps[open_calls[inner] as usize];
                let return_to = BlockRef { block: call.open_call, ..call.start };
                if stretch.steps.get(index + 1).is_none_or(|next| next.start != return_to) {
                    break;
                }
            }
            open_calls[inner] = index as u32;
            (depth, left) = (inner + usize::from(step.open_call != BlockId::NONE), rest);
            index += 1;
            if steps
                .get(index)
                .is_none_or(|next| leave.plain_maps.get(next.start.map.0 as usize) != Some(&true))
            {
                break;
            }
        }
        self.depth = depth;
        (index, leave.instructions - left)
    }

    /// Tells the stacks of the steps before `end`, of whose branches the last `history` are needed.
    pub(super) fn flush(
        &mut self,
        stretch: &Stretch<'_>,
        end: usize,
        history: usize,
        expansions: &mut Expansions,
        out: &mut SliceWriter<'_>,
    ) {
        let outermost = if self.depth == 0 { end } else { self.open_calls[0] as usize + 1 };
        out.skip(&stretch.steps[self.start..outermost]);
        for &call in &self.open_calls[..std::mem::take(&mut self.depth)] {
            let mut open = None;
            expansions.for_each(stretch, call as usize, |branch, _| {
                // Earlier calls in the step have returned, and one to the next instruction never does.
                if branch.flags.contains(BranchFlags::CALL)
                    && branch.to != branch.from.plus(branch.length.into())
                {
                    open = Some(branch);
                }
            });
            open.into_iter().for_each(|call| out.note(Note::Flow(call)));
        }
        let (mut first, mut branches) = (end, 0);
        while first > self.start && branches < history {
            first -= 1;
            branches += usize::from(stretch.steps[first].summary.branches());
        }
        if branches > 0 {
            out.history(|all| expansions.append(stretch, first..end, all));
        }
        self.start = end;
    }
}
