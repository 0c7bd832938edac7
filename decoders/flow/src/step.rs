//! Many blocks in sixteen bytes, and the way back to them.

use std::ops::Range;

use crate::{Address, Block, BlockId, BlockRef, BranchFlags, Edge, Graph, Transfer};

/// The effect of a [`Step`], packed so that a decoder can copy it from its tables.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary(u8);

impl Summary {
    /// The most taken branches that one step can hold.
    pub const MAX_BRANCHES: u8 = 15;
    const HINTS: u8 = 1 << 4;
    const CALLS: u8 = 1 << 5;
    const TRACED: u8 = 1 << 6;
    const RETURNS: u8 = 1 << 7;

    /// The summary of a step that goes on through all of `block`. If that `returns` from a call made before the
    /// step, it is the step's last.
    #[must_use]
    pub fn with(self, block: &Block, is_taken: bool, returns: bool) -> Self {
        let summary = self.then(Self::of_block(block), is_taken);
        if returns { summary.returning() } else { summary }
    }

    /// The summary of all of `block` alone, with its branch not taken.
    pub fn of_block(block: &Block) -> Self {
        let calls = u8::from(block.flags.contains(BranchFlags::CALL)) * Self::CALLS;
        let traced = u8::from(block.transfer.needs_trace()) * Self::TRACED;
        Self(calls | traced | Self::of_part(block).0)
    }

    /// The summary of a step that goes on through a block, given [that of the block](Self::of_block).
    #[must_use]
    #[inline]
    pub fn then(self, block: Self, is_taken: bool) -> Self {
        Self((self.0 + u8::from(is_taken)) | block.0)
    }

    /// The summary of a step that [returns](Self::returns).
    #[must_use]
    #[inline]
    pub const fn returning(self) -> Self {
        Self(self.0 | Self::RETURNS)
    }

    /// The summary of a step that stays inside `block`, short of any branch.
    pub(crate) fn of_part(block: &Block) -> Self {
        Self(u8::from(!block.hints.is_empty()) * Self::HINTS)
    }

    /// Whether any of its blocks has [hints](Block::hints).
    #[inline]
    pub const fn has_hints(self) -> bool {
        self.0 & Self::HINTS != 0
    }

    /// Whether any of its branches is a call or a return.
    #[inline]
    pub const fn has_call_or_return(self) -> bool {
        self.0 & (Self::CALLS | Self::RETURNS) != 0
    }

    /// How many branches were taken.
    #[inline]
    pub const fn branches(self) -> u8 {
        self.0 & Self::MAX_BRANCHES
    }

    /// Whether it holds a branch that [needs the trace](Transfer::needs_trace).
    #[inline]
    pub const fn is_traced(self) -> bool {
        self.0 & Self::TRACED != 0
    }

    /// Whether it ends with the return from a call that was made before it.
    #[inline]
    pub const fn returns(self) -> bool {
        self.0 & Self::RETURNS != 0
    }
}

/// A walk along linked blocks of one mapping.
///
/// It leaves at most one call open, and only its last branch may have a target that the code does not name.
/// That target is where the path goes on. A step may stop in the middle of a block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Step {
    /// Where it starts.
    pub start: BlockRef,
    /// The block that the call it leaves open will return to, or [`BlockId::NONE`].
    pub open_call: BlockId,
    /// How many instructions ran.
    pub instructions: u16,
    /// A bit for each conditional branch and each return, set if taken. The first stands just below the
    /// highest set bit. Bits may be left over, and a final return needs none. In Intel PT, the lowest bit says
    /// whether a final return was compressed.
    pub outcomes: u8,
    /// Its effect.
    pub summary: Summary,
}

/// One block of a [`Step`].
#[derive(Clone, Copy, Debug)]
pub struct Visit<'graph> {
    /// The block.
    pub block: &'graph Block,
    /// Its id.
    pub id: BlockId,
    /// How many of its instructions ran.
    pub count: u8,
    /// Whether its branch ran and was taken.
    pub is_taken: bool,
    /// The block that followed, or `None` at the end of the step.
    pub next: Option<&'graph Block>,
}

impl Visit<'_> {
    /// The addresses of the instructions that ran, in a mapping that starts at `base`.
    #[inline]
    pub fn code(&self, base: Address) -> Range<Address> {
        self.block.start(base)..self.block.instruction(base, self.count)
    }

    /// Whether the block's last instruction ran, and is a branch.
    #[inline]
    pub fn reaches_branch(&self) -> bool {
        self.count == self.block.count && self.block.transfer != Transfer::None
    }
}

/// The blocks of a [`Step`], in order.
#[derive(Debug)]
pub struct Visits<'graph> {
    graph: &'graph Graph,
    block: Option<&'graph Block>,
    id: BlockId,
    instructions: u16,
    /// The unread outcomes, the next one highest.
    outcomes: u32,
    return_to: BlockId,
    /// In A32 and T32, even a call or a return can be passed over.
    takes_any: bool,
}

impl Step {
    /// In one word: its instructions from bit 0, its outcomes from bit 16, and its [`Summary`] from bit 24, whose
    /// lowest bits are the taken branches.
    #[inline]
    pub fn shape(&self) -> u32 {
        u32::from(self.instructions) | u32::from(self.outcomes) << 16 | u32::from(self.summary.0) << 24
    }

    /// The step with this [shape](Self::shape).
    #[inline]
    pub fn with_shape(start: BlockRef, open_call: BlockId, shape: u32) -> Self {
        let (instructions, outcomes, summary) =
            (shape as u16, (shape >> 16) as u8, Summary((shape >> 24) as u8));
        Self { start, open_call, instructions, outcomes, summary }
    }

    /// Walks it again, in the graph that it was made in.
    #[inline]
    pub fn visits<'graph>(&self, graph: &'graph Graph) -> Visits<'graph> {
        let outcomes = u32::from(self.outcomes);
        Visits {
            graph,
            block: Some(graph.block(self.start.block)),
            id: self.start.block,
            instructions: self.instructions,
            outcomes: outcomes.wrapping_shl(outcomes.leading_zeros()) << 1,
            return_to: BlockId::NONE,
            takes_any: self.summary.branches() > 0,
        }
    }
}

impl<'graph> Iterator for Visits<'graph> {
    type Item = Visit<'graph>;

    #[inline]
    fn next(&mut self) -> Option<Visit<'graph>> {
        let (block, id) = (self.block?, self.id);
        let count = self.instructions.min(block.count.into()) as u8;
        self.instructions -= u16::from(count);
        let is_taken = count == block.count
            && match block.transfer {
                Transfer::None => false,
                Transfer::Conditional => self.outcomes >> 31 == 1,
                _ => self.takes_any,
            };
        self.block = (self.instructions > 0).then(|| {
            let mut next = block.link(if is_taken { Edge::Taken } else { Edge::Next });
            match block.transfer {
                Transfer::Conditional => self.outcomes <<= 1,
                Transfer::Call => self.return_to = block.link(Edge::Next),
                Transfer::Return => (next, self.outcomes) = (self.return_to, self.outcomes << 1),
                _ => {}
            }
            self.id = next;
            self.graph.block(next)
        });
        Some(Visit { block, id, count, is_taken, next: self.block })
    }
}
