//! Remembers the places of recent indirect targets.

use rperf_flow::{Address, BlockId, BlockRef, InstructionSet, SpaceId};

const INDEX_BITS: u32 = 13;

/// An address space and an instruction set: all that the place of an address depends on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct View(u64);

impl View {
    pub(crate) fn new(space: SpaceId, set: InstructionSet) -> Self {
        // Never zero, so that an empty slot matches nothing.
        Self(u64::from(space.0) << 8 | (set as u64 + 1))
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Slot {
    address: Address,
    view: View,
    place: BlockRef,
}

/// A direct-mapped cache in front of [`Graph::locate`](rperf_flow::Graph::locate).
#[derive(Debug)]
pub(crate) struct Targets(Box<[Slot; 1 << INDEX_BITS]>);

impl Default for Targets {
    fn default() -> Self {
        Self(crate::boxed_array())
    }
}

#[inline]
fn index(view: View, address: Address) -> usize {
    (((address.0 ^ view.0) as u32).wrapping_mul(0x9e37_79b1) >> (32 - INDEX_BITS)) as usize
}

/// [`Targets`] with one pointer less to follow.
#[derive(Clone, Copy)]
pub(crate) struct TargetsView<'a>(&'a [Slot; 1 << INDEX_BITS]);

impl TargetsView<'_> {
    #[inline]
    pub(crate) fn get(self, view: View, address: Address) -> Option<BlockRef> {
        let slot = &self.0[index(view, address)];
        (slot.address == address && slot.view == view).then_some(slot.place)
    }
}

impl Targets {
    pub(crate) fn view(&self) -> TargetsView<'_> {
        TargetsView(&self.0)
    }

    pub(crate) fn insert(&mut self, view: View, address: Address, place: BlockRef) {
        debug_assert_ne!(place.block, BlockId::NONE);
        self.0[index(view, address)] = Slot { address, view, place };
    }
}
