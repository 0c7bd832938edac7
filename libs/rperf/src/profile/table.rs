//! A hash table of whole steps. It is asked once for each step of a trace, so a hit reads one cache line.

use rperf_flow::{Place, Step};

const FIRST_BITS: u32 = 12;
/// The most memory that the slots take before the table is [full](StepTable::is_full).
const MOST_BYTES: usize = 16 << 20;
/// So many steps are [fetched](StepTable::fetch) at a time. Their slots stay in the first cache.
const BATCH: usize = 128;

/// A step, the place that it led to, and a number of the caller's.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Key {
    /// Zero in an empty slot, as no block has that id.
    start: u64,
    next: u64,
    /// The step's shape in the low half, and the caller's state in the high one.
    rest: u64,
}

impl Key {
    #[inline]
    pub(super) fn new(step: &Step, next: Place, state: u32) -> Self {
        let takes_any = u64::from(step.summary.branches() > 0);
        let shape = u64::from(step.instructions) | u64::from(step.outcomes) << 16 | takes_any << 24;
        Self { start: step.start.pack(), next: next.pack(), rest: shape | u64::from(state) << 32 }
    }

    /// It leaves out the state, so that a slot can be fetched before that is known. A step has few states.
    #[inline]
    fn hash(self) -> u64 {
        let instructions_and_outcomes = self.rest << 40;
        (self.start ^ self.next.rotate_left(21) ^ instructions_and_outcomes)
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Slot<V: Value> {
    alignment: [V::Alignment; 0],
    key: Key,
    value: V,
}

/// What a table holds for a step.
pub(super) trait Value: Copy + Default {
    /// It has the alignment at which a key and a value lie in one cache line.
    type Alignment: Copy + Default;
}

#[derive(Clone, Copy, Default)]
#[repr(align(32))]
pub(super) struct HalfLine;

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub(super) struct WholeLine;

/// Open addressing, at most half full.
pub(super) struct StepTable<V: Value> {
    slots: Vec<Slot<V>>,
    bits: u32,
    entries: usize,
}

impl<V: Value> Default for StepTable<V> {
    fn default() -> Self {
        Self::with_bits(FIRST_BITS)
    }
}

impl<V: Value> StepTable<V> {
    fn with_bits(bits: u32) -> Self {
        Self { slots: vec![Slot::default(); 1 << bits], bits, entries: 0 }
    }

    /// Whether it is time to start another.
    pub(super) fn is_full(&self) -> bool {
        self.entries >= MOST_BYTES / size_of::<Slot<V>>() * 15 / 32
    }

    #[inline]
    fn home(&self, key: Key) -> usize {
        (key.hash() >> (64 - self.bits)) as usize
    }

    /// Brings the slots of all of `steps` but the last into the cache. Here the loads overlap; between the
    /// branches of the caller's loop, each would be waited for.
    #[inline]
    pub(super) fn fetch(&self, steps: &[Step]) {
        let slot = |[step, next]: &[Step; 2]| self.slots[self.home(Key::new(step, next.start, 0))].key.start;
        std::hint::black_box(steps.array_windows().map(slot).fold(0, |all, start| all ^ start));
    }

    #[inline]
    pub(super) fn get(&mut self, key: Key) -> Option<&mut V> {
        let mut index = self.home(key);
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
            let old = std::mem::replace(self, Self::with_bits(self.bits + 1));
            old.slots
                .iter()
                .filter(|slot| slot.key.start != 0)
                .for_each(|slot| self.insert(slot.key, slot.value));
        }
        let mut index = self.home(key);
        while self.slots[index].key.start != 0 {
            index = (index + 1) & (self.slots.len() - 1);
        }
        self.slots[index] = Slot { alignment: [], key, value };
        self.entries += 1;
    }
}

/// `steps` in parts of a [`BATCH`] and one more, which is the first of the next part.
pub(super) fn batches(steps: &[Step]) -> impl Iterator<Item = &[Step]> {
    (0..steps.len().saturating_sub(1))
        .step_by(BATCH)
        .map(|start| &steps[start..steps.len().min(start + BATCH + 1)])
}
