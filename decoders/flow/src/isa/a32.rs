//! A32 instructions, classified by the Arm ARM's encodings. Any instruction that writes the PC is a branch.

use super::Instruction;
use super::arm::{Kind, field, signed};

const SP: u32 = 13;
const LR: u32 = 14;
const PC: u32 = 15;
const ALWAYS: u32 = 14;

pub(super) fn decode(bytes: &[u8]) -> Option<Instruction> {
    Some(classify(u32::from_le_bytes(*bytes.first_chunk()?)).instruction(4))
}

fn classify(word: u32) -> Kind {
    let bit = |index| field(word, index, 1) == 1;
    let (condition, group) = (word >> 28, field(word, 25, 3));
    // The PC reads as two instructions ahead.
    let offset = signed(word, 24) * 4 + 8;
    let writes_pc = field(word, 12, 4) == PC;
    match group {
        5 if condition > ALWAYS => Kind::ExchangingCall,
        // RFE
        4 if condition > ALWAYS && bit(20) && !bit(22) => Kind::ExceptionReturn,
        _ if condition > ALWAYS => Kind::Other,
        0 | 1 if word & 0x0190_0000 == 0x0100_0000 => miscellaneous(word),
        0 | 1 if writes_pc => data_processing(word),
        // LDR. The second group with bit 4 set holds the media instructions.
        2 | 3 if writes_pc && bit(20) && !bit(22) && !(group == 3 && bit(4)) => {
            if field(word, 16, 4) == SP && !bit(24) { Kind::Return } else { Kind::IndirectJump }
        }
        // LDM
        4 if bit(20) && bit(15) && bit(22) => Kind::ExceptionReturn,
        4 if bit(20) && bit(15) => Kind::Return,
        5 if bit(24) => Kind::Call(offset),
        5 if condition == ALWAYS => Kind::Jump(offset),
        5 => Kind::Conditional(offset),
        7 if bit(24) => Kind::SupervisorCall,
        _ => Kind::Other,
    }
}

fn miscellaneous(word: u32) -> Kind {
    match word & 0x0ff0_00f0 {
        0x0120_0010 if word & 15 == LR => Kind::Return,
        // BX and BXJ
        0x0120_0010 | 0x0120_0020 => Kind::IndirectJump,
        0x0120_0030 => Kind::IndirectCall,
        0x0160_0060 => Kind::ExceptionReturn,
        0x0140_0070 | 0x0160_0070 => Kind::HigherCall,
        _ => Kind::Other,
    }
}

fn data_processing(word: u32) -> Kind {
    let is_comparison = field(word, 23, 2) == 2;
    let is_multiply_or_load = word & 0x0200_0090 == 0x90;
    if is_comparison || is_multiply_or_load {
        Kind::Other
    } else if field(word, 20, 1) == 1 {
        Kind::ExceptionReturn
    } else if word & 0x0fff_ffff == 0x01a0_f000 | LR {
        Kind::Return
    } else {
        Kind::IndirectJump
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_from_an_assembler_are_classified() {
        let cases = [
            ("b .", 0xeaff_fffe, Kind::Jump(0)),
            ("bne .+16", 0x1a00_0002, Kind::Conditional(16)),
            ("bleq .-8", 0x0bff_fffc, Kind::Call(-8)),
            ("blx .+8", 0xfa00_0000, Kind::ExchangingCall),
            ("blx r3", 0xe12f_ff33, Kind::IndirectCall),
            ("bx r3", 0xe12f_ff13, Kind::IndirectJump),
            ("bxeq lr", 0x012f_ff1e, Kind::Return),
            ("mov pc, lr", 0xe1a0_f00e, Kind::Return),
            ("pop {r4, pc}", 0xe8bd_8010, Kind::Return),
            ("ldr pc, [sp], #4", 0xe49d_f004, Kind::Return),
            ("ldr pc, [ip, #8]!", 0xe5bc_f008, Kind::IndirectJump),
            ("addls pc, pc, r0, lsl #2", 0x908f_f100, Kind::IndirectJump),
            ("subs pc, lr, #4", 0xe25e_f004, Kind::ExceptionReturn),
            ("rfeia sp!", 0xf8bd_0a00, Kind::ExceptionReturn),
            ("eret", 0xe160_006e, Kind::ExceptionReturn),
            ("svc #0", 0xef00_0000, Kind::SupervisorCall),
            ("smc #0", 0xe160_0070, Kind::HigherCall),
            ("nop", 0xe320_f000, Kind::Other),
            ("msr cpsr_c, r0", 0xe121_f000, Kind::Other),
            ("sdiv r0, r1, r2", 0xe710_f211, Kind::Other),
            ("ldrex r0, [r1]", 0xe191_0f9f, Kind::Other),
            ("pld [r0]", 0xf5d0_f000, Kind::Other),
        ];
        for (text, word, kind) in cases {
            assert_eq!(classify(word), kind, "{text}");
        }
    }
}
