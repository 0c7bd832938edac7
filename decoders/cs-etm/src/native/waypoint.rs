//! The instructions that have an atom: the P0 instructions of the ETMv4 and ETE specifications.
//!
//! Unlike a block's last instruction, they include ISB, and leave out SVC and every unallocated encoding.

use rperf_flow::{BranchFlags, InstructionSet, Transfer};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Waypoint {
    /// A branch by so many bytes.
    Direct(i32),
    /// BLX to a label, by so many bytes from the word that holds it. It changes between A32 and T32.
    Exchange(i32),
    Indirect,
    ExceptionReturn,
    /// WFI, WFE, WFIT or WFET. Only some units trace them.
    Wait,
    /// ISB or TSTART.
    Other,
}

impl Waypoint {
    /// For the instruction that `word` starts with.
    #[inline]
    pub(super) fn of(word: u32, set: InstructionSet) -> Option<Self> {
        match set {
            // The group of branches, exception generating and system instructions
            InstructionSet::A64 if word >> 26 & 7 == 5 => Self::in_group(word),
            InstructionSet::A64 => None,
            _ => Self::in_aarch32(word, set),
        }
    }

    fn in_aarch32(word: u32, set: InstructionSet) -> Option<Self> {
        let decode = |word: u32| set.instructions(&word.to_le_bytes()).next();
        let distance = |word| decode(word).map(|found| found.displacement + i32::from(found.length));
        let (instruction, is_a32) = (decode(word)?, set == InstructionSet::A32);
        // As the manual writes it.
        let code = if is_a32 { word } else { word.rotate_left(16) };
        Some(match instruction.transfer {
            Transfer::Conditional | Transfer::Jump | Transfer::Call => Self::Direct(distance(word)?),
            // It is read as the BL with the same offset.
            Transfer::Far if instruction.flags == BranchFlags::BRANCH | BranchFlags::CALL => {
                Self::Exchange(if is_a32 {
                    distance(word & 0xff_ffff | 0xeb00_0000)? + (word >> 23 & 2).cast_signed()
                } else {
                    distance(word | 1 << 28)?
                })
            }
            Transfer::Far if instruction.flags.contains(BranchFlags::CALL) => return None,
            Transfer::None if is_a32 && code & 0x0fff_fffe == 0x0320_f002 => Self::Wait,
            Transfer::None if !is_a32 && (code >> 16 & !0x10 == 0xbf20 || code & !1 == 0xf3af_8002) => {
                Self::Wait
            }
            // ISB, and its form for coprocessor 15
            Transfer::None if code & !15 == if is_a32 { 0xf57f_f060 } else { 0xf3bf_8f60 } => Self::Other,
            Transfer::None if code & 0x0fff_0fff == 0x0e07_0f95 && (is_a32 || code >> 28 == 14) => {
                Self::Other
            }
            Transfer::None => return None,
            _ => Self::Indirect,
        })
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
