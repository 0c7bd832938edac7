//! The registers of one frame, by their DWARF numbers.

use object::elf;

use crate::elf::Elf;

/// The architectures whose stacks can be unwound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Architecture {
    /// 64-bit x86.
    X86_64,
    /// 64-bit Arm, little-endian.
    AArch64,
}

/// The DWARF numbers of the registers that have a part in a call.
#[derive(Clone, Copy)]
pub(super) struct Roles {
    pub stack: u16,
    pub frame: u16,
    pub pc: u16,
}

/// AArch64's x30, where a call leaves its return address.
pub(super) const LINK: u16 = 30;
/// AArch64's vector length, on which the size of a frame with SVE data depends. No higher number is needed.
const VECTOR_LENGTH: u16 = 46;

impl Architecture {
    /// The one that `uname -m` calls so.
    pub fn from_name(name: &str) -> Option<Self> {
        match name {
            "x86_64" => Some(Self::X86_64),
            "aarch64" | "arm64" => Some(Self::AArch64),
            _ => None,
        }
    }

    pub(crate) fn of_elf(file: &Elf<'_>) -> Option<Self> {
        match file.machine {
            elf::EM_X86_64 => Some(Self::X86_64),
            elf::EM_AARCH64 if file.is_little_endian() => Some(Self::AArch64),
            _ => None,
        }
    }

    pub(super) fn roles(self) -> Roles {
        match self {
            Self::X86_64 => Roles { stack: 7, frame: 6, pc: 16 },
            Self::AArch64 => Roles { stack: 31, frame: 29, pc: 32 },
        }
    }

    /// From the kernel's `asm/perf_regs.h` to the numbers of the processor's ABI.
    pub(super) fn dwarf_number(self, sampled: u32) -> Option<u16> {
        let sampled = u16::try_from(sampled).ok()?;
        match (self, sampled) {
            (Self::X86_64, ..=8) => Some([0, 3, 2, 1, 4, 5, 6, 7, 16][usize::from(sampled)]),
            (Self::X86_64, 16..=23) => Some(sampled - 8),
            (Self::AArch64, ..=32 | VECTOR_LENGTH) => Some(sampled),
            _ => None,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Registers {
    values: [u64; Self::COUNT as usize],
    /// One bit for each.
    known: u64,
}

impl Registers {
    pub const COUNT: u16 = VECTOR_LENGTH + 1;
    pub const UNKNOWN: Self = Self { values: [0; Self::COUNT as usize], known: 0 };

    pub fn get(&self, number: u16) -> Option<u64> {
        self.values.get(usize::from(number)).copied().filter(|_| self.known >> number & 1 != 0)
    }

    pub fn set(&mut self, number: u16, value: Option<u64>) {
        if let Some(slot) = self.values.get_mut(usize::from(number)) {
            *slot = value.unwrap_or(0);
            self.known = self.known & !(1 << number) | u64::from(value.is_some()) << number;
        }
    }
}

/// A copy of the memory from a stack pointer upwards.
#[derive(Clone, Copy)]
pub(super) struct Stack<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
}

impl Stack<'_> {
    pub fn word(&self, address: u64) -> Option<u64> {
        let at = usize::try_from(address.checked_sub(self.start)?).ok()?;
        Some(u64::from_le_bytes(*self.bytes.get(at..)?.first_chunk()?))
    }

    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.bytes.len() as u64)
    }
}
