//! What the stacks must learn of steps that were skipped.
//!
//! The stacks are kept in the one serial step, so it is told as little as will do: no call that has already
//! returned, and no branch that later ones would push out of the ring.

use rperf_flow::{BlockId, BranchFlags, Place};

use super::slice::{Note, SliceWriter};
use super::stretch::Stretch;

/// The skipped steps since the stacks were last told anything.
#[derive(Debug, Default)]
pub(super) struct Skipped {
    /// The first of them.
    pub start: usize,
    /// Those whose call is still open, and where it will return.
    open_calls: Vec<(usize, Place)>,
}

impl Skipped {
    /// Takes the call or return of the step at `index`. False, with nothing changed, if it ends in a return that
    /// the stack itself must see.
    #[inline]
    pub(super) fn take(&mut self, stretch: &Stretch<'_>, index: usize) -> bool {
        let step = &stretch.steps[index];
        if step.open_call != BlockId::NONE {
            self.open_calls.push((index, Place { block: step.open_call, ..step.start }));
        } else if step.summary.returns() {
            let target = stretch.steps.get(index + 1).map(|next| next.start);
            return self.open_calls.pop_if(|&mut (_, expected)| Some(expected) == target).is_some();
        }
        true
    }

    /// Tells the stacks of the steps before `end`, of whose branches the last `history` are needed.
    pub(super) fn flush(
        &mut self,
        stretch: &Stretch<'_>,
        end: usize,
        history: usize,
        out: &mut SliceWriter<'_>,
    ) {
        for (index, _) in self.open_calls.drain(..) {
            let is_call = |flags: BranchFlags| flags.contains(BranchFlags::CALL);
            let calls = stretch.branches(index).filter(|call| is_call(call.flags));
            // Earlier calls in the step have returned, and one to the next instruction never does.
            let open = calls.filter(|call| call.to != call.from.plus(call.length.into())).last();
            open.into_iter().for_each(|call| out.note(Note::Flow(call)));
        }
        let (mut first, mut branches) = (end, 0);
        while first > self.start && branches < history {
            first -= 1;
            branches += usize::from(stretch.steps[first].summary.branches());
        }
        if branches > 0 {
            out.history(|all| (first..end).for_each(|index| all.extend(stretch.branches(index))));
        }
        self.start = end;
    }
}
