//! Branch records, as the Intel SDM's section on the debug store lays them out.

use std::fmt;

use rperf_flow::{Address, BranchFlags};

/// In a record's third word.
const PREDICTED: u64 = 1 << 4;

/// One taken branch, interrupt or exception.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Record {
    /// The branch instruction; or, for an interrupt, the instruction that would have run next.
    pub from: Address,
    /// The first instruction after it.
    pub to: Address,
    /// Whether the CPU had predicted the branch. Not every CPU says so.
    pub is_predicted: bool,
}

impl Record {
    /// Whether it is no record, but zeros with which Linux fills the end of a page.
    pub fn is_padding(self) -> bool {
        self.from.is_none() && self.to.is_none()
    }

    pub(crate) fn prediction(self) -> BranchFlags {
        if self.is_predicted { BranchFlags::PREDICTED } else { BranchFlags::MISPREDICTED }
    }
}

/// As in perf's dump.
impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x} -> {:x} {}", self.from, self.to, if self.is_predicted { "pred" } else { "miss" })
    }
}

/// How wide the three words of a record are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RecordFormat {
    /// What a CPU without the 64-bit debug store (DTES64) writes outside IA-32e mode.
    Bits32,
    /// What every other CPU writes, and the only format that Linux records.
    #[default]
    Bits64,
}

impl RecordFormat {
    /// The bytes in a record.
    pub const fn size(self) -> usize {
        match self {
            Self::Bits32 => 12,
            Self::Bits64 => 24,
        }
    }

    /// The whole records in `bytes`, with the padding.
    #[inline]
    pub fn records(self, bytes: &[u8]) -> impl ExactSizeIterator<Item = Record> {
        bytes.chunks_exact(self.size()).map(move |record| {
            let [from, to, flags] = std::array::from_fn(|word| match self {
                Self::Bits32 => u32::from_le_bytes(record.as_chunks().0[word]).into(),
                Self::Bits64 => u64::from_le_bytes(record.as_chunks().0[word]),
            });
            Record { from: Address(from), to: Address(to), is_predicted: flags & PREDICTED != 0 }
        })
    }

    /// Appends a record. The 32-bit format keeps the low half of each address.
    pub fn encode(self, record: Record, bytes: &mut Vec<u8>) {
        for word in [record.from.0, record.to.0, u64::from(record.is_predicted) * PREDICTED] {
            bytes.extend(&word.to_le_bytes()[..self.size() / 3]);
        }
    }

    /// How many bytes at the start of the `later` snapshot repeat the end of the `earlier`: the most that can.
    pub fn overlap(self, earlier: &[u8], later: &[u8]) -> usize {
        let size = self.size();
        let record = |index: usize| later.get(index * size..(index + 1) * size);
        size * rperf_flow::overlap(earlier.chunks_exact(size), record)
    }
}
