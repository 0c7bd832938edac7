//! Remembers the steps from one record's target to the next one's branch.

use rperf_flow::{Address, DirectMapped, SpaceId, Step};

/// The way from `start` through the branch at `from`, in one cache line.
#[derive(Clone, Copy, Debug, Default)]
#[repr(align(64))]
pub(crate) struct Entry {
    pub start: Address,
    pub from: Address,
    pub space: SpaceId,
    /// Where the branch goes, or none if the code does not say.
    pub target: Address,
    /// What the last step has no room for. Usually it is empty.
    pub lead: Step,
    pub last: Step,
}

#[derive(Debug, Default)]
pub(crate) struct StepCache(DirectMapped<Entry, { 1 << 13 }>);

#[inline]
fn key(start: Address, from: Address) -> u64 {
    start.0 ^ from.0.rotate_left(24)
}

impl StepCache {
    #[inline]
    pub(crate) fn get(&self, space: SpaceId, start: Address, from: Address) -> Option<&Entry> {
        let entry = self.0.slot(key(start, from));
        (entry.start == start && entry.from == from && entry.space == space && entry.last.instructions > 0)
            .then_some(entry)
    }

    pub(crate) fn insert(&mut self, entry: Entry) {
        *self.0.slot_mut(key(entry.start, entry.from)) = entry;
    }
}
