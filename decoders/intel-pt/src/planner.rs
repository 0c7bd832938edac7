//! Works out the steps of the fast path from the graph.

use rperf_flow::{Address, Block, BlockId, BlockRef, Code, Edge, Graph, MapId, Step, Summary, Transfer};

use crate::packet::Tnt;
use crate::step_cache::{DONE, Departure, MOST_INSTRUCTIONS, Planned, THEN_TARGET};

/// How many blocks a step may look ahead to see that the walk gets somewhere.
const MOST_FREE_BLOCKS: usize = 64;

pub(crate) struct Planner<'a> {
    pub graph: &'a Graph,
    pub code: &'a dyn Code,
    pub compresses_returns: bool,
    pub finds_emulated_writes: bool,
    pub switch_ip: Option<Address>,
}

/// Whether a block ends with the jump over the signature of an emulated PTWRITE, as perf's manual defines it.
pub(crate) fn is_emulated_write(code: &dyn Code, map: MapId, block: &Block) -> bool {
    const SIGNATURE: &[u8] = b"\x0f\x0bperf,ptwrite  ";
    let offset = |edge| block.target(Address::NONE, edge).0 as usize;
    let skipped = || code.mapping(map).bytes?.get(offset(Edge::Next)..offset(Edge::Taken));
    block.transfer == Transfer::Jump && skipped() == Some(SIGNATURE)
}

impl Planner<'_> {
    /// The longest step from `start` that `bits` allow. `None` if the first block needs the slow path.
    pub(crate) fn plan(&self, start: BlockRef, bits: u8) -> Option<Planned> {
        let step = Step { start, outcomes: DONE, ..Step::default() };
        let mut entry = Planned { step, next: start.block, rest: bits };
        let switch = self.switch_ip.map(|switch| Address(switch.since(self.code.start(start.map))));
        while entry.rest != DONE
            && Departure::of(entry.next).is_none()
            && !entry.step.summary.returns()
            && entry.step.summary.branches() < Summary::MAX_BRANCHES
            && entry.step.instructions < MOST_INSTRUCTIONS
            && self.extend(&mut entry, switch).is_some()
        {}
        // The inner loop has no guard against an endless loop, so it gets no step that might be in one, unless
        // that stops it by leaving the mapping.
        let seeks_target = entry.rest == DONE | THEN_TARGET && !entry.step.summary.returns();
        let is_safe = (entry.step.summary.is_traced() && !seeks_target)
            || Departure::of(entry.next).is_some()
            || self.soon_needs_trace(BlockRef { block: entry.next, ..start });
        (entry.step.instructions > 0 && is_safe).then_some(entry)
    }

    /// Adds the next block to `entry`, if a step can hold that. `switch` is `switch_ip` as an offset.
    #[inline]
    fn extend(&self, entry: &mut Planned, switch: Option<Address>) -> Option<()> {
        let (id, map) = (entry.next, entry.step.start.map);
        let block = self.graph.block(id);
        let needs_slow_path = block.count == 0
            || switch == Some(block.target(Address::NONE, Edge::Taken))
            || (self.finds_emulated_writes && is_emulated_write(self.code, map, block));
        let linked = |edge| self.graph.follow(self.code, map, block, edge);
        let follow = |edge| linked(edge).unwrap_or(Departure { from: id, edge }.id());
        let mut outcomes = Tnt::from_bits((entry.rest & !THEN_TARGET).into());
        let has_open_call = entry.step.open_call != BlockId::NONE;
        let (mut is_taken, mut returns, needs_target) = (true, false, outcomes.is_empty());
        match (block.transfer, needs_target) {
            _ if needs_slow_path => return None,
            (Transfer::None, _) => (entry.next, is_taken) = (follow(Edge::Next), false),
            (Transfer::Jump, _) => entry.next = follow(Edge::Taken),
            (Transfer::Call, _) if !has_open_call => {
                (entry.step.open_call, entry.next) = (linked(Edge::Next)?, follow(Edge::Taken));
            }
            (Transfer::Conditional, false) => {
                is_taken = outcomes.pop()?;
                entry.next = follow(if is_taken { Edge::Taken } else { Edge::Next });
            }
            (Transfer::Return, false) if self.compresses_returns && outcomes.pop()? => {
                (entry.next, returns) = (std::mem::take(&mut entry.step.open_call), !has_open_call);
            }
            (Transfer::Return, true) if !has_open_call => returns = true,
            (Transfer::IndirectCall, true) if !has_open_call => entry.step.open_call = linked(Edge::Next)?,
            (Transfer::IndirectJump, true) => {}
            _ => return None,
        }
        if block.transfer.needs_trace() {
            entry.rest = if needs_target { DONE } else { outcomes.bits() as u8 | entry.rest & THEN_TARGET };
            // So the last bit tells whether a final return was compressed.
            entry.step.outcomes = entry.step.outcomes << 1 | u8::from(is_taken && !needs_target);
        }
        entry.step.instructions += u16::from(block.count);
        entry.step.summary = entry.step.summary.with(block, is_taken, returns);
        Some(())
    }

    fn soon_needs_trace(&self, start: BlockRef) -> bool {
        let successor = |block: &&Block| {
            let edge = if block.transfer == Transfer::None { Edge::Next } else { Edge::Taken };
            let is_free = block.count > 0 && !block.transfer.needs_trace();
            let next = is_free.then(|| self.graph.follow(self.code, start.map, block, edge)).flatten()?;
            Some(self.graph.block(next))
        };
        std::iter::successors(Some(self.graph.block(start.block)), successor).nth(MOST_FREE_BLOCKS).is_none()
    }
}
