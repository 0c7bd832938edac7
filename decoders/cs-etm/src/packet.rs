//! ETMv4 and ETE packets, read only as far as it takes to step over them and to see what they are for.

use rperf_opencsd_sys::Etm4Registers;

use crate::unit::A_SYNC;

/// What a packet is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Packet {
    Sync,
    /// Trace Info, with the number of earlier elements that are not yet committed.
    Info {
        speculation: u64,
        in_transaction: bool,
        cycle_threshold: u32,
    },
    /// The low `bits` of a timestamp.
    Timestamp {
        value: u64,
        bits: u32,
    },
    TraceOn,
    /// So many atoms.
    Atoms(u32),
    /// A 32 or 64-bit target address, perhaps with a context that gives every traced id.
    LongAddress {
        has_whole_context: bool,
    },
    /// A target address that refers to an earlier one.
    ShortAddress,
    Context {
        is_whole: bool,
    },
    /// An exception or a Q element, whose address is the next packet.
    NeedsAddress {
        /// Whether that address is also the target of the branch before.
        is_also_target: bool,
    },
    /// Any other element that stands for instructions (a P0 element).
    Waypoint,
    Commit,
    /// Adds `atoms`, cancels the newest `cancels` elements, and then may flip the newest atom.
    Correction {
        atoms: u32,
        cancels: u64,
        mispredicts: bool,
    },
    /// An overflow or a discard.
    Discard,
    /// The cycles beyond the threshold, if they are known.
    Cycles(Option<u32>),
    /// What else leaves the flow alone, such as an event.
    Other,
}

/// Why there is no packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    /// The bytes end.
    Cut,
    /// There are more zeros than an A-Sync has.
    Padding,
    Bad,
}

/// What a trace unit's registers say of its packets.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub context_id_bytes: usize,
    pub vmid_bytes: usize,
    /// The most elements that can wait for a commit.
    pub deepest_speculation: u32,
    /// The bits of a context's first byte that announce the traced ids.
    traced_ids: u8,
    pub cycle_counts_commit: bool,
    pub is_ete: bool,
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn bytes(&mut self, count: usize) -> Result<&'a [u8], Stop> {
        self.0.split_off(..count).ok_or(Stop::Cut)
    }

    fn byte(&mut self) -> Result<u8, Stop> {
        Ok(self.bytes(1)?[0])
    }

    /// A number with seven bits in each byte, but eight in a ninth; and how many bits it has.
    fn number(&mut self) -> Result<(u64, u32), Stop> {
        let mut value = 0;
        for shift in (0..56).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok((value, shift + 7));
            }
        }
        Ok((value | u64::from(self.byte()?) << 56, 64))
    }

    /// A number of at most 32 bits.
    fn count(&mut self) -> Result<u64, Stop> {
        let (value, bits) = self.number()?;
        if bits <= 35 { Ok(value) } else { Err(Stop::Bad) }
    }

    fn short_address(&mut self) -> Result<&'a [u8], Stop> {
        let more = self.byte()? >> 7;
        self.bytes(more.into())
    }
}

impl Shape {
    pub(crate) fn new(unit: Etm4Registers) -> Self {
        let version = if unit.idr1 >> 8 & 15 == 15 { 0x50 } else { unit.idr1 >> 4 & 0xff };
        let context_id_bytes = if unit.idr2 >> 5 & 31 == 4 { 4 } else { 0 };
        let vmid_bytes = match unit.idr2 >> 10 & 31 {
            1 => 1,
            size @ (2 | 4) if version > 0x40 => size as usize,
            _ => 0,
        };
        Self {
            context_id_bytes,
            vmid_bytes,
            deepest_speculation: unit.idr8,
            traced_ids: u8::from(unit.configr & 0x40 != 0 && context_id_bytes > 0) << 7
                | u8::from(unit.configr & 0x80 != 0 && vmid_bytes > 0) << 6,
            // TRCIDR0's COMMOPT counts only along with TRCCCI.
            cycle_counts_commit: !unit.idr0 & (1 << 29 | 1 << 7) != 0,
            is_ete: version >= 0x50,
        }
    }

    /// The packets at the start of `bytes`, with their places.
    pub(crate) fn packets(self, bytes: &[u8]) -> impl Iterator<Item = (std::ops::Range<usize>, Packet)> {
        let mut at = 0;
        std::iter::from_fn(move || {
            let (packet, length) = self.parse(&bytes[at..]).ok()?;
            at += length;
            Some((at - length..at, packet))
        })
    }

    /// The packet at the start of `bytes`, and its length.
    #[inline]
    pub(crate) fn parse(self, bytes: &[u8]) -> Result<(Packet, usize), Stop> {
        let mut rest = Cursor(bytes);
        let packet = match rest.byte()? {
            header @ 0xc0.. => Packet::Atoms(atom_count(header)),
            0x90..=0x92 => Packet::ShortAddress,
            header => self.parse_rest(header, &mut rest)?,
        };
        Ok((packet, bytes.len() - rest.0.len()))
    }

