//! What was worked out before. A program runs the same few addresses over and over.

use rperf::flow::{Address, DirectMapped};
use rperf::machine::MapCache;

use super::scope::Scope;
use crate::text::Text;

/// When the stored text outgrows this, all is forgotten.
const MAX_BYTES: usize = 4 << 20;

/// Everything that a text depends on.
pub type Key = [u64; 3];

#[derive(Default)]
pub struct TextCache {
    /// A key, then the start and end of its text.
    slots: DirectMapped<[u64; 4], { 1 << 15 }>,
    texts: Text,
}

impl TextCache {
    /// The text for `key`, which must not be all zeros. If it is not there, `render` appends it.
    #[inline]
    pub fn get(&mut self, key: Key, render: impl FnOnce(&mut Text)) -> &[u8] {
        let span = self.span(key).unwrap_or_else(|| self.insert(key, render));
        self.text(span)
    }

    /// The text for `key`, if it is there.
    #[inline(always)]
    pub fn known(&self, key: Key) -> Option<&[u8]> {
        Some(self.text(self.span(key)?))
    }

    #[inline(always)]
    fn span(&self, key: Key) -> Option<u64> {
        let [a, b, c, span] = *self.slots.slot(hash(key));
        ((a ^ key[0]) | (b ^ key[1]) | (c ^ key[2]) == 0).then_some(span)
    }

    #[inline(always)]
    fn text(&self, span: u64) -> &[u8] {
        &self.texts[(span >> 32) as usize..span as u32 as usize]
    }

    #[cold]
    fn insert(&mut self, [a, b, c]: Key, render: impl FnOnce(&mut Text)) -> u64 {
        if self.texts.len() > MAX_BYTES {
            *self = Self::default();
        }
        let start = self.texts.len();
        render(&mut self.texts);
        let span = (start as u64) << 32 | self.texts.len() as u64;
        *self.slots.slot_mut(hash([a, b, c])) = [a, b, c, span];
        span
    }
}

#[inline(always)]
fn hash(key: Key) -> u64 {
    let mixed = key[0] ^ key[1].rotate_left(21) ^ key[2].rotate_left(42);
    mixed ^ mixed >> 32
}

/// A value for each address that samples mean.
#[derive(Default)]
pub struct AddressCache<T: Copy + Default>(DirectMapped<((Address, u64), T), { 1 << 12 }>, MapCache);

impl<T: Copy + Default> AddressCache<T> {
    #[inline]
    pub fn get(&mut self, scope: &Scope<'_>, address: Address, look_up: impl FnOnce() -> T) -> T {
        let key = (address, scope.cache_key(address, &mut self.1));
        let slot = self.0.slot_mut(address.0 ^ key.1.rotate_left(24));
        if slot.0 != key {
            *slot = (key, look_up());
        }
        slot.1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_gets_its_own_text_through_collisions_and_resets() {
        let mut cache = TextCache::default();
        for number in (0..100_000).chain(0..100) {
            let key = [number % 7, number / 7 % 5, number / 35 + 1];
            let expected = format!("{number:64}");
            assert_eq!(cache.get(key, |text| write!(text, "{expected}")), expected.as_bytes());
            assert_eq!(cache.get(key, |_| panic!("rendered twice")), expected.as_bytes());
        }
        assert!(cache.texts.len() < MAX_BYTES);
    }
}
