//! The return stack. The trace unit keeps the same, and leaves out a branch's target that is on top of it.

use rperf_flow::{Address, BlockRef, InstructionSet};

use crate::path::CodeView;

/// No trace unit keeps more.
const DEPTH: u8 = 16;
/// A push writes the slot after the top even if it pushes nothing, so there must be more slots than entries.
const SLOTS: usize = 2 * DEPTH as usize;

/// Where a call will come back to.
#[derive(Clone, Copy, Debug)]
pub(super) enum Link {
    /// In the present context. The fast path knows no addresses.
    Block(BlockRef),
    Address(Address, InstructionSet),
}

impl Link {
    pub(super) fn resolve(self, view: &CodeView<'_>) -> (Address, InstructionSet) {
        match self {
            Self::Block(place) => (view.address(place), view.graph.block(place.block).set),
            Self::Address(address, set) => (address, set),
        }
    }
}

/// A ring, so that a push onto a full stack drops the oldest.
#[derive(Clone, Debug)]
pub(super) struct ReturnStack {
    links: [Link; SLOTS],
    top: u8,
    length: u8,
}

impl Default for ReturnStack {
    fn default() -> Self {
        Self { links: [Link::Block(BlockRef::default()); SLOTS], top: 0, length: 0 }
    }
}

impl ReturnStack {
    /// Without a branch, as calls are hard to predict.
    #[inline(always)]
    pub(super) fn push_if(&mut self, is_call: bool, link: Link) {
        self.links[usize::from(self.top.wrapping_add(1)) % SLOTS] = link;
        self.top = self.top.wrapping_add(is_call.into());
        self.length = DEPTH.min(self.length + u8::from(is_call));
    }

    /// Pops the newest link if `convert` accepts it.
    #[inline(always)]
    pub(super) fn pop_with<T>(&mut self, convert: impl FnOnce(Link) -> Option<T>) -> Option<T> {
        let length = self.length.checked_sub(1)?;
        let converted = convert(self.links[usize::from(self.top) % SLOTS])?;
        (self.top, self.length) = (self.top.wrapping_sub(1), length);
        Some(converted)
    }

    pub(super) fn clear(&mut self) {
        self.length = 0;
    }

    /// The context changes, so the same addresses may hold other blocks.
    pub(super) fn forget_blocks(&mut self, view: &CodeView<'_>) {
        for back in 0..self.length {
            let link = &mut self.links[usize::from(self.top.wrapping_sub(back)) % SLOTS];
            let (address, set) = link.resolve(view);
            *link = Link::Address(address, set);
        }
    }
}
