//! The table behind every cache.

use std::ops::{Deref, DerefMut};

/// `SLOTS` slots, a power of two. A key has one slot, and a new key takes it from the old.
///
/// Each slot holds what its user needs to recognise the key, and the default slot must match none. It derefs to
/// the array, which a hot loop borrows once to have one pointer less to follow.
#[derive(Debug)]
pub struct DirectMapped<T, const SLOTS: usize>(Box<[T; SLOTS]>);

impl<T: Clone + Default, const SLOTS: usize> Default for DirectMapped<T, SLOTS> {
    fn default() -> Self {
        // The array is too large to be built on the stack, and this way zeroed integers cost no memory until used.
        Self(
            vec![T::default(); SLOTS].try_into().unwrap_or_else(|_| unreachable!("the lengths are the same")),
        )
    }
}

impl<T, const SLOTS: usize> DirectMapped<T, SLOTS> {
    /// The index of the slot for `key`, whose bits it scatters.
    #[inline]
    pub const fn index_of(key: u64) -> usize {
        const { assert!(SLOTS > 1 && SLOTS.is_power_of_two()) };
        (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - SLOTS.ilog2())) as usize
    }

    /// The slot for `key`, which may hold another.
    #[inline]
    pub fn slot(&self, key: u64) -> &T {
        &self.0[Self::index_of(key)]
    }

    /// Asks for that slot to be brought into the CPU's cache.
    #[inline]
    pub fn prefetch(&self, key: u64) {
        prefetch_index::prefetch_index(self.0.as_slice(), Self::index_of(key));
    }

    /// The slot for `key`, to be filled.
    #[inline]
    pub fn slot_mut(&mut self, key: u64) -> &mut T {
        &mut self.0[Self::index_of(key)]
    }
}

impl<T, const SLOTS: usize> Deref for DirectMapped<T, SLOTS> {
    type Target = [T; SLOTS];

    #[inline]
    fn deref(&self) -> &[T; SLOTS] {
        &self.0
    }
}

impl<T, const SLOTS: usize> DerefMut for DirectMapped<T, SLOTS> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T; SLOTS] {
        &mut self.0
    }
}
