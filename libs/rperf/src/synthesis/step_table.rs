//! A hash table of whole steps. It is asked once for each step of a trace, so a hit reads one cache line.

use prefetch_index::prefetch_index;
use rperf_flow::{BlockRef, Step};

const FIRST_BITS: u32 = 12;
/// How many steps ahead a slot is asked for.
const LEAD: usize = 16;

/// A step, the block that it led to, and a number of the caller's. It leaves out the mappings, so all processes
/// that run the same code share it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Key {
    /// The first block, below the next. Zero in an empty slot, as no block has that id.
    blocks: u64,
    /// The step's shape in the low half, and the caller's state in the high one.
    rest: u64,
}

impl Key {
    #[inline]
    pub(crate) fn new(step: &Step, next: BlockRef, state: u32) -> Self {
        let shape = u64::from(step.shape());
        Self {
            blocks: u64::from(step.start.block.0) | u64::from(next.block.0) << 32,
            rest: shape | u64::from(state) << 32,
        }
    }

    /// It leaves out the state, so that a slot can be fetched before that is known. A step has few states.
    #[inline]
    pub(super) fn hash(self) -> u64 {
        let instructions_and_outcomes = self.rest << 40;
        (self.blocks ^ instructions_and_outcomes.rotate_right(20)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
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
pub(crate) trait Value: Copy + Default {
    /// It has the alignment at which a key and a value lie in one cache line.
    type Alignment: Copy + Default;
    /// The most memory that the slots take before the table is [full](StepTable::is_full).
    const MOST_BYTES: usize;
}

#[derive(Clone, Copy, Default)]
#[repr(align(32))]
pub(crate) struct HalfLine;

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub(crate) struct WholeLine;

/// Open addressing, at most half full.
pub(crate) struct StepTable<V: Value> {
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

    /// Whether it is time to [clear](Self::clear) it.
    pub(crate) fn is_full(&self) -> bool {
        self.entries >= V::MOST_BYTES / size_of::<Slot<V>>() * 15 / 32
    }

    /// It keeps its size: growing again would leave the smaller tables behind as resident memory.
    pub(crate) fn clear(&mut self) {
        self.slots.fill(Slot::default());
        self.entries = 0;
    }

    #[inline]
    pub(crate) fn view(&mut self) -> View<'_, V> {
        View { slots: &mut self.slots, shift: 64 - self.bits }
    }

    /// `key` must be new.
    pub(crate) fn insert(&mut self, key: Key, value: V) {
        if self.entries >= self.slots.len() / 2 {
            let old = std::mem::replace(self, Self::with_bits(self.bits + 1));
            old.slots
                .iter()
                .filter(|slot| slot.key.blocks != 0)
                .for_each(|slot| self.insert(slot.key, slot.value));
        }
        let mut index = self.view().home(key);
        while self.slots[index].key.blocks != 0 {
            index = (index + 1) & (self.slots.len() - 1);
        }
        self.slots[index] = Slot { alignment: [], key, value };
        self.entries += 1;
    }
}

/// A table in a form that a loop can keep in registers.
pub(crate) struct View<'a, V: Value> {
    slots: &'a mut [Slot<V>],
    shift: u32,
}

impl<V: Value> View<'_, V> {
    #[inline(always)]
    fn home(&self, key: Key) -> usize {
        (key.hash() >> self.shift) as usize
    }

    /// Asks for the slot of a step that lies some way into `steps`. A table is larger than a core's own caches.
    #[inline(always)]
    pub(crate) fn look_ahead(&self, steps: &[Step]) {
        if let Some([step, next]) = steps.get(LEAD..LEAD + 2) {
            prefetch_index(&*self.slots, self.home(Key::new(step, next.start, 0)));
        }
    }

    #[inline(always)]
    pub(crate) fn get(&mut self, key: Key) -> Option<&mut V> {
        let home = self.home(key);
        (self.slots[home].key == key || bring_home(self.slots, home, key))
            .then(|| &mut self.slots[home].value)
    }
}

/// Swaps the slot of `key`, if it has one, with the first that is tried. So the keys in use need no second try.
#[cold]
fn bring_home<V: Value>(slots: &mut [Slot<V>], home: usize, key: Key) -> bool {
    let mut tried = (home..slots.len()).chain(0..home).take_while(|&index| slots[index].key.blocks != 0);
    tried.find(|&index| slots[index].key == key).inspect(|&index| slots.swap(home, index)).is_some()
}
