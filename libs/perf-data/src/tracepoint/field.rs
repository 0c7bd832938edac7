//! Reads a tracepoint's field from the raw data of a sample.

use std::slice::ChunksExact;

use crate::ByteOrder;
use crate::bytes::until_nul;

/// Where one field of a [`Tracepoint`](crate::Tracepoint) lies, and what it holds.
///
/// Its methods take a sample's raw data, and give `None` if the field does not lie within that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TracepointField {
    pub(super) offset: usize,
    pub(super) size: usize,
    pub(super) order: ByteOrder,
    pub(super) extent: Extent,
    pub(super) shape: Shape,
}

/// Which bytes hold the value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Extent {
    InPlace,
    /// A flexible array, which takes the rest of the data.
    ToEnd,
    /// `__data_loc`: the field holds a length in its upper half, and in its lower half an offset in the data.
    FromStart,
    /// `__rel_loc`: the same, but the offset counts from the field's end.
    FromField,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    One(Number),
    /// With the size of each.
    Many(Number, usize),
    Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Number {
    Signed,
    Unsigned,
    Address,
}

/// The value of a field, as its declared type says.
#[derive(Clone, Debug)]
pub enum TracepointValue<'a> {
    /// A signed integer.
    Signed(i64),
    /// An unsigned integer.
    Unsigned(u64),
    /// A pointer, or an `unsigned long`, in which the kernel keeps addresses and masks.
    Address(u64),
    /// An array of `char`, up to its first NUL.
    Text(&'a [u8]),
    /// Any other array. A type whose size is not known comes as bytes.
    Array(TracepointArray<'a>),
}

/// The numbers of an array.
#[derive(Clone, Debug)]
pub struct TracepointArray<'a> {
    elements: ChunksExact<'a, u8>,
    number: Number,
    order: ByteOrder,
}

impl<'a> Iterator for TracepointArray<'a> {
    type Item = TracepointValue<'a>;

    fn next(&mut self) -> Option<Self::Item> {
        self.elements.next().map(|bytes| self.number.value(bytes, self.order))
    }
}

impl TracepointField {
    /// Its value as an integer, without its sign extended. It must have 1 to 8 bytes.
    pub fn read(&self, raw: &[u8]) -> Option<u64> {
        self.bytes(raw)
            .filter(|bytes| (1..=8).contains(&bytes.len()))
            .map(|bytes| unsigned(bytes, self.order))
    }

    /// Its value as a string, up to the first NUL. Escape it before showing it.
    pub fn text<'a>(&self, raw: &'a [u8]) -> Option<&'a [u8]> {
        self.bytes(raw).map(until_nul)
    }

    /// Its value, whatever its type.
    pub fn value<'a>(&self, raw: &'a [u8]) -> Option<TracepointValue<'a>> {
        let (bytes, order) = (self.bytes(raw)?, self.order);
        Some(match self.shape {
            Shape::One(number) => number.value(bytes, order),
            Shape::Text => TracepointValue::Text(until_nul(bytes)),
            Shape::Many(number, size) => {
                TracepointValue::Array(TracepointArray { elements: bytes.chunks_exact(size), number, order })
            }
        })
    }

    /// All of its bytes.
    pub fn bytes<'a>(&self, raw: &'a [u8]) -> Option<&'a [u8]> {
        let rest = raw.get(self.offset..)?;
        let own = rest.get(..self.size)?;
        let base = match self.extent {
            Extent::InPlace => return Some(own),
            Extent::ToEnd => return Some(rest),
            Extent::FromStart => raw,
            Extent::FromField => &rest[self.size..],
        };
        let location = unsigned(own, self.order);
        let located = base.get(usize::from(location as u16)..)?;
        // The first form of `__data_loc` had no length.
        if self.size <= 2 { Some(located) } else { located.get(..usize::from((location >> 16) as u16)) }
    }
}

impl Number {
    /// `bytes` are 1 to 8.
    fn value(self, bytes: &[u8], order: ByteOrder) -> TracepointValue<'static> {
        let (value, spare_bits) = (unsigned(bytes, order), 64 - 8 * bytes.len());
        match self {
            Self::Signed => TracepointValue::Signed((value << spare_bits).cast_signed() >> spare_bits),
            Self::Unsigned => TracepointValue::Unsigned(value),
            Self::Address => TracepointValue::Address(value),
        }
    }
}

pub(super) fn unsigned(bytes: &[u8], order: ByteOrder) -> u64 {
    let append = |value: u64, &byte: &u8| value << 8 | u64::from(byte);
    match order {
        ByteOrder::Big => bytes.iter().fold(0, append),
        ByteOrder::Little => bytes.iter().rfold(0, append),
    }
}
