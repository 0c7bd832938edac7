//! Appends to a vector from a loop that must make no call, not even one to grow the vector.

use std::ops::Range;

/// The spare capacity of a vector. `Vec::push` in its place costs the inner loop its registers.
pub(crate) struct SpareCapacity<'a, T> {
    vector: &'a mut Vec<T>,
    /// The vector's next slot and the end of its capacity, copied so that they can stay out of memory.
    spare: Range<*mut T>,
    buffer: *mut T,
}

impl<'a, T: Copy> SpareCapacity<'a, T> {
    /// For at most `most` more items.
    #[inline]
    pub(crate) fn of(vector: &'a mut Vec<T>, most: usize) -> Self {
        let (buffer, end) = (vector.as_mut_ptr(), vector.capacity().min(vector.len().saturating_add(most)));
        Self { spare: buffer.wrapping_add(vector.len())..buffer.wrapping_add(end), buffer, vector }
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.spare.start == self.spare.end
    }

    /// The vector's length, with what was pushed.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        (self.spare.start.addr() - self.buffer.addr()) / size_of::<T>()
    }

    /// False if it is full.
    #[inline]
    pub(crate) fn push(&mut self, item: T) -> bool {
        let slot = self.spare.start;
        if self.is_full() {
            return false;
        }
        self.spare.start = slot.wrapping_add(1);
        // SAFETY: The slot lies within the capacity of a vector that is borrowed.
        unsafe { slot.write(item) };
        true
    }

    /// Makes what was pushed a part of the vector, and returns that part.
    #[inline]
    pub(crate) fn finish(self) -> &'a [T] {
        let (before, len) = (self.vector.len(), self.len());
        // SAFETY: `push` has written each slot up to `len`, and kept that within the capacity.
        unsafe { self.vector.set_len(len) };
        &self.vector[before..]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_fills_the_capacity_and_no_more() {
        let mut vector = Vec::with_capacity(3);
        vector.push(1);
        let mut spare = SpareCapacity::of(&mut vector, 5);
        assert_eq!([12, 3, 4].map(|item| spare.push(item)), [true, true, false]);
        assert_eq!(spare.finish(), [12, 3]);
        assert_eq!(vector, [1, 12, 3]);
    }
}
