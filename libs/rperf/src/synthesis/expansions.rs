//! Remembers the taken branches of recent steps, as walking the graph again costs several times more.

use std::ops::Range;

use rperf_flow::{Address, Branch, BranchFlags, Graph, Step};

const SLOT_BITS: u32 = 14;
/// When this many branches are held, all is forgotten.
const MOST_BRANCHES: usize = 1 << 18;

/// The taken branches of a step, as if its mapping started at address 0.
#[derive(Clone, Copy)]
pub(super) struct Expansion<'a> {
    pub branches: &'a [Branch],
    /// How many of them come before the first branch that needs the trace.
    pub untraced: usize,
    /// Whether the last ends the step. Its target is then not given: it is where the path goes on.
    pub ends_with_branch: bool,
}

#[derive(Clone, Default)]
struct Slot {
    key: u64,
    branches: Range<u32>,
    untraced: u8,
    ends_with_branch: bool,
}

/// A direct-mapped cache for the steps of one graph.
pub(super) struct Expansions {
    slots: Vec<Slot>,
    branches: Vec<Branch>,
}

impl Default for Expansions {
    fn default() -> Self {
        Self { slots: vec![Slot::default(); 1 << SLOT_BITS], branches: Vec::new() }
    }
}

impl Expansions {
    #[inline]
    pub(super) fn of(&mut self, graph: &Graph, step: &Step) -> Expansion<'_> {
        let key = u64::from(step.start.block.0)
            | u64::from(step.instructions) << 32
            | u64::from(step.outcomes) << 48;
        let index = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOT_BITS)) as usize;
        if self.slots[index].key != key {
            self.slots[index] = self.expand(graph, step, key);
        }
        let slot = &self.slots[index];
        Expansion {
            branches: &self.branches[slot.branches.start as usize..slot.branches.end as usize],
            untraced: slot.untraced.into(),
            ends_with_branch: slot.ends_with_branch,
        }
    }

    #[cold]
    fn expand(&mut self, graph: &Graph, step: &Step, key: u64) -> Slot {
        if self.branches.len() >= MOST_BRANCHES {
            self.slots.fill(Slot::default());
            self.branches.clear();
        }
        let (start, base) = (self.branches.len() as u32, Address::NONE);
        let (mut untraced, mut is_traced, mut ends_with_branch) = (0, false, false);
        for visit in step.visits(graph).filter(|visit| visit.reaches_branch()) {
            let block = visit.block;
            is_traced |= block.transfer.needs_trace();
            if visit.is_taken {
                ends_with_branch = visit.next.is_none();
                let to = visit.next.map_or(base, |next| next.start(base));
                let (from, length) = block.last(base);
                self.branches.push(Branch { from, to, flags: block.flags, length, set: Some(block.set) });
                untraced += u8::from(!is_traced);
            }
        }
        Slot { key, branches: start..self.branches.len() as u32, untraced, ends_with_branch }
    }
}

/// A branch of an [`Expansion`] in the mapping that starts at `base`, with more flags.
#[inline]
pub(super) fn placed(branch: &Branch, base: Address, flags: BranchFlags) -> Branch {
    Branch {
        from: base.plus(branch.from.0),
        to: base.plus(branch.to.0),
        flags: branch.flags | flags,
        ..*branch
    }
}
