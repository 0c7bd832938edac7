//! A64 instructions, classified by the "branches, exception generating and system" encodings of the Arm ARM.

use super::Instruction;
use super::arm::{Kind, field, signed};

/// `add sp, sp, x4`, with which GCC's unwinder drops frames before it "returns" to a landing pad.
pub(crate) const UNWINDER_RETURN: u32 = 0x8b24_63ff;

pub(super) fn decode(bytes: &[u8]) -> Option<Instruction> {
    let word = u32::from_le_bytes(*bytes.first_chunk()?);
    let copies_stack_pointer = word == UNWINDER_RETURN
        || (word >> 10 == 0x9100_0000 >> 10 && [0, 5].iter().any(|&low| field(word, low, 5) == 31));
    Some(Instruction { copies_stack_pointer, ..classify(word).instruction(4) })
}

fn classify(word: u32) -> Kind {
    let offset = |low, bits| signed(field(word, low, bits), bits) * 4;
    match word >> 24 {
        0x14..=0x17 => Kind::Jump(offset(0, 26)),
        0x94..=0x97 => Kind::Call(offset(0, 26)),
        // B.cond and BC.cond; CBZ and CBNZ
        0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => Kind::Conditional(offset(5, 19)),
        // TBZ and TBNZ
        0x36 | 0x37 | 0xb6 | 0xb7 => Kind::Conditional(offset(5, 14)),
        // CB<cc>, CBB<cc> and CBH<cc>
        0x74 | 0x75 | 0xf4 | 0xf5 => Kind::Conditional(offset(5, 9)),
        // RETAASPPC and RETABSPPC
        0x55 if word & 0x00c0_001f == 0x1f => Kind::Return,
        0xd4 => match word & 0x00e0_001f {
            1 => Kind::SupervisorCall,
            2 | 3 => Kind::HigherCall,
            _ => Kind::Other,
        },
        // Branches to a register, with or without pointer authentication
        0xd6 | 0xd7 if field(word, 16, 5) == 31 => match field(word, 21, 4) {
            0 | 8 => Kind::IndirectJump,
            1 | 9 => Kind::IndirectCall,
            2 => Kind::Return,
            4 | 7 => Kind::ExceptionReturn,
            _ => Kind::Other,
        },
        _ => Kind::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_from_an_assembler_are_classified() {
        let cases = [
            ("b .-8", 0x17ff_fffe, Kind::Jump(-8)),
            ("bl .+0x1000", 0x9400_0400, Kind::Call(0x1000)),
            ("b.ne .-4", 0x54ff_ffe1, Kind::Conditional(-4)),
            ("cbz x3, .+16", 0xb400_0083, Kind::Conditional(16)),
            ("tbnz w1, #5, .-32", 0x372f_ff01, Kind::Conditional(-32)),
            ("br x17", 0xd61f_0220, Kind::IndirectJump),
            ("braa x1, x2", 0xd71f_0822, Kind::IndirectJump),
            ("blr x8", 0xd63f_0100, Kind::IndirectCall),
            ("blraaz x8", 0xd63f_091f, Kind::IndirectCall),
            ("ret", 0xd65f_03c0, Kind::Return),
            ("retab", 0xd65f_0fff, Kind::Return),
            ("eret", 0xd69f_03e0, Kind::ExceptionReturn),
            ("svc #0", 0xd400_0001, Kind::SupervisorCall),
            ("hvc #1", 0xd400_0022, Kind::HigherCall),
            ("brk #0", 0xd420_0000, Kind::Other),
            ("isb", 0xd503_3fdf, Kind::Other),
        ];
        for (text, word, kind) in cases {
            assert_eq!(classify(word), kind, "{text}");
        }
    }

    #[test]
    fn the_displacement_counts_from_the_end_and_a_cut_word_is_none() {
        assert_eq!(decode(&0x1400_0000_u32.to_le_bytes()).map(|jump| jump.displacement), Some(-4));
        assert_eq!(decode(&[0, 0, 0]), None);
    }
}
