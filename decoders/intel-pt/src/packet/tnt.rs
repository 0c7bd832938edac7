//! Taken and not-taken bits.

use std::fmt;

/// Branch outcomes in one word, as the hardware packs them: a stop bit, then the oldest, down to the newest.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Tnt(u64);

impl Tnt {
    /// No outcomes.
    pub const EMPTY: Self = Self(1);
    /// The most outcomes in a short TNT.
    pub const SHORT_CAPACITY: u32 = 6;
    /// The most outcomes in a long TNT.
    pub const LONG_CAPACITY: u32 = 47;

    /// The outcomes below the highest set bit of `bits`. Zero has no stop bit and gives none.
    #[inline]
    pub const fn from_bits(bits: u64) -> Self {
        if bits == 0 { Self::EMPTY } else { Self(bits) }
    }

    /// The outcomes with their stop bit: never zero.
    #[inline]
    pub const fn bits(self) -> u64 {
        self.0
    }

    /// The number of outcomes.
    #[inline]
    pub const fn len(self) -> u32 {
        (self.0 | 1).ilog2()
    }

    /// Whether no outcome is left.
    #[inline]
    pub const fn is_empty(self) -> bool {
        self.0 == 1
    }

    /// Adds the newest outcome. There is room for 63.
    #[inline]
    pub const fn push(&mut self, taken: bool) {
        debug_assert!(self.len() < 63);
        self.0 = self.0 << 1 | taken as u64;
    }

    /// Removes the oldest outcome.
    #[inline]
    pub const fn pop(&mut self) -> Option<bool> {
        if self.is_empty() {
            return None;
        }
        let oldest = 1 << (self.len() - 1);
        let taken = self.0 & oldest != 0;
        self.0 = self.0 & (oldest - 1) | oldest;
        Some(taken)
    }

    /// The outcomes, oldest first.
    pub fn outcomes(mut self) -> impl Iterator<Item = bool> {
        std::iter::from_fn(move || self.pop())
    }
}

impl Default for Tnt {
    fn default() -> Self {
        Self::EMPTY
    }
}

impl FromIterator<bool> for Tnt {
    fn from_iter<I: IntoIterator<Item = bool>>(outcomes: I) -> Self {
        let mut tnt = Self::EMPTY;
        outcomes.into_iter().for_each(|taken| tnt.push(taken));
        tnt
    }
}

impl fmt::Display for Tnt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.outcomes().try_for_each(|taken| f.write_str(if taken { "T" } else { "N" }))
    }
}

impl fmt::Debug for Tnt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tnt({self})")
    }
}
