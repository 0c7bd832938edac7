//! The branch stack in a sample.

use std::fmt;

use zerocopy::{Immutable, IntoBytes};

use crate::bytes::Cursor;
use crate::{ByteOrder, Damage, Words};

/// The position and width of `cycles`, `type`, `spec`, `new_type`, `priv` and the reserved rest.
pub(crate) const WIDE_FLAGS: &[(u32, u32)] = &[(4, 16), (20, 4), (24, 2), (26, 4), (30, 3), (33, 31)];

/// A taken branch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Immutable, IntoBytes)]
#[repr(C)]
pub struct Branch {
    /// The address of the branch instruction.
    pub from: u64,
    /// The address of its target.
    pub to: u64,
    /// The bit fields of `perf_branch_entry`, at their little-endian positions.
    pub flags: u64,
}

impl Branch {
    /// The flag of a branch that was predicted wrongly.
    pub const MISPREDICTED: u64 = 1;
    /// The flag of a branch that was predicted rightly.
    pub const PREDICTED: u64 = 2;
    /// The flag of a branch inside a transaction.
    pub const IN_TRANSACTION: u64 = 4;
    /// The flag of a transaction's abort.
    pub const ABORT: u64 = 8;
    /// Its condition failed.
    pub const NOT_TAKEN: u64 = 1 << 33;

    /// The cycles since the branch before, or 0 if they are unknown.
    pub fn cycles(&self) -> u16 {
        (self.flags >> 4) as u16
    }

    /// The kind of branch, as a `PERF_BR_` number.
    pub fn kind(&self) -> u8 {
        (self.flags >> 20) as u8 & 0xf
    }
}

/// A borrowed array of branches.
#[derive(Clone, Copy, Default)]
pub struct BranchStack<'a> {
    pub(crate) words: Words<'a>,
    /// Whose bit field layout the flags have. A [`Branch`] has the little-endian one on any machine.
    pub(crate) flag_layout: ByteOrder,
}

impl<'a> BranchStack<'a> {
    pub(super) fn parse(count: u64, fields: &mut Cursor<'a>) -> Result<Self, Damage> {
        Ok(Self { words: fields.words(count.saturating_mul(3))?, flag_layout: fields.order })
    }

    /// The number of branches.
    pub fn len(&self) -> usize {
        self.words.len() / 3
    }

    /// Whether there are no branches.
    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    /// The branches, newest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Branch> + ExactSizeIterator + use<'a> {
        let layout = self.flag_layout;
        self.words.rows().map(move |[from, to, flags]| Branch {
            from,
            to,
            flags: layout.unpack_bit_fields(flags, WIDE_FLAGS),
        })
    }
}

impl<'a> From<&'a [Branch]> for BranchStack<'a> {
    fn from(branches: &'a [Branch]) -> Self {
        Self { words: Words::native(branches.as_bytes()), flag_layout: ByteOrder::Little }
    }
}

impl PartialEq for BranchStack<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl Eq for BranchStack<'_> {}

impl fmt::Debug for BranchStack<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
