//! Packets. Each header gives the length of its packet, so one of an unknown kind is stepped over.

use std::fmt;

use crate::{Events, Operation};

/// The first byte of a header of two bytes. Its two low bits are the high bits of an index.
const EXTENDED: u8 = 0x20;
pub(crate) const ADDRESS: u8 = 0xb0;
const COUNTER: u8 = 0x98;

/// One packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packet {
    /// A byte that means nothing.
    Padding,
    /// The end of a record.
    End,
    /// The end of a record, with a reading of the system counter.
    Timestamp(u64),
    /// An address with its attributes in the top byte. The indexes from 0 are the instruction, a branch's target,
    /// the data's virtual and physical address, and the target of the last taken branch.
    Address(u8, u64),
    /// A number of cycles. The indexes from 0 are until completion, until issue, and for translation.
    Counter(u8, u16),
    /// CONTEXTIDR_EL1 at index 0, and CONTEXTIDR_EL2 at 1.
    Context(u8, u32),
    /// The kind of operation.
    Operation(Operation),
    /// What befell it.
    Events(Events),
    /// Where a load found its data, in the CPU's own numbers.
    DataSource(u64),
    /// One of a later version of the architecture, with its payload.
    Unknown(u64),
}

impl Packet {
    /// The packet at the start of `bytes` and its length, unless they end inside it.
    #[inline(always)]
    pub fn parse(bytes: &[u8]) -> Option<(Self, usize)> {
        // Each length is a constant of its branch, so that the CPU need not wait for one header to read the next.
        let (&header, rest) = bytes.split_first()?;
        let events = |bits| Self::Events(Events::from_bits_retain(bits));
        match header {
            0x00 => Some((Self::Padding, 1)),
            0x01 => Some((Self::End, 1)),
            0x42 => with_payload::<1>(rest, events),
            0x52 => with_payload::<2>(rest, events),
            0x62 => with_payload::<4>(rest, events),
            0x72 => with_payload::<8>(rest, events),
            0x43 => with_payload::<1>(rest, Self::DataSource),
            0x53 => with_payload::<2>(rest, Self::DataSource),
            0x63 => with_payload::<4>(rest, Self::DataSource),
            0x73 => with_payload::<8>(rest, Self::DataSource),
            0x48..=0x4b => with_payload::<1>(rest, |subclass| {
                Self::Operation(Operation { class: header & 3, subclass: subclass as u8 })
            }),
            0x64..=0x67 => with_payload::<4>(rest, |id| Self::Context(header & 3, id as u32)),
            0x71 => with_payload::<8>(rest, Self::Timestamp),
            COUNTER..=0x9f => with_payload::<2>(rest, |cycles| Self::Counter(header & 7, cycles as u16)),
            ADDRESS => with_payload::<8>(rest, |address| Self::Address(0, address)),
            0xb1..=0xb7 => with_payload::<8>(rest, |address| Self::Address(header & 7, address)),
            _ => Self::parse_rare(header, rest),
        }
    }

    /// One with a header of two bytes, or of an unknown kind.
    #[cold]
    fn parse_rare(first: u8, rest: &[u8]) -> Option<(Self, usize)> {
        let (&header, after) = if first & 0xe0 == EXTENDED { rest.split_first()? } else { (&first, rest) };
        let size = if header < 0x40 { 0 } else { 1 << (header >> 4 & 3) };
        let payload = after.get(..size)?.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
        let index = (first & 3) << 3 | header & 7;
        let packet = match (first & !3, header) {
            (EXTENDED, ADDRESS..=0xb7) => Self::Address(index, payload),
            (EXTENDED, COUNTER..=0x9f) => Self::Counter(index, payload as u16),
            _ => Self::Unknown(payload),
        };
        Some((packet, 1 + rest.len() - after.len() + size))
    }

    /// Appends it. An unknown one gets a header that is still free.
    pub fn encode(self, out: &mut Vec<u8>) {
        let mut indexed = |header: u8, index: u8| {
            out.extend((index > 7).then_some(EXTENDED | index >> 3 & 3));
            header | index & 7
        };
        let sized = |header: u8, payload: u64| {
            let size = [u8::MAX.into(), u16::MAX.into(), u32::MAX.into()]
                .partition_point(|&most: &u64| most < payload);
            (header | (size as u8) << 4, payload)
        };
        let (header, payload) = match self {
            Self::Padding => return out.push(0x00),
            Self::End => return out.push(0x01),
            Self::Timestamp(time) => (0x71, time),
            Self::Address(index, address) => (indexed(ADDRESS, index), address),
            Self::Counter(index, cycles) => (indexed(COUNTER, index), cycles.into()),
            Self::Context(index, id) => (0x64 | index & 3, id.into()),
            Self::Operation(Operation { class, subclass }) => (0x48 | class & 3, subclass.into()),
            Self::Events(events) => sized(0x42, events.bits()),
            Self::DataSource(source) => sized(0x43, source),
            Self::Unknown(payload) => sized(0xcf, payload),
        };
        out.push(header);
        out.extend_from_slice(&payload.to_le_bytes()[..1 << (header >> 4 & 3)]);
    }
}

/// The packet whose header of one byte comes before `rest`, and its length.
#[inline(always)]
fn with_payload<const SIZE: usize>(
    rest: &[u8],
    packet: impl FnOnce(u64) -> Packet,
) -> Option<(Packet, usize)> {
    let mut word = [0; 8];
    word[..SIZE].copy_from_slice(rest.first_chunk::<SIZE>()?);
    Some((packet(u64::from_le_bytes(word)), 1 + SIZE))
}

impl fmt::Display for Packet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const LOW: u64 = u64::MAX >> 8;
        match *self {
            Self::Padding => f.write_str("PAD"),
            Self::End => f.write_str("END"),
            Self::Timestamp(time) => write!(f, "TS {time}"),
            Self::Address(2, address) => write!(f, "VA {address:#x}"),
            Self::Address(3, address) => write!(f, "PA {:#x} ns={}", address & LOW, address >> 63),
            Self::Address(index @ ..=4, address) => {
                let name = ["PC", "TGT", "PBT"][usize::from(index.min(2))];
                write!(f, "{name} {:#x} el{} ns={}", address & LOW, address >> 61 & 3, address >> 63)
            }
            Self::Address(index, address) => write!(f, "ADDR {address:#x} ({index})"),
            Self::Counter(index, cycles) => match ["TOT", "ISSUE", "XLAT"].get(usize::from(index)) {
                Some(name) => write!(f, "LAT {cycles} {name}"),
                None => write!(f, "LAT {cycles} ({index})"),
            },
            Self::Context(index, id) => write!(f, "CONTEXT {id:#x} el{}", index + 1),
            Self::Operation(operation) => operation.fmt(f),
            Self::Events(events) => f.write_str("EV ").and_then(|()| bitflags::parser::to_writer(&events, f)),
            Self::DataSource(source) => write!(f, "DATA-SOURCE {source}"),
            Self::Unknown(payload) => write!(f, "Unknown packet {payload:#x}"),
        }
    }
}
