//! Instructions of Intel APX, which iced-x86 does not know. Each is read as a legacy instruction of the same shape.

use iced_x86::{Decoder, DecoderOptions};

const REX2: u8 = 0xd5;
const EVEX: u8 = 0x62;
const LONGEST: usize = 15;

/// A legacy instruction with the same effect on the flow as the APX instruction that `bytes` start with, and the
/// length of that.
pub(super) fn stand_in(bytes: &[u8]) -> Option<(iced_x86::Instruction, u8)> {
    let bytes = &bytes[..bytes.len().min(LONGEST)];
    let is_prefix = |byte: &u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3);
    let (prefixes, rest) = bytes.split_at(bytes.iter().position(|byte| !is_prefix(byte))?);
    let (head, operands): (&[u8], _) = match *rest {
        // JMPABS writes a TIP, as `jmp rax` does.
        [REX2, 0..0x80, 0xa1, _, _, _, _, _, _, _, _, ..] => {
            return Some((decode(&[0xff, 0xe0])?, prefixes.len() as u8 + 11));
        }
        [REX2, bits @ 0..0x80, ref tail @ ..] => (&[0x40 | bits & 0xf], tail),
        [REX2, bits, ref tail @ ..] => (&[0x40 | bits & 0xf, 0x0f], tail),
        [EVEX, first, second, _, opcode, ref tail @ ..] => {
            let size = if second & 0x83 == 1 && first & 7 == 4 { 0x66 } else { 0x48 };
            (&[size, opcode_with_same_immediate(first & 7, opcode)?], tail)
        }
        _ => return None,
    };
    let decoded = decode(&[prefixes, head, operands].concat())?;
    let operand_bytes = decoded.len().checked_sub(prefixes.len() + head.len())?;
    Some((decoded, (bytes.len() - operands.len() + operand_bytes) as u8))
}

/// Every EVEX instruction has a ModRM byte and none branches, so only the immediate sets them apart.
fn opcode_with_same_immediate(map: u8, opcode: u8) -> Option<u8> {
    Some(match (map, opcode) {
        (0, _) => return None,
        (4, 0x69 | 0x6b | 0x80 | 0x81 | 0x83 | 0xc0 | 0xc1 | 0xf6 | 0xf7) => opcode,
        (1, 0x70..=0x73 | 0xc2 | 0xc4..=0xc6) | (3, _) | (4, 0x24 | 0x2c) => 0x80,
        (7, _) => 0x81,
        _ => 0x01,
    })
}

fn decode(bytes: &[u8]) -> Option<iced_x86::Instruction> {
    Some(Decoder::new(64, bytes, DecoderOptions::NO_INVALID_CHECK).decode())
        .filter(|found| !found.is_invalid())
}

#[cfg(test)]
mod tests {
    use crate::isa::{Transfer, x86};

    #[test]
    fn lengths_and_transfers_are_those_of_the_apx_specification() {
        let cases: [(&[u8], _); 4] = [
            (&[0xd5, 0x00, 0xa1, 0x0d, 0x10, 0, 0, 0, 0, 0, 0], Transfer::IndirectJump),
            (&[0xd5, 0x10, 0xff, 0xd0], Transfer::IndirectCall),
            (&[0xd5, 0x18, 0x01, 0xc0], Transfer::None),
            (&[0x62, 0xf4, 0x7c, 0x18, 0x83, 0xc0, 0x01], Transfer::None),
        ];
        for (bytes, transfer) in cases {
            let code = [bytes, &[0xc3]].concat();
            let found: Vec<_> =
                x86::instructions(64, &code).map(|each| (each.length, each.transfer)).collect();
            assert_eq!(found, [(bytes.len() as u8, transfer), (1, Transfer::Return)], "{bytes:x?}");
        }
    }
}
