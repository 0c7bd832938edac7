//! Finds who wanted a lock, from the callchain of its tracepoint.

use std::collections::HashMap;

use rperf::flow::{Address, MapId};
use rperf::machine::{Machine, Symbol, When};
use rperf::perf_data::Sample;
use rperf::{Callchains, Recorded, Recording};

use super::ledger::scatter;

#[derive(Clone, Copy, Debug)]
pub struct Frame {
    pub address: Address,
    /// Where its function and inlined frames are looked up.
    pub site: Address,
    /// Only if the address has a symbol there.
    map: Option<MapId>,
}

pub struct Callers<'a> {
    recording: &'a Recording,
    machine: &'a Machine,
    callchains: Callchains<'a>,
    max_frames: usize,
    skip: usize,
    inlined_counts: HashMap<(MapId, Address), usize>,
    /// The callchain that was loaded last.
    frames: Vec<Frame>,
}

impl<'a> Callers<'a> {
    pub fn new(recording: &'a Recording, max_frames: usize, skip: usize) -> Self {
        let (inlined_counts, frames) = Default::default();
        let (machine, callchains) = (recording.machine(), Callchains::new(recording));
        Self { recording, machine, callchains, max_frames, skip, inlined_counts, frames }
    }

    /// Takes a sample's callchain, of which the other methods then tell.
    pub fn load(&mut self, recorded: &Recorded<'_>, sample: &Sample<'_>) {
        let (machine, Recorded { context, .. }) = (self.machine, *recorded);
        let when = When::Exactly(self.callchains.moment(recorded, sample));
        let recording = self.recording;
        let locate = |(mode, address, is_caller): (_, _, bool)| {
            let map = machine.find_map(context.thread, mode, address, when);
            let site = map.filter(|_| is_caller).map_or(address, |map| recording.call_site(map, address));
            Frame { address, site, map: map.filter(|&map| machine.symbol(map, site).is_some()) }
        };
        self.frames.clear();
        let event = recording.perf_data().and_then(|data| data.events().get(recorded.id.event));
        let words = self.callchains.of(recorded, sample, self.max_frames);
        self.frames.extend(Callchains::frames_of(words, event.map(|event| &event.attr)).map(locate));
    }

    /// What callchains that share a row have in common: their frames outside the lock functions.
    pub fn key(&mut self) -> u64 {
        self.outside_locks().fold(0, |key, (frame, _)| key.rotate_left(1) ^ scatter(frame.address.0))
    }

    /// The first of those frames that has a name.
    pub fn caller(&mut self) -> Option<String> {
        let (map, Frame { address, site, .. }, depth) =
            self.outside_locks().find_map(|(frame, depth)| Some((frame.map?, frame, depth)))?;
        let (symbol, inlined) = (self.machine.symbol(map, site)?, self.machine.inlined(map, site));
        let name = inlined.get(depth).map_or(symbol.name, |function| &function.name);
        Some(with_offset(Symbol { name, ..symbol }, address))
    }

    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }

    /// A frame comes once more for each function that was inlined at it, with the number of that function.
    fn outside_locks(&mut self) -> impl Iterator<Item = (Frame, usize)> {
        let Self { machine, frames, inlined_counts, .. } = self;
        let mut inlined = |map, address| {
            *inlined_counts.entry((map, address)).or_insert_with(|| machine.inlined(map, address).len())
        };
        let counted: Vec<_> =
            frames.iter().map(|&it| (it, it.map.map_or(0, |map| inlined(map, it.site)))).collect();
        let functions =
            counted.into_iter().flat_map(|(frame, count)| (0..=count).map(move |depth| (frame, depth)));
        let lock_code = machine.kernel_names().lock_code();
        functions
            .skip(self.skip)
            .filter(|(frame, _)| !lock_code.iter().any(|code| code.contains(&frame.site)))
    }
}

pub fn with_offset(symbol: Symbol<'_>, address: Address) -> String {
    match address.since(symbol.start) {
        0 => symbol.name.to_owned(),
        offset => format!("{}+{offset:#x}", symbol.name),
    }
}
