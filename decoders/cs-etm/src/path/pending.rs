//! The pending branch: the last basic block or exception, which is written once its target is known.

use rperf_flow::{Address, Block, BlockRef, Branch, BranchFlags, Edge, Event, InstructionSet, Transfer};

use super::{Exception, Path};

const EXCEPTION_RETURN: BranchFlags =
    BranchFlags::BRANCH.union(BranchFlags::RETURN).union(BranchFlags::INTERRUPT);
const SYSTEM_CALL: BranchFlags = BranchFlags::BRANCH.union(BranchFlags::CALL).union(BranchFlags::SYSCALL);
const TRAP: BranchFlags = BranchFlags::BRANCH.union(BranchFlags::CALL).union(BranchFlags::INTERRUPT);

/// The first `count` instructions of a basic block, at the end of a range or inside it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tail<'a> {
    place: BlockRef,
    block: &'a Block,
    count: u8,
    /// The address and length of the last instruction.
    last: Address,
    length: u8,
    /// The flags of the branch that the last instruction took, if it took one.
    taken: BranchFlags,
}

impl<'a> Tail<'a> {
    /// The part of the block at `start` that lies before `end`, and whether it reaches that.
    #[inline]
    pub(super) fn new(place: BlockRef, block: &'a Block, start: Address, end: Address) -> (Self, bool) {
        let (base, size) = (Address(start.since(block.start(Address(0)))), end.since(start));
        let (mut count, (mut last, mut length)) = (block.count, block.last(base));
        while count > 1 && last.since(start) >= size {
            count -= 1;
            length = block.length(count - 1);
            last = Address(last.since(Address(length.into())));
        }
        let tail = Self { place, block, count, last, length, taken: BranchFlags::empty() };
        (tail, tail.end().since(start) >= size)
    }

    /// Notes that the last instruction branched.
    #[inline]
    pub(super) fn taken(self, is_conditional: bool) -> Self {
        // An IT instruction's condition is not in the code of the branch.
        let has_condition = is_conditional && self.transfer() == Transfer::Jump;
        let condition = if has_condition { BranchFlags::CONDITIONAL } else { BranchFlags::empty() };
        Self { taken: self.flags() | BranchFlags::BRANCH | condition, ..self }
    }

    #[inline]
    pub(super) fn last(&self) -> Address {
        self.last
    }

    #[inline]
    pub(super) fn end(&self) -> Address {
        self.last.plus(self.length.into())
    }

    #[inline]
    pub(super) fn transfer(&self) -> Transfer {
        if self.count == self.block.count { self.block.transfer } else { Transfer::None }
    }

    #[inline]
    fn flags(&self) -> BranchFlags {
        if self.count == self.block.count { self.block.flags } else { BranchFlags::empty() }
    }

    /// The target that the code names.
    #[inline]
    pub(super) fn fixed_target(&self) -> Option<Address> {
        let base = Address(self.last.since(self.block.last(Address(0)).0));
        let has_one = matches!(self.transfer(), Transfer::Conditional | Transfer::Jump | Transfer::Call);
        has_one.then(|| self.block.target(base, Edge::Taken))
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Pending<'a> {
    Tail(Tail<'a>),
    /// An exception that no instruction asked for.
    Exception {
        from: Address,
        flags: BranchFlags,
        set: InstructionSet,
    },
}

impl Pending<'_> {
    #[inline]
    pub(super) fn is_taken(&self) -> bool {
        !matches!(self, Self::Tail(tail) if tail.taken.is_empty())
    }

    fn set(&self) -> InstructionSet {
        match *self {
            Self::Tail(tail) => tail.block.set,
            Self::Exception { set, .. } => set,
        }
    }

    pub(super) fn source(&self) -> Address {
        match *self {
            Self::Tail(Tail { last: from, .. }) | Self::Exception { from, .. } => from,
        }
    }
}

impl<'a> Path<'a> {
    /// An exception was taken. Its target comes with the next range.
    pub(crate) fn exception(&mut self, cause: Exception, return_address: Option<Address>) {
        self.astray = None;
        let Some(pending) = self.pending.take() else { return };
        let next = match pending {
            Pending::Tail(tail) if tail.taken.is_empty() => {
                let is_call = matches!(cause, Exception::Call | Exception::SupervisorCall);
                if is_call && [SYSTEM_CALL, TRAP].contains(&tail.flags()) {
                    self.pending = Some(Pending::Tail(tail.taken(false)));
                    return;
                }
                Some(tail.end())
            }
            Pending::Tail(tail) => tail.fixed_target(),
            Pending::Exception { .. } => None,
        };
        let next = return_address.or(next);
        self.settle(pending, next.unwrap_or_default(), None);
        let flags = match cause {
            Exception::SupervisorCall => SYSTEM_CALL,
            Exception::Call | Exception::Synchronous => TRAP,
            Exception::Asynchronous => TRAP | BranchFlags::ASYNC,
            Exception::FailedTransaction => BranchFlags::BRANCH | BranchFlags::ASYNC | BranchFlags::TX_ABORT,
        };
        // An interrupt can come before the first instruction at a new exception level.
        self.show_changes();
        self.pending =
            Some(Pending::Exception { from: next.unwrap_or(pending.source()), flags, set: pending.set() });
    }

