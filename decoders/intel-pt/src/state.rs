//! All that a decoder carries from one packet to the next.

use rperf_flow::{Address, BranchFlags, Context, Fault, InstructionSet, StartState, Ticks, TraceOffset};

use crate::clock::Clock;
use crate::packet::{BlockContext, Tnt};
use crate::pending::Pending;

/// What the decoder is waiting for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    /// A PSB: not even the packet boundaries are known.
    #[default]
    Searching,
    /// The PSBEND of the PSB at `offset`.
    Header { offset: TraceOffset, ip: Address, after: Approach },
    /// Any packet: the flow is known.
    Following,
    /// The target of the event that a FUP has announced.
    Interrupted,
    /// The TIP of an indirect branch that lies before the rest of these bits.
    Deferred(Tnt),
    /// A packet with an address.
    Lost,
}

/// How the decoder came to a PSB.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Approach {
    Searching,
    Following,
    /// Tracing was off, yet the header says that it is on.
    Disabled,
    Lost,
}

/// The state of a decoder between two packets.
///
/// It holds no cache and refers to no graph. Two decoders in equal states give equal results from there on,
/// which is what lets a trace be decoded in parts: see [`Decoder`](crate::Decoder).
#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    pub(crate) offset: TraceOffset,
    pub(crate) phase: Phase,
    /// Whether a PSB of the same trace may lie before this place, and the offset that the last one was given.
    pub(crate) may_follow_psb: bool,
    pub(crate) shown_psb: TraceOffset,
    /// Whether another trace begins here, and the path has yet to say so.
    pub(crate) restarts: bool,
    pub(crate) block_context: BlockContext,
    pub(crate) pending: Pending,
    /// The next instruction, or the last one while tracing is off.
    pub(crate) ip: Address,
    /// What compressed addresses refer to; `None` if only whole ones count.
    pub(crate) last_ip: Option<Address>,
    pub(crate) is_enabled: bool,
    pub(crate) has_overflowed: bool,
    pub(crate) in_transaction: bool,
    /// Whether interrupts are disabled, now and from the next branch on. Only event trace tells that.
    pub(crate) masked: bool,
    pub(crate) next_masked: bool,
    pub(crate) in_guest: bool,
    pub(crate) next_in_guest: bool,
    pub(crate) set: InstructionSet,
    /// The instruction set from the next address on.
    pub(crate) next_set: InstructionSet,
    pub(crate) returns: Vec<Address>,
    /// The flags of the last instruction. perf shows them on a CBR sample.
    pub(crate) last_flags: BranchFlags,
    /// Why bytes are being passed over.
    pub(crate) losing: Option<Fault>,
    pub(crate) clock: Clock,
    /// The time of a sample here. It follows the clock, but may be estimated.
    pub(crate) time: Ticks,
    pub(crate) instructions_since_tick: u64,
    pub(crate) reported_ratio: Option<u8>,
    pub(crate) context: Context,
    pub(crate) context_until: Ticks,
    /// The time of the first switch record that `context` does not show yet, if the trace shows switches.
    pub(crate) next_switch: Ticks,
}

impl State {
    /// Knows nothing, and looks for the first PSB from `offset` on.
    pub fn at(offset: TraceOffset) -> Self {
        Self { offset, may_follow_psb: offset.0 > 0, ..Self::default() }
    }

    /// Says that the bytes from here on are another trace of the same CPU, such as a later snapshot.
    pub fn restart(&mut self) {
        let Self { offset, shown_psb, last_flags, mut clock, time, reported_ratio, .. } = *self;
        let Self { context, context_until, next_switch, in_transaction, masked, in_guest, .. } = *self;
        clock.restart();
        *self = Self {
            offset,
            shown_psb,
            restarts: true,
            in_transaction,
            masked,
            in_guest,
            last_flags,
            clock,
            time,
            reported_ratio,
            context,
            context_until,
            next_switch,
            ..Self::default()
        };
    }

    /// Where the next packet starts.
    pub fn offset(&self) -> TraceOffset {
        self.offset
    }

    pub(crate) fn shared_flags(&self) -> BranchFlags {
        let transaction = if self.in_transaction { BranchFlags::IN_TX } else { BranchFlags::empty() };
        transaction | self.interrupt_flags()
    }

    pub(crate) fn interrupt_flags(&self) -> BranchFlags {
        if self.masked { BranchFlags::INTERRUPTS_DISABLED } else { BranchFlags::empty() }
    }

    /// Whether no packet waits to take effect at the next branch.
    pub(crate) fn is_settled(&self) -> bool {
        (self.set, self.masked, self.in_guest) == (self.next_set, self.next_masked, self.next_in_guest)
    }

    pub(crate) fn start_state(&self) -> StartState {
        StartState {
            time: self.time,
            clock: self.clock.now(),
            context: self.context,
            flags: self.shared_flags(),
        }
    }
}
