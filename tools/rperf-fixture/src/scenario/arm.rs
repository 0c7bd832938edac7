//! Just enough of an A64, A32 and T32 assembler to spell control flow.

use rperf_flow::InstructionSet::{self, A32, A64, T32};

use super::code::{Field, Instruction};
use super::words::{Cause, Words};

pub const SETS: &[(&str, InstructionSet)] = &[("a64", A64), ("a32", A32), ("t32", T32)];

/// The field of a direct branch: its lowest bit and its width.
type Reach = Option<(u32, u32)>;

/// The encodings of the Arm Architecture Reference Manual. A register operand is always register 0.
const INSTRUCTIONS: &[(InstructionSet, &str, u32, Reach)] = &[
    (A64, "nop", 0xd503_201f, None),
    (A64, "b", 0x1400_0000, Some((0, 26))),
    (A64, "bl", 0x9400_0000, Some((0, 26))),
    (A64, "b.ne", 0x5400_0001, Some((5, 19))),
    (A64, "br", 0xd61f_0000, None),
    (A64, "blr", 0xd63f_0000, None),
    (A64, "ret", 0xd65f_03c0, None),
    (A64, "svc", 0xd400_0001, None),
    (A64, "eret", 0xd69f_03e0, None),
    (A32, "nop", 0xe320_f000, None),
    (A32, "b", 0xea00_0000, Some((0, 24))),
    (A32, "bx", 0xe12f_ff10, None),
    (T32, "nop", 0xbf00, None),
    (T32, "nop.w", 0x8000_f3af, None),
    (T32, "b", 0xe000, Some((0, 11))),
    (T32, "bx", 0x4700, None),
];

pub fn assemble<'text>(
    mnemonic: &str,
    words: &mut Words<'text>,
    set: InstructionSet,
) -> Result<Instruction<'text>, Cause> {
    let found = INSTRUCTIONS.iter().find(|known| (known.0, known.1) == (set, mnemonic));
    let &(_, _, bits, reach) = found.ok_or_else(|| format!("unknown {set:?} instruction {mnemonic:?}"))?;
    // In 32-bit code, the program counter reads as two instructions ahead.
    let (origin, scale) = match set {
        A32 => (8, 2),
        T32 => (4, 1),
        _ => (0, 2),
    };
    let field = reach.map(|(position, width)| Field { position, width, origin, scale });
    let target = field.map(|field| words.word("a target").map(|target| (target, field))).transpose()?;
    Ok(Instruction { bytes: bits.to_le_bytes()[..if bits > 0xffff { 4 } else { 2 }].to_vec(), target })
}
