//! Walks the code one block at a time, up to the place that a packet speaks of.

use rperf_flow::{Address, Block, BlockRef, Branch, BranchFlags, Edge, Event, Fault, Transfer};

use super::{Outcome, Run, address_of};
use crate::Errata;

/// So many direct branches in a row are taken for a loop, even if no address was seen twice.
const MOST_DIRECT_BRANCHES: u32 = 100_000;

/// The block at the decoder's position. None of it has been written yet.
#[derive(Clone, Copy)]
pub(super) struct Here<'graph> {
    pub place: BlockRef,
    pub block: &'graph Block,
    pub base: Address,
}

impl Here<'_> {
    pub(super) fn target(&self, edge: Edge) -> Address {
        self.block.target(self.base, edge)
    }
}

/// Finds a cycle of direct branches: it keeps one target for ever longer, until that comes round again.
#[derive(Default)]
struct LoopGuard {
    branches: u32,
    kept: Option<Address>,
    keep_for: u32,
    left: u32,
}

impl LoopGuard {
    fn is_stuck_at(&mut self, target: Address) -> bool {
        self.branches += 1;
        if self.kept == Some(target) || self.branches > MOST_DIRECT_BRANCHES {
            return true;
        }
        self.left = self.left.saturating_sub(1);
        if self.left == 0 && self.branches > 1 {
            self.keep_for += 1;
            (self.kept, self.left) = (Some(target), self.keep_for);
        }
        false
    }
}

impl<'a> Run<'a> {
    /// Walks to the first block that needs the trace or that `is_goal` picks.
    pub(super) fn walk(&mut self, is_goal: impl Fn(Here<'_>) -> bool) -> Outcome<Here<'a>> {
        let mut guard = LoopGuard::default();
        loop {
            let here = self.here()?;
            if here.block.transfer.needs_trace() || is_goal(here) {
                return Ok(here);
            }
            self.pass(here, &mut guard)?;
        }
    }

    /// Walks until the instruction at `goal` is next. That needs no code at `goal`.
    pub(super) fn walk_to(&mut self, goal: Address) -> Outcome {
        let mut guard = LoopGuard::default();
        while self.state.ip != goal {
            let here = self.here()?;
            if let Some(count) = here.block.index_of(here.base, goal) {
                self.out.run(here.place, here.block, count);
                (self.state.ip, self.place) = (goal, None);
            } else if self.ends_just_before(here, goal) {
                self.out.run(here.place, here.block, here.block.count - 1);
                (self.state.ip, self.place) = (here.block.last(here.base).0, None);
                break;
            } else if here.block.transfer.needs_trace() {
                return self.mismatch(here);
            } else {
                self.pass(here, &mut guard)?;
            }
        }
        self.set_last_flags(BranchFlags::empty());
        Ok(())
    }

    /// Whether a FUP at `goal` means the software interrupt that ends the block.
    fn ends_just_before(&self, here: Here<'_>, goal: Address) -> bool {
        self.config.errata.contains(Errata::FUP_AFTER_INSTRUCTION)
            && here.block.transfer == Transfer::Far
            && here.target(Edge::Next) == goal
    }

    fn here(&mut self) -> Outcome<Here<'a>> {
        let place = self.locate().map_err(|fault| self.desync(fault, false))?;
        match self.graph.block(place.block) {
            block if block.count == 0 => Err(self.desync(Fault::Unreadable(place.map), false)),
            block => Ok(Here { place, block, base: self.window.code.start(place.map) }),
        }
    }

    /// Goes through a block that needs no trace.
    fn pass(&mut self, here: Here<'_>, guard: &mut LoopGuard) -> Outcome {
        let target = here.target(Edge::Taken);
        match here.block.transfer {
            Transfer::None => self.leave(here, Edge::Next),
            _ if guard.is_stuck_at(target) => {
                self.reach_branch(here, target);
                self.state.ip = target;
                return Err(self.desync(Fault::EndlessLoop, true));
            }
            Transfer::Call => {
                if let Some(next) = self.neighbour(here, Edge::Next) {
                    self.out.call(here.place, here.block, next.block);
                    self.pass_branch(here);
                } else {
                    let call = self.reach_branch(here, target);
                    self.event(Event::Branch(call));
                }
                self.move_along(here, Edge::Taken);
            }
            _ => self.leave(here, Edge::Taken),
        }
        if Some(self.state.ip) == self.config.switch_ip {
            self.reach_switch();
        }
        Ok(())
    }

    /// Writes the whole block, which neither calls nor returns, and goes along one of its edges.
    pub(super) fn leave(&mut self, here: Here<'_>, edge: Edge) {
        self.out.block(here.place, here.block, edge == Edge::Taken);
        self.set_last_flags(here.block.flags);
        self.move_along(here, edge);
    }

    fn move_along(&mut self, here: Here<'_>, edge: Edge) {
        (self.state.ip, self.place) = (here.target(edge), self.neighbour(here, edge));
    }

    fn neighbour(&self, here: Here<'_>, edge: Edge) -> Option<BlockRef> {
        let block = self.graph.follow(self.window.code, here.place.map, here.block, edge)?;
        Some(BlockRef { block, ..here.place })
    }

    /// Writes the block up to its branch, and describes that.
    pub(super) fn reach_branch(&mut self, here: Here<'_>, to: Address) -> Branch {
        let (from, length) = here.block.last(here.base);
        self.out.run(here.place, here.block, here.block.count - 1);
        (self.state.ip, self.place) = (from, None);
        self.pass_branch(here);
        Branch {
            from,
            to,
            flags: here.block.flags | self.state.shared_flags(),
            length,
            set: Some(here.block.set),
        }
    }

    /// Remembers the block's branch, and where a call returns to.
    fn pass_branch(&mut self, here: Here<'_>) {
        self.set_last_flags(here.block.flags);
        if here.block.transfer.is_call() {
            let (graph, code, next) = (self.graph, self.window.code, self.neighbour(here, Edge::Next));
            self.returns.push(here.target(Edge::Next), next, |place| address_of(graph, code, place));
        }
    }

    pub(super) fn pop_return(&mut self) -> Option<Address> {
        let (graph, code) = (self.graph, self.window.code);
        self.returns.pop(|place| address_of(graph, code, place))
    }

    /// The block's branch cannot be what the packet speaks of.
    pub(super) fn mismatch<T>(&mut self, here: Here<'_>) -> Outcome<T> {
        self.reach_branch(here, Address::NONE);
        Err(self.desync(Fault::Mismatch, true))
    }
}
