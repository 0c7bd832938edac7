//! Decoded flow in compact form: steps, with sparse notes on time and on everything unusual.

use crate::{Address, Branch, BranchFlags, Context, Datum, Fault, Notice, Span, Step, Ticks, TraceOffset};

/// Something in the flow that a [`Step`] cannot say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// An explicit branch, which no step holds. If its length is not zero, it is also an instruction that ran.
    Branch(Branch),
    /// Another thread runs from here on, or its address space has changed.
    Context(Context),
    /// From here on the flow is, or is not, inside a transaction.
    Transaction(bool),
    /// From here on interrupts are, or are not, disabled.
    InterruptsDisabled(bool),
    /// An instruction that is no branch, made explicit for the sake of its flags.
    Instruction(Branch),
    /// A decoder that walks no code has seen that an instruction ran. It is not counted.
    Seen(Branch),
    /// So many cycles have passed, by the next branch that needs the trace. Zero if tracing was off.
    Cycles(u64),
    /// Something beside the flow.
    Notice {
        /// What.
        notice: Notice,
        /// Its part of the piece's data.
        data: Span,
        /// The addresses and flags that its sample shows.
        shown: Branch,
    },
    /// The flow is lost from here on.
    Gap {
        /// Why.
        fault: Fault,
        /// The last address that was known.
        address: Address,
        /// Whether the decoder had reached an instruction there. perf counts it toward a sample period.
        has_instruction: bool,
    },
    /// The flow is at this address after a gap, and no branch of a known kind has led there.
    Found(Address),
    /// What follows is another trace, such as a later snapshot: any amount of flow lies between the two.
    Restart,
    /// A synchronisation point of the trace (an Intel PT PSB).
    Sync {
        /// Where it lies in its stream. As in perf, the first of a trace has 0, or the offset of the one before.
        offset: TraceOffset,
        /// The addresses that its sample shows. If the flow was lost, `to` is where it was found.
        shown: Branch,
    },
    /// The CPU's clock rate has changed (an Intel PT CBR).
    Frequency {
        /// Core clock cycles for each bus clock cycle.
        ratio: u8,
        /// The addresses and flags that its sample shows.
        shown: Branch,
    },
}

/// An [`Event`] with its place in a [`Piece`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PathEvent {
    /// How many steps come before it.
    pub steps: u32,
    /// How many timestamps come before it.
    pub timestamps: u32,
    /// Where the step before it led.
    pub reached: Address,
    /// The time of the event and of what follows it.
    pub time: Ticks,
    /// About where the trace tells of it.
    pub offset: TraceOffset,
    /// What happened.
    pub kind: Event,
}

impl PathEvent {
    /// An [`Event::Restart`], to go before all else in a piece.
    pub fn restart(time: Ticks, offset: TraceOffset) -> Self {
        Self { steps: 0, timestamps: 0, reached: Address::NONE, time, offset, kind: Event::Restart }
    }
}

/// A reading of the clock between two steps.
///
/// The trace reports time along with branches, so samples take it over at the next branch that
/// [needs the trace](crate::Transfer::needs_trace). It never turns their time back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timestamp {
    /// How many steps come before it.
    pub steps: u32,
    /// The reading.
    pub clock: Ticks,
}

/// The state of the flow at the start of a [`Piece`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StartState {
    /// The time of a sample here.
    pub time: Ticks,
    /// The last reading of the clock.
    pub clock: Ticks,
    /// Who runs.
    pub context: Context,
    /// Flags that every sample here has, such as [`BranchFlags::IN_TX`].
    pub flags: BranchFlags,
}

/// A short stretch of one stream's flow. With its graph, it can be read without any other piece.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Piece {
    /// The state at its start.
    pub start: StartState,
    /// Where in its stream it starts, if that is known.
    pub offset: Option<TraceOffset>,
    /// The flow.
    pub steps: Vec<Step>,
    /// Readings of the clock, in order.
    pub timestamps: Vec<Timestamp>,
    /// Events, in order.
    pub events: Vec<PathEvent>,
    /// The data of its notices.
    pub data: Vec<Datum>,
    /// Where the last step led.
    pub end: Address,
    /// The instructions in its steps and events, as a sample period counts them.
    pub instructions: u64,
    /// The taken branches in its steps.
    pub branches: u64,
}
