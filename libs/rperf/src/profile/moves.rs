//! What a worker tells the serial step of one turn: the moves of its thread from function to function.

use rperf_flow::{Address, Branch, BranchFlags, Fault};

use super::functions::Spot;

/// A call that goes less far ahead may be a retpoline, and one this close to address zero is no plain one either.
const NEAR: u64 = 32;

/// How a thread has come to a place, told in full.
#[derive(Clone, Copy)]
pub(super) enum Way {
    /// A branch that can change a stack, or that leaves its function.
    Branch(Branch),
    /// The flow is at this address, and no branch has led there.
    Onward(Address),
    /// Likewise, after a gap.
    Found(Address),
    Gap(Fault, Address),
    Restart,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Kind {
    /// A plain call that will come back to the move's address.
    Call,
    /// A plain return to that address.
    Return,
    /// A jump to that address, in another function, that can close no frame.
    Jump,
    /// The next of its turn's ways.
    #[default]
    Other,
}

/// There are millions, so the usual kinds say only what a stack needs.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Move {
    /// From the top: the low half of the number of its turn's instructions that have run, the function that it leads
    /// to, two flags of that spot, and the kind.
    packed: u64,
    pub address: Address,
}

impl Move {
    pub(super) fn new(after: u64, way: Way, to: Spot) -> Self {
        let (kind, address) = match way {
            Way::Branch(branch)
                if branch.length > 0
                    && !branch.from.is_none()
                    && !branch.to.is_none()
                    && branch.flags.is_ordinary() =>
            {
                let Branch { from, to: target, flags, length, .. } = branch;
                let next = from.plus(length.into());
                if flags.contains(BranchFlags::CALL) {
                    (if target.since(next) < NEAR || next.0 < NEAR { Kind::Other } else { Kind::Call }, next)
                } else if flags.contains(BranchFlags::RETURN) {
                    (Kind::Return, target)
                } else {
                    let may_leap = to.has_symbol && !to.is_start && !flags.contains(BranchFlags::CONDITIONAL);
                    (if may_leap { Kind::Other } else { Kind::Jump }, target)
                }
            }
            _ => (Kind::Other, Address::NONE),
        };
        let packed =
            to.function << 4 | u32::from(to.has_symbol) << 3 | u32::from(to.is_start) << 2 | kind as u32;
        Self { packed: after << 32 | u64::from(packed), address }
    }

    /// The same move, so many instructions later.
    #[inline]
    pub(super) fn later(self, instructions: u64) -> Self {
        Self { packed: self.packed.wrapping_add(instructions << 32), ..self }
    }

    /// The low half of the number of its turn's instructions that have run.
    #[inline]
    pub(super) fn after(self) -> u32 {
        (self.packed >> 32) as u32
    }

    #[inline]
    pub(super) fn kind(self) -> Kind {
        match self.packed & 3 {
            0 => Kind::Call,
            1 => Kind::Return,
            2 => Kind::Jump,
            _ => Kind::Other,
        }
    }

    /// Whether it is a call or a jump. One bit tells, and the CPU predicts that better than a `match`.
    #[inline]
    pub(super) fn enters(self) -> bool {
        self.packed & 1 == 0
    }

    /// Likewise, by the other bit.
    #[inline]
    pub(super) fn is_call_or_return(self) -> bool {
        self.packed & 2 == 0
    }

    /// Where it leads, if it leads anywhere.
    #[inline]
    pub(super) fn to(self) -> Spot {
        let low = self.packed as u32;
        Spot { function: low >> 4, has_symbol: low & 8 != 0, is_start: low & 4 != 0 }
    }
}

#[derive(Default)]
pub(super) struct Turn {
    pub moves: Vec<Move>,
    /// One for each move of [`Kind::Other`].
    pub ways: Vec<Way>,
    /// The time in nanoseconds after so many instructions. Both rise.
    pub readings: Vec<(u64, u64)>,
    pub instructions: u64,
}
