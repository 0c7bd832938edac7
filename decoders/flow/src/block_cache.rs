//! Remembers the blocks at recent addresses. An answer is always the one that a new lookup would give.

use crate::{Address, BlockRef, DirectMapped, InstructionSet, SpaceId};

/// All that the block at an address depends on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct View(u64);

impl View {
    /// An address space, whose code is read in `set` or, without one, as its mappings say.
    #[inline]
    pub fn new(space: SpaceId, set: Option<InstructionSet>) -> Self {
        // Never zero, so that an empty slot matches nothing.
        Self(u64::from(space.0) << 32 | set.map_or(1, |set| set as u64 + 2))
    }

    /// The same at an Arm exception level.
    #[must_use]
    #[inline]
    pub fn at_level(self, level: Option<u8>) -> Self {
        Self(self.0 | level.map_or(0, |level| u64::from(level) + 1) << 8)
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Slot {
    address: Address,
    view: View,
    found: BlockRef,
}

/// A cache in front of [`Graph::locate`](crate::Graph::locate), for one thread and one graph.
#[derive(Debug, Default)]
pub struct BlockCache(DirectMapped<Slot, { 1 << 13 }>);

impl BlockCache {
    /// The block at `address`, if it has lately been found.
    #[inline]
    pub fn get(&self, view: View, address: Address) -> Option<BlockRef> {
        let slot = self.0.slot(address.0 ^ view.0);
        (slot.address == address && slot.view == view).then_some(slot.found)
    }

    /// The block at `address`, from the cache or else from `locate`.
    ///
    /// # Errors
    /// That of `locate`, which is not kept.
    #[inline]
    pub fn get_or_locate<E>(
        &mut self,
        view: View,
        address: Address,
        locate: impl FnOnce() -> Result<BlockRef, E>,
    ) -> Result<BlockRef, E> {
        let slot = self.0.slot_mut(address.0 ^ view.0);
        if slot.address != address || slot.view != view {
            *slot = Slot { address, view, found: locate()? };
        }
        Ok(slot.found)
    }
}
