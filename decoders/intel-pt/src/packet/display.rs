//! Packets in the words of `perf script -D`.

use std::fmt;

use super::{CompressedIp, IpMode, Packet, Transaction};

impl fmt::Display for Packet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bit = u8::from;
        match *self {
            Self::Pad => f.write_str("PAD"),
            Self::ShortTnt(tnt) | Self::LongTnt(tnt) => write!(f, "TNT {tnt} ({})", tnt.len()),
            Self::Tip(ip) => write!(f, "TIP {ip}"),
            Self::TipPge(ip) => write!(f, "TIP.PGE {ip}"),
            Self::TipPgd(ip) => write!(f, "TIP.PGD {ip}"),
            Self::Fup(ip) => write!(f, "FUP {ip}"),
            Self::Pip { cr3, non_root } => write!(f, "PIP {:#x} (NR={})", cr3 >> 5, bit(non_root)),
            Self::ModeExec { mode, interrupts_enabled } => {
                write!(f, "MODE.Exec IF:{} {}", bit(interrupts_enabled), mode.bits())
            }
            Self::ModeTsx(state) => {
                let (aborted, inside) = (state == Transaction::Aborted, state == Transaction::Inside);
                write!(f, "MODE.TSX TXAbort:{} InTX:{}", bit(aborted), bit(inside))
            }
            Self::TraceStop => f.write_str("TraceSTOP"),
            Self::Cbr { ratio, reserved } => write!(f, "CBR {:#x}", u16::from_le_bytes([ratio, reserved])),
            Self::Tsc(tsc) => write!(f, "TSC {tsc:#x}"),
            Self::Mtc(ctc) => write!(f, "MTC {ctc:#x}"),
            Self::Tma { ctc, fast_counter } => write!(f, "TMA CTC {ctc:#x} FC {fast_counter:#x}"),
            Self::Cyc(cycles) => write!(f, "CYC {cycles:#x}"),
            Self::Vmcs(address) => write!(f, "VMCS {:#x}", address >> 12),
            Self::Ovf => f.write_str("OVF"),
            Self::Psb => f.write_str("PSB"),
            Self::PsbEnd => f.write_str("PSBEND"),
            Self::Mnt(value) => write!(f, "MNT {value:#x}"),
            Self::Ptw { value, fup, .. } => write!(f, "PTWRITE {value:#x} IP:{}", bit(fup)),
            Self::ExStop { fup } => write!(f, "EXSTOP IP:{}", bit(fup)),
            Self::Mwait(bits) => {
                write!(f, "MWAIT {bits:#x} Hints {:#x} Extensions {:#x}", bits & 0xff, bits >> 32 & 3)
            }
            Self::Pwre(bits) => {
                let (hardware, sub_state, state) = (bits >> 7 & 1, bits >> 8 & 0xf, bits >> 12);
                write!(f, "PWRE {bits:#x} HW:{hardware} CState:{state} Sub-CState:{sub_state}")
            }
            Self::Pwrx(bits) => {
                let (deepest, last, reason) = (bits & 0xf, bits >> 4 & 0xf, bits >> 8 & 0xf);
                write!(
                    f,
                    "PWRX {bits:#x} Last CState:{last} Deepest CState:{deepest} Wake Reason {reason:#x}"
                )
            }
            Self::Bbp { kind, size } => write!(f, "BBP SZ {}-byte Type {kind:#x}", size.bytes()),
            Self::Bip { id, value, .. } => write!(f, "BIP ID {id:#04x} Value {value:#x}"),
            Self::Bep { fup } => write!(f, "BEP IP:{}", bit(fup)),
            Self::Cfe { kind, vector, fup } => {
                write!(f, "CFE IP:{} Type {kind:#04x} Vector {vector:#x}", bit(fup))
            }
            Self::Evd { kind, value } => write!(f, "EVD Type {kind:#04x} Payload {value:#x}"),
            // perf does not know this packet.
            Self::Trig { triggers, instructions, multiple, fup } => {
                write!(f, "TRIG {triggers:#x} IP:{} MULT:{}", bit(fup), bit(multiple))?;
                instructions.map_or(Ok(()), |count| write!(f, " ICNT {count:#x}"))
            }
        }
    }
}

impl fmt::Display for CompressedIp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.mode() {
            IpMode::Suppressed => f.write_str("no ip"),
            _ => write!(f, "{:#x}", self.payload()),
        }
    }
}
