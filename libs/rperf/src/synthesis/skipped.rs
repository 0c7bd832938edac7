//! What the stacks must learn of steps that were skipped.
//!
//! The stacks are kept in the one serial step, so it is told as little as will do: no call that has already
//! returned, and no branch that later ones would push out of the ring.

use std::hint::select_unpredictable;
use std::ops::Range;

use rperf_flow::{BlockId, BranchFlags, Place};

use super::expansions::Expansions;
use super::slice::{Note, SliceWriter};
use super::stretch::Stretch;

/// A call of a skipped step that has not returned.
#[derive(Clone, Copy, Debug, Default)]
struct OpenCall {
    step: usize,
    /// [Packed](Place::pack).
    return_to: u64,
}

/// The skipped steps since the stacks were last told anything.
#[derive(Debug, Default)]
pub(super) struct Skipped {
    /// The first of them.
    pub start: usize,
    /// From slot 1 up to `depth`. No return matches slot 0.
    open_calls: Vec<OpenCall>,
    depth: usize,
}

impl Skipped {
    /// Takes the calls and returns of the steps in `range`. It stops at a step whose return the stack itself must
    /// see, and tells where it has stopped.
    pub(super) fn take(&mut self, stretch: &Stretch<'_>, range: Range<usize>) -> usize {
        if self.open_calls.len() < self.depth + range.len() + 2 {
            self.open_calls.resize(self.depth + range.len() + 2, OpenCall::default());
        }
        let (mut depth, mut index) = (self.depth, range.start);
        // Calls and returns follow no pattern that the CPU could learn, so both are done without a branch.
        while index < range.end {
            let step = &stretch.steps[index];
            let (returns, target) = (step.summary.returns(), stretch.steps.get(index + 1));
            let target = target.map_or(u64::MAX, |next| next.start.pack());
            if select_unpredictable(returns, self.open_calls[depth].return_to, target) != target {
                break;
            }
            let return_to = Place { block: step.open_call, ..step.start }.pack();
            self.open_calls[depth + 1] = OpenCall { step: index, return_to };
            depth = depth + usize::from(step.open_call != BlockId::NONE) - usize::from(returns);
            index += 1;
        }
        self.depth = depth;
        index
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
        let outermost = if self.depth == 0 { end } else { self.open_calls[1].step + 1 };
        out.skip(&stretch.steps[self.start..outermost]);
        for call in self.open_calls.iter().skip(1).take(std::mem::take(&mut self.depth)) {
            let mut open = None;
            stretch.for_each_branch(
                call.step,
                expansions.of(stretch.graph, &stretch.steps[call.step]),
                |_, branch| {
                    // Earlier calls in the step have returned, and one to the next instruction never does.
                    if branch.flags.contains(BranchFlags::CALL)
                        && branch.to != branch.from.plus(branch.length.into())
                    {
                        open = Some(branch);
                    }
                },
            );
            open.into_iter().for_each(|call| out.note(Note::Flow(call)));
        }
        let (mut first, mut branches) = (end, 0);
        while first > self.start && branches < history {
            first -= 1;
            branches += usize::from(stretch.steps[first].summary.branches());
        }
        if branches > 0 {
            out.history(|all| {
                for index in first..end {
                    let expansion = expansions.of(stretch.graph, &stretch.steps[index]);
                    stretch.for_each_branch(index, expansion, |_, branch| all.push(branch));
                }
            });
        }
        self.start = end;
    }
}
