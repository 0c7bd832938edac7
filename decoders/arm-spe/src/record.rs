//! Records: the packets of one operation, up to an End or a Timestamp.
//!
//! Nearly any bytes are packets, so damage shows in a record that makes no sense. Reading goes on at the next that does.

use rperf_flow::{Address, BranchFlags, Ticks};

use crate::packet::ADDRESS;
use crate::{Events, Operation, Packet};

/// So many records in a row must be whole to show where they start.
const CONVINCING: usize = 3;
/// In an address packet: not in the Secure state.
const NON_SECURE: u64 = 1 << 63;

/// One sampled operation. A part is `None` if the CPU has left it out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Record {
    /// Its instruction.
    pub pc: Address,
    /// The exception level.
    pub level: u8,
    /// Its kind.
    pub operation: Operation,
    /// What befell it.
    pub events: Events,
    /// Where a branch led. If it was not taken, that is the next instruction.
    pub target: Option<Address>,
    /// The target of the last taken branch before it.
    pub previous_target: Option<Address>,
    /// The virtual address of its data, without a tag.
    pub data_address: Option<Address>,
    /// The physical one.
    pub physical_address: Option<u64>,
    /// Where a load found its data, in the CPU's own numbers.
    pub data_source: Option<u16>,
    /// The cycles from its dispatch to its end.
    pub latency: Option<u16>,
    /// The context id, which Linux sets to the thread's id.
    pub context_id: Option<u32>,
    /// A reading of the system counter.
    pub timestamp: Option<Ticks>,
}

/// Why some bytes are no record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Damage {
    /// They end inside it.
    #[error("the record is cut short")]
    Cut,
    /// It lacks the address of its instruction, or has two.
    #[error("the record does not have exactly one instruction")]
    Instruction,
    /// It is longer than the architecture allows.
    #[error("the record has no end")]
    Endless,
}

impl Record {
    /// No CPU writes a longer one.
    pub const LONGEST: usize = 2048;

    /// The record at the start of `bytes`, and its length.
    #[inline(always)]
    fn parse(bytes: &[u8]) -> Result<(Self, usize), Damage> {
        // The top byte holds attributes or a tag. Bit 55 tells the upper half of the address space.
        let canonical = |payload: u64| Address(((payload << 8).cast_signed() >> 8).cast_unsigned());
        let (mut record, mut at, mut instructions) = (Self::default(), 0, 0);
        while at < Self::LONGEST && instructions < 2 {
            let (packet, length) = Packet::parse(&bytes[at..]).ok_or(Damage::Cut)?;
            at += length;
            match packet {
                Packet::Address(0, pc) => {
                    (record.pc, record.level, instructions) =
                        (canonical(pc), (pc >> 61) as u8 & 3, instructions + 1)
                }
                Packet::Address(1, target) => record.target = Some(canonical(target)),
                Packet::Address(2, data) => record.data_address = Some(canonical(data)),
                Packet::Address(3, data) => record.physical_address = Some(data << 8 >> 8),
                // It is zero if the branch was not one that may be profiled.
                Packet::Address(4, target) => {
                    record.previous_target = Some(canonical(target)).filter(|at| at.0 != 0)
                }
                Packet::Counter(0, cycles) => record.latency = Some(cycles),
                Packet::Context(_, id) => record.context_id = Some(id),
                Packet::Operation(operation) => record.operation = operation,
                Packet::Events(events) => record.events = events,
                Packet::DataSource(source) => record.data_source = Some(source as u16),
                Packet::Timestamp(_) | Packet::End if instructions == 0 => return Err(Damage::Instruction),
                Packet::Timestamp(time) => return Ok((Self { timestamp: Some(time), ..record }, at)),
                Packet::End => return Ok((record, at)),
                Packet::Padding | Packet::Address(..) | Packet::Counter(..) | Packet::Unknown(_) => {}
            }
        }
        Err(if instructions < 2 { Damage::Endless } else { Damage::Instruction })
    }

