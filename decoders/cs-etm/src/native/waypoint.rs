//! The A64 instructions that have an atom: the P0 instructions of the ETMv4 and ETE specifications.
//!
//! Unlike a block's last instruction, they include ISB, and leave out SVC and every unallocated encoding.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Waypoint {
    /// A branch by so many bytes.
    Direct(i32),
    Indirect,
    ExceptionReturn,
    /// WFI, WFE, WFIT or WFET. Only some units trace them.
    Wait,
    /// ISB or TSTART.
    Other,
}

impl Waypoint {
    #[inline]
    pub(super) fn of(word: u32) -> Option<Self> {
        // The group of branches, exception generating and system instructions
        if word >> 26 & 7 == 5 { Self::in_group(word) } else { None }
    }

    pub(super) fn is_branch(self) -> bool {
        !matches!(self, Self::Wait | Self::Other)
    }

    fn in_group(word: u32) -> Option<Self> {
        let direct = |low: u32, bits: u32| {
            Self::Direct(((word >> low << (32 - bits)).cast_signed() >> (32 - bits)) * 4)
        };
        let is = |pattern: u32, free: u32| word & !free == pattern;
        Some(match (word >> 24, word >> 14 & 3) {
            (0x14..=0x17 | 0x94..=0x97, _) => direct(0, 26),
            (0x54 | 0x34 | 0x35 | 0xb4 | 0xb5, _) => direct(5, 19),
            (0x36 | 0x37 | 0xb6 | 0xb7, _) => direct(5, 14),
            // CB<cc>, CBB<cc> and CBH<cc>
            (0x74, 0 | 2 | 3) | (0xf4, 0) | (0x75 | 0xf5, 0 | 2) => direct(5, 9),
            // BR, BLR and RET
            _ if is(0xd61f_0000, 0x20_03e0) || is(0xd65f_0000, 0x3e0) => Self::Indirect,
            // The same with pointer authentication
            _ if is(0xd71f_0800, 0x20_07ff) || is(0xd61f_081f, 0x20_07e0) => Self::Indirect,
            _ if is(0xd65f_0be0, 0x41f) || is(0x5500_001f, 0x3f_ffe0) => Self::Indirect,
            // ERET, ERETAA, ERETAB and TEXIT
            _ if is(0xd69f_03e0, 0) || is(0xd69f_0bff, 0x400) || is(0xd6ff_03e0, 0x400) => {
                Self::ExceptionReturn
            }
            _ if is(0xd503_205f, 0x20) || is(0xd503_1000, 0x3f) => Self::Wait,
            _ if is(0xd503_30df, 0xf00) || is(0xd523_3060, 0x1f) => Self::Other,
            _ => return None,
        })
    }
}
