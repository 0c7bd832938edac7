//! Turns what a trace tells into a path. It does not know which decoder has read the packets.
//!
//! The trace tells where a branch went only with what ran next, and that it was the last only when it ends. So
//! the last basic block of each range, and each exception, is pending until the flow arrives somewhere or stops.

mod checks;
mod clock;
mod code_view;
mod pending;
mod steps;

use std::ops::ControlFlow;

use rperf_flow::{
    Address, Branch, BranchFlags, Context, Decoded, Event, Fault, InstructionSet, Loss, PathWriter,
    StartState, Ticks, TraceOffset,
};

pub(crate) use self::checks::{it_length, may_have_condition};
use self::clock::Clock;
pub(crate) use self::code_view::CodeView;
use self::pending::{Pending, Tail};
use crate::{Chunk, Identity};

/// How far past a seam the chunks on both sides of it look for the first range.
pub(crate) const SEAM_MARGIN: u64 = 4096;

/// Instructions that ran one after another. No branch before the last was taken.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Range {
    pub start: Address,
    /// The last instruction is the one that holds the byte before this.
    pub end: Address,
    pub set: InstructionSet,
    /// Whether the last instruction is a branch that was taken, and whether it had a condition.
    pub is_taken: bool,
    pub is_conditional: bool,
}

/// The cause of an exception.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exception {
    /// SVC, HVC or SMC: the instruction tells which.
    Call,
    SupervisorCall,
    /// A fault or a trap.
    Synchronous,
    Asynchronous,
    FailedTransaction,
}

/// What is asked of a chunk.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub keeps_path: bool,
    pub checks_images: bool,
    pub reports_cycles: bool,
}

/// Writes the path of one chunk.
pub(crate) struct Path<'a> {
    pub view: CodeView<'a>,
    pub out: PathWriter,
    pub checks_images: bool,
    /// Where a back end that follows the wrong code will go on, unless the trace gives it an address.
    astray: Option<Address>,
    /// `None` while the flow is not known.
    pending: Option<Pending<'a>>,
    /// Why the flow was lost, and since which offset.
    loss: Option<(Fault, u64)>,
    clock: Clock,
    reports_cycles: bool,
    /// What the clock shows now.
    time: Ticks,
    in_transaction: bool,
    /// The time, context and transactional state that the path shows so far.
    shown: (Ticks, Context, bool),
    /// Where the last step led.
    reached: Address,
    /// The offset of the packet at hand, and what it counts from.
    offset: u64,
    start: TraceOffset,
    /// Until the seam before is passed, what is written belongs to the chunk before and will be dropped.
    seam_before: Option<u64>,
    seam_after: Option<u64>,
    /// Whether the rest belongs to the next chunk.
    is_handed_over: bool,
}

impl<'a> Path<'a> {
    pub(crate) fn new(view: CodeView<'a>, chunk: &Chunk, start: TraceOffset, settings: Settings) -> Self {
        let Settings { keeps_path, checks_images, reports_cycles } = settings;
        Self {
            clock: Clock::new(keeps_path && chunk.unit.has_cycle_counts()),
            reports_cycles,
            checks_images,
            astray: None,
            out: PathWriter::new(keeps_path, StartState { context: view.context, ..StartState::default() }),
            pending: None,
            loss: None,
            time: 0,
            in_transaction: false,
            shown: (0, view.context, false),
            reached: Address::NONE,
            offset: chunk.offset,
            start,
            seam_before: chunk.seam_before,
            seam_after: chunk.seam_after,
            is_handed_over: false,
            view,
        }
    }

    pub(crate) fn is_handed_over(&self) -> bool {
        self.is_handed_over
    }

    /// What follows comes from the packet at `offset`.
    #[inline]
    pub(crate) fn advance(&mut self, offset: u64) {
        if self.seam_before.is_some_and(|seam| offset >= seam + SEAM_MARGIN) {
            self.pending = None;
            self.pass_seam();
        }
        self.offset = offset;
    }

    /// It breaks once the chunk is complete, as does [`Self::unreadable`].
    #[inline]
    pub(crate) fn range(&mut self, range: Range) -> ControlFlow<()> {
        if self.checks_images && !self.admit(range) {
            return self.cross_seams();
        }
        let mut address = range.start;
        self.arrive(address, Some(range.set));
        loop {
            let place = match self.view.place(address, range.set) {
                Ok(place) => place,
                Err(fault) => {
                    self.reached = address;
                    self.lose(fault, address);
                    break;
                }
            };
            let (tail, is_last) = Tail::new(place, self.view.graph.block(place.block), address, range.end);
            if is_last {
                self.reached = address;
                self.pending =
                    Some(Pending::Tail(if range.is_taken { tail.taken(range.is_conditional) } else { tail }));
                break;
            }
            self.pass(tail);
            address = tail.end();
        }
        self.cross_seams()
    }

    /// The flow has reached an address without code. `fault` tells why, if the images do not.
    pub(crate) fn unreadable(&mut self, address: Address, fault: Option<Fault>) -> ControlFlow<()> {
        if self.astray.take() != Some(address) {
            let fault = fault.unwrap_or_else(|| self.view.fault(address));
            self.arrive(address, None);
            self.lose(fault, address);
        }
        self.cross_seams()
    }

