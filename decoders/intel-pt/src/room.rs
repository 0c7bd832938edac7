//! Appends to a vector from a loop that must make no call, not even one to grow the vector.

/// The spare capacity of a vector. `Vec::push` in its place costs the inner loop its registers.
pub(crate) struct Room<'a, T> {
    vector: &'a mut Vec<T>,
    /// The vector's buffer, length and capacity, copied so that they can stay out of memory.
    buffer: *mut T,
    len: usize,
    capacity: usize,
}

impl<'a, T: Copy> Room<'a, T> {
    #[inline]
    pub(crate) fn of(vector: &'a mut Vec<T>) -> Self {
        Self { buffer: vector.as_mut_ptr(), len: vector.len(), capacity: vector.capacity(), vector }
    }

    /// The vector's length, with what was pushed.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// `None` if there is no room.
    #[inline]
    pub(crate) fn push(&mut self, item: &T) -> Option<&mut T> {
        if self.len == self.capacity {
            return None;
        }
        self.len += 1;
        // SAFETY: The slot lies within the capacity of a vector that is borrowed, and it is written before it is lent.
        unsafe {
            let slot = self.buffer.add(self.len - 1);
            slot.copy_from_nonoverlapping(item, 1);
            Some(&mut *slot)
        }
    }

    /// Makes what was pushed a part of the vector, and returns that part.
    #[inline]
    pub(crate) fn finish(self) -> &'a [T] {
        let before = self.vector.len();
        // SAFETY: `push` has written each slot up to `len`, and kept that within the capacity.
        unsafe { self.vector.set_len(self.len) };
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
        let mut room = Room::of(&mut vector);
        *room.push(&2).unwrap() += 10;
        assert_eq!((room.push(&3).copied(), room.push(&4).copied()), (Some(3), None));
        assert_eq!(room.finish(), [12, 3]);
        assert_eq!(vector, [1, 12, 3]);
    }
}
