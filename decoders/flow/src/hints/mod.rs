//! Finds the few blocks that treat the stack in an unusual way. A trace shows no stack pointer, so only the code can tell.

mod a64;
mod registers;
mod x86;

use crate::{Block, Instruction, InstructionSet, Transfer};

bitflags::bitflags! {
    /// What a block may do to a call stack beyond a plain call or return. Nearly all blocks have none.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct StackHints: u8 {
        /// It moves to a stack that it was told of, as `longjmp` and `swapcontext` do.
        const LOADS_STACK_POINTER = 1 << 0;
        /// It stores the stack pointer for later, as `setjmp` does.
        const SAVES_STACK_POINTER = 1 << 1;
        /// Its call goes to code that overwrites the return address, so the next return is a jump.
        const RETPOLINE = 1 << 2;
        /// Its call goes to code that drops the return address.
        const DROPS_RETURN_ADDRESS = 1 << 3;
        /// Likewise, unless a function starts at the target: the address is popped, or a trap stands there.
        const MAY_DROP_RETURN_ADDRESS = 1 << 4;
        /// Its indirect jump is not seen to go through a table or a function pointer.
        const MAY_LEAVE_FRAME = 1 << 5;
        /// Moreover, its target comes from the stack or the link register.
        const MAY_RETURN = 1 << 6;
    }
}

/// A call that goes farther than this is not taken for one over a trap.
const NEAR: i32 = 32;

impl StackHints {
    /// Those of the block that starts at `offset` in `code`.
    pub fn at(set: InstructionSet, code: &[u8], offset: usize) -> Self {
        Block::read(code, code.len() as u64, offset as u64, set).hints
    }

    /// Whether the x86 instruction at `offset` is the call of a [retpoline](Self::RETPOLINE).
    pub fn is_retpoline_at(code: &[u8], offset: usize) -> bool {
        let Some(&[0xe8, a, b, c, d, ..]) = code.get(offset..) else { return false };
        Self::of_call(InstructionSet::X86Bits64, code, offset + 5, i32::from_le_bytes([a, b, c, d]))
            == Self::RETPOLINE
    }

    /// Those that the registers show, in the first `count` instructions of `code`. Only the last may branch.
    pub(crate) fn of_run(set: InstructionSet, code: &[u8], count: usize, last: Instruction) -> Self {
        match set {
            InstructionSet::X86Bits32 => x86::of_run(32, code, count),
            InstructionSet::X86Bits64 => x86::of_run(64, code, count),
            InstructionSet::A64 => a64::of_run(code, count),
            _ if last.transfer == Transfer::IndirectJump => Self::MAY_LEAVE_FRAME,
            _ => Self::empty(),
        }
    }

