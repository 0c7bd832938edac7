//! Places in code, named so that all processes that map a file agree.

use rperf_flow::{Address, Context, MapId, SpaceId};
use rustc_hash::FxHashMap;

use crate::recording::Recording;

/// When this many addresses are held, all are forgotten.
const MOST_ADDRESSES: usize = 1 << 17;

/// A place in code, as the [`Machine`](crate::machine::Machine) takes it.
///
/// Of all maps that show the same part of the same image, the first stands for the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CodeLocation {
    /// A map that shows it.
    pub map: MapId,
    /// Its address in that map.
    pub address: Address,
}

impl CodeLocation {
    /// That of an address in `map`.
    #[inline]
    pub fn new(recording: &Recording, map: MapId, address: Address) -> Self {
        let base = Self::base(recording, map);
        base.at(base.address.plus(address.since(recording.machine().map(map).start)))
    }

    /// The start of the map that stands for `map`.
    #[inline]
    pub(super) fn base(recording: &Recording, map: MapId) -> Self {
        let map = MapId(recording.code.region(map));
        Self { map, address: recording.machine().map(map).start }
    }

    pub(super) fn at(self, address: Address) -> Self {
        Self { address, ..self }
    }
}

/// Remembers the maps of the addresses that events name.
#[derive(Default)]
pub(super) struct Maps(FxHashMap<(SpaceId, Address), Option<MapId>>);

impl Maps {
    pub(super) fn find(
        &mut self,
        recording: &Recording,
        context: Context,
        address: Address,
    ) -> Option<MapId> {
        if address.is_none() {
            return None;
        }
        if self.0.len() >= MOST_ADDRESSES {
            self.0.clear();
        }
        *self.0.entry((context.space, address)).or_insert_with(|| recording.find_map(context, address))
    }

    pub(super) fn site(
        &mut self,
        recording: &Recording,
        context: Context,
        address: Address,
    ) -> Option<CodeLocation> {
        Some(CodeLocation::new(recording, self.find(recording, context, address)?, address))
    }
}
