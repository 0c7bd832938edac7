//! The machine as decoders see it.

use rperf_flow::{Address, Code, Context, MapId, Mapping, ThreadId};
use rperf_machine::{CpuMode, Machine, Moment, When};
use rustc_hash::FxHashMap;

/// A machine, with what a [`Code`] must add to it.
#[derive(Debug)]
pub(crate) struct MachineCode {
    pub machine: Machine,
    /// For each map, the first that shows the same part of the same image.
    regions: Vec<u32>,
}

impl MachineCode {
    pub(crate) fn new(machine: Machine) -> Self {
        let mut first = FxHashMap::default();
        let maps = machine.maps().iter().zip(0..);
        let regions = maps
            .map(|(map, id)| *first.entry((map.image, map.offset, map.end.since(map.start))).or_insert(id));
        Self { regions: regions.collect(), machine }
    }

    /// The context of `thread` at a moment, and the moment at which it ends, which is `until` at the latest.
    pub(crate) fn context(&self, thread: Option<ThreadId>, at: Moment, until: Moment) -> (Context, Moment) {
        let (space, remapped) = self.machine.space(thread, at);
        let renamed = thread.map_or(Moment::END, |thread| self.machine.comm(thread, at).1);
        let until = until.min(remapped).min(renamed);
        // The last moment stands for them all, so that the context does not depend on when it is asked for.
        (Context { thread, space, moment: until.0.saturating_sub(1) }, until)
    }
}

impl Code for MachineCode {
    fn find(&self, context: Context, address: Address) -> Option<MapId> {
        let mode = if address < self.machine.kernel_start() { CpuMode::User } else { CpuMode::Kernel };
        self.machine.find_map(context.thread, mode, address, When::Estimated(Moment(context.moment)))
    }

    fn mapping(&self, id: MapId) -> Mapping<'_> {
        let map = self.machine.map(id);
        let from_start = |bytes| {
            usize::try_from(map.offset.0)
                .ok()
                .and_then(|offset| <[u8]>::get(bytes, offset..))
                .unwrap_or_default()
        };
        let bytes = self.machine.image(map.image).bytes().ok().map(from_start);
        Mapping {
            start: map.start,
            size: map.end.since(map.start),
            region: self.regions[id.0 as usize],
            bytes,
        }
    }
}
