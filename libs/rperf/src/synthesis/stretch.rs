//! The steps between two marks of a piece, and the branches in them.

use rperf_flow::{Address, Branch, BranchFlags, Graph, Step, Timestamp, Visit};
use rperf_machine::Machine;

/// Steps that follow one another without an event.
#[derive(Clone, Copy)]
pub(super) struct Stretch<'a> {
    pub graph: &'a Graph,
    pub machine: &'a Machine,
    /// The piece's steps up to the stretch's end, so that indexes are the piece's.
    pub steps: &'a [Step],
    pub start: usize,
    /// The readings of the clock in the stretch.
    pub ticks: &'a [Timestamp],
    /// Where the last step led.
    pub reached: Address,
    /// Flags that all its samples have.
    pub flags: BranchFlags,
}

impl Stretch<'_> {
    /// The start of a step's mapping.
    #[inline]
    pub(super) fn base(&self, step: &Step) -> Address {
        self.machine.map(step.start.map).start
    }

    /// Where the step at `index` led.
    #[inline]
    pub(super) fn end_of(&self, index: usize) -> Address {
        let next = self.steps.get(index + 1);
        next.map_or(self.reached, |next| self.graph.block(next.start.block).start(self.base(next)))
    }

    /// The last instruction of a block that the step at `index` has run to its branch.
    #[inline]
    pub(super) fn branch(&self, index: usize, base: Address, visit: &Visit<'_>) -> Branch {
        let block = visit.block;
        let to = match visit.next {
            _ if !visit.is_taken => Address::NONE,
            Some(next) => next.start(base),
            None => self.end_of(index),
        };
        let (from, length) = block.last(base);
        Branch { from, to, flags: block.flags | self.flags, length, set: Some(block.set) }
    }
}
