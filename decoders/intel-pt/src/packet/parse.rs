//! Bytes to packets.

use rperf_flow::Address;

use super::{CompressedIp, ExecMode, IpMode, PSB, Packet, Tnt, Transaction, ValueSize, opcode as op};

/// Why bytes are not a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PacketError {
    /// The bytes end inside a packet: more of them could complete it.
    #[error("the trace ends inside a packet")]
    Truncated,
    /// No packet starts like this.
    #[error(transparent)]
    Malformed(#[from] Malformed),
}

/// What is wrong with a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    /// No packet has this first byte.
    #[error("unknown opcode {0:02x}")]
    Opcode(u8),
    /// No packet has this byte after `02`.
    #[error("unknown opcode 02 {0:02x}")]
    ExtendedOpcode(u8),
    /// No packet has this byte after `02 c3`.
    #[error("unknown opcode 02 c3 {0:02x}")]
    ThirdOpcode(u8),
    /// A TIP or FUP has IP mode 5 or 7.
    #[error("reserved IP compression mode {0}")]
    IpMode(u8),
    /// A MODE packet has an unknown leaf or a reserved state.
    #[error("reserved MODE payload {0:02x}")]
    Mode(u8),
    /// `02 82` is not repeated eight times.
    #[error("incomplete PSB")]
    Psb,
    /// A CYC goes on for more bytes than 64 bits need.
    #[error("CYC longer than 10 bytes")]
    Cyc,
}

/// Whether a BBP has opened a block. In one, some bytes start a BIP that would otherwise be a short TNT.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BlockContext(Option<ValueSize>);

impl BlockContext {
    /// Whether a block is open.
    #[inline]
    pub const fn is_open(self) -> bool {
        self.0.is_some()
    }

    /// The context for the packet that follows `packet`.
    #[inline]
    #[must_use]
    pub const fn after(self, packet: &Packet) -> Self {
        use Packet::*;
        match *packet {
            Bbp { size, .. } => Self(Some(size)),
            Bip { .. } | Pad | Fup(_) | Mnt(_) | Trig { .. } => self,
            Tsc(_) | Tma { .. } | Mtc(_) | Cyc(_) | Cbr { .. } => self,
            ExStop { .. } | Pwre(_) | Pwrx(_) => self,
            // The rest cannot occur in a block, so its BEP was lost.
            _ => Self(None),
        }
    }
}

type Parsed = Result<(Packet, usize), PacketError>;

impl Packet {
    /// The packet at the start of `bytes`, and its size. Get the next `context` from [`BlockContext::after`].
    #[inline]
    pub fn parse(bytes: &[u8], context: BlockContext) -> Result<(Self, usize), PacketError> {
        let first = byte(bytes, 0)?;
        if first & 1 == 0 {
            return match (first, context.0) {
                (op::PAD, _) => Ok((Self::Pad, 1)),
                (op::EXTENDED, _) => extended(bytes),
                (_, Some(size)) if first & 7 == op::BIP => {
                    sized(bytes, 1, size.bytes(), |value| Self::Bip { id: first >> 3, value, size })
                }
                _ => Ok((Self::ShortTnt(Tnt::from_bits(u64::from(first >> 1))), 1)),
            };
        }
        if first & 3 == op::CYC {
            return cyc(bytes, first);
        }
        match first & 0x1f {
            op::TIP => with_ip(bytes, first, Self::Tip),
            op::TIP_PGE => with_ip(bytes, first, Self::TipPge),
            op::TIP_PGD => with_ip(bytes, first, Self::TipPgd),
            op::FUP => with_ip(bytes, first, Self::Fup),
            _ => match first {
                op::MTC => Ok((Self::Mtc(byte(bytes, 1)?), 2)),
                op::TSC => sized(bytes, 1, 7, Self::Tsc),
                op::MODE => Ok((mode(byte(bytes, 1)?)?, 2)),
                op::TRIG => trig(bytes),
                _ => Err(Malformed::Opcode(first).into()),
            },
        }
    }
}

#[inline]
fn byte(bytes: &[u8], at: usize) -> Result<u8, PacketError> {
    bytes.get(at).copied().ok_or(PacketError::Truncated)
}

