//! What decoders need to know of an instruction: its length, and where it may go.

mod a32;
mod a64;
mod apx;
mod arm;
mod t32;
mod x86;

pub(crate) use self::a64::UNWINDER_RETURN as A64_UNWINDER_RETURN;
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
    /// Whether it is a call that a return will come back from. System calls and interrupts are not.
    #[inline]
    pub const fn is_call(self) -> bool {
        matches!(self, Self::Call | Self::IndirectCall)
    }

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
    /// Whether it copies the stack pointer, or sets it to a copy.
    pub(crate) copies_stack_pointer: bool,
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

    /// Whether the bytes before `offset` can be a call, so that `offset` can be a return address.
    ///
    /// For A64 and A32 that is certain. In x86 and T32, the end of other instructions may look like a call.
    pub fn follows_call(self, code: &[u8], offset: usize) -> bool {
        let lengths: &[u8] = match self {
            // Without its prefixes, a near call is one too. The commonest lengths come first.
            Self::X86Bits16 | Self::X86Bits32 | Self::X86Bits64 => &[5, 2, 3, 6, 4, 7],
            Self::A64 | Self::A32 => &[4],
            Self::T32 => &[4, 2],
        };
        let is_x86 = matches!(self, Self::X86Bits16 | Self::X86Bits32 | Self::X86Bits64);
        lengths.iter().any(|&length| {
            let Some(bytes) = offset.checked_sub(length.into()).and_then(|start| code.get(start..offset))
            else {
                return false;
            };
            // Setting up the x86 decoder costs far more than this look at the opcode.
            (!is_x86 || matches!(bytes[0], 0xe8 | 0xff))
                && self.instructions(bytes).next().is_some_and(|found| {
                    found.length == length
                        && found.flags == BranchFlags::BRANCH | BranchFlags::CALL
                        && !(is_x86 && found.transfer == Transfer::Far)
                })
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

#[cfg(test)]
mod tests {
    use super::InstructionSet::{A32, A64, T32, X86Bits64};

    #[test]
    fn only_calls_come_before_a_return_address() {
        let cases: [(&str, _, &[u8], bool); 19] = [
            ("call .+6", X86Bits64, &[0xe8, 1, 0, 0, 0], true),
            ("addr32 call .+6", X86Bits64, &[0x67, 0xe8, 0, 0, 0, 0], true),
            ("call *%r11", X86Bits64, &[0x41, 0xff, 0xd3], true),
            ("call *8(%rax)", X86Bits64, &[0xff, 0x50, 8], true),
            ("call *8(%rsp)", X86Bits64, &[0xff, 0x54, 0x24, 8], true),
            ("call *1(%rip)", X86Bits64, &[0xff, 0x15, 1, 0, 0, 0], true),
            ("call *1(,%rax,8)", X86Bits64, &[0xff, 0x14, 0xc5, 1, 0, 0, 0], true),
            ("call *%rax; nop", X86Bits64, &[0xff, 0xd0, 0x90], false),
            ("jmp *%rax", X86Bits64, &[0xff, 0xe0], false),
            ("lcall *(%rax)", X86Bits64, &[0xff, 0x18], false),
            ("syscall", X86Bits64, &[0x0f, 0x05], false),
            ("bl .+4", A64, &[1, 0, 0, 0x94], true),
            ("blr x8", A64, &[0, 1, 0x3f, 0xd6], true),
            ("svc #0", A64, &[1, 0, 0, 0xd4], false),
            ("b .+4", A64, &[1, 0, 0, 0x14], false),
            ("blx .+8", A32, &[0, 0, 0, 0xfa], true),
            ("bl .", T32, &[0xff, 0xf7, 0xfe, 0xff], true),
            ("blx r3", T32, &[0x98, 0x47], true),
            ("bx r3", T32, &[0x18, 0x47], false),
        ];
        for (text, set, code, is_call) in cases {
            assert_eq!(set.follows_call(code, code.len()), is_call, "{text}");
            assert!(!set.follows_call(code, 0) && !set.follows_call(code, code.len() + 1), "{text}");
        }
    }
}
