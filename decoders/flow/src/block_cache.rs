//! Remembers the blocks at recent addresses. An answer is always the one that a new lookup would give.
//!
//! Each new process brings new addresses for old code. So behind the table of addresses lie two that are keyed by
//! code: the few mappings that a space has lately used, and the blocks by their place in a region.

use crate::{
    Address, BlockId, BlockRef, Code, Context, DirectMapped, Fault, Graph, InstructionSet, MapId, SpaceId,
};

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

/// A mapping that has code.
#[derive(Clone, Copy, Debug, Default)]
struct Extent {
    start: Address,
    size: u64,
    map: MapId,
    region: u32,
}

/// The mappings that one view has entered last, the newest first.
#[derive(Clone, Copy, Debug, Default)]
struct Extents {
    view: View,
    recent: [Extent; 5],
}

#[derive(Clone, Copy, Debug, Default)]
struct RegionSlot {
    key: Option<(u32, InstructionSet, u64)>,
    block: BlockId,
}

/// A cache in front of [`Graph::locate`], for one thread and one graph.
#[derive(Debug, Default)]
pub struct BlockCache {
    by_address: DirectMapped<Slot, { 1 << 13 }>,
    extents: DirectMapped<Extents, { 1 << 9 }>,
    by_region: DirectMapped<RegionSlot, { 1 << 13 }>,
}

impl BlockCache {
    /// The block at `address`, if it has lately been found.
    #[inline]
    pub fn get(&self, view: View, address: Address) -> Option<BlockRef> {
        let slot = self.by_address.slot(address.0 ^ view.0);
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
        let slot = self.by_address.slot_mut(address.0 ^ view.0);
        if slot.address != address || slot.view != view {
            *slot = Slot { address, view, found: locate()? };
        }
        Ok(slot.found)
    }

    /// What [`Graph::locate`] gives. `view` must stand for `context` and `set`.
    ///
    /// # Errors
    /// Why there is no code at `address`.
    #[inline]
    pub fn locate(
        &mut self,
        graph: &Graph,
        code: &dyn Code,
        (view, context, set): (View, Context, InstructionSet),
        address: Address,
    ) -> Result<BlockRef, Fault> {
        if let Some(found) = self.get(view, address) {
            return Ok(found);
        }
        let Extent { start, map, region, .. } = self.extent(code, view, context, address)?;
        let offset = address.since(start);
        let (slot, key) =
            (self.by_region.slot_mut(offset ^ u64::from(region) << 32), Some((region, set, offset)));
        if slot.key != key {
            let block = graph.find_or_read(&code.mapping(map), offset, set).ok_or(Fault::Unreadable(map))?;
            *slot = RegionSlot { key, block };
        }
        let found = BlockRef { block: slot.block, map };
        self.get_or_locate(view, address, || Ok(found))
    }

    fn extent(
        &mut self,
        code: &dyn Code,
        view: View,
        context: Context,
        address: Address,
    ) -> Result<Extent, Fault> {
        let known = self.extents.slot_mut(view.0);
        if known.view != view {
            *known = Extents { view, ..Extents::default() };
        }
        if let Some(&extent) = known.recent.iter().find(|extent| address.since(extent.start) < extent.size) {
            return Ok(extent);
        }
        let (map, is_whole) = code.find_whole(context, address).ok_or(Fault::Unmapped)?;
        let mapping = code.mapping(map);
        mapping.bytes.ok_or(Fault::MissingImage(map))?;
        let extent = Extent { start: mapping.start, size: mapping.size, map, region: mapping.region };
        if is_whole {
            known.recent.rotate_right(1);
            known.recent[0] = extent;
        }
        Ok(extent)
    }
}
