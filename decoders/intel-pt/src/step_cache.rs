//! Remembers where a block and a packet's worth of outcomes lead, so that many branches cost one lookup.
//!
//! An entry depends on the code alone, not on where or by whom it is mapped, so none is ever invalidated.

use rperf_flow::{BlockId, BlockRef, DirectMapped, Edge, Step};

/// Beside TNT bits: after them, walk on to the branch that a TIP packet belongs to.
pub(crate) const THEN_TARGET: u8 = 0x80;
/// No TNT bits are left.
pub(crate) const DONE: u8 = 1;
/// Keeps a step's count far inside 16 bits.
pub(crate) const MOST_INSTRUCTIONS: u16 = 1024;

/// Each worker zeroes its table, which a short run notices beyond 2 MB.
const ENTRIES: usize = 1 << 17;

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
        start.block = BlockId(self.start_and_descent >> 8);
        Step::with_shape(start, BlockId(self.call_and_rest >> 8), self.shape)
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
    Some(&cache[index(block, bits)]).filter(|entry| entry.start_and_descent >> 8 == block.0)
}

pub(crate) fn insert(cache: &mut StepCache, bits: u8, planned: Planned) {
    cache[index(planned.step.start.block, bits.into())] = Entry::of(planned);
}