    /// The last branch returned from an exception. On an M-profile core, any return can.
    pub(crate) fn exception_return(&mut self) {
        if let Some(Pending::Tail(tail)) = &mut self.pending
            && !tail.taken.is_empty()
        {
            tail.taken = EXCEPTION_RETURN;
        }
    }

    /// Writes the pending branch as the last that the trace shows for now.
    pub(crate) fn end_flow(&mut self) {
        let end = BranchFlags::BRANCH | BranchFlags::TRACE_END;
        self.astray = None;
        match self.pending.take() {
            Some(Pending::Tail(tail)) => {
                // As in perf, a branch that was not taken still lends its flags. A call that was not made does not.
                let flags =
                    if tail.taken.is_empty() { tail.flags() & BranchFlags::CONDITIONAL } else { tail.taken };
                self.branch(tail, Address::NONE, flags | end);
            }
            Some(Pending::Exception { from, flags, set }) => {
                self.event(Event::Branch(Branch {
                    from,
                    to: Address::NONE,
                    flags: flags | end,
                    length: 0,
                    set: Some(set),
                }));
            }
            None => {}
        }
    }

    /// Writes the pending branch, which led to `to`: to code of a `set`, if that is known.
    #[inline]
    pub(super) fn settle(&mut self, pending: Pending<'a>, to: Address, set: Option<InstructionSet>) {
        match pending {
            Pending::Tail(tail) if tail.taken.is_empty() => self.pass(tail),
            Pending::Tail(tail) => self.follow_branch(tail, to, set),
            Pending::Exception { from, flags, set } => {
                self.event(Event::Branch(Branch { from, to, flags, length: 0, set: Some(set) }))
            }
        }
        self.reached = to;
    }

    /// Writes instructions that took no branch.
    #[inline]
    pub(super) fn pass(&mut self, tail: Tail<'_>) {
        if tail.transfer() == Transfer::Conditional {
            self.out.block(tail.place, tail.block, false);
        } else {
            self.out.run(tail.place, tail.block, tail.count);
        }
    }

    #[inline]
    fn follow_branch(&mut self, tail: Tail<'_>, to: Address, set: Option<InstructionSet>) {
        let goes_as_coded = tail.fixed_target() == Some(to);
        let is_step = match tail.transfer() {
            // Where a trace gives only the sources of taken branches, OpenCSD calls every last branch taken.
            Transfer::Conditional if !goes_as_coded && to == tail.end() => return self.pass(tail),
            Transfer::Conditional => goes_as_coded,
            // A step's jump would keep the time from before a timestamp.
            Transfer::Jump => goes_as_coded && self.time == self.shown.0,
            Transfer::IndirectJump => true,
            _ => false,
        };
        if is_step && tail.taken == tail.block.flags {
            self.show_time();
            self.out.block(tail.place, tail.block, true);
        } else if tail.taken == EXCEPTION_RETURN && set.is_some_and(|set| self.follows_system_call(to, set)) {
            self.branch(tail, to, BranchFlags::BRANCH | BranchFlags::RETURN | BranchFlags::SYSCALL);
        } else {
            self.branch(tail, to, tail.taken);
        }
    }

    fn follows_system_call(&mut self, address: Address, set: InstructionSet) -> bool {
        let before = Address(address.since(Address(if set == InstructionSet::T32 { 2 } else { 4 })));
        let block = self.view.place(before, set).map(|place| self.view.graph.block(place.block));
        block.is_ok_and(|block| block.count == 1 && block.flags == SYSTEM_CALL)
    }

    /// Writes the instructions, the last as an explicit branch.
    fn branch(&mut self, tail: Tail<'_>, to: Address, flags: BranchFlags) {
        self.out.run(tail.place, tail.block, tail.count - 1);
        self.reached = tail.last;
        self.event(Event::Branch(Branch {
            from: tail.last,
            to,
            flags,
            length: tail.length,
            set: Some(tail.block.set),
        }));
    }
}
