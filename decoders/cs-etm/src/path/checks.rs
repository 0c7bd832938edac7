//! Finds where the trace proves the code wrong, and passes over what a back end makes up from there on.
//!
//! A back end that has gone astray walks on through the wrong code, until the trace gives it an address. Until then
//! each of its ranges starts where the one before led, so the first that does not is true again.

use rperf_flow::{Address, Fault, InstructionSet, Transfer};

use super::pending::{Pending, Tail};
use super::{Path, Range};

/// An IT instruction and the three instructions after it take at most so many bytes.
const IT_REACH: u64 = 14;

/// To how many T32 instructions the one that `word` starts with gives a condition: none, unless it is an IT.
pub(crate) fn it_length(word: u32) -> u32 {
    if word & 0xff00 == 0xbf00 { 4 - (word | 16).trailing_zeros() } else { 0 }
}

/// Whether the instruction at `address` may have a condition that its kind does not show.
pub(crate) fn may_have_condition(
    address: Address,
    set: InstructionSet,
    mut read: impl FnMut(Address) -> Option<u32>,
) -> bool {
    match set {
        InstructionSet::A32 => read(address).is_none_or(|word| word >> 28 < 14),
        InstructionSet::T32 => (2..=IT_REACH)
            .step_by(2)
            .any(|back| read(Address(address.0.wrapping_sub(back))).is_some_and(|word| it_length(word) > 0)),
        _ => false,
    }
}

impl Path<'_> {
    /// Whether `range` can have run. If it cannot, the flow is lost from its start on.
    #[inline]
    pub(super) fn admit(&mut self, range: Range) -> bool {
        let was_astray = self.astray.take() == Some(range.start);
        let (is_possible, next) = self.trace_through(range);
        if is_possible && !was_astray {
            if self.jumps_without_branch(range.start) {
                self.gap(Fault::Mismatch);
            }
            return true;
        }
        if !was_astray {
            self.arrive(range.start, None);
            self.lose(Fault::Mismatch, range.start);
        }
        self.astray = next;
        false
    }

    /// Whether the code allows `range`, and where it leads if the code tells that.
    #[inline]
    fn trace_through(&mut self, range: Range) -> (bool, Option<Address>) {
        let (mut address, mut is_possible) = (range.start, true);
        while let Ok(place) = self.view.place(address, range.set) {
            let (tail, is_last) = Tail::new(place, self.view.graph.block(place.block), address, range.end);
            if is_last && range.is_taken {
                return (is_possible, tail.fixed_target());
            }
            is_possible &= self.can_pass(tail, range.set);
            if is_last {
                return (is_possible, Some(range.end));
            }
            address = tail.end();
        }
        (is_possible, None)
    }

    /// Whether the flow can go on with the instruction after `tail`.
    #[inline]
    fn can_pass(&mut self, tail: Tail<'_>, set: InstructionSet) -> bool {
        matches!(tail.transfer(), Transfer::None | Transfer::Conditional | Transfer::Far)
            // Some trace units give an N atom for a branch to the next instruction.
            || tail.fixed_target() == Some(tail.end())
            || may_have_condition(tail.last(), set, |address| self.view.word(address))
    }

    /// Whether the trace goes on at `address` although the code leads elsewhere.
    #[inline]
    pub(super) fn jumps_without_branch(&self, address: Address) -> bool {
        let Some(pending @ Pending::Tail(tail)) = self.pending else { return false };
        let target = if pending.is_taken() { tail.fixed_target() } else { Some(tail.end()) };
        address != tail.end() && target.is_some_and(|target| target != address)
    }
}
