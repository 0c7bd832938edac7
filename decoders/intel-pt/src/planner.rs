//! Works out the steps of the fast path from the graph.

use std::hint::select_unpredictable;

use rperf_flow::{Address, Block, BlockId, BlockRef, Code, Edge, Graph, MapId, Step, Summary, Transfer};

use crate::outline::{Kind, Node, Outline};
use crate::step_cache::{DONE, Departure, Planned, THEN_TARGET};

/// Keeps a step's count far inside 16 bits.
const ENOUGH_INSTRUCTIONS: u16 = 1000;
pub(crate) const MOST_INSTRUCTIONS: usize = ENOUGH_INSTRUCTIONS as usize + Block::MAX_INSTRUCTIONS as usize;
/// A stop bit alone, in the top place.
const NO_OUTCOMES: u32 = 1 << 31;
/// How many blocks a step may look ahead to see that the walk gets somewhere.
const MOST_FREE_BLOCKS: usize = 64;
/// Stands for a block outside the mapping.
const OUTSIDE: u32 = 0;

pub(crate) struct Planner<'a> {
    pub graph: &'a Graph,
    pub code: &'a dyn Code,
    pub outline: &'a mut Outline,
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

/// How a step ends.
#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    /// Before a block of its mapping.
    Inside,
    /// With a compressed return from a call that was made before it.
    Return,
    /// With the branch of a TIP packet.
    Target,
    /// With an edge that leaves its mapping.
    Departure(Edge),
}

impl Planner<'_> {
    /// The longest step from `start` that `bits` allow. `None` if the first block needs the slow path.
    ///
    /// Blocks go by their numbers here.
    #[inline]
    pub(crate) fn plan(&mut self, start: BlockRef, bits: u8) -> Option<Planned> {
        let (map, outcomes, seeks_target) =
            (start.map, u32::from(bits & !THEN_TARGET), bits & THEN_TARGET != 0);
        // The unread outcomes from the top bit down, then a stop bit.
        let mut unread = (outcomes << 1 | 1) << outcomes.leading_zeros();
        let finished = if seeks_target { 0 } else { NO_OUTCOMES };
        let (mut at, mut open_call) = (start.block.number(), OUTSIDE);
        let (mut instructions, mut summary, mut end) = (0, Summary::default(), End::Inside);
        while unread != finished
            && instructions < ENOUGH_INSTRUCTIONS
            && summary.branches() < Summary::MAX_BRANCHES
        {
            let Some(&Node { links, count, kind, summary: own, .. }) = self.outline.get(at) else {
                self.read_node(at, map);
                continue;
            };
            let (outcome, mut is_taken) = (unread >> 31 == 1, true);
            if kind.intersects(Kind::CONDITIONAL | Kind::JUMP | Kind::STRAIGHT) {
                // These follow no pattern that the CPU could learn, so they are told apart without a branch.
                let is_conditional = kind.contains(Kind::CONDITIONAL);
                if unread << u8::from(is_conditional) == 0 {
                    break;
                }
                unread <<= u8::from(is_conditional);
                is_taken = kind.intersects(Kind::JUMP | Kind::from_bits_retain(outcome.into()));
            } else if kind.contains(Kind::RETURN) && unread != NO_OUTCOMES {
                if !(outcome && self.compresses_returns) {
                    break;
                }
                (unread, instructions, summary) =
                    (unread << 1, instructions + u16::from(count), summary.then(own, true));
                if open_call == OUTSIDE {
                    (summary, end) = (summary.returning(), End::Return);
                    break;
                }
                at = std::mem::take(&mut open_call);
                continue;
            } else {
                let is_indirect = kind.contains(Kind::INDIRECT);
                let moves_stack = kind.intersects(Kind::CALL | Kind::RETURN);
                if kind.is_empty()
                    || (is_indirect && unread != NO_OUTCOMES)
                    || (moves_stack && open_call != OUTSIDE)
                {
                    break;
                }
                if kind.contains(Kind::CALL) {
                    open_call = self.follow(at, map, links, Edge::Next);
                    if open_call == OUTSIDE {
                        break;
                    }
                }
                if is_indirect {
                    (instructions, summary, end) =
                        (instructions + u16::from(count), summary.then(own, true), End::Target);
                    summary = if kind.contains(Kind::RETURN) { summary.returning() } else { summary };
                    break;
                }
            }
            (instructions, summary) = (instructions + u16::from(count), summary.then(own, is_taken));
            let edge = if is_taken { Edge::Taken } else { Edge::Next };
            match self.follow(at, map, links, edge) {
                OUTSIDE => {
                    end = End::Departure(edge);
                    break;
                }
                next => at = next,
            }
        }

        // The inner loop has no guard against an endless loop, so it gets no step that might be in one.
        let may_loop =
            end == End::Inside && (!summary.is_traced() || (seeks_target && unread == NO_OUTCOMES));
        if instructions == 0 || (may_loop && !self.soon_needs_trace(at, map)) {
            return None;
        }
        let (has_target, left) = (end == End::Target, 31 - unread.trailing_zeros());
        let step = Step {
            start,
            open_call: BlockId::of_number(open_call),
            instructions,
            // So the last bit tells whether a final return was compressed.
            outcomes: (outcomes >> left << u8::from(has_target)) as u8,
            summary,
        };
        let rest = (outcomes & ((1 << left) - 1) | 1 << left) as u8 | bits & THEN_TARGET;
        let at = BlockId::of_number(at);
        let next = if let End::Departure(edge) = end { Departure { from: at, edge }.id() } else { at };
        Some(Planned { step, next, rest: if has_target { DONE } else { rest } })
    }

    fn soon_needs_trace(&mut self, mut at: u32, map: MapId) -> bool {
        (0..MOST_FREE_BLOCKS).any(|_| {
            let Node { kind, links, .. } = self.node(at, map);
            let edge = if kind == Kind::STRAIGHT { Edge::Next } else { Edge::Taken };
            !matches!(kind, Kind::STRAIGHT | Kind::JUMP | Kind::CALL) || {
                at = self.follow(at, map, links, edge);
                at == OUTSIDE
            }
        })
    }

    #[inline]
    fn node(&mut self, number: u32, map: MapId) -> Node {
        self.outline.get(number).copied().unwrap_or_else(|| self.read_node(number, map))
    }

    #[cold]
    fn read_node(&mut self, number: u32, map: MapId) -> Node {
        let block = self.graph.block(BlockId::of_number(number));
        let needs_slow_path = block.count == 0
            || self.switch_ip.is_some_and(|switch| switch == block.target(self.code.start(map), Edge::Taken))
            || (self.finds_emulated_writes && is_emulated_write(self.code, map, block));
        let kind = if needs_slow_path { Kind::empty() } else { block.transfer.into() };
        let node = Node::new(block.count, kind, Summary::of_block(block));
        self.outline.insert(number, node);
        node
    }

    /// Where an edge of the block `from`, which has these `links`, leads.
    #[inline(always)]
    fn follow(&mut self, from: u32, map: MapId, [next, taken]: [u32; 2], edge: Edge) -> u32 {
        match select_unpredictable(edge == Edge::Taken, taken, next) {
            OUTSIDE => self.link(from, map, edge),
            known => known,
        }
    }

    #[cold]
    fn link(&mut self, from: u32, map: MapId, edge: Edge) -> u32 {
        let (block, mut node) = (self.graph.block(BlockId::of_number(from)), self.node(from, map));
        node.links[edge as usize] =
            self.graph.follow(self.code, map, block, edge).map_or(OUTSIDE, BlockId::number);
        self.outline.insert(from, node);
        node.links[edge as usize]
    }
}
