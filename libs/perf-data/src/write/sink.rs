//! Appends fields to a buffer, in either byte order.

use crate::record::frame::HEADER_SIZE;
use crate::{ByteOrder, Misc, RecordType, Words, WriteError};

/// perf pads the strings of the header to this.
const NAME_ALIGN: usize = 64;

pub(super) struct Sink<'a> {
    out: &'a mut Vec<u8>,
    pub order: ByteOrder,
    /// Where the record or section starts, which is what padding aligns to.
    start: usize,
}

impl<'a> Sink<'a> {
    #[inline]
    pub fn new(out: &'a mut Vec<u8>, order: ByteOrder) -> Self {
        Self { start: out.len(), out, order }
    }

    /// The bytes that `fill` appends.
    pub fn collect(order: ByteOrder, fill: impl FnOnce(&mut Sink<'_>)) -> Vec<u8> {
        let mut out = Vec::new();
        fill(&mut Sink::new(&mut out, order));
        out
    }

    /// Appends a record whose body `fill` writes, or nothing if that fails.
    #[inline]
    pub fn record(
        &mut self,
        kind: RecordType,
        misc: Misc,
        fill: impl FnOnce(&mut Sink<'_>) -> Result<(), WriteError>,
    ) -> Result<(), WriteError> {
        let mut record = Sink::new(self.out, self.order);
        record.u32(kind.0).u16(misc.0).u16(0);
        let size = fill(&mut record)
            .and_then(|()| u16::try_from(record.len()).map_err(|_| WriteError::TooLarge(kind, record.len())));
        match size {
            Ok(size) => record.out[record.start..][HEADER_SIZE - 2..HEADER_SIZE]
                .copy_from_slice(&record.order.arrange(size.to_le_bytes())),
            Err(_) => record.out.truncate(record.start),
        }
        size.map(drop)
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.out.len() - self.start
    }

    #[inline]
    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.out.extend_from_slice(bytes);
        self
    }

    #[inline]
    pub fn zeros(&mut self, count: usize) -> &mut Self {
        self.out.resize(self.out.len() + count, 0);
        self
    }

    #[inline]
    pub fn align(&mut self) -> &mut Self {
        self.zeros(padding(self.len()))
    }

    #[inline]
    pub fn u16(&mut self, value: u16) -> &mut Self {
        self.bytes(&self.order.arrange(value.to_le_bytes()))
    }

    #[inline]
    pub fn u32(&mut self, value: u32) -> &mut Self {
        self.bytes(&self.order.arrange(value.to_le_bytes()))
    }

    #[inline]
    pub fn i32(&mut self, value: i32) -> &mut Self {
        self.u32(value.cast_unsigned())
    }

    #[inline]
    pub fn u64(&mut self, value: u64) -> &mut Self {
        self.bytes(&self.order.arrange(value.to_le_bytes()))
    }

    #[inline]
    pub fn u64_if(&mut self, present: bool, value: u64) -> &mut Self {
        if present { self.u64(value) } else { self }
    }

    #[inline]
    pub fn size(&mut self, size: usize) -> &mut Self {
        self.u64(size as u64)
    }

    #[inline]
    pub fn words(&mut self, words: Words<'_>) -> &mut Self {
        if words.order == self.order {
            return self.bytes(words.words.as_flattened());
        }
        words.iter().fold(self, Self::u64)
    }

    /// Text that ends a record's own fields.
    pub fn c_string(&mut self, text: &[u8]) -> &mut Self {
        self.bytes(text).zeros(1).align()
    }

    /// Text padded as in the header, without its length.
    pub fn name(&mut self, text: &[u8]) -> &mut Self {
        self.bytes(text).zeros(NAME_ALIGN - text.len() % NAME_ALIGN)
    }

    /// A feature's string.
    pub fn string(&mut self, text: &str) -> &mut Self {
        self.u32((text.len() + 1).next_multiple_of(NAME_ALIGN) as u32).name(text.as_bytes())
    }
}

/// How many bytes take `len` to a multiple of 8.
#[inline]
pub(super) fn padding(len: usize) -> usize {
    len.wrapping_neg() % 8
}
