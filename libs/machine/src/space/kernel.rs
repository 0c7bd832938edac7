//! A kernel's address space over time.
//!
//! The text and the modules hold at all times. Above them lies what changes: programs that come and go, and
//! patched lines. Each state of that layer is an epoch. A lasting map has a hole wherever anything will ever lie
//! above it, so that it keeps its id, and decoders their blocks and links, through all epochs.

use std::ops::Range;

use rperf_flow::{Address, MapId};
use rustc_hash::FxHashSet;

use super::Spaces;
use super::earliest::Earliest;
use super::forest::Tree;
use super::patch::{LINE, OVERHANG};
use crate::time::Timeline;
use crate::{Map, Moment, When};

/// A change to a kernel's maps.
#[derive(Debug)]
pub(crate) enum Edit {
    Map(Map),
    Unmap(Range<Address>),
    Poke { address: Address, old: Vec<u8>, new: Vec<u8> },
}

#[derive(Debug)]
pub(crate) struct KernelSpace {
    lasting: Tree,
    epochs: Timeline<u32>,
    layers: Vec<Tree>,
    earliest: Earliest,
}

impl KernelSpace {
    /// The number of the state at `at`, and the moment of the next change.
    pub fn epoch(&self, at: Moment) -> (u32, Moment) {
        self.epochs.at(at)
    }
}

impl Spaces {
    /// A later one of `maps` hides an earlier one. `edits` are in order of time.
    pub fn add_kernel(&mut self, maps: &[Map], edits: &[(Moment, Edit)]) -> KernelSpace {
        let holes = holes(edits);
        let (mut lasting, first_lasting) = (Tree::EMPTY, self.forest.next_id());
        for map in maps.iter().flat_map(|&map| self.outside_overlays(map)).collect::<Vec<_>>() {
            self.forest.insert(&mut lasting, map);
        }
        // The parts of the maps that later ones have split are among these.
        for id in (first_lasting.0..self.forest.next_id().0).map(MapId) {
            let &Map { start, end, .. } = self.forest.map(id);
            let own = &holes[holes.partition_point(|hole| hole.end <= start)
                ..holes.partition_point(|hole| hole.start < end)];
            if !own.is_empty() {
                self.holes.insert(id, own.into());
            }
        }
        let mut layer = Tree::EMPTY;
        // A file may lack what was patched before the recording. The first poke at a place tells what that was.
        let mut poked = FxHashSet::default();
        let first_pokes = edits.iter().filter_map(|(_, edit)| match edit {
            Edit::Poke { address, old, .. } if poked.insert(*address) => Some((*address, old)),
            _ => None,
        });
        for (address, old) in first_pokes.collect::<Vec<_>>().into_iter().rev() {
            self.poke(lasting, &mut layer, address, old);
        }

        let (mut epochs, mut layers, mut mapped) = (Timeline::new(0), Vec::new(), Vec::new());
        for simultaneous in edits.chunk_by(|one, other| one.0 == other.0) {
            layers.push(self.forest.copy(&mut layer));
            epochs.set(simultaneous[0].0, layers.len() as u32);
            for (_, edit) in simultaneous {
                match edit {
                    Edit::Map(map) => {
                        for part in self.outside_overlays(*map) {
                            mapped.push(self.forest.insert(&mut layer, part));
                        }
                    }
                    Edit::Unmap(range) => self.forest.remove(&mut layer, range.clone()),
                    Edit::Poke { address, new, .. } => self.poke(lasting, &mut layer, *address, new),
                }
            }
        }
        layers.push(layer);
        KernelSpace { lasting, epochs, layers, earliest: Earliest::new(&mapped, &self.forest) }
    }

    pub fn find_kernel(&self, kernel: &KernelSpace, address: Address, when: When) -> Option<MapId> {
        let (When::Exactly(at) | When::Estimated(at)) = when;
        let layer = kernel.layers[kernel.epoch(at).0 as usize];
        let found = self.forest.find(layer, address).or_else(|| self.forest.find(kernel.lasting, address));
        found.or_else(|| kernel.earliest.find(address).filter(|_| when == When::Estimated(at)))
    }

    /// Addresses for which [`Self::find_kernel`] and the overlays answer alike at an exact time, and until when.
    pub fn kernel_extent(
        &self,
        kernel: &KernelSpace,
        address: Address,
        at: Moment,
    ) -> (Range<Address>, Moment) {
        let (epoch, until) = kernel.epoch(at);
        (self.forest.extent(&[self.overlays, kernel.layers[epoch as usize], kernel.lasting], address), until)
    }

    fn poke(&mut self, lasting: Tree, layer: &mut Tree, address: Address, bytes: &[u8]) {
        let Range { start: mut at, end } = affected(address, bytes.len());
        while at < end {
            let line = at - at % LINE;
            let found =
                self.forest.find(*layer, Address(at)).or_else(|| self.forest.find(lasting, Address(at)));
            let part = found.map(|id| self.forest.map(id)).and_then(|map| {
                map.part(map.start.max(Address(line)), map.end.min(Address(line.saturating_add(LINE))))
            });
            at = part.map_or(at + 1, |part| part.end.0);
            part.map(|part| self.forest.insert(layer, self.patches.write(part, address, bytes)));
        }
    }
}

/// Where the instructions start that a write can change.
fn affected(address: Address, length: usize) -> Range<u64> {
    let before = if length == 0 { 0 } else { OVERHANG };
    address.0.saturating_sub(before)..address.0.saturating_add(length as u64)
}

/// All that `edits` ever cover, in order.
fn holes(edits: &[(Moment, Edit)]) -> Vec<Range<Address>> {
    let covered = edits.iter().filter_map(|(_, edit)| match edit {
        Edit::Map(map) => Some(map.start..map.end),
        Edit::Unmap(_) => None,
        Edit::Poke { address, old, new } => {
            let Range { start, end } = affected(*address, old.len().max(new.len()));
            Some(Address(start - start % LINE)..Address(end.div_ceil(LINE).saturating_mul(LINE)))
        }
    });
    let mut holes: Vec<_> = covered.filter(|hole| !hole.is_empty()).collect();
    holes.sort_unstable_by_key(|hole| hole.start);
    holes.dedup_by(|later, earlier| {
        let touches = later.start <= earlier.end;
        if touches {
            earlier.end = earlier.end.max(later.end);
        }
        touches
    });
    holes
}
