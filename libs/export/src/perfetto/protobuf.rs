//! The little of the protobuf wire format that a timeline needs: numbers, texts and messages.

const NUMBER: u64 = 0;
const FIXED_64: u64 = 1;
const BYTES: u64 = 2;

/// The fields of a message.
#[derive(Default)]
pub struct Message(pub Vec<u8>);

impl Message {
    #[inline]
    pub fn number(&mut self, field: u64, value: u64) -> &mut Self {
        self.varint(field << 3 | NUMBER).varint(value)
    }

    pub fn double(&mut self, field: u64, value: f64) -> &mut Self {
        self.varint(field << 3 | FIXED_64).0.extend_from_slice(&value.to_le_bytes());
        self
    }

    pub fn text(&mut self, field: u64, text: &str) -> &mut Self {
        self.varint(field << 3 | BYTES).varint(text.len() as u64).0.extend_from_slice(text.as_bytes());
        self
    }

    #[inline]
    pub fn message(&mut self, field: u64, fill: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        // Nearly every length takes one byte.
        let start = self.varint(field << 3 | BYTES).varint(0).0.len();
        fill(self);
        match self.0.len() - start {
            length @ ..0x80 => self.0[start - 1] = length as u8,
            length => {
                _ = self.0.splice(start - 1..start, Self::default().varint(length as u64).0.iter().copied())
            }
        }
        self
    }

    #[inline]
    fn varint(&mut self, mut value: u64) -> &mut Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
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
    fn a_long_message_gets_a_longer_length() {
        let mut message = Message::default();
        message.message(1, |inner| inner.text(2, &"x".repeat(147)));
        assert_eq!((&message.0[..7], message.0.len()), (&b"\x0a\x96\x01\x12\x93\x01x"[..], 153));
    }
}
