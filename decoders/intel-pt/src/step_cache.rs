//! Remembers where a block and a packet's worth of outcomes lead, so that many branches cost one lookup.
//!
//! An entry depends on the code alone, not on where or by whom it is mapped, so none is ever invalidated.

use rperf_flow::{BlockId, Edge, Step};

/// Beside TNT bits: after them, walk on to the branch that a TIP packet belongs to.
pub(crate) const THEN_TARGET: u8 = 0x80;
/// No TNT bits are left.
pub(crate) const DONE: u8 = 1;

/// 512 kB, which stay in a core's own cache. A step that has dropped out is planned again.
const ENTRIES: usize = 1 << 15;

/// A step, and what follows it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Planned {
    pub step: Step,
    /// Where it leads, or a [`Departure`], unless the return stack or a TIP packet says that.
    pub next: BlockId,
    /// The part of the packet that is left for the next step.
    pub rest: u8,
}

/// An edge that leaves its mapping, as from a module to the kernel. It goes by an id that no entry starts with.
#[derive(Clone, Copy)]
pub(crate) struct Departure {
    pub from: BlockId,
    pub edge: Edge,
}

impl Departure {
    pub(crate) fn id(self) -> BlockId {
        BlockId(self.from.0 | (self.edge as u32 + 1) << BlockId::BITS)
    }

    #[inline]
    pub(crate) fn of(id: BlockId) -> Option<Self> {
        let edge = *[Edge::Next, Edge::Taken].get((id.0 >> BlockId::BITS).checked_sub(1)? as usize)?;
        Some(Self { from: BlockId(id.0 % (1 << BlockId::BITS)), edge })
    }
}

/// A [`Planned`] step for any mapping of its region.
///
/// The blocks that it leads to are held as what changes in a [packed](rperf_flow::BlockRef::pack) start, which keeps the mapping.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, align(16))]
pub(crate) struct Entry {
    start_and_descent: u32,
    to_next: u32,
    to_call_and_rest: u32,
    pub shape: u32,
}

impl Entry {
    #[inline]
    fn of(Planned { step, next, rest }: Planned) -> Self {
        let descent = i8::from(step.open_call != BlockId::NONE) - i8::from(step.summary.returns());
        let start = step.start.block.0;
        Self {
            start_and_descent: start << 8 | u32::from(descent.cast_unsigned()),
            to_next: start ^ next.0,
            to_call_and_rest: (start ^ step.open_call.0) << 8 | u32::from(rest),
            shape: step.shape(),
        }
    }

    #[inline]
    pub(crate) fn start(&self) -> BlockId {
        BlockId(self.start_and_descent >> 8)
    }

    /// What it adds to the depth of the return stack.
    #[inline]
    pub(crate) fn descent(&self) -> i8 {
        self.start_and_descent as i8
    }

    #[inline]
    pub(crate) fn rest(&self) -> u8 {
        self.to_call_and_rest as u8
    }

    #[inline]
    pub(crate) fn next(&self, start: u64) -> u64 {
        start ^ u64::from(self.to_next)
    }

    #[inline]
    pub(crate) fn open_call(&self, start: u64) -> u64 {
        start ^ u64::from(self.to_call_and_rest >> 8)
    }
}

/// A block picks one of the first `ENTRIES` slots, and its bits one from there on. So an entry need not hold its bits:
/// with its block, its index tells them.
type Slots = [Entry; ENTRIES + 256];

#[derive(Debug)]
pub(crate) struct StepCache(Box<Slots>);

impl Default for StepCache {
    fn default() -> Self {
        Self(vec![Entry::default(); ENTRIES + 256].try_into().unwrap())
    }
}

impl StepCache {
    pub(crate) fn view(&mut self) -> StepView<'_> {
        StepView(&mut self.0)
    }
}

/// The cache in a form that the inner loop reaches with one pointer.
pub(crate) struct StepView<'a>(&'a mut Slots);

/// Block ids are already scattered, so they need no hashing.
#[inline]
fn first_slot(block: BlockId) -> usize {
    block.0 as usize / 16 % ENTRIES
}

impl StepView<'_> {
    /// The slot for a step, which may hold another.
    #[inline(always)]
    pub(crate) fn slot(&self, block: BlockId, bits: u8) -> &Entry {
        &self.0[usize::from(bits)..][first_slot(block)]
    }

    #[inline]
    pub(crate) fn insert(&mut self, bits: u8, planned: Planned) {
        self.0[usize::from(bits) + first_slot(planned.step.start.block)] = Entry::of(planned);
    }
}

#[cfg(test)]
mod tests {
    use rperf_flow::{BlockRef, MapId};

    use super::*;

    #[test]
    fn a_key_gets_its_own_step_or_none_in_any_mapping() {
        let key = |number: u32| (BlockId::of_number(number / 3 + 1), (2 + number % 3 * 70) as u8);
        let (mut cache, mut found) = (StepCache::default(), 0);
        let mut view = cache.view();
        for number in 0..50_000 {
            let step = Step { start: BlockRef { block: key(number).0, map: MapId(1) }, ..Step::default() };
            view.insert(key(number).1, Planned { step, next: BlockId(number), rest: DONE });
        }
        for number in 0..50_000 {
            let (block, bits) = key(number);
            if view.slot(block, bits).start() == block {
                let next = view.slot(block, bits).next(BlockRef { block, map: MapId(9) }.pack());
                assert_eq!(BlockRef::unpack(next), BlockRef { block: BlockId(number), map: MapId(9) });
                found += 1;
            }
        }
        assert!(found > ENTRIES / 2, "{found}");
    }
}
