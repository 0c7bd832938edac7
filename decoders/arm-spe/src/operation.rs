//! The kind of a sampled operation.

use std::fmt;

use rperf_flow::BranchFlags;

/// An Operation Type packet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Operation {
    /// 0 for other operations, 1 for loads, stores and atomics, and 2 for branches and exception returns.
    pub class: u8,
    /// Details, which depend on the class.
    pub subclass: u8,
}

impl Operation {
    /// One that is neither a branch nor touches memory.
    pub const OTHER: Self = Self { class: 0, subclass: 0 };
    /// A load into a general register.
    pub const LOAD: Self = Self { class: 1, subclass: 0 };
    /// A store from one.
    pub const STORE: Self = Self { class: 1, subclass: 1 };

    /// A branch, as a CPU tells it that cannot tell calls and returns.
    pub const fn branch(is_conditional: bool, is_indirect: bool) -> Self {
        Self { class: 2, subclass: is_conditional as u8 | (is_indirect as u8) << 1 }
    }

    /// Whether it loads or stores.
    pub const fn is_memory(self) -> bool {
        self.class == 1
    }

    /// Whether it stores.
    pub const fn is_store(self) -> bool {
        self.is_memory() && self.subclass & 1 == 1
    }

    /// Whether it computes on vectors or matrices: Advanced SIMD, SVE or SME.
    pub const fn is_vector(self) -> bool {
        self.class == 0 && (self.subclass & 9 == 8 || self.subclass & 0xfc == 4)
    }

    /// The kind of a branch; empty for any other operation.
    ///
    /// Only a CPU with FEAT_SPE_CRR tells calls and returns. On others an indirect branch counts as a return, which
    /// most are.
    #[inline]
    pub fn branch_flags(self) -> BranchFlags {
        if self.class != 2 {
            return BranchFlags::empty();
        }
        let mut flags = match (self.subclass >> 3 & 3, self.subclass & 2 != 0) {
            (1, _) => BranchFlags::CALL,
            (2, _) | (0, true) => BranchFlags::RETURN,
            _ => BranchFlags::empty(),
        };
        flags.set(BranchFlags::CONDITIONAL, self.subclass & 1 == 1);
        flags | BranchFlags::BRANCH
    }

    /// Whether a branch is known to be a call, a return or neither.
    pub const fn tells_calls(self) -> bool {
        self.class == 2 && self.subclass & 0x18 != 0
    }
}

/// A word, which applies if the bits of a subclass under a mask have a value.
type Word = (u8, u8, &'static str);

#[rustfmt::skip]
const WORDS: [&[Word]; 3] = [
    &[
        (0, 0, "OTHER"), (0xf9, 1, "COND"), (0xfc, 4, "SIMD"), (0x89, 8, "SVE"), (0x89, 0x88, "SME"), (2, 2, "FP"),
        (0x8d, 0xc, "PRED"),
    ],
    &[
        (1, 0, "LD"), (1, 1, "ST"), (0xfe, 0, "GP-REG"), (0xfe, 4, "SIMD-FP"), (0xfe, 0x10, "UNSPEC-REG"),
        (0xfe, 0x14, "MTE-TAG"), (0xfe, 0x20, "MEMCPY"), (0xff, 0x25, "MEMSET"), (0xfe, 0x30, "NV-SYSREG"),
        (0xfa, 0x40, "GCS"), (0xe6, 6, "ATOMIC"), (0xea, 0xa, "EXCL"), (0xf2, 0x12, "ACQUIRE-RELEASE"),
        (0xa, 8, "SVE"), (0xe, 0xc, "PRED"), (0x8a, 0x88, "GATHER-SCATTER"),
    ],
    &[(0, 0, "B"), (1, 1, "COND"), (2, 2, "IND"), (4, 4, "GCS"), (0x18, 8, "CALL"), (0x18, 0x10, "RET")],
];

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(words) = WORDS.get(usize::from(self.class)) else {
            return write!(f, "OP class {} {:#x}", self.class, self.subclass);
        };
        let fitting = words.iter().filter(|&&(mask, value, _)| self.subclass & mask == value);
        f.write_str(&fitting.map(|&(.., word)| word).collect::<Vec<_>>().join(" "))
    }
}
