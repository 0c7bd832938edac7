//! The atoms of one packet, or those that are left of it, in a byte.

use crate::packet::atom_count;

/// From 0xc0 on, a packet's header. From [`RUN`] on, twice the number of atoms plus the last one, where all others
/// are E. Below that, the atoms under a leading one, the oldest lowest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Atoms(pub u8);

pub(super) const FIRST_HEADER: u8 = 0xc0;
const RUN: u8 = 0x40;
/// Only runs are longer.
const LONGEST_PATTERN: u32 = 5;

impl Atoms {
    pub(super) const NONE: Self = Self(1);

    /// Takes the oldest: `true` for E.
    pub(super) fn pop(&mut self) -> Option<bool> {
        let (bits, count) = self.unpack();
        let (rest, left) = (bits >> 1, count.checked_sub(1)?);
        self.0 = match left {
            0..=LONGEST_PATTERN => (1 << left | rest) as u8,
            _ => RUN + (2 * left + (rest >> (left - 1))) as u8,
        };
        Some(bits & 1 == 1)
    }

    /// The atoms, the oldest lowest, and their number.
    fn unpack(self) -> (u32, u32) {
        let code = u32::from(self.0);
        let run = |count: u32, last: u32| ((1 << (count - 1)) - 1) | last << (count - 1);
        match self.0 {
            0..RUN => (code ^ 1 << code.ilog2(), code.ilog2()),
            RUN..FIRST_HEADER => {
                let count = (code - u32::from(RUN)) / 2;
                (run(count, code & 1), count)
            }
            header => {
                let count = atom_count(header);
                let bits = match header {
                    0xd5..=0xd7 => [0b00000, 0b01010, 0b10101][usize::from(header - 0xd5)],
                    0xf5 => 0b11110,
                    0xdc..=0xdf => [0b1110, 0b0000, 0b1010, 0b0101][usize::from(header & 3)],
                    0xd8..=0xdb | 0xf6.. => code & ((1 << count) - 1),
                    _ => run(count, !code >> 5 & 1),
                };
                (bits, count)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_format_gives_the_atoms_of_the_specification() {
        let cases = [
            (0xf7, "E"),
            (0xd9, "EN"),
            (0xfc, "NNE"),
            (0xdc, "NEEE"),
            (0xf5, "NEEEE"),
            (0xd7, "ENENE"),
            (0xc0, "EEEE"),
            (0xe4, "EEEEEEEN"),
            (0xd4, "EEEEEEEEEEEEEEEEEEEEEEEE"),
        ];
        for (header, expected) in cases {
            let mut atoms = Atoms(header);
            let text: String =
                std::iter::from_fn(|| atoms.pop()).map(|is_e| if is_e { 'E' } else { 'N' }).collect();
            assert_eq!((text.as_str(), atoms), (expected, Atoms::NONE));
        }
    }
}
