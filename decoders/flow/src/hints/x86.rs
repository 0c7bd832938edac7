//! Stack hints in x86 code.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

use super::StackHints;
use super::registers::{Origin, Registers};

const STACK_POINTER: usize = 4;
const FRAME_POINTER: usize = 5;

/// The number of a register that can hold an address.
fn number(register: Register) -> Option<usize> {
    let index = |first: Register| (register as usize).checked_sub(first as usize).filter(|&index| index < 16);
    index(Register::RAX).or(index(Register::EAX))
}

fn base(registers: &Registers, instruction: &Instruction) -> Origin {
    number(instruction.memory_base()).map_or(Origin::Fixed, |base| registers.get(base))
}

fn operand(registers: &Registers, instruction: &Instruction, index: u32) -> Origin {
    match instruction.op_kind(index) {
        OpKind::Register => {
            number(instruction.op_register(index)).map_or(Origin::Unknown, |from| registers.get(from))
        }
        OpKind::Memory => base(registers, instruction).read(instruction.memory_index() != Register::None),
        _ => Origin::Fixed,
    }
}

pub(super) fn of_run(bits: u32, code: &[u8], count: usize) -> StackHints {
    let mut registers = Registers::new(STACK_POINTER, FRAME_POINTER);
    for instruction in Decoder::new(bits, code, DecoderOptions::NO_INVALID_CHECK).into_iter().take(count) {
        let [first, second] = [0, 1].map(|index| operand(&registers, &instruction, index));
        let address = base(&registers, &instruction);
        let origin = match instruction.mnemonic() {
            Mnemonic::Jmp => {
                registers.jump(first);
                continue;
            }
            Mnemonic::Mov if instruction.op0_kind() == OpKind::Memory => {
                registers.store(second, address);
                continue;
            }
            Mnemonic::Xchg
                if [instruction.op0_register(), instruction.op1_register()]
                    .map(number)
                    .contains(&Some(STACK_POINTER)) =>
            {
                registers.hints |= StackHints::LOADS_STACK_POINTER;
                continue;
            }
            Mnemonic::Mov | Mnemonic::Movsxd | Mnemonic::Movsx | Mnemonic::Movzx => second,
            // Just above the return address lies the stack pointer of the caller.
            Mnemonic::Lea if instruction.memory_displacement64() == u64::from(bits / 8) => address,
            Mnemonic::Lea => address.moved(),
            Mnemonic::Pop => Origin::Spilled,
            Mnemonic::Add if second == Origin::Fixed && first.moved() != Origin::Frame => Origin::Fixed,
            Mnemonic::Add | Mnemonic::Sub | Mnemonic::And => first.moved(),
            _ => continue,
        };
        number(instruction.op0_register()).inspect(|&to| registers.set(to, origin));
    }
    registers.hints
}

/// `skipped` is the code after the call, if the `target` lies just beyond.
pub(super) fn of_call(target: &[u8], skipped: &[u8], has_rex: bool) -> StackHints {
    let (rex, target) = match target {
        [rex @ 0x40..=0x4f, rest @ ..] if has_rex => (*rex, rest),
        _ => (0, target),
    };
    // With any other prefix, the same bytes mean r12.
    let is_plain = rex == if has_rex { 0x48 } else { 0 };
    match (target, skipped) {
        // mov [rsp], REGISTER
        ([0x89, operands, 0x24, ..], _) if operands & 0xc7 == 0x04 && (is_plain || rex == 0x4c) => {
            StackHints::RETPOLINE
        }
        // lea rsp, [rsp + N] and add rsp, N
        ([0x8d, 0x64, 0x24, 1..0x80, ..] | [0x83, 0xc4, 1..0x80, ..], _) if is_plain => {
            StackHints::DROPS_RETURN_ADDRESS
        }
        // pop; or a call over int3 or pause, which catch the CPU's guess at a return
        ([0x58..=0x5f, ..], _) | (_, [0xcc, ..] | [0xf3, 0x90, ..]) => StackHints::MAY_DROP_RETURN_ADDRESS,
        _ => StackHints::empty(),
    }
}
