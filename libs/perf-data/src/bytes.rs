//! Numbers, arrays and strings in either byte order.

use std::fmt;

use zerocopy::IntoBytes;

use crate::Damage;

/// The byte order of the machine that made a recording.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ByteOrder {
    /// Least significant byte first.
    #[default]
    Little,
    /// Most significant byte first.
    Big,
}

impl ByteOrder {
    pub(crate) const NATIVE: Self = if cfg!(target_endian = "big") { Self::Big } else { Self::Little };

    /// Turns a number's bytes from this order to little-endian, or back.
    #[inline]
    pub(crate) fn arrange<const N: usize>(self, bytes: [u8; N]) -> [u8; N] {
        // Reversing the array would have the compiler move each byte by itself, in either order.
        let mut word = [0; 8];
        word[..N].copy_from_slice(&bytes);
        let number = match self {
            Self::Little => u64::from_le_bytes(word),
            Self::Big => u64::from_be_bytes(word) >> (64 - 8 * N),
        };
        std::array::from_fn(|index| number.to_le_bytes()[index])
    }

    /// Moves a word of C bit fields to where a little-endian compiler puts them.
    ///
    /// A big-endian compiler fills the word from the top, but keeps each field's own bits in order.
    /// `wide_fields` has the position and width of each field of more than one bit.
    #[inline]
    pub(crate) fn unpack_bit_fields(self, word: u64, wide_fields: &[(u32, u32)]) -> u64 {
        match self {
            Self::Little => word,
            Self::Big => mirror_each(word.reverse_bits(), wide_fields),
        }
    }

    /// The inverse of [`unpack_bit_fields`](Self::unpack_bit_fields).
    pub(crate) fn pack_bit_fields(self, word: u64, wide_fields: &[(u32, u32)]) -> u64 {
        match self {
            Self::Little => word,
            Self::Big => mirror_each(word, wide_fields).reverse_bits(),
        }
    }
}

fn mirror_each(word: u64, fields: &[(u32, u32)]) -> u64 {
    fields.iter().fold(word, |word, &(position, width)| {
        let mirrored = (word >> position).reverse_bits() >> (64 - width);
        word & !(((1 << width) - 1) << position) | mirrored << position
    })
}

/// A borrowed array of 64-bit words, of any alignment and byte order.
#[derive(Clone, Copy, Default)]
pub struct Words<'a> {
    pub(crate) words: &'a [[u8; 8]],
    pub(crate) order: ByteOrder,
}

impl<'a> Words<'a> {
    #[inline]
    pub(crate) fn native(bytes: &'a [u8]) -> Self {
        Self { words: bytes.as_chunks().0, order: ByteOrder::NATIVE }
    }

    /// The number of words.
    #[inline]
    pub fn len(&self) -> usize {
        self.words.len()
    }

    /// Whether there are no words.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    /// The word at `index`.
    #[inline]
    pub fn get(&self, index: usize) -> Option<u64> {
        self.words.get(index).map(|&word| u64::from_le_bytes(self.order.arrange(word)))
    }

    /// The two 32-bit numbers in the word at `index`.
    #[inline]
    pub(crate) fn halves(&self, index: usize) -> Option<[i32; 2]> {
        let word = self.get(index)?;
        let (low, high) = (word as i32, (word >> 32) as i32);
        Some(if self.order == ByteOrder::Little { [low, high] } else { [high, low] })
    }

    /// All words, in order.
    #[inline]
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = u64> + ExactSizeIterator + Clone + use<'a> {
        let order = self.order;
        self.words.iter().map(move |&word| u64::from_le_bytes(order.arrange(word)))
    }

    /// The words, `N` at a time.
    pub(crate) fn rows<const N: usize>(
        &self,
    ) -> impl DoubleEndedIterator<Item = [u64; N]> + ExactSizeIterator + Clone + use<'a, N> {
        let order = self.order;
        let rows = self.words.as_chunks::<N>().0;
        rows.iter().map(move |row| row.map(|word| u64::from_le_bytes(order.arrange(word))))
    }
}

impl<'a> From<&'a [u64]> for Words<'a> {
    #[inline]
    fn from(words: &'a [u64]) -> Self {
        Self::native(words.as_bytes())
    }
}

impl PartialEq for Words<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl Eq for Words<'_> {}

impl fmt::Debug for Words<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

/// Reads fields from the front of a record or a feature. Every size is checked against what is left.
#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    pub(crate) rest: &'a [u8],
    pub(crate) order: ByteOrder,
}

impl<'a> Cursor<'a> {
    #[inline]
    pub(crate) fn new(rest: &'a [u8], order: ByteOrder) -> Self {
        Self { rest, order }
    }

    #[inline]
    pub(crate) fn bytes(&mut self, len: u64) -> Result<&'a [u8], Damage> {
        usize::try_from(len).ok().and_then(|len| self.rest.split_off(..len)).ok_or(Damage::TooShort)
    }

    #[inline]
    fn number<const N: usize>(&mut self) -> Result<[u8; N], Damage> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or(Damage::TooShort)?;
        self.rest = rest;
        Ok(self.order.arrange(*bytes))
    }

    /// 16 bits.
    #[inline]
    pub fn u16(&mut self) -> Result<u16, Damage> {
        self.number().map(u16::from_le_bytes)
    }

    /// 32 bits.
    #[inline]
    pub fn u32(&mut self) -> Result<u32, Damage> {
        self.number().map(u32::from_le_bytes)
    }

    /// 32 bits with a sign.
    #[inline]
    pub fn i32(&mut self) -> Result<i32, Damage> {
        self.number().map(i32::from_le_bytes)
    }

    /// 64 bits.
    #[inline]
    pub fn u64(&mut self) -> Result<u64, Damage> {
        self.number().map(u64::from_le_bytes)
    }

    /// A word that only some layouts have.
    #[inline]
    pub(crate) fn u64_if(&mut self, present: bool) -> Result<Option<u64>, Damage> {
        present.then(|| self.u64()).transpose()
    }

    #[inline]
    pub(crate) fn words(&mut self, count: u64) -> Result<Words<'a>, Damage> {
        Ok(Words { words: self.bytes(count.saturating_mul(8))?.as_chunks().0, order: self.order })
    }

    #[inline]
    pub(crate) fn remaining_words(self) -> Words<'a> {
        Words { words: self.rest.as_chunks().0, order: self.order }
    }

    /// The text that ends a record's own fields.
    pub fn c_string(self) -> Result<&'a [u8], Damage> {
        memchr::memchr(0, self.rest).map(|end| &self.rest[..end]).ok_or(Damage::UnterminatedText)
    }

    /// A feature's string: a length, then that many bytes of text and padding.
    pub fn string(&mut self) -> Result<String, Damage> {
        let len = self.u32()?;
        Ok(String::from_utf8_lossy(until_nul(self.bytes(len.into())?)).into_owned())
    }

    /// A feature's list: a count, then the items. `item` must consume input, which bounds the count.
    pub fn list<T>(&mut self, item: impl Fn(&mut Self) -> Result<T, Damage>) -> Result<Vec<T>, Damage> {
        (0..self.u32()?).map(|_| item(self)).collect()
    }
}

pub(crate) fn until_nul(bytes: &[u8]) -> &[u8] {
    memchr::memchr(0, bytes).map_or(bytes, |end| &bytes[..end])
}
