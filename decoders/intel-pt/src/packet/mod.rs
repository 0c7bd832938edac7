//! The packets of the Intel SDM, volume 3C, "Intel Processor Trace": parsed, encoded and printed.
//!
//! ```
//! use rperf_flow::Address;
//! use rperf_intel_pt::packet::{CompressedIp, Packet, Packets};
//!
//! let mut trace = Vec::new();
//! Packet::Psb.encode(&mut trace);
//! Packet::Tip(CompressedIp::compress(Address(0x1234), Address::NONE)).encode(&mut trace);
//!
//! let (offset, packet) = Packets::new(&trace).last().unwrap();
//! assert_eq!((offset.0, packet?.to_string().as_str()), (16, "TIP 0x1234"));
//! # Ok::<(), rperf_intel_pt::packet::PacketError>(())
//! ```

mod display;
mod encode;
mod ip;
mod opcode;
mod parse;
mod stream;
#[cfg(test)]
mod tests;
mod tnt;

pub use ip::{CompressedIp, IpMode};
pub use parse::{BlockContext, Malformed, PacketError};
pub use stream::{Packets, find_psb};
pub use tnt::Tnt;

/// The bytes of a PSB packet.
pub const PSB: [u8; 16] = *b"\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82";

/// One packet. A field called `fup` is the SDM's IP bit: a FUP that belongs to this packet follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packet {
    /// Padding.
    Pad,
    /// The outcomes of up to [`Tnt::SHORT_CAPACITY`] branches.
    ShortTnt(Tnt),
    /// The outcomes of up to [`Tnt::LONG_CAPACITY`] branches.
    LongTnt(Tnt),
    /// The target of an indirect branch, a far transfer or an asynchronous event.
    Tip(CompressedIp),
    /// TIP.PGE: tracing starts here.
    TipPge(CompressedIp),
    /// TIP.PGD: tracing stops.
    TipPgd(CompressedIp),
    /// The address at which an event happened.
    Fup(CompressedIp),
    /// The page tables changed.
    Pip {
        /// Bits 51:5 of CR3, in place.
        cr3: u64,
        /// Whether a guest is running.
        non_root: bool,
    },
    /// MODE.Exec: the kind of code at the next address in the trace.
    ModeExec {
        /// The code's default width.
        mode: ExecMode,
        /// RFLAGS.IF. Only Event Trace sets it.
        interrupts_enabled: bool,
    },
    /// MODE.TSX: the state of a hardware transaction.
    ModeTsx(Transaction),
    /// Execution entered a stop region.
    TraceStop,
    /// The core's clock changed.
    Cbr {
        /// Core cycles in one bus cycle.
        ratio: u8,
        /// The next byte. CPUs do set it, and perf shows it.
        reserved: u8,
    },
    /// The low 56 bits of the time stamp counter.
    Tsc(u64),
    /// Eight bits of the crystal clock, from the bit that the MTC period selects.
    Mtc(u8),
    /// Ties the crystal clock to the TSC packet before it.
    Tma {
        /// The low 16 bits of the crystal clock.
        ctc: u16,
        /// TSC ticks since that clock last ticked, in 9 bits.
        fast_counter: u16,
    },
    /// Core cycles since the last CYC.
    Cyc(u64),
    /// The address of the VMCS that was loaded: bits 51:12, in place.
    Vmcs(u64),
    /// The CPU dropped packets.
    Ovf,
    /// A place where decoding can start. Status packets follow, up to [`Packet::PsbEnd`].
    Psb,
    /// The end of the status packets.
    PsbEnd,
    /// Model-specific maintenance data.
    Mnt(u64),
    /// The operand of a PTWRITE instruction.
    Ptw {
        /// The operand.
        value: u64,
        /// Its size.
        size: ValueSize,
        /// Whether a FUP follows.
        fup: bool,
    },
    /// The core stopped executing.
    ExStop {
        /// Whether a FUP follows.
        fup: bool,
    },
    /// An MWAIT completed. Bits 7:0 are its hints and bits 33:32 its extensions.
    Mwait(u64),
    /// The thread went to sleep. Bit 7: hardware chose to; 11:8: the sub C-state; 15:12: the C-state.
    Pwre(u16),
    /// The thread woke. Of 40 bits, 3:0 are the deepest C-state, 7:4 the last and 11:8 the reason.
    Pwrx(u64),
    /// Begins a block of [`Packet::Bip`] items.
    Bbp {
        /// What the items hold, in 5 bits.
        kind: u8,
        /// The size of each.
        size: ValueSize,
    },
    /// One item of a block.
    Bip {
        /// Which item of the block's kind, in 5 bits.
        id: u8,
        /// Its value.
        value: u64,
        /// Its size, as the block's BBP gave it.
        size: ValueSize,
    },
    /// Ends a block.
    Bep {
        /// Whether a FUP follows.
        fup: bool,
    },
    /// A control flow event of Event Trace.
    Cfe {
        /// The kind of event, in 5 bits.
        kind: u8,
        /// The interrupt vector, for kinds that have one.
        vector: u8,
        /// Whether a FUP follows.
        fup: bool,
    },
    /// Data for the next [`Packet::Cfe`].
    Evd {
        /// The kind of data, in 6 bits.
        kind: u8,
        /// The data.
        value: u64,
    },
    /// Triggers of Trigger Tracing fired.
    Trig {
        /// One bit for each trigger that fired.
        triggers: u8,
        /// Instructions retired since the last packet that fixed an address.
        instructions: Option<u16>,
        /// Whether more than one instruction fired them.
        multiple: bool,
        /// Whether a FUP follows.
        fup: bool,
    },
}

/// The default width of the running code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ExecMode {
    /// 16-bit code.
    Bits16,
    /// 32-bit code.
    Bits32,
    /// 64-bit code.
    Bits64,
}

impl ExecMode {
    /// 16, 32 or 64.
    pub const fn bits(self) -> u32 {
        match self {
            Self::Bits16 => 16,
            Self::Bits32 => 32,
            Self::Bits64 => 64,
        }
    }
}

/// The state of a hardware transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transaction {
    /// None is open, or one was committed.
    Outside,
    /// One began, or is open.
    Inside,
    /// One was aborted.
    Aborted,
}

/// The size of a PTW or BIP value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueSize {
    /// Four bytes.
    Four,
    /// Eight bytes.
    Eight,
}

impl ValueSize {
    /// 4 or 8.
    pub const fn bytes(self) -> usize {
        match self {
            Self::Four => 4,
            Self::Eight => 8,
        }
    }
}
