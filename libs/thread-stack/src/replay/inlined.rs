//! Puts inlined functions on the levels of a replay.
//!
//! They follow from each level's address alone, so any replay can start with them.

use rperf_flow::Address;

use super::{Sink, Thread};
use crate::{Begin, Change, End, FunctionId};

#[derive(Clone, Copy)]
pub(super) struct InlinedLevel<N> {
    /// How many levels there are, with the one that it lies in.
    pub height: usize,
    pub function: FunctionId,
    /// What it stands on. Its own node takes that one's place in its level.
    pub below: N,
}

impl<N: Copy> Thread<N> {
    /// The newest level is now at `address`, if that is known.
    #[inline]
    pub(super) fn reach(&mut self, sink: &mut impl Sink<Node = N>, address: Address) {
        if self.shows_inlined && !address.is_none() && !self.levels.is_empty() {
            self.enter_inlined(sink, address);
        }
    }

    #[inline(never)]
    fn enter_inlined(&mut self, sink: &mut impl Sink<Node = N>, address: Address) {
        self.found.clear();
        sink.inlined(self.context, address, &mut self.found);
        let height = self.levels.len();
        let first =
            self.inlined.len() - self.inlined.iter().rev().take_while(|it| it.height == height).count();
        let kept = self.inlined[first..]
            .iter()
            .zip(&self.found)
            .take_while(|(it, new)| it.function == **new)
            .count();
        if self.inlined.len() > first + kept {
            self.leave_inlined(sink, first + kept, End::Return);
        }
        for index in kept..self.found.len() {
            let (function, below) = (self.found[index], self.newest());
            let node = sink.node(below, function);
            self.tell(
                sink,
                node,
                Change::Enter { function, begin: Begin::Inlined, call_site: Address::NONE },
            );
            self.inlined.push(InlinedLevel { height, function, below });
            self.levels[height - 1].node = node;
        }
    }

    /// Leaves those of the newest level, but for the first `kept` of the whole stack.
    #[inline(never)]
    pub(super) fn leave_inlined(&mut self, sink: &mut impl Sink<Node = N>, kept: usize, end: End) {
        let height = self.levels.len();
        while self.inlined.len() > kept
            && let Some(left) = self.inlined.pop_if(|it| it.height == height)
        {
            let node = std::mem::replace(&mut self.levels[height - 1].node, left.below);
            self.tell(sink, node, Change::Leave(end));
        }
    }
}
