//! Packets to bytes.

use super::{CompressedIp, ExecMode, PSB, Packet, Tnt, Transaction, ValueSize, opcode as op};

impl Packet {
    /// Appends the packet's bytes. Bits that a field has no room for are dropped.
    ///
    /// # Panics
    ///
    /// If a TNT holds more outcomes than fit, or a short one holds none: its bytes would be another packet's.
    pub fn encode(&self, out: &mut Vec<u8>) {
        use op::EXTENDED as EXT;
        let flag = |is_set: bool, bit: u8| if is_set { bit } else { 0 };
        match *self {
            Self::Pad => out.push(op::PAD),
            Self::ShortTnt(tnt) => {
                assert!((1..=Tnt::SHORT_CAPACITY).contains(&tnt.len()), "{tnt:?} is no short TNT");
                out.push((tnt.bits() << 1) as u8);
            }
            Self::LongTnt(tnt) => {
                assert!(tnt.len() <= Tnt::LONG_CAPACITY, "{tnt:?} is no long TNT");
                put(out, &[EXT, op::LONG_TNT], tnt.bits(), 6);
            }
            Self::Tip(ip) => put_ip(out, op::TIP, ip),
            Self::TipPge(ip) => put_ip(out, op::TIP_PGE, ip),
            Self::TipPgd(ip) => put_ip(out, op::TIP_PGD, ip),
            Self::Fup(ip) => put_ip(out, op::FUP, ip),
            Self::Pip { cr3, non_root } => put(out, &[EXT, op::PIP], cr3 >> 5 << 1 | u64::from(non_root), 6),
            Self::ModeExec { mode, interrupts_enabled } => {
                let width = match mode {
                    ExecMode::Bits16 => 0,
                    ExecMode::Bits64 => 1,
                    ExecMode::Bits32 => 2,
                };
                out.extend([op::MODE, width | flag(interrupts_enabled, op::MODE_INTERRUPT_FLAG)]);
            }
            Self::ModeTsx(state) => {
                let state = match state {
                    Transaction::Outside => 0,
                    Transaction::Inside => 1,
                    Transaction::Aborted => 2,
                };
                out.extend([op::MODE, op::MODE_TSX | state]);
            }
            Self::TraceStop => out.extend([EXT, op::TRACE_STOP]),
            Self::Cbr { ratio, reserved } => out.extend([EXT, op::CBR, ratio, reserved]),
            Self::Tsc(tsc) => put(out, &[op::TSC], tsc, 7),
            Self::Mtc(ctc) => out.extend([op::MTC, ctc]),
            Self::Tma { ctc, fast_counter } => {
                put(out, &[EXT, op::TMA], u64::from(fast_counter & 0x1ff) << 24 | u64::from(ctc), 5);
            }
            Self::Cyc(cycles) => put_cyc(out, cycles),
            Self::Vmcs(address) => put(out, &[EXT, op::VMCS], address >> 12, 5),
            Self::Ovf => out.extend([EXT, op::OVF]),
            Self::Psb => out.extend(PSB),
            Self::PsbEnd => out.extend([EXT, op::PSBEND]),
            Self::Mnt(value) => put(out, &[EXT, op::EXTENDED_AGAIN, op::MNT], value, 8),
            Self::Ptw { value, size, fup } => {
                let opcode = if size == ValueSize::Four { op::PTW_4 } else { op::PTW_8 };
                put(out, &[EXT, opcode | flag(fup, op::IP_BIT)], value, size.bytes());
            }
            Self::ExStop { fup } => out.extend([EXT, op::EXSTOP | flag(fup, op::IP_BIT)]),
            Self::Mwait(bits) => put(out, &[EXT, op::MWAIT], bits, 8),
            Self::Pwre(bits) => put(out, &[EXT, op::PWRE], bits.into(), 2),
            Self::Pwrx(bits) => put(out, &[EXT, op::PWRX], bits, 5),
            Self::Bbp { kind, size } => {
                out.extend([EXT, op::BBP, kind & 0x1f | flag(size == ValueSize::Four, op::BBP_FOUR_BYTES)]);
            }
            Self::Bip { id, value, size } => put(out, &[id << 3 | op::BIP], value, size.bytes()),
            Self::Bep { fup } => out.extend([EXT, op::BEP | flag(fup, op::IP_BIT)]),
            Self::Cfe { kind, vector, fup } => {
                out.extend([EXT, op::CFE, kind & 0x1f | flag(fup, op::IP_BIT), vector]);
            }
            Self::Evd { kind, value } => put(out, &[EXT, op::EVD, kind & 0x3f], value, 8),
            Self::Trig { triggers, instructions, multiple, fup } => {
                let flags = flag(fup, op::IP_BIT)
                    | flag(instructions.is_some(), op::TRIG_HAS_COUNT)
                    | flag(multiple, op::TRIG_MULTIPLE);
                out.extend([op::TRIG, flags, triggers]);
                out.extend(instructions.into_iter().flat_map(u16::to_le_bytes));
            }
        }
    }
}

fn put(out: &mut Vec<u8>, header: &[u8], value: u64, size: usize) {
    out.extend_from_slice(header);
    out.extend_from_slice(&value.to_le_bytes()[..size]);
}

fn put_ip(out: &mut Vec<u8>, opcode: u8, ip: CompressedIp) {
    put(out, &[(ip.mode() as u8) << 5 | opcode], ip.payload(), ip.mode().bytes());
}

fn put_cyc(out: &mut Vec<u8>, cycles: u64) {
    let mut rest = cycles >> 5;
    out.push((cycles as u8) << 3 | u8::from(rest != 0) << 2 | op::CYC);
    while rest != 0 {
        out.push((rest as u8) << 1 | u8::from(rest >> 7 != 0));
        rest >>= 7;
    }
}
