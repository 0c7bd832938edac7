//! What addresses mean to one sample.

use rperf::flow::{Address, MapId, SpaceId, ThreadId};
use rperf::machine::{CpuMode, Machine, Symbol, When};
use rperf::perf_data::{self as data, Misc};

#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub machine: &'a Machine,
    pub thread: Option<ThreadId>,
    pub space: SpaceId,
    pub when: When,
    pub mode: CpuMode,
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
        let find = |mode| self.machine.find_map(self.thread, mode, address, self.when);
        let crosses = self.mode != CpuMode::Other && self.mode != self.mode_of(address);
        find(self.mode).or_else(|| crosses.then(|| find(self.mode_of(address)))?)
    }

    pub fn symbol(&self, address: Address) -> Option<Symbol<'a>> {
        self.machine.symbol(self.map(address)?, address)
    }

    /// A number that, with `address`, settles [`Self::map`]. It is below 2^40, and not zero.
    #[inline]
    pub fn cache_key(&self, address: Address) -> u64 {
        match self.when {
            When::Estimated(_) => u64::from(self.space.0) | (self.mode as u64 + 1) << 32,
            // At an exact time, what is mapped later in the same space must not show.
            When::Exactly(_) => self.map(address).map_or(8 << 32, |map| u64::from(map.0) | 9 << 32),
        }
    }
}
