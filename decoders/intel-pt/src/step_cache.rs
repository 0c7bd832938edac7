//! Remembers where a block and a packet's worth of outcomes lead, so that many branches cost one lookup.
//!
//! An entry depends on the code alone, not on where or by whom it is mapped, so none is ever invalidated.

use rperf_flow::{
    Address, Block, BlockId, BlockRef, Code, DirectMapped, Edge, Graph, MapId, Step, Summary, Transfer,
};

use crate::packet::Tnt;
use crate::tally::Tally;

/// Beside TNT bits: after them, walk on to the branch that a TIP packet belongs to.
pub(crate) const THEN_TARGET: u8 = 0x80;
/// No TNT bits are left.
pub(crate) const DONE: u8 = 1;

const ENTRIES: usize = 1 << 16;
/// Keeps a step's count far inside 16 bits.
pub(crate) const MOST_INSTRUCTIONS: u16 = 1024;
/// How many blocks a step may look ahead to see that the walk gets somewhere.
const MOST_FREE_BLOCKS: usize = 64;

/// A step, and what follows it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Planned {
    step: Step,
    /// Where it leads, unless the return stack or a TIP packet says that.
    next: BlockId,
    /// The part of the packet that is left for the next step.
    rest: u8,
}

/// A [`Planned`] step for any mapping of its region, with all that the inner loop would have to work out.
#[derive(Clone, Copy, Debug, Default)]
#[repr(align(32))]
pub(crate) struct Entry {
    pub step: Step,
    pub tally: Tally,
    pub next: BlockId,
    pub rest: u8,
    /// What it adds to the depth of the return stack.
    pub descent: i8,
}

impl Entry {
    fn of(Planned { step, next, rest }: Planned) -> Self {
        let descent = i8::from(step.open_call != BlockId::NONE) - i8::from(step.summary.returns());
        Self { step, tally: Tally::of(&step), next, rest, descent }
    }
}

pub(crate) type StepCache = DirectMapped<Entry, ENTRIES>;

/// Block ids are already scattered, so they need no hashing.
#[inline]
fn index(block: BlockId, bits: usize) -> usize {
    (block.0 as usize ^ bits) % ENTRIES
}

#[inline]
pub(crate) fn get(cache: &[Entry; ENTRIES], block: BlockId, bits: usize) -> Option<&Entry> {
    // With the index, the block also tells the bits.
    Some(&cache[index(block, bits)]).filter(|entry| entry.step.start.block == block)
}

pub(crate) fn insert(cache: &mut StepCache, bits: u8, planned: Planned) {
    cache[index(planned.step.start.block, bits.into())] = Entry::of(planned);
}

/// Works out entries from the graph.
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
        while entry.rest != DONE
            && !entry.step.summary.returns()
            && entry.step.summary.branches() < Summary::MAX_BRANCHES
            && entry.step.instructions < MOST_INSTRUCTIONS
            && let Some(longer) = self.extend(entry, start)
        {
            entry = longer;
        }
        // The inner loop has no guard against an endless loop, so it gets no step that might be in one.
        let seeks_target = entry.rest == DONE | THEN_TARGET && !entry.step.summary.returns();
        let is_safe = (entry.step.summary.is_traced() && !seeks_target)
            || self.soon_needs_trace(BlockRef { block: entry.next, ..start });
        (entry.step.instructions > 0 && is_safe).then_some(entry)
    }

    /// `entry` with its next block added, if a step can hold that.
    fn extend(&self, mut entry: Planned, start: BlockRef) -> Option<Planned> {
        let block = Some(self.graph.block(entry.next))
            .filter(|block| block.count > 0 && !self.is_special(start.map, block))?;
        let follow = |edge| self.graph.follow(self.code, start.map, block, edge);
        let mut outcomes = Tnt::from_bits((entry.rest & !THEN_TARGET).into());
        let has_open_call = entry.step.open_call != BlockId::NONE;
        let (mut is_taken, mut returns, needs_target) = (true, false, outcomes.is_empty());
        match (block.transfer, needs_target) {
            (Transfer::None, _) => (entry.next, is_taken) = (follow(Edge::Next)?, false),
            (Transfer::Jump, _) => entry.next = follow(Edge::Taken)?,
            (Transfer::Call, _) if !has_open_call => {
                (entry.step.open_call, entry.next) = (follow(Edge::Next)?, follow(Edge::Taken)?);
            }
            (Transfer::Conditional, false) => {
                is_taken = outcomes.pop()?;
                entry.next = follow(if is_taken { Edge::Taken } else { Edge::Next })?;
            }
            (Transfer::Return, false) if self.compresses_returns && outcomes.pop()? => {
                (entry.next, returns) = (std::mem::take(&mut entry.step.open_call), !has_open_call);
            }
            (Transfer::Return, true) if !has_open_call => returns = true,
            (Transfer::IndirectCall, true) if !has_open_call => entry.step.open_call = follow(Edge::Next)?,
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
        Some(entry)
    }

    /// Whether the slow path must see this block's branch.
    fn is_special(&self, map: MapId, block: &Block) -> bool {
        let is_switch = |switch| switch == block.target(self.code.mapping(map).start, Edge::Taken);
        self.switch_ip.is_some_and(is_switch)
            || (self.finds_emulated_writes && is_emulated_write(self.code, map, block))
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
