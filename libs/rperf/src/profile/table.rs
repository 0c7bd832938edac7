//! A hash table of whole steps. It is asked once for each step of a trace, so a hit reads one cache line.

use rperf_flow::{Place, Step};

const FIRST_BITS: u32 = 12;
/// So many entries take 16 MB.
const MOST_ENTRIES: usize = 250_000;

/// A step, the place that it led to, and a number of the caller's.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Key {
    /// Zero in an empty slot, as no block has that id.
    start: u64,
    next: u64,
    shape: u32,
    state: u32,
}

impl Key {
    #[inline]
    pub(super) fn new(step: &Step, next: Place, state: u32) -> Self {
        let takes_any = u32::from(step.summary.branches() > 0);
        let shape = u32::from(step.instructions) | u32::from(step.outcomes) << 16 | takes_any << 24;
        Self { start: step.start.pack(), next: next.pack(), shape, state }
    }

    /// The state is mixed in last, as a caller may still be waiting for it from the lookup before.
    #[inline]
    fn hash(self) -> u64 {
        let step = self.start ^ self.next.rotate_left(21) ^ u64::from(self.shape) << 30;
        step.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ u64::from(self.state).wrapping_mul(0xc2b2_ae3d_27d4_eb4f)
    }
}

#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Slot<V> {
    key: Key,
    value: V,
}

/// Open addressing, at most half full.
pub(super) struct StepTable<V> {
    slots: Vec<Slot<V>>,
    shift: u32,
    entries: usize,
}

impl<V: Copy + Default> Default for StepTable<V> {
    fn default() -> Self {
        Self { slots: vec![Slot::default(); 1 << FIRST_BITS], shift: 64 - FIRST_BITS, entries: 0 }
    }
}

impl<V: Copy + Default> StepTable<V> {
    /// Whether it is time to start another.
    pub(super) fn is_full(&self) -> bool {
        self.entries >= MOST_ENTRIES
    }

    #[inline]
    pub(super) fn get(&mut self, key: Key) -> Option<&mut V> {
        let mut index = (key.hash() >> self.shift) as usize;
        while self.slots[index].key != key {
            if self.slots[index].key.start == 0 {
                return None;
            }
            index = (index + 1) & (self.slots.len() - 1);
        }
        Some(&mut self.slots[index].value)
    }

    /// `key` must be new.
    pub(super) fn insert(&mut self, key: Key, value: V) {
        if self.entries >= self.slots.len() / 2 {
            let slots = vec![Slot::default(); 2 * self.slots.len()];
            let old = std::mem::replace(self, Self { slots, shift: self.shift - 1, entries: 0 });
            old.slots
                .iter()
                .filter(|slot| slot.key.start != 0)
                .for_each(|slot| self.insert(slot.key, slot.value));
        }
        let mut index = (key.hash() >> self.shift) as usize;
        while self.slots[index].key.start != 0 {
            index = (index + 1) & (self.slots.len() - 1);
        }
        self.slots[index] = Slot { key, value };
        self.entries += 1;
    }
}
