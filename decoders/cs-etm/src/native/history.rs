//! The last three addresses, which address packets refer to.

use rperf_flow::{Address, InstructionSet};

/// An address as a packet gives it. Its lowest bit is set for T32 code.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Target(pub u64);

impl Target {
    #[inline(always)]
    pub(super) fn address(self) -> Address {
        Address(self.0 & !1)
    }

    #[inline(always)]
    pub(super) fn set(self, is_64_bit: bool) -> InstructionSet {
        match (is_64_bit, self.0 & 1) {
            (true, _) => InstructionSet::A64,
            (false, 0) => InstructionSet::A32,
            (false, _) => InstructionSet::T32,
        }
    }
}

/// The newest comes first.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct History([Target; 3]);

impl History {
    /// The address in a packet and the length of the packet up to the address's end, if it has one.
    /// `payload` has the eight bytes after the header, the first lowest.
    #[inline(always)]
    pub(super) fn read(&self, header: u8, payload: u64, is_64_bit: bool) -> Option<(Target, usize)> {
        let update = |bits: u64, mask: u64| Target(self.0[0].0 & !mask | bits & mask);
        // Without a branch, as the length of a short address is hard to predict.
        let (low, more) = ((payload & 0x7f) << 2, payload >> 7 & 1);
        if header == 0x95 {
            return Some((
                update(low | (payload & 0xff00) << 1, 0x1ff | (more * 0x1_fe00)),
                2 + more as usize,
            ));
        }
        let (long, thumb) =
            (low | (payload & 0x7f00) << 1 | payload & !0xffff, low >> 1 | payload & !0xff | 1);
        let narrow =
            |bits| if is_64_bit { update(bits, u32::MAX.into()) } else { Target(bits as u32 as u64) };
        match header {
            0x90..=0x92 => Some((self.0[usize::from(header - 0x90)], 1)),
            0x96 => Some((update(thumb, 0xff | (more * 0xff00)), 2 + more as usize)),
            0x9a | 0x82 => Some((narrow(long), 5)),
            0x9b | 0x83 => Some((narrow(thumb), 5)),
            0x9d | 0x85 => Some((Target(long), 9)),
            0x9e | 0x86 => Some((Target(thumb), 9)),
            _ => None,
        }
    }

    #[inline(always)]
    pub(super) fn push(&mut self, target: Target) {
        self.0 = [target, self.0[0], self.0[1]];
    }

    pub(super) fn newest(&self) -> Target {
        self.0[0]
    }
}