    /// Those of a direct call that ends at `end` in `code`.
    pub(crate) fn of_call(set: InstructionSet, code: &[u8], end: usize, displacement: i32) -> Self {
        let at = |offset: Option<usize>| offset.and_then(|offset| code.get(offset..)).unwrap_or_default();
        let target = at(end.checked_add_signed(displacement as isize));
        let skipped = at(Some(end).filter(|_| (1..=NEAR).contains(&displacement)));
        match set {
            _ if displacement == 0 => Self::DROPS_RETURN_ADDRESS,
            InstructionSet::X86Bits32 | InstructionSet::X86Bits64 => {
                x86::of_call(target, skipped, set == InstructionSet::X86Bits64)
            }
            InstructionSet::A64 => a64::of_call(target, skipped),
            _ => Self::empty(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::StackHints as H;
    use crate::InstructionSet;
    use crate::InstructionSet::{A64, X86Bits64};

    fn hints(set: InstructionSet, hex: &str) -> H {
        let word = |word| u32::from_str_radix(word, 16).unwrap().to_le_bytes();
        let size = if set == A64 { 4 } else { 1 };
        let code: Vec<_> = hex.split(' ').flat_map(|text| word(text).into_iter().take(size)).collect();
        H::at(set, &code, 0)
    }

    #[test]
    fn x86_idioms_are_told_from_what_compilers_make() {
        let nops = "90 ".repeat(15);
        for (text, hex, expected) in [
            ("mov rsp, [rdx+0x70]; ret", "48 8b 62 70 c3", H::LOADS_STACK_POINTER),
            (
                "mov r8, [rdi+0x30]; ror r8, 17; mov rsp, r8",
                "4c 8b 47 30 49 c1 c8 11 4c 89 c4",
                H::LOADS_STACK_POINTER,
            ),
            ("mov rax, rsp; mov rsp, rdi", "48 89 e0 48 89 fc", H::LOADS_STACK_POINTER),
            ("the same, cut between two blocks", &format!("{nops}48 89 e0 48 89 fc"), H::LOADS_STACK_POINTER),
            (
                "mov rsp, [rip]; jmp rax",
                "48 8b 25 00 00 00 00 ff e0",
                H::LOADS_STACK_POINTER | H::MAY_LEAVE_FRAME,
            ),
            ("mov rsp, r12; ret", "4c 89 e4 c3", H::empty()),
            ("mov rsp, [rbp-0x48]", "48 8b 65 b8", H::empty()),
            ("mov rax, rsp; sub rax, rdx; mov rsp, rax", "48 89 e0 48 29 d0 48 89 c4", H::empty()),
            ("lea rdx, [rsp+8]; mov [rdi+0x30], rdx", "48 8d 54 24 08 48 89 57 30", H::SAVES_STACK_POINTER),
            ("lea rdx, [rsp+32]; mov [rdi], rdx", "48 8d 54 24 20 48 89 17", H::empty()),
            ("pop rcx; jmp rcx", "59 ff e1", H::MAY_LEAVE_FRAME | H::MAY_RETURN),
            ("jmp rdi", "ff e7", H::MAY_LEAVE_FRAME),
            ("movsxd rax, [rdx+rax*4]; add rax, rdx; jmp rax", "48 63 04 82 48 01 d0 ff e0", H::empty()),
            ("jmp [rip]", "ff 25 00 00 00 00", H::empty()),
            ("mov rax, [rdi]; jmp [rax+8]", "48 8b 07 ff 60 08", H::empty()),
            ("call 1f; int3; 1: mov [rsp], r11", "e8 01 00 00 00 cc 4c 89 1c 24", H::RETPOLINE),
            (
                "call 1f; nop; 1: lea rsp, [rsp+8]",
                "e8 01 00 00 00 90 48 8d 64 24 08",
                H::DROPS_RETURN_ADDRESS,
            ),
            ("call 1f; ret; 1: mov [r12], rax", "e8 01 00 00 00 c3 49 89 04 24", H::empty()),
            ("call 1f; ret; 1: add r12, 8", "e8 01 00 00 00 c3 49 83 c4 08", H::empty()),
            ("call 1f; nop; 1: pop rax", "e8 01 00 00 00 90 58", H::MAY_DROP_RETURN_ADDRESS),
            ("call 1f; int3; 1: nop", "e8 01 00 00 00 cc 90", H::MAY_DROP_RETURN_ADDRESS),
            ("call 1f; ret; 1: add rsp, -128", "e8 01 00 00 00 c3 48 83 c4 80", H::empty()),
        ] {
            assert_eq!(hints(X86Bits64, hex), expected, "{text}");
        }
    }

    #[test]
    fn a64_idioms_are_told_from_what_compilers_make() {
        for (text, hex, expected) in [
            ("ldr x2, [x0, 432]; mov sp, x2", "f940d802 9100005f", H::LOADS_STACK_POINTER),
            (
                "ldr x4, [x0, 104]; eor x5, x4, x3; mov sp, x5",
                "f9403404 ca030085 910000bf",
                H::LOADS_STACK_POINTER,
            ),
            ("mov x4, sp; mov sp, x0", "910003e4 9100001f", H::LOADS_STACK_POINTER),
            ("adrp x0; ldr x1, [x0, 16]; mov sp, x1", "90000000 f9400801 9100003f", H::LOADS_STACK_POINTER),
            ("add sp, sp, x4; ret", "8b2463ff d65f03c0", H::LOADS_STACK_POINTER),
            ("add sp, sp, x12; ret", "8b2c63ff d65f03c0", H::empty()),
            (
                "adrp x0; ldr x1, [x0, 16]; sub x1, x29, x1; mov sp, x1",
                "90000000 f9400801 cb0103a1 9100003f",
                H::empty(),
            ),
            ("mov x29, sp; mov sp, x19", "910003fd 9100027f", H::empty()),
            ("ldr x0, [x29, 16]; mov sp, x0", "f9400ba0 9100001f", H::empty()),
            (
                "mov x4, sp; eor x5, x4, x3; str x5, [x0, 104]",
                "910003e4 ca030085 f9003405",
                H::SAVES_STACK_POINTER,
            ),
            ("br x30", "d61f03c0", H::MAY_LEAVE_FRAME | H::MAY_RETURN),
            ("adrp x16; ldr x17, [x16]; br x17", "90000010 f9400211 d61f0220", H::empty()),
            ("adr x1; add x0, x1, w0, sxtb 2; br x0", "10000061 8b208820 d61f0000", H::empty()),
            ("bl 1f; 1: nop", "94000001 d503201f", H::DROPS_RETURN_ADDRESS),
            ("bl 1f; .word 0; 1: mov x0, x30", "94000002 00000000 aa1e03e0", H::MAY_DROP_RETURN_ADDRESS),
        ] {
            assert_eq!(hints(A64, hex), expected, "{text}");
        }
    }
}
