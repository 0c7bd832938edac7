//! Stack hints in A64 code, by the encodings of the Arm ARM.

use super::StackHints;
use super::registers::{Origin, Registers};
use crate::isa::A64_UNWINDER_RETURN;

const FRAME_POINTER: usize = 29;
const LINK: usize = 30;
const STACK_POINTER: usize = 31;

pub(super) fn of_run(code: &[u8], count: usize) -> StackHints {
    let mut registers = Registers::new(STACK_POINTER, FRAME_POINTER);
    registers.set(LINK, Origin::Spilled);
    for word in code.as_chunks().0.iter().take(count).copied().map(u32::from_le_bytes) {
        let [d, n, pair, m] = [0, 5, 10, 16].map(|low| (word >> low & 31) as usize);
        // Except as a base and in an ADD of a constant, the last register is zero.
        let value = |number| if number == STACK_POINTER { Origin::Fixed } else { registers.get(number) };
        let (base, is_load) = (registers.get(n), word & 1 << 22 != 0);
        let (written, origin) = match word >> 24 {
            // ADD and SUB of a constant; MOV to or from SP
            0x91 | 0xd1 => {
                registers.set(d, if word >> 10 & 0xfff == 0 { base } else { base.moved() });
                continue;
            }
            // LDR and STR; LDP and STP
            0xf8 | 0xf9 if is_load => ([d, d], base.read(word & 0x0120_0c00 == 0x0020_0800)),
            0xa8 | 0xa9 if is_load => ([d, pair], base.read(false)),
            top @ (0xf8 | 0xf9 | 0xa8 | 0xa9) => {
                let stored = [value(d), value(if top < 0xf8 { pair } else { d })];
                stored.into_iter().for_each(|origin| registers.store(origin, base));
                continue;
            }
            // MOV between registers
            0xaa if n == STACK_POINTER => ([d, d], value(m)),
            // EOR, with which a C library hides pointers
            0xca => ([d, d], value(n)),
            _ if word == A64_UNWINDER_RETURN => {
                registers.hints |= StackHints::LOADS_STACK_POINTER;
                continue;
            }
            // ADD and SUB of a register
            0x8b | 0xcb if value(m) == Origin::Fixed && base.moved() != Origin::Frame => {
                ([d, d], Origin::Fixed)
            }
            0x8b | 0xcb => ([d, d], base.moved()),
            // ADR and ADRP
            top if top & 0x1f == 0x10 => ([d, d], Origin::Fixed),
            // BR, with or without pointer authentication
            0xd6 | 0xd7 if word >> 21 & 7 == 0 => {
                registers.jump(value(n));
                continue;
            }
            _ => continue,
        };
        written.into_iter().filter(|&to| to != STACK_POINTER).for_each(|to| registers.set(to, origin));
    }
    registers.hints
}

/// `skipped` is the code after the call, if the `target` lies just beyond.
pub(super) fn of_call(target: &[u8], skipped: &[u8]) -> StackHints {
    const MOVE_FROM_LINK: u32 = 0xaa1e_03e0;
    const ENDLESS_LOOP: u32 = 0x1400_0000;
    let word = |code: &[u8]| code.first_chunk().copied().map(u32::from_le_bytes);
    if word(target).is_some_and(|first| first & !31 == MOVE_FROM_LINK) || word(skipped) == Some(ENDLESS_LOOP)
    {
        return StackHints::MAY_DROP_RETURN_ADDRESS;
    }
    StackHints::empty()
}