    /// Appends its packets.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let code = |index, address: Address| {
            Packet::Address(index, address.0 << 8 >> 8 | u64::from(self.level & 3) << 61 | NON_SECURE)
        };
        let packets = [
            Some(code(0, self.pc)),
            self.context_id.map(|id| Packet::Context(0, id)),
            Some(Packet::Operation(self.operation)),
            Some(Packet::Events(self.events)),
            self.latency.map(|cycles| Packet::Counter(0, cycles)),
            self.data_address.map(|address| Packet::Address(2, address.0)),
            self.physical_address.map(|address| Packet::Address(3, address | NON_SECURE)),
            self.data_source.map(|source| Packet::DataSource(source.into())),
            self.target.map(|target| code(1, target)),
            self.previous_target.map(|target| code(4, target)),
            Some(self.timestamp.map_or(Packet::End, Packet::Timestamp)),
        ];
        packets.into_iter().flatten().for_each(|packet| packet.encode(out));
    }

    /// The kind of a branch and how it went; empty for any other operation.
    #[inline]
    pub fn branch_flags(&self) -> BranchFlags {
        let mut flags = self.operation.branch_flags();
        if !flags.is_empty() {
            flags.set(BranchFlags::MISPREDICTED, self.events.contains(Events::MISPREDICTED));
            flags.set(BranchFlags::NOT_TAKEN, self.events.contains(Events::NOT_TAKEN));
            flags.set(BranchFlags::IN_TX, self.events.contains(Events::TRANSACTIONAL));
        }
        flags
    }
}

/// The records in some bytes that start with one.
#[derive(Clone, Debug)]
pub struct Records<'a> {
    bytes: &'a [u8],
    offset: usize,
}

impl<'a> Records<'a> {
    /// Those of `bytes`.
    pub fn new(bytes: &'a [u8]) -> Self {
        let mut records = Self { bytes, offset: 0 };
        records.skip_padding();
        records
    }

    /// Where the next item starts.
    #[inline]
    pub fn offset(&self) -> usize {
        self.offset
    }

    #[inline]
    fn skip_padding(&mut self) {
        self.offset += self.bytes[self.offset..].iter().take_while(|&&byte| byte == 0).count();
    }
}

impl Iterator for Records<'_> {
    type Item = Result<Record, Damage>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let rest = Some(&self.bytes[self.offset..]).filter(|rest| !rest.is_empty())?;
        let (item, length) = match Record::parse(rest) {
            Ok((record, length)) => (Ok(record), length),
            Err(damage) => (Err(damage), 1 + find_record(&rest[1..])),
        };
        self.offset += length;
        self.skip_padding();
        Some(item)
    }
}

/// Every record has one, and bytes that merely look like packets seldom do.
fn has_operation(mut bytes: &[u8]) -> bool {
    while let Some((packet, length)) = Packet::parse(bytes) {
        if matches!(packet, Packet::Operation(_)) {
            return true;
        }
        bytes = &bytes[length..];
    }
    false
}

/// Where the first record most likely starts in `bytes`, which may start anywhere; or else their length.
///
/// Only records that begin with the address of their instruction are found, as those of all known CPUs do.
pub fn find_record(bytes: &[u8]) -> usize {
    let is_start = |start: usize| {
        let mut records = Records { bytes, offset: start };
        (0..CONVINCING).all(|count| {
            let rest = &bytes[records.offset..];
            match Record::parse(rest) {
                Ok((_, length)) if rest[0] == ADDRESS && has_operation(&rest[..length]) => {
                    records.offset += length;
                    records.skip_padding();
                    true
                }
                parsed => count > 0 && parsed == Err(Damage::Cut),
            }
        })
    };
    (0..bytes.len()).find(|&start| bytes[start] == ADDRESS && is_start(start)).unwrap_or(bytes.len())
}

/// Where the `later` snapshot starts to hold whole records that the `earlier` trace lacks. Both may start anywhere.
pub fn find_new_record(earlier: &[u8], later: &[u8]) -> usize {
    let starts = |bytes| {
        let mut records = Records { bytes, offset: find_record(bytes) };
        let first = records.offset;
        std::iter::once(first)
            .chain(std::iter::from_fn(move || records.next().map(|_| records.offset)))
            .collect()
    };
    // The padding after a record depends on where a snapshot ends.
    fn unpadded<'a>(bytes: &'a [u8], bounds: &[usize]) -> &'a [u8] {
        let record = &bytes[bounds[0]..bounds[1]];
        &record[..record.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]
    }
    let (old, new): (Vec<_>, Vec<_>) = (starts(earlier), starts(later));
    let record = |index| new.get(index..index + 2).map(|bounds| unpadded(later, bounds));
    new[rperf_flow::overlap(old.windows(2).map(|bounds| unpadded(earlier, bounds)), record)]
}
