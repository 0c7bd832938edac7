//! Lets a decoder write a run of whole steps itself, between two ranges.

use rperf_flow::{Address, BlockRef, InstructionSet, Step, Transfer};

use super::Path;
use super::pending::{Pending, Tail};

impl Path<'_> {
    /// The offset up to which packets may become steps, if any may now from `address` on.
    ///
    /// Steps tell of nothing but branches, so nothing else may be waiting to be shown. And as a step's jumps and
    /// calls keep the time from before a tick, the pending branch must be a branch that takes the tick over.
    #[inline]
    pub(crate) fn fast_path_limit(&self, address: Address) -> Option<u64> {
        let Some(pending @ Pending::Tail(tail)) = &self.pending else { return None };
        if self.checks_images && self.jumps_without_branch(address) {
            return None;
        }
        let takes_tick = match tail.transfer() {
            Transfer::Conditional => true,
            Transfer::None | Transfer::Jump => false,
            _ => pending.is_taken(),
        };
        let is_shown = (self.time, self.view.context, self.in_transaction) == self.shown;
        (takes_tick && is_shown && self.seam_before.is_none()).then(|| self.seam_after.unwrap_or(u64::MAX))
    }

    /// A step from `start` is about to be written.
    pub(crate) fn before_step(&mut self, start: BlockRef) {
        if self.pending.is_some() || self.out.is_full() {
            let address = self.view.address(start);
            match self.pending.take() {
                Some(pending) => self.settle(pending, address, Some(self.view.graph.block(start.block).set)),
                None => self.reached = address,
            }
            if self.out.is_full() {
                self.out.cut(address, self.start_state());
            }
        }
    }

    /// Ends a run of steps. What comes next may change how the `last` one's branch is told, so that step is written
    /// again block by block, and its last block is pending. Gives the address after that block, and its
    /// instruction set.
    pub(crate) fn end_steps(&mut self, last: Step) -> (Address, InstructionSet) {
        let (out, instructions, branches) =
            (&mut self.out, u64::from(last.instructions), u64::from(last.summary.branches()));
        out.piece.steps.pop();
        out.piece.instructions -= instructions;
        out.totals.instructions -= instructions;
        out.piece.branches -= branches;
        out.totals.taken_branches -= branches;

        let (graph, code, map) = (self.view.graph, self.view.code, last.start.map);
        let (base, mut end) = (code.mapping(map).start, Address::NONE);
        for visit in last.visits(graph) {
            let start = visit.block.start(base);
            end = visit.code(base).end;
            let (tail, _) = Tail::new(BlockRef { block: visit.id, map }, visit.block, start, end);
            if let Some(pending) = self.pending {
                self.settle(pending, start, Some(visit.block.set));
            }
            self.reached = start;
            self.pending = Some(Pending::Tail(if visit.is_taken { tail.taken(false) } else { tail }));
        }
        (end, graph.block(last.start.block).set)
    }
}
