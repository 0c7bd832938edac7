//! Remembers where a block and a packet's worth of outcomes lead, so that many branches cost one lookup.
//!
//! An entry depends on the code alone, not on where or by whom it is mapped, so none is ever invalidated.

use std::hint::cold_path;

use rperf_flow::{BlockId, BlockRef, DirectMapped, Edge, Step};

/// Beside TNT bits: after them, walk on to the branch that a TIP packet belongs to.
pub(crate) const THEN_TARGET: u8 = 0x80;
/// No TNT bits are left.
pub(crate) const DONE: u8 = 1;
/// Keeps a step's count far inside 16 bits.
pub(crate) const MOST_INSTRUCTIONS: u16 = 1024;

/// 256 kB, which stay in a core's own cache. More gain nothing.
const FRONT_ENTRIES: usize = 1 << 14;
/// The other table starts small, as a short run would notice the zeroing of a large one. It ends at 4 MB: beyond
/// that, a lookup waits as long for memory as it takes to plan the step again.
const FIRST_ENTRIES: usize = 1 << 12;
const MOST_ENTRIES: usize = 1 << 18;
const GROWTH: usize = 4;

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

/// A [`Planned`] step for any mapping of its region. Each block's id stands above a byte that it leaves free.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, align(16))]
pub(crate) struct Entry {
    start_and_descent: u32,
    pub next: BlockId,
    call_and_rest: u32,
    pub shape: u32,
}

impl Entry {
    fn of(Planned { step, next, rest }: Planned) -> Self {
        let descent = i8::from(step.open_call != BlockId::NONE) - i8::from(step.summary.returns());
        Self {
            start_and_descent: step.start.block.0 << 8 | u32::from(descent.cast_unsigned()),
            next,
            call_and_rest: step.open_call.0 << 8 | u32::from(rest),
            shape: step.shape(),
        }
    }

    #[inline]
    fn start(&self) -> BlockId {
        BlockId(self.start_and_descent >> 8)
    }

    /// What it adds to the depth of the return stack.
    #[inline]
    pub(crate) fn descent(&self) -> i8 {
        self.start_and_descent as i8
    }

    #[inline]
    pub(crate) fn rest(&self) -> u8 {
        self.call_and_rest as u8
    }

    #[inline]
    pub(crate) fn step(&self, mut start: BlockRef) -> Step {
        start.block = self.start();
        Step::with_shape(start, BlockId(self.call_and_rest >> 8), self.shape)
    }
}

/// Two tables. In a large one, a hot entry would lie among three cold ones in its cache line. So a small one in
/// front holds those that were used last.
#[derive(Debug)]
pub(crate) struct StepCache {
    front: DirectMapped<Entry, FRONT_ENTRIES>,
    /// Its length is a power of two.
    back: Box<[Entry]>,
    /// How many were planned since that last grew.
    planned: usize,
}

/// Block ids are already scattered, so they need no hashing. An entry does not hold its bits: with its block, its
/// index tells them.
#[inline]
fn index(block: BlockId, bits: usize, entries: usize) -> usize {
    (block.0 as usize ^ bits) & entries.wrapping_sub(1)
}

impl Default for StepCache {
    fn default() -> Self {
        Self {
            front: DirectMapped::default(),
            back: vec![Entry::default(); FIRST_ENTRIES].into(),
            planned: 0,
        }
    }
}

impl StepCache {
    #[inline]
    pub(crate) fn view(&mut self) -> StepView<'_> {
        StepView { front: &mut self.front, back: &self.back }
    }

    pub(crate) fn insert(&mut self, bits: u8, planned: Planned) {
        self.planned += 1;
        if self.planned > self.back.len() / 2 && self.back.len() < MOST_ENTRIES {
            self.grow();
        }
        let entry = Entry::of(planned);
        self.front[index(entry.start(), bits.into(), FRONT_ENTRIES)] = entry;
        self.back[index(entry.start(), bits.into(), self.back.len())] = entry;
    }

    #[cold]
    fn grow(&mut self) {
        let mut larger = vec![Entry::default(); GROWTH * self.back.len()].into_boxed_slice();
        for (old, &entry) in self.back.iter().enumerate().filter(|(_, entry)| entry.start() != BlockId::NONE)
        {
            let bits = index(entry.start(), old, self.back.len());
            larger[index(entry.start(), bits, larger.len())] = entry;
        }
        (self.back, self.planned) = (larger, 0);
    }
}

/// The cache in a form that the inner loop can keep in a register.
pub(crate) struct StepView<'a> {
    front: &'a mut [Entry; FRONT_ENTRIES],
    back: &'a [Entry],
}

impl StepView<'_> {
    #[inline(always)]
    pub(crate) fn get(&mut self, block: BlockId, bits: usize) -> Option<&Entry> {
        let entry = &mut self.front[index(block, bits, FRONT_ENTRIES)];
        if entry.start() != block {
            cold_path();
            *entry =
                *self.back.get(index(block, bits, self.back.len())).filter(|entry| entry.start() == block)?;
        }
        Some(entry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_gets_its_own_step_or_none_however_the_tables_have_grown() {
        let key = |number: u32| {
            (BlockId((number / 3 + 1).wrapping_mul(0x9e_3779) % (1 << BlockId::BITS)), 2 + number % 3 * 70)
        };
        let (mut cache, mut found) = (StepCache::default(), 0);
        for number in 0..50_000 {
            let step =
                Step { start: BlockRef { block: key(number).0, ..BlockRef::default() }, ..Step::default() };
            cache.insert(key(number).1 as u8, Planned { step, next: BlockId(number), rest: DONE });
        }
        for number in 0..50_000 {
            let next = cache.view().get(key(number).0, key(number).1 as usize).map(|entry| entry.next);
            assert!(next.is_none_or(|next| next == BlockId(number)));
            found += usize::from(next.is_some());
        }
        assert!(found > 2 * FRONT_ENTRIES, "{found}");
    }
}
