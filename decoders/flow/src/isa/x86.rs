//! x86 instructions, classified as the Intel SDM's table of change-of-flow instructions does.

use iced_x86::{Code, Decoder, DecoderOptions, Mnemonic, OpKind, Register};

use super::{Instruction, Transfer};
use crate::BranchFlags;

pub(super) fn instructions(bits: u32, bytes: &[u8]) -> impl Iterator<Item = Instruction> {
    // The CPU ran these bytes, so only their length matters, not whether each reserved bit is right.
    let mut decoder = Decoder::new(bits, bytes, DecoderOptions::NO_INVALID_CHECK);
    let mut decoded = iced_x86::Instruction::default();
    std::iter::from_fn(move || {
        let start = decoder.position();
        decoder.decode_out(&mut decoded);
        if !decoded.is_invalid() {
            return Some(classify(&decoded));
        }
        let (stand_in, length) = super::apx::stand_in(&bytes[start..]).filter(|_| bits == 64)?;
        decoder.set_position(start + usize::from(length)).ok()?;
        Some(Instruction { length, ..classify(&stand_in) })
    })
}

fn classify(decoded: &iced_x86::Instruction) -> Instruction {
    let distance = decoded.near_branch_target().wrapping_sub(decoded.next_ip());
    let displacement = match decoded.op0_kind() {
        OpKind::NearBranch16 => Some(i32::from(distance as i16)),
        OpKind::NearBranch32 | OpKind::NearBranch64 => Some(distance as i32),
        _ => None,
    };
    let is_stack_pointer = |register| matches!(register, Register::RSP | Register::ESP);
    let code = decoded.code();
    let (call, ret) = (BranchFlags::CALL, BranchFlags::RETURN);
    let branch = match (decoded.mnemonic(), displacement) {
        (Mnemonic::Call, Some(0)) => Some((Transfer::Jump, call)),
        (Mnemonic::Call, Some(_)) => Some((Transfer::Call, call)),
        (Mnemonic::Call, None) if matches!(code, Code::Call_rm16 | Code::Call_rm32 | Code::Call_rm64) => {
            Some((Transfer::IndirectCall, call))
        }
        (Mnemonic::Call, None) => Some((Transfer::Far, call)),
        (Mnemonic::Jmp, Some(_)) => Some((Transfer::Jump, BranchFlags::empty())),
        (Mnemonic::Jmp, None) if matches!(code, Code::Jmp_rm16 | Code::Jmp_rm32 | Code::Jmp_rm64) => {
            Some((Transfer::IndirectJump, BranchFlags::empty()))
        }
        (Mnemonic::Jmp, None) => Some((Transfer::Far, BranchFlags::empty())),
        // Its operand is where an abort goes, and an abort is an event of its own.
        (Mnemonic::Xbegin, _) => None,
        (_, Some(_)) => Some((Transfer::Conditional, BranchFlags::CONDITIONAL)),
        (Mnemonic::Ret, _) => Some((Transfer::Return, ret)),
        (Mnemonic::Retf, _) => Some((Transfer::Far, ret)),
        (Mnemonic::Int | Mnemonic::Int3, _) => Some((Transfer::Far, call | BranchFlags::INTERRUPT)),
        (Mnemonic::Iret | Mnemonic::Iretd | Mnemonic::Iretq, _)
        | (Mnemonic::Erets | Mnemonic::Eretu | Mnemonic::Uiret, _) => {
            Some((Transfer::Far, ret | BranchFlags::INTERRUPT))
        }
        (Mnemonic::Syscall | Mnemonic::Sysenter, _) => Some((Transfer::Far, call | BranchFlags::SYSCALL)),
        (Mnemonic::Sysret | Mnemonic::Sysretq | Mnemonic::Sysexit | Mnemonic::Sysexitq, _) => {
            Some((Transfer::Far, ret | BranchFlags::SYSCALL))
        }
        (Mnemonic::Vmlaunch | Mnemonic::Vmresume, _) => Some((Transfer::Far, call | BranchFlags::VM_ENTRY)),
        _ => None,
    };
    Instruction {
        length: decoded.len() as u8,
        transfer: branch.map_or(Transfer::None, |(transfer, _)| transfer),
        flags: branch.map_or(BranchFlags::empty(), |(_, flags)| flags | BranchFlags::BRANCH),
        displacement: displacement.unwrap_or(0),
        copies_stack_pointer: match decoded.mnemonic() {
            Mnemonic::Mov | Mnemonic::Xchg => {
                is_stack_pointer(decoded.op0_register()) || is_stack_pointer(decoded.op1_register())
            }
            Mnemonic::Lea => is_stack_pointer(decoded.memory_base()) && decoded.memory_displacement64() <= 8,
            _ => false,
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first(bits: u32, bytes: &[u8]) -> Option<(u8, Transfer, i32)> {
        instructions(bits, bytes).next().map(|found| (found.length, found.transfer, found.displacement))
    }

    #[test]
    fn branches_are_classified_by_their_sdm_encodings() {
        let cases: [(&[u8], Transfer, i32); 14] = [
            (&[0x74, 0xfe], Transfer::Conditional, -2),
            (&[0xe2, 0x05], Transfer::Conditional, 5),
            (&[0xe3, 0x05], Transfer::Conditional, 5),
            (&[0xe9, 0, 0, 0, 0x80], Transfer::Jump, i32::MIN),
            (&[0xe8, 1, 0, 0, 0], Transfer::Call, 1),
            (&[0xe8, 0, 0, 0, 0], Transfer::Jump, 0),
            (&[0x3e, 0xff, 0xe0], Transfer::IndirectJump, 0),
            (&[0xff, 0xd0], Transfer::IndirectCall, 0),
            (&[0xff, 0x18], Transfer::Far, 0),
            (&[0xf3, 0xc3], Transfer::Return, 0),
            (&[0xcb], Transfer::Far, 0),
            (&[0x0f, 0x05], Transfer::Far, 0),
            (&[0x48, 0xcf], Transfer::Far, 0),
            (&[0x0f, 0x0b], Transfer::None, 0),
        ];
        for (bytes, transfer, displacement) in cases {
            assert_eq!(first(64, bytes), Some((bytes.len() as u8, transfer, displacement)), "{bytes:02x?}");
        }
    }

    #[test]
    fn xbegin_falls_through() {
        assert_eq!(first(64, &[0xc7, 0xf8, 4, 0, 0, 0]).map(|found| found.1), Some(Transfer::None));
    }

    #[test]
    fn the_mode_decides_the_length() {
        let jump = [0xe9, 0xfd, 0xff, 0xff, 0xff];
        assert_eq!(first(16, &jump), Some((3, Transfer::Jump, -3)));
        assert_eq!(first(32, &jump), Some((5, Transfer::Jump, -3)));
    }

    #[test]
    fn a_cut_instruction_is_none() {
        assert_eq!(first(64, &[0xe8, 0, 0]), None);
    }
}
