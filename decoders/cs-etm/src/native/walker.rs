//! The slow path: it reads one instruction at a time, and gives the elements that OpenCSD would.

use std::ops::ControlFlow::{self, Continue};

use rperf_flow::{Address, BranchFlags, InstructionSet};
use rperf_opencsd_sys::{Client, Element, Isa, Range};

use super::return_stack::{Link, ReturnStack};
use super::waypoint::Waypoint;
use super::{Features, Halt};
use crate::follower::{Follower, NO_ADDRESS};
use crate::path::it_length;

/// Follows the flow through the code.
pub(super) struct Walker<'s, 'a> {
    pub follower: &'s mut Follower<'a>,
    features: Features,
    /// The next instruction.
    pub address: Address,
    pub set: InstructionSet,
    /// Whether atoms are of no use until the next address.
    pub needs_address: bool,
    pub returns: ReturnStack,
    /// Whether the last branch takes its target from the return stack, unless an address follows.
    pub may_return: bool,
    /// Whether calls go onto the return stack. They do not from a Trace Info until its address.
    pub pushes: bool,
}

/// Instructions that were read, up to the walker's address.
#[derive(Default)]
struct Walk {
    start: Address,
    /// The last one: its code, its kind, and whether an IT instruction gives it a condition.
    word: u32,
    last: Option<Waypoint>,
    is_in_it_block: bool,
    /// Whether it found its end before the code ran out.
    is_whole: bool,
}

impl<'s, 'a> Walker<'s, 'a> {
    pub(super) fn new(follower: &'s mut Follower<'a>, features: Features) -> Self {
        Self {
            follower,
            features,
            address: Address(NO_ADDRESS),
            set: InstructionSet::A64,
            needs_address: true,
            returns: ReturnStack::default(),
            may_return: false,
            pushes: false,
        }
    }

    /// The flow goes on at `address`.
    pub(super) fn go_to(&mut self, address: Address, set: InstructionSet) {
        (self.address, self.set, self.needs_address, self.may_return) = (address, set, false, false);
    }

    /// No address has followed the last branch.
    pub(super) fn finish_return(&mut self) -> Result<(), Halt> {
        if self.may_return {
            let link = self.returns.pop_with(|link| Some(link.resolve(&self.follower.path.view)));
            let (address, set) =
                link.ok_or(Halt::Uncovered("a return that the return stack does not hold"))?;
            self.go_to(address, set);
        }
        Ok(())
    }

    pub(super) fn forget_returns(&mut self) {
        self.returns.clear();
        self.may_return = false;
    }

    /// Follows an atom of the packet at `offset`.
    pub(super) fn atom(&mut self, offset: u64, is_e: bool) -> ControlFlow<()> {
        let traces_waits = self.features.traces_waits;
        let walk = self.walk(|_, last| last.is_some_and(|last| traces_waits || last != Waypoint::Wait));
        self.tell(offset, &walk, is_e)?;
        let Some(branch) = walk.last.filter(|last| is_e && walk.is_whole && last.is_branch()) else {
            return Continue(());
        };
        if self.pushes {
            let instruction = self.set.instructions(&walk.word.to_le_bytes()).next();
            let is_call =
                instruction.is_some_and(|instruction| instruction.flags.contains(BranchFlags::CALL));
            self.returns.push_if(is_call, Link::Address(self.address, self.set));
        }
        let source = self.address.0.wrapping_sub(length(walk.word, self.set));
        match (branch, self.set) {
            (Waypoint::Direct(bytes), _) => self.address = Address(source.wrapping_add_signed(bytes.into())),
            (Waypoint::Exchange(bytes), set) => self.go_to(
                Address((source & !3).wrapping_add_signed(bytes.into())),
                if set == InstructionSet::A32 { InstructionSet::T32 } else { InstructionSet::A32 },
            ),
            _ => (self.needs_address, self.may_return) = (true, self.features.has_return_stack),
        }
        self.address = self.set.wrap(self.address);
        // ETE has no packet for this.
        if branch == Waypoint::ExceptionReturn && self.features.shape.is_ete {
            return self.follower.element(offset, Element::ExceptionReturn);
        }
        Continue(())
    }

    /// Follows the flow up to an exception. A `context` that came with its address holds for what ran before it.
    pub(super) fn exception(
        &mut self,
        offset: u64,
        number: u32,
        return_address: Address,
        context: Option<Element>,
    ) -> ControlFlow<()> {
        let walk = (self.address < return_address).then(|| self.walk(|next, _| next == return_address));
        context.map_or(Continue(()), |context| self.follower.element(offset, context))?;
        walk.map_or(Continue(()), |walk| self.tell(offset, &walk, true))?;
        self.follower.element(offset, Element::Exception { number, return_address: Some(return_address.0) })
    }

    /// Moves on until `is_end` accepts an instruction, which it sees with the address after it.
    fn walk(&mut self, is_end: impl Fn(Address, Option<Waypoint>) -> bool) -> Walk {
        let (mut walk, mut conditional) = (Walk { start: self.address, ..Walk::default() }, 0_u32);
        while !walk.is_whole
            && let Some(word) = self.follower.read(self.address.0)
        {
            self.address = self.address.plus(length(word, self.set));
            (walk.word, walk.last) = (word, Waypoint::of(word, self.set));
            walk.is_whole = is_end(self.address, walk.last);
            if self.set == InstructionSet::T32 {
                walk.is_in_it_block = conditional > 0;
                conditional = conditional.saturating_sub(1).max(it_length(word));
            }
        }
        walk
    }

    fn tell(&mut self, offset: u64, walk: &Walk, is_e: bool) -> ControlFlow<()> {
        let (start, end) = (walk.start.0, self.address.0);
        if start != end {
            let is_taken = is_e && walk.last.is_some_and(Waypoint::is_branch);
            let isa = match self.set {
                InstructionSet::A32 => Isa::A32,
                InstructionSet::T32 => Isa::T32,
                _ => Isa::A64,
            };
            // The code of a branch shows any other condition itself.
            let range = Range { start, end, isa, is_taken, is_conditional: walk.is_in_it_block };
            self.follower.element(offset, Element::Range(range))?;
        }
        if walk.is_whole {
            return Continue(());
        }
        self.needs_address = true;
        self.follower.element(offset, Element::Unreadable(end))
    }
}

/// The bytes of the instruction that `word` starts with.
#[inline]
fn length(word: u32, set: InstructionSet) -> u64 {
    if set == InstructionSet::T32 && word & 0xffff < 0xe800 { 2 } else { 4 }
}
