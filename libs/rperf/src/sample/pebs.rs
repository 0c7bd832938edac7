//! A PEBS record that came inside an Intel PT trace, laid out as the Intel SDM says.

use rperf_flow::{Address, Branch, BranchFlags, Datum};

const REGISTERS: u16 = 1;
const BASIC: u16 = 4;
const MEMORY: u16 = 5;
const BRANCH_BLOCKS: [u16; 3] = [8, 9, 10];
const VECTORS: u16 = 16;

/// The items of a PEBS record: the [data](crate::Stacks::data) of its sample.
#[derive(Clone, Copy, Debug)]
pub struct Pebs<'a>(pub &'a [Datum]);

impl Pebs<'_> {
    fn item(self, block: u16, id: u16) -> Option<u64> {
        self.0.iter().find(|&&(number, _)| number == block * 32 + id).map(|&(_, value)| value)
    }

    /// The instruction that caused it or, failing that, the one after.
    pub(crate) fn ip(self) -> Option<Address> {
        self.item(BASIC, 0).or(self.item(REGISTERS, 1)).map(Address)
    }

    /// A bit for each counter that it is a sample of.
    pub(crate) fn counters(self) -> u64 {
        self.item(BASIC, 1).unwrap_or(0)
    }

    pub(crate) fn timestamp(self) -> Option<u64> {
        self.item(BASIC, 2)
    }

    pub(crate) fn data_address(self) -> Address {
        Address(self.item(MEMORY, 0).unwrap_or(0))
    }

    /// The last branches, newest first.
    pub(crate) fn branches(self) -> impl Iterator<Item = Branch> {
        let entries =
            BRANCH_BLOCKS.into_iter().flat_map(|block| (0..30).step_by(3).map(move |id| (block, id)));
        entries.filter_map(move |(block, id)| {
            let [from, to, facts] =
                [self.item(block, id)?, self.item(block, id + 1)?, self.item(block, id + 2)?];
            let mut flags = if facts >> 63 == 1 { BranchFlags::MISPREDICTED } else { BranchFlags::PREDICTED };
            flags.set(BranchFlags::IN_TX, facts >> 62 & 1 == 1);
            flags.set(BranchFlags::TX_ABORT, facts >> 61 & 1 == 1);
            Some(Branch {
                from: Address(from),
                to: Address(to),
                flags: flags | BranchFlags::BRANCH,
                ..Branch::default()
            })
        })
    }

    /// A register, by its number in perf's `PERF_REG_X86_*`.
    pub fn register(self, number: u32) -> Option<u64> {
        /// The ids of AX, BX, CX, DX, SI, DI, BP, SP, IP and FLAGS.
        const FIRST: [u16; 10] = [2, 5, 3, 4, 8, 9, 7, 6, 1, 0];
        match number as u16 {
            low @ 0..10 => self.item(REGISTERS, FIRST[usize::from(low)]),
            numbered @ 16..24 => self.item(REGISTERS, numbered - 6),
            half @ 32..64 => self.item(VECTORS, half - 32),
            _ => None,
        }
    }

    /// The cycles that the memory access or the transaction took, and those of the whole instruction.
    pub fn latencies(self) -> (u64, u16) {
        match self.item(MEMORY, 2).unwrap_or(0) {
            0 => (self.item(MEMORY, 3).unwrap_or(0) & 0xffff_ffff, 0),
            both if both >> 32 != 0 => (both >> 32 & 0xffff, both as u16),
            access => (access, 0),
        }
    }

    /// Why a transaction was aborted, in perf's `PERF_TXN_*` bits.
    pub fn transaction(self) -> u64 {
        const IS_RTM: u64 = 2;
        let (causes, status) =
            (self.item(MEMORY, 3).unwrap_or(0) >> 32 & 0xff, self.register(0).unwrap_or(0));
        let is_explicit = causes & IS_RTM != 0 && status & 1 != 0;
        causes | if is_explicit { (status >> 24 & 0xff) << 32 } else { 0 }
    }
}
