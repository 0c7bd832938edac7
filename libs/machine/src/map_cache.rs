//! Remembers the maps around the addresses of recent samples.

use std::ops::Range;

use rperf_flow::{Address, DirectMapped, MapId, ThreadId};

use crate::{CpuMode, Machine, Moment, When};

/// Addresses share a slot if they differ only in so many low bits.
const SLOT_BITS: u32 = 16;

/// An answer, with all the questions that it is known to hold for.
#[derive(Clone, Debug, Default)]
struct Slot {
    /// A thread's number, or [`MapCache::KERNEL`].
    owner: u64,
    addresses: Range<Address>,
    moments: Range<Moment>,
    map: Option<MapId>,
}

/// A cache in front of [`Machine::find_map`], for one machine. It serves exact times that mostly rise.
#[derive(Debug, Default)]
pub struct MapCache(Option<DirectMapped<Slot, { 1 << 11 }>>);

impl MapCache {
    const KERNEL: u64 = 1 << 32;

    /// What [`Machine::find_map`] gives.
    #[inline(always)]
    pub fn find(
        &mut self,
        machine: &Machine,
        thread: Option<ThreadId>,
        mode: CpuMode,
        address: Address,
        when: When,
    ) -> Option<MapId> {
        let (at, user) = match (when, mode, thread) {
            (When::Exactly(at), CpuMode::Kernel, _) => (at, None),
            (When::Exactly(at), CpuMode::User, Some(_)) => (at, thread),
            _ => return machine.find_map(thread, mode, address, when),
        };
        let owner = user.map_or(Self::KERNEL, |thread| thread.0.into());
        let slot = self.0.get_or_insert_default().slot_mut(address.0 >> SLOT_BITS ^ owner << 24);
        if !(slot.owner == owner && slot.addresses.contains(&address) && slot.moments.contains(&at)) {
            let (addresses, until) = machine.extent(user, address, at);
            let map = machine.find_map(thread, mode, address, when);
            *slot = Slot { owner, addresses, moments: at..until, map };
        }
        slot.map
    }
}

impl Machine {
    /// Addresses at which a thread, or else the kernel, finds the same as at `address`, and until when.
    fn extent(&self, user: Option<ThreadId>, address: Address, at: Moment) -> (Range<Address>, Moment) {
        match user {
            Some(thread) => self.spaces.user_extent(self.threads.get(thread).process, address, at),
            None => self.spaces.kernel_extent(&self.kernel, address, at),
        }
    }
}