    /// So many instructions ran from `address` on, along a path that the trace leaves out.
    pub(crate) fn omitted(&mut self, address: Address, instructions: u32) -> ControlFlow<()> {
        self.out.totals.instructions += u64::from(instructions);
        self.unreadable(address, Some(Fault::OmittedPath))
    }

    pub(crate) fn context(&mut self, identity: Identity) {
        self.view.enter(identity, self.clock.timestamp);
    }

    pub(crate) fn timestamp(&mut self, time: Ticks) {
        self.clock.set(time);
        self.time = self.clock.now();
    }

    #[inline]
    pub(crate) fn wants_cycles(&self) -> bool {
        self.clock.has_cycle_counts()
    }

    /// So many cycles have passed by the pending branch, or an unknown number if zero.
    pub(crate) fn cycles(&mut self, cycles: u32) {
        if cycles == 0 {
            return self.clock.skip();
        }
        self.clock.pass(cycles);
        self.time = self.clock.now();
        if self.reports_cycles && self.pending.is_some() {
            self.event(Event::Cycles(cycles.into()));
        }
    }

    pub(crate) fn transaction(&mut self, is_inside: bool) {
        self.in_transaction = is_inside;
    }

    /// The trace goes on after a stretch that it left out.
    pub(crate) fn restart(&mut self) {
        self.end_flow();
        self.end_loss();
        self.clock.skip();
    }

    /// The trace has lost what ran from here on.
    pub(crate) fn gap(&mut self, fault: Fault) {
        let address = self.pending.map_or(Address::NONE, |pending| pending.source());
        self.end_flow();
        self.lose(fault, address);
    }

    /// Counts something that was passed over and left the flow whole.
    pub(crate) fn skip(&mut self, fault: Fault) {
        let first_offset = self.start.plus(self.offset);
        self.out.totals.lose(fault, Loss { gaps: 1, bytes: 0, first_address: self.reached, first_offset });
    }

    /// Ends the chunk, whose bytes end at `offset`.
    pub(crate) fn finish(mut self, offset: u64) -> Decoded {
        if self.is_handed_over {
            self.end_loss();
        } else {
            self.advance(offset);
            self.restart();
        }
        if self.seam_before.is_some() {
            return Decoded::default();
        }
        let mut decoded = self.out.finish(self.reached);
        self.clock.date(&mut decoded);
        decoded
    }

    /// Writes the pending branch, now that the flow is at `target`: in code of a `set`, or where there is none.
    #[inline]
    fn arrive(&mut self, target: Address, set: Option<InstructionSet>) {
        if self.view.context.thread != self.shown.1.thread
            && self.pending.is_some_and(|pending| pending.is_taken())
        {
            self.end_flow();
        }
        let pending = self.pending.take();
        if let Some(pending) = pending {
            self.settle(pending, target, set);
        }
        if (self.time, self.view.context, self.in_transaction) != self.shown {
            self.show_changes();
        }
        if pending.is_none() && set.is_some() {
            self.end_loss();
            let flags = BranchFlags::BRANCH | BranchFlags::TRACE_BEGIN;
            self.event(Event::Branch(Branch {
                from: Address::NONE,
                to: target,
                flags,
                length: 0,
                set: None,
            }));
        }
        if self.out.is_full() {
            self.out.cut(self.reached, self.start_state());
        }
    }

    fn show_changes(&mut self) {
        self.show_time();
        if std::mem::replace(&mut self.shown.1, self.view.context) != self.view.context {
            self.event(Event::Context(self.view.context));
        }
        if std::mem::replace(&mut self.shown.2, self.in_transaction) != self.in_transaction {
            self.event(Event::Transaction(self.in_transaction));
        }
    }

    #[inline]
    fn show_time(&mut self) {
        if std::mem::replace(&mut self.shown.0, self.time) != self.time {
            self.out.timestamp(self.time);
        }
    }

    fn event(&mut self, event: Event) {
        self.show_time();
        self.out.event(self.reached, self.time, self.start.plus(self.offset), event);
    }

    fn start_state(&self) -> StartState {
        let (time, context, in_transaction) = self.shown;
        let flags = if in_transaction { BranchFlags::IN_TX } else { BranchFlags::empty() };
        StartState { time, clock: time, context, flags }
    }

    /// One gap stands for a whole stretch that is lost for one cause.
    fn lose(&mut self, fault: Fault, address: Address) {
        if self.loss.is_none_or(|(cause, _)| cause != fault) {
            self.end_loss();
            self.loss = Some((fault, self.offset));
            self.event(Event::Gap { fault, address, has_instruction: false });
        }
    }

    fn end_loss(&mut self) {
        if let Some((fault, since)) = self.loss.take() {
            self.out.totals.lose(fault, Loss { bytes: self.offset.saturating_sub(since), ..Loss::default() });
        }
    }

    /// Follows a range or an address without code: all that is kept now follows from that element alone.
    #[inline]
    fn cross_seams(&mut self) -> ControlFlow<()> {
        if self.seam_before.is_some_and(|seam| self.offset >= seam) {
            self.pass_seam();
        }
        self.is_handed_over = self.seam_after.is_some_and(|seam| self.offset >= seam);
        if self.is_handed_over { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    #[cold]
    fn pass_seam(&mut self) {
        self.seam_before = None;
        self.loss = self.loss.map(|(fault, _)| (fault, self.offset));
        self.out = PathWriter::new(self.out.keeps_path(), self.start_state());
    }
}