/// The little-endian number of `size` bytes, at most 8, at `at`.
#[inline]
fn number(bytes: &[u8], at: usize, size: usize) -> Result<u64, PacketError> {
    // One load and a mask are faster than a copy of varying length.
    if let Some(word) = bytes.get(at..).and_then(<[u8]>::first_chunk) {
        return Ok(u64::from_le_bytes(*word) & u64::MAX.unbounded_shr(64 - 8 * size as u32));
    }
    let field = bytes.get(at..at + size).ok_or(PacketError::Truncated)?;
    Ok(field.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
}

/// A packet that ends with one number.
#[inline]
fn sized(bytes: &[u8], at: usize, size: usize, packet: impl FnOnce(u64) -> Packet) -> Parsed {
    Ok((packet(number(bytes, at, size)?), at + size))
}

#[inline]
fn with_ip(bytes: &[u8], first: u8, packet: impl FnOnce(CompressedIp) -> Packet) -> Parsed {
    let mode = IpMode::from_number(first >> 5).ok_or(Malformed::IpMode(first >> 5))?;
    sized(bytes, 1, mode.bytes(), |payload| packet(CompressedIp::new(mode, Address(payload))))
}

#[inline]
fn cyc(bytes: &[u8], first: u8) -> Parsed {
    let (mut cycles, mut size, mut more) = (u64::from(first >> 3), 1, first & 4 != 0);
    while more {
        if size == 10 {
            return Err(Malformed::Cyc.into());
        }
        let next = byte(bytes, size)?;
        cycles |= u64::from(next >> 1) << (7 * size - 2);
        more = next & 1 != 0;
        size += 1;
    }
    Ok((Packet::Cyc(cycles), size))
}

fn mode(payload: u8) -> Result<Packet, Malformed> {
    let exec = |mode| Packet::ModeExec { mode, interrupts_enabled: payload & op::MODE_INTERRUPT_FLAG != 0 };
    Ok(match (payload & 0xe0, payload & 3) {
        (0, 0) => exec(ExecMode::Bits16),
        (0, 1) => exec(ExecMode::Bits64),
        (0, 2) => exec(ExecMode::Bits32),
        (op::MODE_TSX, 0) => Packet::ModeTsx(Transaction::Outside),
        (op::MODE_TSX, 1) => Packet::ModeTsx(Transaction::Inside),
        (op::MODE_TSX, 2) => Packet::ModeTsx(Transaction::Aborted),
        _ => return Err(Malformed::Mode(payload)),
    })
}

fn trig(bytes: &[u8]) -> Parsed {
    let (flags, triggers) = (byte(bytes, 1)?, byte(bytes, 2)?);
    let has_count = flags & op::TRIG_HAS_COUNT != 0;
    sized(bytes, 3, if has_count { 2 } else { 0 }, |count| Packet::Trig {
        triggers,
        instructions: has_count.then_some(count as u16),
        multiple: flags & op::TRIG_MULTIPLE != 0,
        fup: flags & op::IP_BIT != 0,
    })
}

fn psb(bytes: &[u8]) -> Parsed {
    if bytes.starts_with(&PSB) {
        Ok((Packet::Psb, PSB.len()))
    } else if PSB.starts_with(bytes) {
        Err(PacketError::Truncated)
    } else {
        Err(Malformed::Psb.into())
    }
}

fn extended(bytes: &[u8]) -> Parsed {
    let second = byte(bytes, 1)?;
    let fup = second & op::IP_BIT != 0;
    let ptw = |size: ValueSize| sized(bytes, 2, size.bytes(), |value| Packet::Ptw { value, size, fup });
    match second {
        op::LONG_TNT => sized(bytes, 2, 6, |bits| Packet::LongTnt(Tnt::from_bits(bits))),
        op::PSB => psb(bytes),
        op::PSBEND => Ok((Packet::PsbEnd, 2)),
        op::OVF => Ok((Packet::Ovf, 2)),
        op::TRACE_STOP => Ok((Packet::TraceStop, 2)),
        op::CBR => Ok((Packet::Cbr { ratio: byte(bytes, 2)?, reserved: byte(bytes, 3)? }, 4)),
        op::PIP => sized(bytes, 2, 6, |bits| Packet::Pip { cr3: bits >> 1 << 5, non_root: bits & 1 != 0 }),
        op::TMA => sized(bytes, 2, 5, |bits| Packet::Tma {
            ctc: bits as u16,
            fast_counter: (bits >> 24) as u16 & 0x1ff,
        }),
        op::VMCS => sized(bytes, 2, 5, |page| Packet::Vmcs(page << 12)),
        op::MWAIT => sized(bytes, 2, 8, Packet::Mwait),
        op::PWRE => sized(bytes, 2, 2, |bits| Packet::Pwre(bits as u16)),
        op::PWRX => sized(bytes, 2, 5, Packet::Pwrx),
        op::BBP => {
            let header = byte(bytes, 2)?;
            let size = if header & op::BBP_FOUR_BYTES != 0 { ValueSize::Four } else { ValueSize::Eight };
            Ok((Packet::Bbp { kind: header & 0x1f, size }, 3))
        }
        op::CFE => {
            let (header, vector) = (byte(bytes, 2)?, byte(bytes, 3)?);
            Ok((Packet::Cfe { kind: header & 0x1f, vector, fup: header & op::IP_BIT != 0 }, 4))
        }
        op::EVD => {
            let kind = byte(bytes, 2)? & 0x3f;
            sized(bytes, 3, 8, |value| Packet::Evd { kind, value })
        }
        op::EXTENDED_AGAIN => match byte(bytes, 2)? {
            op::MNT => sized(bytes, 3, 8, Packet::Mnt),
            third => Err(Malformed::ThirdOpcode(third).into()),
        },
        _ => match second & !op::IP_BIT {
            op::PTW_4 => ptw(ValueSize::Four),
            op::PTW_8 => ptw(ValueSize::Eight),
            op::EXSTOP => Ok((Packet::ExStop { fup }, 2)),
            op::BEP => Ok((Packet::Bep { fup }, 2)),
            _ => Err(Malformed::ExtendedOpcode(second).into()),
        },
    }
}
