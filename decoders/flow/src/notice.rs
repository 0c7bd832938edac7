//! Things that a trace tells of beside the flow.

/// A number and its value, such as an EVD packet's type and payload.
pub type Datum = (u16, u64);

/// Some of a [`Piece`](crate::Piece)'s data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    /// The index of the first.
    pub start: u32,
    /// How many.
    pub length: u16,
}

impl Span {
    /// Appends `data` to `all`, and tells where.
    pub fn store(data: &[Datum], all: &mut Vec<Datum>) -> Self {
        let start = all.len() as u32;
        all.extend_from_slice(data);
        Self { start, length: data.len() as u16 }
    }

    /// Its part of `all`.
    pub fn of(self, all: &[Datum]) -> &[Datum] {
        &all[self.start as usize..][..self.length.into()]
    }
}

/// Something that happened at a place in the flow, and leaves the flow alone. The payloads are those of the
/// Intel PT packets that are named.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notice {
    /// A PEBS record (BBP, BIP, BEP). Each datum's number is its block's type times 32 plus its id.
    Pebs {
        /// Whether its registers are 32 bits wide.
        is_32_bit: bool,
    },
    /// An operation that Arm SPE has sampled. Its data are for `rperf::Spe` to read.
    Operation,
    /// An interrupt, or a like event (CFE). Its data are those of the EVD packets.
    ControlFlow {
        /// The type of event.
        kind: u8,
        /// Its vector.
        vector: u8,
        /// Whether the address is exact.
        has_ip: bool,
    },
    /// The interrupt flag was written (MODE.Exec).
    InterruptFlag {
        /// Its new value.
        is_set: bool,
        /// Whether a branch did it.
        by_branch: bool,
    },
    /// A core was asked to sleep (MWAIT).
    Mwait(u64),
    /// It went to sleep (PWRE).
    PowerEntry(u16),
    /// It stopped running instructions (EXSTOP).
    ExecutionStop {
        /// Whether the address is exact.
        has_ip: bool,
    },
    /// It woke up (PWRX).
    PowerExit(u64),
    /// A transaction began, was committed or was aborted (MODE.TSX). The flags say which.
    Transaction,
    /// The program wrote a value into the trace (PTW).
    Write {
        /// The value.
        payload: u64,
        /// Whether the address is exact.
        has_ip: bool,
    },
}
