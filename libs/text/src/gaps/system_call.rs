//! Names a system call of 64-bit Linux from the code before it, as a trace has no registers.

use iced_x86::{Decoder, Mnemonic, OpKind, Register};
use rperf::flow::{Address, InstructionSet, MapId, Transfer};
use rperf::{Format, Recording};

fn is_arm(recording: &Recording) -> bool {
    recording.trace().is_some_and(|trace| trace.format() == Format::CoreSight)
}

pub fn name(recording: &Recording, number: u64) -> Option<&'static str> {
    let number = usize::try_from(number).ok()?;
    match is_arm(recording) {
        true => syscalls::aarch64::Sysno::new(number).map(|call| call.name()),
        false => syscalls::x86_64::Sysno::new(number).map(|call| call.name()),
    }
}

/// The call that the instruction at `address` makes, if only one constant can reach it.
pub fn at(recording: &Recording, map: MapId, address: Address) -> Option<&'static str> {
    let machine = recording.machine();
    let symbol = || machine.symbol(map, address).map(|symbol| symbol.start..symbol.end);
    let function = machine.unwind_range(map, address).or_else(symbol)?;
    let code = recording.code(map, function.start);
    let code = &code[..code.len().min(function.end.since(function.start) as usize)];
    let set = if is_arm(recording) { InstructionSet::A64 } else { InstructionSet::X86Bits64 };
    name(recording, number(set, code, address.since(function.start) as usize)?)
}

/// What an instruction does to the register that holds the call's number.
enum Effect {
    Sets(u64),
    Keeps,
    Unknown,
}

/// For the instruction at `offset` in a function.
fn number(set: InstructionSet, function: &[u8], offset: usize) -> Option<u64> {
    /// Its entry in the unwind tables starts a byte early, as unwinders look before a return address.
    const SIGNAL_RETURN: &[u8] = b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05";
    let start = usize::from(function.get(1..).is_some_and(|rest| rest.starts_with(SIGNAL_RETURN)));
    let (mut constant, mut targets, mut at, mut found) = (None, Vec::new(), start, None);
    for instruction in set.instructions(&function[start..]) {
        let bytes = &function[at..][..instruction.length.into()];
        if at == offset && matches!(bytes, [0x0f, 0x05] | [0x01, 0, 0, 0xd4]) {
            found = constant;
        }
        at += bytes.len();
        if matches!(instruction.transfer, Transfer::Conditional | Transfer::Jump) {
            targets.push(at.wrapping_add_signed(instruction.displacement as isize));
        }
        constant = match instruction.transfer {
            Transfer::Conditional => constant,
            Transfer::None => match if set == InstructionSet::A64 { on_x8(bytes) } else { on_rax(bytes) } {
                Effect::Sets(number) => Some((at, number)),
                Effect::Keeps => constant,
                Effect::Unknown => None,
            },
            _ => None,
        };
    }
    // A jump to after the constant may bring another.
    found.filter(|&(after, _)| !targets.iter().any(|target| (after..=offset).contains(target))).map(|it| it.1)
}

fn on_rax(bytes: &[u8]) -> Effect {
    use Mnemonic::{Add, And, Cmp, Lea, Mov, Movsx, Movsxd, Movzx, Nop, Or, Sub, Test, Xor};
    let it = Decoder::new(64, bytes, 0).decode();
    let (to, is_whole) = (it.op0_register(), matches!(it.op0_register(), Register::EAX | Register::RAX));
    let is_constant = matches!(it.op1_kind(), OpKind::Immediate32 | OpKind::Immediate32to64);
    match it.mnemonic() {
        Mov if is_whole && is_constant => Effect::Sets(it.immediate(1)),
        Xor if is_whole && it.op1_register() == to => Effect::Sets(0),
        Cmp | Test | Nop => Effect::Keeps,
        _ if is_whole || matches!(to, Register::AX | Register::AL | Register::AH) => Effect::Unknown,
        Mov | Movsx | Movsxd | Movzx | Lea | Xor | Add | Sub | And | Or => Effect::Keeps,
        _ => Effect::Unknown,
    }
}

fn on_x8(bytes: &[u8]) -> Effect {
    const MOVZ: u32 = 0x5280_0000;
    let word = bytes.try_into().map_or(0, u32::from_le_bytes);
    // A load or a store may also write its second register, its base or its status.
    let written: &[u32] = if word & 0x0a00_0000 == 0x0800_0000 { &[0, 5, 10, 16] } else { &[0] };
    match word & 0x7fe0_001f == MOVZ | 8 {
        true => Effect::Sets((word >> 5 & 0xffff).into()),
        false if written.iter().any(|shift| word >> shift & 31 == 8) => Effect::Unknown,
        false => Effect::Keeps,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bytes are those that GNU as gives.
    #[test]
    fn only_a_constant_that_must_reach_the_call_names_it() {
        let x86 = |code: &[u8]| {
            number(InstructionSet::X86Bits64, code, code.windows(2).position(|it| it == b"\x0f\x05")?)
        };
        // mov $202, %eax; mov %rbx, %rdi; syscall
        assert_eq!(x86(b"\xb8\xca\0\0\0\x48\x89\xdf\x0f\x05"), Some(202));
        // The end of a nop; mov $15, %rax; syscall
        assert_eq!(x86(b"\0\x48\xc7\xc0\x0f\0\0\0\x0f\x05"), Some(15));
        // xor %eax, %eax; syscall
        assert_eq!(x86(b"\x31\xc0\x0f\x05"), Some(0));
        // mov $1, %eax; mov %edi, %eax; syscall
        assert_eq!(x86(b"\xb8\x01\0\0\0\x89\xf8\x0f\x05"), None);
        // mov $1, %eax; 1: syscall; jmp 1b
        assert_eq!(x86(b"\xb8\x01\0\0\0\x0f\x05\xeb\xfc"), None);
        let arm =
            |words: [u32; 3]| number(InstructionSet::A64, words.map(u32::to_le_bytes).as_flattened(), 8);
        // mov x8, #64; mov x0, x19 or mov w8, w0; svc #0
        assert_eq!(arm([0xd280_0808, 0xaa13_03e0, 0xd400_0001]), Some(64));
        assert_eq!(arm([0xd280_0808, 0x2a00_03e8, 0xd400_0001]), None);
    }
}
