//! Remembers the taken branches of recent steps, as walking the graph again costs several times more.

use std::hint::select_unpredictable;
use std::ops::Range;

use prefetch_index::prefetch_index;
use rperf_flow::{Address, Branch, BranchFlags, DirectMapped, Graph, Step};

use crate::recording::StepRun;

/// When this many branches are held, all is forgotten.
const MOST_BRANCHES: usize = 1 << 18;
/// Few steps have more taken branches. So many are copied for each, as the CPU could not guess their number.
const USUAL_BRANCHES: usize = 4;

/// A step, as if its mapping started at address 0.
#[derive(Clone, Copy, Default)]
struct Slot {
    key: u64,
    start: Address,
    /// Its part of the taken branches.
    first: u32,
    count: u8,
    /// How many of them come before the first branch that needs the trace.
    untraced: u8,
    /// Whether the last ends the step. Its target is then not given: it is where the path goes on.
    ends_with_branch: bool,
}

/// For the steps of one graph.
#[derive(Default)]
pub(super) struct BranchCache {
    slots: DirectMapped<Slot, { 1 << 14 }>,
    /// Those of each slot, and after the last some blank ones to make up the usual number.
    branches: Vec<Branch>,
    /// The slots of the steps at hand.
    found: Vec<Slot>,
}

impl BranchCache {
    /// Asks for the slots of steps that have not been near the cache of late.
    pub(super) fn prefetch(&self, steps: &[Step]) {
        steps.iter().for_each(|step| self.slots.prefetch(key(step)));
    }

    /// Appends the taken branches of the steps in `range`.
    pub(super) fn append(&mut self, run: &StepRun<'_>, range: Range<usize>, out: &mut Vec<Branch>) {
        self.make_room();
        // A loop without guesses to get wrong lets the CPU wait for all that is not in its cache at once.
        self.found.clear();
        for step in &run.steps[range.clone()] {
            let slot = self.slot(run.graph, step);
            prefetch_index(&self.branches, slot.first as usize);
            prefetch_index(&self.branches, slot.first as usize + USUAL_BRANCHES - 1);
            self.found.push(slot);
        }
        let mut lacks_target = false;
        for (step, slot) in run.steps[range.clone()].iter().zip(&self.found) {
            let base = run.base(step);
            if let Some(last) = out.last_mut() {
                last.to = select_unpredictable(lacks_target, base.plus(slot.start.0), last.to);
            }
            let (start, usual) = (out.len(), &self.branches[slot.first as usize..][..USUAL_BRANCHES]);
            out.extend(usual.iter().map(|branch| placed(branch, base, run.flags)));
            if usize::from(slot.count) > USUAL_BRANCHES {
                out.extend(
                    self.taken(slot)[USUAL_BRANCHES..].iter().map(|branch| placed(branch, base, run.flags)),
                );
            }
            out.truncate(start + usize::from(slot.count));
            lacks_target = slot.ends_with_branch;
        }
        if let Some(last) = out.last_mut().filter(|_| lacks_target) {
            last.to = run.address_at(range.end);
        }
    }

    /// Calls `take` for each taken branch of the step at `index`, and says if it is the first at or after a
    /// branch that needs the trace.
    #[inline]
    pub(super) fn for_each(&mut self, run: &StepRun<'_>, index: usize, mut take: impl FnMut(Branch, bool)) {
        self.make_room();
        let (slot, base) = (self.slot(run.graph, &run.steps[index]), run.base(&run.steps[index]));
        let last = if slot.ends_with_branch { slot.count - 1 } else { u8::MAX };
        let end = run.address_at(index + 1);
        for (number, branch) in (0..).zip(self.taken(&slot)) {
            let branch = placed(branch, base, run.flags);
            let to = select_unpredictable(number == last, end, branch.to);
            take(Branch { to, ..branch }, number == slot.untraced);
        }
    }

    #[inline]
    fn taken(&self, slot: &Slot) -> &[Branch] {
        &self.branches[slot.first as usize..][..slot.count.into()]
    }

    #[inline]
    fn make_room(&mut self) {
        if self.branches.len() >= MOST_BRANCHES {
            self.slots.fill(Slot::default());
            self.branches.clear();
        }
    }

    #[inline]
    fn slot(&mut self, graph: &Graph, step: &Step) -> Slot {
        let key = key(step);
        if self.slots.slot(key).key != key {
            *self.slots.slot_mut(key) = self.expand(graph, step, key);
        }
        *self.slots.slot(key)
    }

    #[cold]
    fn expand(&mut self, graph: &Graph, step: &Step, key: u64) -> Slot {
        self.branches.truncate(self.branches.len().saturating_sub(USUAL_BRANCHES));
        let (first, base) = (self.branches.len() as u32, Address::NONE);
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
        let (start, count) =
            (graph.block(step.start.block).start(base), (self.branches.len() as u32 - first) as u8);
        self.branches.extend([Branch::default(); USUAL_BRANCHES]);
        Slot { key, start, first, count, untraced, ends_with_branch }
    }
}

#[inline]
fn key(step: &Step) -> u64 {
    u64::from(step.start.block.0) | u64::from(step.shape()) << 32
}

/// A branch of a [`Slot`] in the mapping that starts at `base`, with more flags.
#[inline]
fn placed(branch: &Branch, base: Address, flags: BranchFlags) -> Branch {
    Branch {
        from: base.plus(branch.from.0),
        to: base.plus(branch.to.0),
        flags: branch.flags | flags,
        ..*branch
    }
}
