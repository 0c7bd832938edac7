//! What addresses mean to one sample.

use rperf::Recording;
use rperf::flow::{Address, MapId, SpaceId, ThreadId};
use rperf::machine::{CpuMode, Inlined, Machine, MapCache, SourceLine, Symbol, When};
use rperf::perf_data::{self as data, Misc};

#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub recording: &'a Recording,
    pub machine: &'a Machine,
    pub thread: Option<ThreadId>,
    pub space: SpaceId,
    pub when: When,
    pub mode: CpuMode,
    /// Whether the addresses are those of callers in a callchain.
    pub is_caller: bool,
}

impl<'a> Scope<'a> {
    pub fn mode_of(&self, address: Address) -> CpuMode {
        self.machine.mode(self.space, address)
    }

    /// What a record in this mode has in its header.
    pub fn misc(&self) -> Misc {
        Misc::from(match self.mode {
            CpuMode::User => data::CpuMode::User,
            CpuMode::Kernel => data::CpuMode::Kernel,
            CpuMode::GuestUser => data::CpuMode::GuestUser,
            CpuMode::GuestKernel => data::CpuMode::GuestKernel,
            CpuMode::Other => data::CpuMode::Hypervisor,
        })
    }

    /// The map at `address`. A branch can cross into or out of the kernel, so the mode is only a first guess.
    pub fn map(&self, address: Address) -> Option<MapId> {
        self.cached_map(address, None)
    }

    /// The same, by way of `maps`.
    #[inline(always)]
    pub fn cached_map(&self, address: Address, mut maps: Option<&mut MapCache>) -> Option<MapId> {
        let mut mode = self.mode;
        loop {
            let found = match &mut maps {
                Some(maps) => maps.find(self.machine, self.thread, mode, address, self.when),
                None => self.machine.find_map(self.thread, mode, address, self.when),
            };
            if found.is_some() || mode == CpuMode::Other || mode == self.mode_of(address) {
                return found;
            }
            mode = self.mode_of(address);
        }
    }

    /// Where the function, the line and the inlined frames of `address` are to be looked up.
    pub fn site(&self, address: Address) -> Option<(MapId, Address)> {
        self.map(address).map(|map| (map, self.site_in(map, address)))
    }

    /// The same, if its map is known.
    pub fn site_in(&self, map: MapId, address: Address) -> Address {
        if self.is_caller { self.recording.call_site(map, address) } else { address }
    }

    pub fn symbol(&self, address: Address) -> Option<Symbol<'a>> {
        self.site(address).and_then(|(map, site)| self.machine.symbol(map, site))
    }

    pub fn source_line(&self, address: Address) -> Option<SourceLine> {
        self.site(address).and_then(|(map, site)| self.machine.source_line(map, site))
    }

    pub fn inlined(&self, address: Address) -> Vec<Inlined> {
        self.site(address).map_or_else(Vec::new, |(map, site)| self.machine.inlined(map, site))
    }

    /// A number that, with `address`, settles [`Self::site`]. It is below 2^40, and not zero.
    #[inline]
    pub fn cache_key(&self, address: Address, maps: &mut MapCache) -> u64 {
        let place = match self.when {
            When::Estimated(_) => u64::from(self.space.0) | (self.mode as u64 + 1) << 32,
            // At an exact time, what is mapped later in the same space must not show.
            When::Exactly(_) => {
                self.cached_map(address, Some(maps)).map_or(8 << 32, |map| u64::from(map.0) | 9 << 32)
            }
        };
        place | u64::from(self.is_caller) << 36
    }
}
