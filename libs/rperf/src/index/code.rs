//! The machine as decoders see it.

use rperf_flow::{Address, Code, Context, MapId, Mapping, SpaceId, ThreadId};
use rperf_machine::{CpuMode, Machine, Moment};
use rustc_hash::FxHashMap;

/// A machine, with what a [`Code`] must add to it.
#[derive(Debug)]
pub(crate) struct MachineCode {
    pub machine: Machine,
    /// For each map, the first that shows the same part of the same image. A map with holes shares with none.
    regions: Vec<u32>,
}

impl MachineCode {
    pub(crate) fn new(machine: Machine) -> Self {
        let mut first = FxHashMap::default();
        let maps = machine.maps().iter().zip(0..);
        let regions = maps.map(|(map, id)| {
            if !machine.holes(MapId(id)).is_empty() {
                return id;
            }
            *first.entry((map.image, map.version, map.offset, map.end.since(map.start))).or_insert(id)
        });
        Self { regions: regions.collect(), machine }
    }

    /// [`Mapping::region`] alone.
    #[inline]
    pub(crate) fn region(&self, map: MapId) -> u32 {
        self.regions[map.0 as usize]
    }

    /// The context of `thread` at a moment, and the moment at which it ends, which is `until` at the latest.
    pub(crate) fn context(&self, thread: Option<ThreadId>, at: Moment, until: Moment) -> (Context, Moment) {
        let (space, remapped) = self.machine.space(thread, at);
        let renamed = thread.map_or(Moment::END, |thread| self.machine.comm(thread, at).1);
        let until = until.min(remapped).min(renamed);
        // The last moment stands for them all, so that the context does not depend on when it is asked for.
        (Context { thread, space, moment: until.0.saturating_sub(1) }, until)
    }

    /// The context of the guest that the thread of `host` runs. It ends when `host` does.
    pub(crate) fn guest(&self, host: Context) -> Context {
        Context { space: self.machine.guest_space(host.space), ..host }
    }
}

impl Code for MachineCode {
    fn find(&self, context: Context, address: Address) -> Option<MapId> {
        let mode = self.machine.mode(context.space, address);
        self.machine.find_code(context.thread, mode, address, Moment(context.moment))
    }

    fn mapping(&self, id: MapId) -> Mapping<'_> {
        let map = self.machine.map(id);
        Mapping {
            start: map.start,
            size: map.end.since(map.start),
            region: self.region(id),
            bytes: self.machine.code(id).ok(),
            holes: self.machine.holes(id),
        }
    }

    fn start(&self, map: MapId) -> Address {
        self.machine.map(map).start
    }

    fn find_whole(&self, context: Context, address: Address) -> Option<(MapId, bool)> {
        let thread = context.thread.filter(|_| self.machine.mode(context.space, address) == CpuMode::User);
        match thread.and_then(|thread| self.machine.find_whole_map(thread, address, Moment(context.moment))) {
            Some(map) => Some((map, true)),
            None => Some((self.find(context, address)?, false)),
        }
    }

    fn upper_space(&self, context: Context) -> SpaceId {
        match self.machine.mode(context.space, Address(u64::MAX)) {
            CpuMode::Kernel => self.machine.kernel_space(Moment(context.moment)),
            _ => context.space,
        }
    }
}
