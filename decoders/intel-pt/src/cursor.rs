//! The inner loop's place in a trace.

use std::marker::PhantomData;

/// No packet that the loop takes is longer.
const LONGEST: usize = 9;

/// A slice and an index in their place cost the loop two more registers.
pub(crate) struct Cursor<'a> {
    start: *const u8,
    next: *const u8,
    /// From each place before this, `LONGEST` bytes are left.
    limit: *const u8,
    bytes: PhantomData<&'a [u8]>,
}

impl<'a> Cursor<'a> {
    /// For the packets that start from `at` on and before `stop`.
    #[inline]
    pub(crate) fn new(bytes: &'a [u8], at: usize, stop: usize) -> Self {
        let (start, limit) = (bytes.as_ptr(), bytes.len().saturating_sub(LONGEST - 1).min(stop));
        assert!(at <= bytes.len());
        Self { start, next: start.wrapping_add(at), limit: start.wrapping_add(limit), bytes: PhantomData }
    }

    #[inline]
    pub(crate) fn at(&self) -> usize {
        self.next.addr() - self.start.addr()
    }

    /// The next packet and what follows it.
    #[inline]
    pub(crate) fn peek(&self) -> Option<&'a [u8; LONGEST]> {
        // SAFETY: `next` starts in the slice and only grows, and `new` has put `limit` so that these bytes lie in it.
        (self.next < self.limit).then(|| unsafe { &*self.next.cast() })
    }

    /// Asks for the trace some way ahead. A CPU does not do that by itself across the end of a page.
    #[inline]
    pub(crate) fn prefetch(&self) {
        if let Some(packet) = self.peek() {
            prefetch_index::prefetch_index(packet, 1024);
        }
    }

    /// Moves past a packet that `peek` has shown.
    #[inline]
    pub(crate) fn pass(&mut self, size: u8) {
        self.next = self.next.wrapping_add(size.into());
    }

    /// Moves past so many packets of one byte, but not past the stop.
    #[inline]
    pub(crate) fn pass_up_to(&mut self, count: u8) {
        self.next = self.next.wrapping_add(count.into()).min(self.limit);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_ends_at_the_stop_or_where_a_long_packet_would_not_fit() {
        let bytes: Vec<u8> = (10..22).collect();
        let first = |bytes: &[u8], at, stop| Cursor::new(bytes, at, stop).peek().map(|packet| packet[0]);
        assert_eq!([0, 3, 4, 12].map(|at| first(&bytes, at, usize::MAX)), [Some(10), Some(13), None, None]);
        assert_eq!([1, 2].map(|at| first(&bytes, at, 2)), [Some(11), None]);
        assert_eq!(first(&bytes[..8], 0, 8), None);
    }
}
