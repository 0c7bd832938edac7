//! What Arm's three instruction sets share.

use super::{Instruction, Transfer};
use crate::BranchFlags;

/// What an instruction does. Offsets count from its own address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Other,
    Conditional(i32),
    Jump(i32),
    Call(i32),
    /// BLX to a label, which changes between A32 and T32.
    ExchangingCall,
    IndirectJump,
    IndirectCall,
    Return,
    ExceptionReturn,
    SupervisorCall,
    /// HVC or SMC.
    HigherCall,
}

impl Kind {
    pub(super) fn instruction(self, length: u8) -> Instruction {
        let (call, ret, plain) = (BranchFlags::CALL, BranchFlags::RETURN, BranchFlags::empty());
        let (transfer, flags, offset) = match self {
            Self::Other => {
                return Instruction {
                    length,
                    transfer: Transfer::None,
                    flags: plain,
                    displacement: 0,
                    copies_stack_pointer: false,
                };
            }
            Self::Conditional(offset) => (Transfer::Conditional, BranchFlags::CONDITIONAL, Some(offset)),
            Self::Jump(offset) => (Transfer::Jump, plain, Some(offset)),
            Self::Call(offset) => (Transfer::Call, call, Some(offset)),
            Self::ExchangingCall => (Transfer::Far, call, None),
            Self::IndirectJump => (Transfer::IndirectJump, plain, None),
            Self::IndirectCall => (Transfer::IndirectCall, call, None),
            Self::Return => (Transfer::Return, ret, None),
            Self::ExceptionReturn => (Transfer::Far, ret | BranchFlags::INTERRUPT, None),
            Self::SupervisorCall => (Transfer::Far, call | BranchFlags::SYSCALL, None),
            Self::HigherCall => (Transfer::Far, call | BranchFlags::INTERRUPT, None),
        };
        let displacement = offset.map_or(0, |offset| offset - i32::from(length));
        Instruction {
            length,
            transfer,
            flags: flags | BranchFlags::BRANCH,
            displacement,
            copies_stack_pointer: false,
        }
    }
}

/// `bits` bits of `word`, from bit `low` up.
pub(super) fn field(word: u32, low: u32, bits: u32) -> u32 {
    word >> low & ((1 << bits) - 1)
}

/// Reads the low `bits` bits of `value` as a two's complement number.
pub(super) fn signed(value: u32, bits: u32) -> i32 {
    (value << (32 - bits)).cast_signed() >> (32 - bits)
}