    fn parse_rest(self, header: u8, rest: &mut Cursor<'_>) -> Result<Packet, Stop> {
        let is_odd = header & 1 == 1;
        let plain_address = Packet::LongAddress { has_whole_context: false };
        Ok(match header {
            0x00 => extension(rest)?,
            0x01 => info(rest)?,
            0x02 | 0x03 => {
                let (value, bits) = rest.number()?;
                is_odd.then(|| rest.count()).transpose()?;
                Packet::Timestamp { value, bits }
            }
            0x04 => Packet::TraceOn,
            0x06 => {
                let first = rest.byte()?;
                // A reset and a failed transaction have one byte in place of an address.
                let lacks_address = self.is_ete && matches!(first >> 1 & 31, 0 | 0x18);
                rest.bytes((lacks_address || first >= 0x80).into())?;
                if lacks_address {
                    Packet::Other
                } else {
                    Packet::NeedsAddress { is_also_target: first & 0x41 == 0x40 }
                }
            }
            0x05 | 0x07 | 0x0a | 0x0b | 0x70..=0x7f | 0x88 => Packet::Other,
            0x09 => rest.bytes(9).and(Ok(Packet::Other))?,
            0x10..=0x1f => Packet::Cycles(Some((header & 3).into())),
            0x0c | 0x0d => Packet::Cycles(Some((rest.byte()? & 15).into())),
            0x0e | 0x0f => {
                self.cycle_counts_commit.then(|| rest.count()).transpose()?;
                Packet::Cycles((!is_odd).then(|| rest.count()).transpose()?.map(|count| count as u32))
            }
            0x2d => rest.count().and(Ok(Packet::Commit))?,
            0x2e | 0x2f => Packet::Correction { atoms: 0, cancels: rest.count()?, mispredicts: is_odd },
            0x30..=0x37 => {
                let atoms = [0, 1, 2, 1][usize::from(header & 3)];
                Packet::Correction { atoms, cancels: (header >> 2 & 1).into(), mispredicts: true }
            }
            0x38..=0x3f => Packet::Correction {
                atoms: is_odd.into(),
                cancels: u64::from(header >> 1 & 3) + 2,
                mispredicts: true,
            },
            0x80 => Packet::Context { is_whole: false },
            0x81 => Packet::Context { is_whole: self.context(rest)? },
            0x82 | 0x83 | 0x85 | 0x86 => {
                rest.bytes(if header < 0x85 { 4 } else { 8 })?;
                Packet::LongAddress { has_whole_context: self.context(rest)? }
            }
            0x95 | 0x96 => rest.short_address().and(Ok(Packet::ShortAddress))?,
            0x9a | 0x9b => rest.bytes(4).and(Ok(plain_address))?,
            0x9d | 0x9e => rest.bytes(8).and(Ok(plain_address))?,
            // Q elements
            0xa0..=0xa2 => rest.count().and(Ok(Packet::Waypoint))?,
            0xa5 | 0xa6 => rest.short_address().and_then(|_| rest.count()).and(Ok(Packet::Waypoint))?,
            0xaa | 0xab => rest.bytes(4).and_then(|_| rest.count()).and(Ok(Packet::Waypoint))?,
            0xac => rest.count().and(Ok(Packet::NeedsAddress { is_also_target: false }))?,
            0xaf => Packet::NeedsAddress { is_also_target: false },
            // Source addresses
            0xb0..=0xb2 => Packet::Waypoint,
            0xb4 | 0xb5 => rest.short_address().and(Ok(Packet::Waypoint))?,
            0xb6..=0xb9 => rest.bytes(if header < 0xb8 { 4 } else { 8 }).and(Ok(Packet::Waypoint))?,
            _ => return Err(Stop::Bad),
        })
    }

    /// Whether the context gives every traced id.
    fn context(self, rest: &mut Cursor<'_>) -> Result<bool, Stop> {
        let first = rest.byte()?;
        for (bit, bytes) in [(0x40, self.vmid_bytes), (0x80, self.context_id_bytes)] {
            rest.bytes(if first & bit == 0 { 0 } else { bytes })?;
        }
        Ok(!first & self.traced_ids == 0)
    }
}

pub(crate) fn atom_count(header: u8) -> u32 {
    match header {
        0xd5..=0xd7 | 0xf5 => 5,
        0xd8..=0xdb => 2,
        0xdc..=0xdf => 4,
        0xf6 | 0xf7 => 1,
        0xf8.. => 3,
        _ => u32::from(header & 31) + 4,
    }
}

fn extension(rest: &mut Cursor<'_>) -> Result<Packet, Stop> {
    match rest.byte()? {
        0x03 | 0x05 => Ok(Packet::Discard),
        0x00 => match rest.bytes(A_SYNC.len() - 2)? {
            tail if tail == &A_SYNC[2..] => Ok(Packet::Sync),
            tail if tail.iter().all(|&byte| byte == 0) => Err(Stop::Padding),
            _ => Err(Stop::Bad),
        },
        _ => Err(Stop::Bad),
    }
}

fn info(rest: &mut Cursor<'_>) -> Result<Packet, Stop> {
    const SPECULATION: u32 = 2;
    const CYCLE_THRESHOLD: u32 = 3;
    const IN_TRANSACTION: u64 = 0x40;
    let (present, mut speculation, mut in_transaction, mut cycle_threshold) = (rest.count()?, 0, false, 0);
    for section in (0..5).filter(|section| present >> section & 1 == 1) {
        let value = rest.count()?;
        match section {
            0 => in_transaction = value & IN_TRANSACTION != 0,
            SPECULATION => speculation = value,
            CYCLE_THRESHOLD => cycle_threshold = value as u32,
            _ => {}
        }
    }
    Ok(Packet::Info { speculation, in_transaction, cycle_threshold })
}
