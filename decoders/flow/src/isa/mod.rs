//! What decoders need to know of an instruction: its length, and where it may go.

mod a32;
mod a64;
mod apx;
mod arm;
mod t32;
mod x86;

use crate::{Address, BranchFlags};

/// A way to read code bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum InstructionSet {
    /// 16-bit x86.
    X86Bits16,
    /// 32-bit x86.
    X86Bits32,
    /// x86-64.
    #[default]
    X86Bits64,
    /// 64-bit Arm.
    A64,
    /// 32-bit Arm.
    A32,
    /// Thumb.
    T32,
}

/// What an instruction does to the flow. In A32 and T32, a branch of any kind may have a condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transfer {
    /// Nothing: the next instruction follows.
    None,
    /// Goes to a fixed target or on to the next instruction.
    Conditional,
    /// Goes to a fixed target. A call to the next instruction counts as one, as nothing returns to it.
    Jump,
    /// Calls a fixed target.
    Call,
    /// Goes to a target that only the trace knows.
    IndirectJump,
    /// Calls a target that only the trace knows.
    IndirectCall,
    /// Returns from a function.
    Return,
    /// Goes to a target that only the trace knows, and may change the privilege level or instruction set.
    Far,
}

impl Transfer {
    /// Whether the code alone does not tell where the flow goes next.
    pub const fn needs_trace(self) -> bool {
        !matches!(self, Self::None | Self::Jump | Self::Call)
    }
}

/// One instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction {
    /// Its length in bytes, from 1 to 15.
    pub length: u8,
    /// What it does to the flow.
    pub transfer: Transfer,
    /// The flags of a sample for it; empty unless it is a branch.
    pub flags: BranchFlags,
    /// How far a fixed target lies after the instruction's end.
    pub displacement: i32,
}

impl InstructionSet {
    /// Reads instructions from the start of `bytes`, and stops at the first bytes that are none.
    pub fn instructions(self, bytes: &[u8]) -> impl Iterator<Item = Instruction> {
        let mut x86 = match self {
            Self::X86Bits16 => Some(x86::instructions(16, bytes)),
            Self::X86Bits32 => Some(x86::instructions(32, bytes)),
            Self::X86Bits64 => Some(x86::instructions(64, bytes)),
            Self::A64 | Self::A32 | Self::T32 => None,
        };
        let mut rest = bytes;
        std::iter::from_fn(move || {
            let instruction = match self {
                Self::X86Bits16 | Self::X86Bits32 | Self::X86Bits64 => return x86.as_mut()?.next(),
                Self::A64 => a64::decode(rest)?,
                Self::A32 => a32::decode(rest)?,
                Self::T32 => t32::decode(rest)?,
            };
            rest = &rest[instruction.length.into()..];
            Some(instruction)
        })
    }

    /// Cuts a computed address to the width of this set's addresses.
    pub const fn wrap(self, address: Address) -> Address {
        match self {
            Self::X86Bits64 | Self::A64 => address,
            // Traces hold linear addresses, which are 32 bits wide in 16-bit code too.
            Self::X86Bits16 | Self::X86Bits32 | Self::A32 | Self::T32 => Address(address.0 as u32 as u64),
        }
    }
}
