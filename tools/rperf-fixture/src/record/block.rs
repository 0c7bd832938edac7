//! A run of instructions as QEMU translated it. What ends it is found here, not by the decoders under test.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic};
use rperf_flow::Address;

#[derive(Clone, Copy, Debug)]
pub struct Block {
    pub start: Address,
    /// None if the thread has crashed at `start`.
    pub instructions: u64,
    /// The address of its last instruction.
    pub last: Address,
    /// The address after that.
    pub end: Address,
    pub ending: Ending,
    /// Whether it sets the stack pointer from another register or from memory, and so may switch stacks.
    pub loads_sp: bool,
}

/// What the last instruction of a block does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Plain,
    /// An ISB, which CoreSight traces like a branch.
    Barrier,
    Conditional(Address),
    Jump(Address),
    Call(Address),
    IndirectJump,
    IndirectCall,
    Return,
    SystemCall,
}

impl Block {
    /// `code` is that of the last instruction.
    pub fn new(start: Address, instructions: u64, last: Address, code: &[u8], is_arm: bool) -> Self {
        let ending = match code.first_chunk() {
            Some(&word) if is_arm => a64(u32::from_le_bytes(word), last),
            _ => x86(code, last),
        };
        Self { start, instructions, last, end: last.plus(code.len() as u64), ending, loads_sp: false }
    }

    pub fn is_indirect(&self) -> bool {
        matches!(self.ending, Ending::IndirectJump | Ending::IndirectCall | Ending::Return)
    }

    /// Whether it takes a branch when it goes on at `next`.
    pub fn branches_to(&self, next: Address) -> bool {
        match self.ending {
            Ending::Plain | Ending::Barrier | Ending::SystemCall => false,
            Ending::Conditional(_) => next != self.end,
            _ => true,
        }
    }

    /// Whether its last instruction is still to finish at `next`. QEMU starts a block at a string instruction for
    /// each repetition, and at one that it has found to cross a page.
    pub fn is_unfinished_at(&self, next: Address) -> bool {
        self.ending == Ending::Plain && next == self.last
    }

    /// Whether it can go on at `next` without a signal.
    pub fn can_reach(&self, next: Address) -> bool {
        match self.ending {
            Ending::Plain | Ending::Barrier => next == self.end || self.is_unfinished_at(next),
            Ending::Conditional(target) => next == target || next == self.end,
            Ending::Jump(target) | Ending::Call(target) => next == target,
            _ => true,
        }
    }
}

fn x86(code: &[u8], at: Address) -> Ending {
    let instruction = Decoder::with_ip(64, code, at.0, DecoderOptions::NONE).decode();
    let target = Address(instruction.near_branch_target());
    match instruction.flow_control() {
        _ if matches!(instruction.mnemonic(), Mnemonic::Syscall | Mnemonic::Int) => Ending::SystemCall,
        FlowControl::ConditionalBranch => Ending::Conditional(target),
        FlowControl::UnconditionalBranch => Ending::Jump(target),
        FlowControl::Call => Ending::Call(target),
        FlowControl::IndirectBranch => Ending::IndirectJump,
        FlowControl::IndirectCall => Ending::IndirectCall,
        FlowControl::Return => Ending::Return,
        _ => Ending::Plain,
    }
}

fn a64(word: u32, at: Address) -> Ending {
    // A signed number of words, in `bits` bits from bit `lowest` up.
    let target = |lowest: u32, bits: u32| {
        let words = (word << (32 - lowest - bits)).cast_signed() >> (32 - bits);
        Address(at.0.wrapping_add_signed(4 * i64::from(words)))
    };
    match word >> 24 {
        0x14..=0x17 => Ending::Jump(target(0, 26)),
        0x94..=0x97 => Ending::Call(target(0, 26)),
        // B.cond, CBZ and CBNZ; then TBZ and TBNZ.
        0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => Ending::Conditional(target(5, 19)),
        0x36 | 0x37 | 0xb6 | 0xb7 => Ending::Conditional(target(5, 14)),
        0xd6 if word >> 21 & 7 == 0 => Ending::IndirectJump,
        0xd6 if word >> 21 & 7 == 1 => Ending::IndirectCall,
        0xd6 => Ending::Return,
        0xd4 if word & 0xe0_001f == 1 => Ending::SystemCall,
        0xd5 if word & 0xff_f0ff == 0x03_30df => Ending::Barrier,
        _ => Ending::Plain,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The words and their meanings are those of GNU objdump.
    #[test]
    fn a64_endings_are_told_apart() {
        for (word, ending) in [
            (0x17ff_ffff, Ending::Jump(Address(0xffc))),
            (0x9400_0002, Ending::Call(Address(0x1008))),
            (0x54ff_ffe1, Ending::Conditional(Address(0xffc))),
            (0xb500_0060, Ending::Conditional(Address(0x100c))),
            (0x3607_ffc0, Ending::Conditional(Address(0xff8))),
            (0xd61f_0220, Ending::IndirectJump),
            (0xd63f_0020, Ending::IndirectCall),
            (0xd65f_03c0, Ending::Return),
            (0xd400_0001, Ending::SystemCall),
            (0xd503_3fdf, Ending::Barrier),
            (0xd503_201f, Ending::Plain),
        ] {
            assert_eq!(a64(word, Address(0x1000)), ending, "{word:#x}");
        }
    }
}
