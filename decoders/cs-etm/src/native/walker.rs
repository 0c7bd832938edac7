//! The slow path: it reads one instruction at a time, and gives the elements that OpenCSD would.

use std::ops::ControlFlow::{self, Continue};

use rperf_flow::Address;
use rperf_opencsd_sys::{Client, Element, Isa, Range};

use super::Features;
use super::waypoint::Waypoint;
use crate::follower::{Follower, NO_ADDRESS};

/// Follows the flow through the code.
pub(super) struct Walker<'s, 'a> {
    pub follower: &'s mut Follower<'a>,
    features: Features,
    /// The next instruction.
    pub address: Address,
    /// Whether atoms are of no use until the next address.
    pub needs_address: bool,
}

/// Instructions that were read, up to the walker's address.
struct Walk {
    start: Address,
    last: Option<Waypoint>,
    /// Whether it found its end before the code ran out.
    is_whole: bool,
}

impl<'s, 'a> Walker<'s, 'a> {
    pub(super) fn new(follower: &'s mut Follower<'a>, features: Features) -> Self {
        Self { follower, features, address: Address(NO_ADDRESS), needs_address: true }
    }

    /// Follows an atom of the packet at `offset`.
    pub(super) fn atom(&mut self, offset: u64, is_e: bool) -> ControlFlow<()> {
        let traces_waits = self.features.traces_waits;
        let walk = self.walk(|_, last| last.is_some_and(|last| traces_waits || last != Waypoint::Wait));
        self.tell(offset, &walk, is_e)?;
        match walk.last.filter(|_| is_e && walk.is_whole) {
            Some(Waypoint::Direct(bytes)) => {
                self.address = self.address.plus((i64::from(bytes) - 4).cast_unsigned())
            }
            Some(last) if last.is_branch() => {
                self.needs_address = true;
                // ETE has no packet for this.
                if last == Waypoint::ExceptionReturn && self.features.shape.is_ete {
                    return self.follower.element(offset, Element::ExceptionReturn);
                }
            }
            _ => {}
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
        let mut walk = Walk { start: self.address, last: None, is_whole: false };
        while !walk.is_whole
            && let Some(word) = self.follower.read(self.address.0)
        {
            (self.address, walk.last) = (self.address.plus(4), Waypoint::of(word));
            walk.is_whole = is_end(self.address, walk.last);
        }
        walk
    }

    fn tell(&mut self, offset: u64, walk: &Walk, is_e: bool) -> ControlFlow<()> {
        let (start, end) = (walk.start.0, self.address.0);
        if start != end {
            let is_taken = is_e && walk.last.is_some_and(Waypoint::is_branch);
            // A64 code shows its conditions itself.
            let range = Range { start, end, isa: Isa::A64, is_taken, is_conditional: false };
            self.follower.element(offset, Element::Range(range))?;
        }
        if walk.is_whole {
            return Continue(());
        }
        self.needs_address = true;
        self.follower.element(offset, Element::Unreadable(end))
    }
}
