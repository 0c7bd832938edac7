//! Remembers where a block and a packet's worth of outcomes lead, so that many branches cost one lookup.
//!
//! An entry depends on the code alone, not on where or by whom it is mapped, so none is ever invalidated.

use rperf_flow::{BlockId, BlockRef, Edge, Step};

/// Beside TNT bits: after them, walk on to the branch that a TIP packet belongs to.
pub(crate) const THEN_TARGET: u8 = 0x80;
/// No TNT bits are left.
pub(crate) const DONE: u8 = 1;
/// Keeps a step's count far inside 16 bits.
pub(crate) const MOST_INSTRUCTIONS: u16 = 1024;

/// A worker's table starts small, as a short run would notice the zeroing of a large one.
const FIRST_ENTRIES: usize = 1 << 13;
/// Beyond 2 MB, a lookup waits so much longer for memory that planning a step again costs no more.
const MOST_ENTRIES: usize = 1 << 17;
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

/// A table of steps that grows with the code that runs.
///
/// An entry does not hold its bits: with its block, its index tells them.
#[derive(Debug)]
pub(crate) struct StepCache {
    /// A power of two.
    entries: Box<[Entry]>,
    /// How many were planned since it last grew.
    planned: usize,
}

impl Default for StepCache {
    fn default() -> Self {
        Self::with_entries(FIRST_ENTRIES)
    }
}

impl StepCache {
    fn with_entries(count: usize) -> Self {
        Self { entries: vec![Entry::default(); count].into(), planned: 0 }
    }

    /// In a form that the inner loop can keep in registers.
    #[inline]
    pub(crate) fn table(&self) -> Table<'_> {
        Table { entries: &self.entries, mask: self.entries.len() - 1 }
    }

    pub(crate) fn insert(&mut self, bits: u8, planned: Planned) {
        self.planned += 1;
        if self.planned > self.entries.len() / 2 && self.entries.len() < MOST_ENTRIES {
            self.grow();
        }
        self.put(bits.into(), Entry::of(planned));
    }

    fn put(&mut self, bits: usize, entry: Entry) {
        self.entries[self.table().index(entry.start(), bits)] = entry;
    }

    #[cold]
    fn grow(&mut self) {
        let old = std::mem::replace(self, Self::with_entries(GROWTH * self.entries.len()));
        for (index, &entry) in
            old.entries.iter().enumerate().filter(|(_, entry)| entry.start() != BlockId::NONE)
        {
            self.put(old.table().index(entry.start(), index), entry);
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Table<'a> {
    entries: &'a [Entry],
    mask: usize,
}

impl<'a> Table<'a> {
    /// Block ids are already scattered, so they need no hashing.
    #[inline]
    fn index(self, block: BlockId, bits: usize) -> usize {
        (block.0 as usize ^ bits) & self.mask
    }

    #[inline]
    pub(crate) fn get(self, block: BlockId, bits: usize) -> Option<&'a Entry> {
        // SAFETY: The mask is one less than the number of entries.
        let entry = unsafe { self.entries.get_unchecked(self.index(block, bits)) };
        (entry.start() == block).then_some(entry)
    }
}
