//! Remembers the steps from one record's target to the next one's branch.

use rperf_flow::{Address, SpaceId, Step};

const BITS: u32 = 13;
const SCATTER: u64 = 0x9e37_79b9_7f4a_7c15;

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

/// A direct-mapped cache.
#[derive(Debug)]
pub(crate) struct Memo(Box<[Entry]>);

impl Default for Memo {
    fn default() -> Self {
        Self(vec![Entry::default(); 1 << BITS].into())
    }
}

impl Memo {
    #[inline]
    fn index(start: Address, from: Address) -> usize {
        ((start.0 ^ from.0.rotate_left(24)).wrapping_mul(SCATTER) >> (64 - BITS)) as usize
    }

    #[inline]
    pub(crate) fn get(&self, space: SpaceId, start: Address, from: Address) -> Option<&Entry> {
        let entry = &self.0[Self::index(start, from)];
        (entry.start == start && entry.from == from && entry.space == space && entry.last.instructions > 0)
            .then_some(entry)
    }

    pub(crate) fn insert(&mut self, entry: Entry) {
        self.0[Self::index(entry.start, entry.from)] = entry;
    }
}
