//! T32 instructions, classified by the encodings of the Arm ARMs for the A and M profiles.
//!
//! An earlier IT instruction can give any branch a condition. Only the trace tells of that.

use super::Instruction;
use super::arm::{Kind, field, signed};

/// The PC reads as this far after the instruction's address.
const AHEAD: i32 = 4;

pub(super) fn decode(bytes: &[u8]) -> Option<Instruction> {
    let half = |at| Some(u32::from(u16::from_le_bytes(*bytes.get(at..)?.first_chunk()?)));
    let first = half(0)?;
    Some(if first < 0xe800 { narrow(first).instruction(2) } else { wide(first, half(2)?).instruction(4) })
}

fn narrow(half: u32) -> Kind {
    match half {
        // BX LR; MOV PC, LR; POP with the PC
        0x4770 | 0x4774 | 0x46f7 | 0xbd00..=0xbdff => Kind::Return,
        0x4700..=0x477f => Kind::IndirectJump,
        0x4780..=0x47ff => Kind::IndirectCall,
        // ADD and MOV to the PC
        0x4400..=0x44ff | 0x4600..=0x46ff if half & 0x87 == 0x87 => Kind::IndirectJump,
        // CBZ and CBNZ
        0xb100..=0xbbff if half & 0x0500 == 0x0100 => {
            Kind::Conditional((field(half, 9, 1) << 6 | field(half, 3, 5) << 1).cast_signed() + AHEAD)
        }
        0xd000..=0xddff => Kind::Conditional(signed(half, 8) * 2 + AHEAD),
        0xdf00..=0xdfff => Kind::SupervisorCall,
        0xe000..=0xe7ff => Kind::Jump(signed(half, 11) * 2 + AHEAD),
        _ => Kind::Other,
    }
}

fn wide(first: u32, second: u32) -> Kind {
    match first {
        0xf000..=0xf7ff if second & 0x8000 != 0 => branch_or_control(first, second),
        // TBB and TBH
        0xe8d0..=0xe8df if second & 0xffe0 == 0xf000 => Kind::IndirectJump,
        // RFE
        _ if matches!(first & 0xffd0, 0xe810 | 0xe990) => Kind::ExceptionReturn,
        // LDM with the PC
        _ if matches!(first & 0xffd0, 0xe890 | 0xe910) && second & 0x8000 != 0 => Kind::Return,
        // LDR to the PC: first the one that pops it
        0xf85d if second & 0xff00 == 0xfb00 => Kind::Return,
        0xf850..=0xf85f | 0xf8d0..=0xf8df if second >> 12 == 15 => Kind::IndirectJump,
        _ => Kind::Other,
    }
}

fn branch_or_control(first: u32, second: u32) -> Kind {
    let (sign, j1, j2) = (field(first, 10, 1), field(second, 13, 1), field(second, 11, 1));
    let low = field(second, 0, 11);
    let far = sign << 23 | (j1 ^ sign ^ 1) << 22 | (j2 ^ sign ^ 1) << 21 | field(first, 0, 10) << 11 | low;
    let near = sign << 19 | j2 << 18 | j1 << 17 | field(first, 0, 6) << 11 | low;
    match second & 0x5000 {
        0x5000 => Kind::Call(signed(far, 24) * 2 + AHEAD),
        0x1000 => Kind::Jump(signed(far, 24) * 2 + AHEAD),
        0x4000 if second & 1 == 0 => Kind::ExchangingCall,
        0x4000 => low_overhead_loop(first, second),
        _ if field(first, 7, 3) != 7 => Kind::Conditional(signed(near, 20) * 2 + AHEAD),
        _ => match first & 0xfff0 {
            // BXJ
            0xf3c0 => Kind::IndirectJump,
            // SUBS PC, LR and ERET
            0xf3d0 => Kind::ExceptionReturn,
            0xf7e0 | 0xf7f0 if j1 == 0 => Kind::HigherCall,
            _ => Kind::Other,
        },
    }
}

/// Armv8.1-M: LE and LETP go back, WLS and WLSTP go forward.
fn low_overhead_loop(first: u32, second: u32) -> Kind {
    let distance = (field(second, 1, 10) << 2 | field(second, 11, 1) << 1).cast_signed();
    match first {
        _ if second & 0x2000 != 0 => Kind::Other,
        0xf00f | 0xf01f | 0xf02f => Kind::Conditional(AHEAD - distance),
        0xf000..=0xf04f => Kind::Conditional(AHEAD + distance),
        _ => Kind::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn halfwords_from_an_assembler_are_classified() {
        let cases: [(&str, &[u16], Kind); 25] = [
            ("b .", &[0xe7fe], Kind::Jump(0)),
            ("bne .-4", &[0xd1fc], Kind::Conditional(-4)),
            ("cbnz r0, .+72", &[0xbb10], Kind::Conditional(72)),
            ("bx lr", &[0x4770], Kind::Return),
            ("pop {r4, pc}", &[0xbd10], Kind::Return),
            ("bx r3", &[0x4718], Kind::IndirectJump),
            ("mov pc, r2", &[0x4697], Kind::IndirectJump),
            ("blx r3", &[0x4798], Kind::IndirectCall),
            ("svc #0", &[0xdf00], Kind::SupervisorCall),
            ("udf #0", &[0xde00], Kind::Other),
            ("push {r4, lr}", &[0xb510], Kind::Other),
            ("bl .", &[0xf7ff, 0xfffe], Kind::Call(0)),
            ("b.w .+0x1004", &[0xf001, 0xb800], Kind::Jump(0x1004)),
            ("beq.w .-0x100", &[0xf43f, 0xaf7e], Kind::Conditional(-0x100)),
            ("blx .+4", &[0xf000, 0xe800], Kind::ExchangingCall),
            ("pop.w {r4, r8, pc}", &[0xe8bd, 0x8110], Kind::Return),
            ("ldr pc, [sp], #4", &[0xf85d, 0xfb04], Kind::Return),
            ("ldr.w pc, [r0, #4]", &[0xf8d0, 0xf004], Kind::IndirectJump),
            ("tbb [pc, r0]", &[0xe8df, 0xf000], Kind::IndirectJump),
            ("subs pc, lr, #4", &[0xf3de, 0x8f04], Kind::ExceptionReturn),
            ("smc #0", &[0xf7f0, 0x8000], Kind::HigherCall),
            ("dmb sy", &[0xf3bf, 0x8f5f], Kind::Other),
            ("le lr, .-4", &[0xf00f, 0xc005], Kind::Conditional(-4)),
            ("wls lr, r2, .+10", &[0xf042, 0xc803], Kind::Conditional(10)),
            ("dls lr, r2", &[0xf042, 0xe001], Kind::Other),
        ];
        for (text, halves, kind) in cases {
            let bytes: Vec<u8> = halves.iter().flat_map(|half| half.to_le_bytes()).collect();
            assert_eq!(decode(&bytes), Some(kind.instruction(bytes.len() as u8)), "{text}");
        }
    }

    #[test]
    fn half_of_a_wide_instruction_is_none() {
        assert_eq!(decode(&[0xff, 0xf7, 0xfe]), None);
    }
}
