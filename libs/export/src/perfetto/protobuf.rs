//! The little of the protobuf wire format that a timeline needs: numbers, texts and messages.

const NUMBER: u64 = 0;
const FIXED_64: u64 = 1;
const BYTES: u64 = 2;

/// Writes the fields of a message.
pub trait Fields: Sized {
    fn varint(&mut self, value: u64) -> &mut Self;

    fn message(&mut self, field: u64, fill: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self;

    #[inline(always)]
    fn number(&mut self, field: u64, value: u64) -> &mut Self {
        self.varint(field << 3 | NUMBER).varint(value)
    }
}

/// A message of any length.
#[derive(Default)]
pub struct Message(pub Vec<u8>);

impl Message {
    pub fn double(&mut self, field: u64, value: f64) -> &mut Self {
        self.varint(field << 3 | FIXED_64).0.extend_from_slice(&value.to_le_bytes());
        self
    }

    pub fn text(&mut self, field: u64, text: &str) -> &mut Self {
        self.varint(field << 3 | BYTES).varint(text.len() as u64).0.extend_from_slice(text.as_bytes());
        self
    }

    /// Adds fields that take less than 128 bytes.
    #[inline(always)]
    pub fn short(&mut self, fill: impl FnOnce(&mut Short<'_>)) {
        let start = self.0.len();
        self.0.extend_from_slice(&[0; Short::ROOM]);
        let mut short = Short { bytes: self.0.last_chunk_mut().expect("they were just added"), len: 0 };
        fill(&mut short);
        let end = start + short.len;
        debug_assert!(short.len < 0x80);
        self.0.truncate(end);
    }
}

impl Fields for Message {
    fn varint(&mut self, value: u64) -> &mut Self {
        self.short(|short| _ = short.varint(value));
        self
    }

    fn message(&mut self, field: u64, fill: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        let start = self.varint(field << 3 | BYTES).0.len();
        let length = fill(self).0.len() - start;
        let size = self.varint(length as u64).0.len() - start - length;
        self.0[start..].rotate_right(size);
        self
    }
}

/// Room for a few numbers, which a timeline has millions of. It needs no check for each byte.
pub struct Short<'a> {
    bytes: &'a mut [u8; Short::ROOM],
    len: usize,
}

impl Short<'_> {
    const ROOM: usize = 0x80 + 8;

    #[inline(always)]
    fn put(&mut self, word: u64, size: u32) -> &mut Self {
        self.bytes[self.len % 0x80..][..8].copy_from_slice(&word.to_le_bytes());
        self.len += size as usize;
        self
    }
}

impl Fields for Short<'_> {
    #[inline(always)]
    fn varint(&mut self, value: u64) -> &mut Self {
        const MORE: u64 = 0x8080_8080_8080_8080;
        // Whether a small number takes a second byte follows no pattern, so that is no branch.
        let pair = |value: u64| {
            (value & 0x7f | u64::from(value > 0x7f) << 7 | value >> 7 << 8, 1 + u32::from(value > 0x7f))
        };
        if value < 1 << 14 {
            return self.put(pair(value).0, pair(value).1);
        }
        let mut spread = value & 0xfff_ffff | (value >> 28 & 0xfff_ffff) << 32;
        spread = spread & 0x0000_3fff_0000_3fff | (spread & 0x0fff_c000_0fff_c000) << 2;
        spread = spread & 0x007f_007f_007f_007f | (spread & 0x3f80_3f80_3f80_3f80) << 1;
        if value >> 56 != 0 {
            return self.put(spread | MORE, 8).put(pair(value >> 56).0, pair(value >> 56).1);
        }
        let last = spread.ilog2() / 8;
        self.put(spread | MORE & ((1 << (8 * last)) - 1), last + 1)
    }

    #[inline(always)]
    fn message(&mut self, field: u64, fill: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        let start = self.varint(field << 3 | BYTES).varint(0).len;
        let length = fill(self).len - start;
        self.bytes[(start - 1) % 0x80] = length as u8;
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_those_of_the_encoding_guide() {
        let mut message = Message::default();
        message.number(1, 150).text(2, "testing").message(3, |inner| inner.number(1, 150));
        assert_eq!(message.0, b"\x08\x96\x01\x12\x07testing\x1a\x03\x08\x96\x01");
    }

    #[test]
    fn a_number_has_seven_bits_in_each_byte() {
        for value in (0..64).flat_map(|bits| [1 << bits, u64::MAX >> bits, 0x9e37_79b9_7f4a_7c15 >> bits]) {
            let (mut expected, mut rest) = (Vec::new(), value);
            while rest >= 0x80 {
                expected.push(rest as u8 | 0x80);
                rest >>= 7;
            }
            expected.push(rest as u8);
            assert_eq!(Message::default().varint(value).0, expected, "{value:#x}");
        }
    }

    #[test]
    fn a_long_message_gets_a_longer_length() {
        let mut message = Message::default();
        message.message(1, |inner| inner.text(2, &"x".repeat(147)));
        assert_eq!((&message.0[..7], message.0.len()), (&b"\x0a\x96\x01\x12\x93\x01x"[..], 153));
    }
}
