//! The relocations of x86-64 and AArch64 that bear on control flow or on debug information.

use object::elf;

use crate::elf::{Elf, ElfSymbol, string};

/// What a relocation writes.
#[derive(Clone, Copy)]
enum Field {
    /// An address of so many bytes.
    Absolute(usize),
    /// An x86 displacement of 32 bits.
    Relative,
    /// Some bits of an AArch64 branch, which count instructions.
    Branch { lowest_bit: u32, bits: u32 },
}

impl Field {
    fn of(machine: elf::Machine, kind: elf::RelocationType) -> Option<Self> {
        Some(match (machine, kind) {
            (elf::EM_X86_64, elf::R_X86_64_64) | (elf::EM_AARCH64, elf::R_AARCH64_ABS64) => Self::Absolute(8),
            (elf::EM_X86_64, elf::R_X86_64_32 | elf::R_X86_64_32S)
            | (elf::EM_AARCH64, elf::R_AARCH64_ABS32) => Self::Absolute(4),
            (elf::EM_X86_64, elf::R_X86_64_PC32 | elf::R_X86_64_PLT32) => Self::Relative,
            (elf::EM_AARCH64, elf::R_AARCH64_CALL26 | elf::R_AARCH64_JUMP26) => {
                Self::Branch { lowest_bit: 0, bits: 26 }
            }
            (elf::EM_AARCH64, elf::R_AARCH64_CONDBR19) => Self::Branch { lowest_bit: 5, bits: 19 },
            (elf::EM_AARCH64, elf::R_AARCH64_TSTBR14) => Self::Branch { lowest_bit: 5, bits: 14 },
            _ => return None,
        })
    }

    /// Writes `target` to the start of `bytes`, which lie at `address`, if it is within reach.
    fn write(self, bytes: &mut [u8], address: u64, target: u64) -> Option<()> {
        let distance = target.wrapping_sub(address).cast_signed();
        match self {
            Self::Absolute(size) => bytes.get_mut(..size)?.copy_from_slice(&target.to_le_bytes()[..size]),
            Self::Relative => *bytes.first_chunk_mut()? = i32::try_from(distance).ok()?.to_le_bytes(),
            Self::Branch { lowest_bit, bits } => {
                let steps = Some(distance >> 2).filter(|steps| matches!(steps >> (bits - 1), 0 | -1))?;
                let (word, mask) = (bytes.first_chunk_mut()?, ((1 << bits) - 1) << lowest_bit);
                *word =
                    (u32::from_le_bytes(*word) & !mask | (steps as u32) << lowest_bit & mask).to_le_bytes();
            }
        }
        Some(())
    }
}

/// Relocates `bytes`, which are those of section number `section` at `address`. What is relative to a symbol
/// that is unknown or out of reach is made to point to `nowhere`.
pub(crate) fn apply(
    file: &Elf<'_>,
    section: usize,
    bytes: &mut [u8],
    address: u64,
    nowhere: u64,
    address_of: impl Fn(&[u8], &ElfSymbol) -> Option<u64>,
) {
    for table in file.sections.iter().filter(|table| table.kind == elf::SHT_RELA && table.info == section) {
        let Some(symbols) = file.linked(table) else { continue };
        let strings = file.linked(symbols).map_or(&[][..], |strings| strings.data);
        for entry in file.relocations(table).unwrap_or_default() {
            let Some(field) = Field::of(file.machine, entry.r_type) else { continue };
            let Some(bytes) = bytes.get_mut(entry.r_offset as usize..) else { continue };
            let address = address.wrapping_add(entry.r_offset);
            let symbol = file.symbol(symbols, entry.r_sym as usize);
            let target = symbol.and_then(|symbol| address_of(string(strings, symbol.name), &symbol));
            let written = target
                .and_then(|target| field.write(bytes, address, target.wrapping_add_signed(entry.r_addend)));
            match field {
                // An x86 displacement counts from its own end.
                Field::Relative if written.is_none() => field.write(bytes, address, nowhere.wrapping_sub(4)),
                Field::Branch { .. } if written.is_none() => field.write(bytes, address, nowhere),
                _ => None,
            };
        }
    }
}
