//! The steps between two events of a piece, and the branches in them.

use rperf_flow::{Address, Branch, BranchFlags, Graph, PathEvent, Piece, Step, Timestamp, Visit};
use rperf_machine::Machine;

/// Steps that follow one another without an event. There may be none.
#[derive(Clone, Copy)]
pub(crate) struct StepRun<'a> {
    pub graph: &'a Graph,
    pub machine: &'a Machine,
    /// The piece's steps up to the run's end, so that indexes are the piece's.
    pub steps: &'a [Step],
    pub start: usize,
    pub timestamps: &'a [Timestamp],
    /// Where the last step led.
    pub reached: Address,
    /// Flags that all its branches have.
    pub flags: BranchFlags,
}

impl<'a> StepRun<'a> {
    /// Those of a piece, each with the event after it.
    pub(crate) fn all(
        piece: &'a Piece,
        graph: &'a Graph,
        machine: &'a Machine,
    ) -> impl Iterator<Item = (Self, Option<&'a PathEvent>)> {
        let mut ends = (0, 0);
        piece.events.iter().map(Some).chain([None]).map(move |event| {
            let (start, first_timestamp) = ends;
            ends = event.map_or((piece.steps.len(), piece.timestamps.len()), |event| {
                (event.steps as usize, event.timestamps as usize)
            });
            let (steps, timestamps) = (&piece.steps[..ends.0], &piece.timestamps[first_timestamp..ends.1]);
            let reached = event.map_or(piece.end, |event| event.reached);
            (Self { graph, machine, steps, start, timestamps, reached, flags: BranchFlags::empty() }, event)
        })
    }

    /// The steps with these indexes.
    pub(crate) fn part(&self, steps: std::ops::Range<usize>) -> Self {
        let reached = self.address_at(steps.end);
        Self { steps: &self.steps[..steps.end], start: steps.start, timestamps: &[], reached, ..*self }
    }

    /// The start of a step's mapping.
    #[inline]
    pub(crate) fn base(&self, step: &Step) -> Address {
        self.machine.map(step.start.map).start
    }

    /// Where the flow stands before the step at `index`, or after the last.
    #[inline]
    pub(crate) fn address_at(&self, index: usize) -> Address {
        let step = self.steps.get(index);
        step.map_or(self.reached, |step| self.graph.block(step.start.block).start(self.base(step)))
    }

    /// The last instruction of a block that the step at `index` has run to its branch.
    #[inline]
    pub(crate) fn branch(&self, index: usize, base: Address, visit: &Visit<'_>) -> Branch {
        let block = visit.block;
        let to = match visit.next {
            _ if !visit.is_taken => Address::NONE,
            Some(next) => next.start(base),
            None => self.address_at(index + 1),
        };
        let (from, length) = block.last(base);
        Branch { from, to, flags: block.flags | self.flags, length, set: Some(block.set) }
    }

    /// The blocks of the step at `index`, each with its last instruction.
    #[inline]
    pub(crate) fn visits(&self, index: usize) -> impl Iterator<Item = (Visit<'a>, Branch)> {
        let (step, base) = (&self.steps[index], self.base(&self.steps[index]));
        step.visits(self.graph).map(move |visit| (visit, self.branch(index, base, &visit)))
    }
}
