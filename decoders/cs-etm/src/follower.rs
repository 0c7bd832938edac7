//! Gives either back end its code, and passes its elements on to a path.
//!
//! Both back ends give the same elements at the same offsets, so every rule about the flow is here or in the path.

use std::collections::VecDeque;
use std::ops::ControlFlow::{self, Break, Continue};

use rperf_flow::{Address, Fault, InstructionSet, Ticks};
use rperf_opencsd_sys::{Client, Element, Isa, Transaction, Unsynced};

use crate::packet::Stop;
use crate::path::{Exception, Path, Range};
use crate::{Identity, TraceUnit};

/// No program runs so many instructions in a row without a branch, so a longer walk has missed its end.
const LONGEST_WALK: u64 = 1 << 18;
/// The highest address that a packet can give. Both back ends start there, so it stands for none.
pub(crate) const NO_ADDRESS: u64 = u64::MAX - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// Elements are not the trace's.
    Idle,
    /// The decoder is yet to say that it waits for its first A-Sync.
    Starting,
    Following,
}

pub(crate) struct Follower<'a> {
    pub path: Path<'a>,
    pub unit: TraceUnit,
    /// The offsets of coming starts of trace, with their times.
    pub starts: VecDeque<(u64, Ticks)>,
    phase: Phase,
    /// The offset of the last element.
    offset: u64,
    is_64_bit: bool,
    /// The reads since the last element.
    reads: u64,
    /// Where a read was last refused although there is code, and why.
    refusal: Option<(u64, Fault)>,
    /// A T32 range, and the unreadable address after it, that an exception may yet cut short.
    doubtful: Vec<(u64, Element)>,
    /// Inside a transaction: what has run only if that does not fail.
    tentative: Option<Vec<(u64, Element)>>,
}

impl<'a> Follower<'a> {
    pub(crate) fn new(path: Path<'a>, unit: TraceUnit) -> Self {
        Self {
            path,
            unit,
            starts: VecDeque::new(),
            phase: Phase::Idle,
            offset: 0,
            is_64_bit: false,
            reads: 0,
            refusal: None,
            doubtful: Vec::new(),
            tentative: None,
        }
    }

    /// A new decoder starts at the A-Sync at `offset`.
    pub(crate) fn start(&mut self, offset: u64) {
        (self.phase, self.offset, self.refusal) = (Phase::Starting, offset, None);
        self.starts.clear();
    }

    /// The decoder has stopped. Tells from where on to look for an A-Sync, unless the chunk is complete.
    pub(crate) fn give_up(&mut self) -> Option<u64> {
        // Unless a gap has been written, it was OpenCSD that gave up, somewhere after the last element.
        let stop = if self.phase == Phase::Idle { Stop::Padding } else { Stop::Bad };
        self.end(self.offset + u64::from(stop == Stop::Bad), stop)
    }

    /// The good packets end at `offset`. Tells that, unless the chunk is complete.
    pub(crate) fn end(&mut self, offset: u64, stop: Stop) -> Option<u64> {
        self.phase = Phase::Idle;
        if self.path.is_handed_over()
            || self.release_doubtful().is_break()
            || self.release_tentative().is_break()
        {
            return None;
        }
        self.path.advance(offset);
        if stop == Stop::Bad {
            self.path.gap(Fault::BadPacket);
        }
        (stop != Stop::Cut).then_some(offset)
    }

    /// No exception cuts the last range short.
    pub(crate) fn release_doubtful(&mut self) -> ControlFlow<()> {
        let mut doubtful = std::mem::take(&mut self.doubtful);
        let flow = doubtful.drain(..).try_for_each(|(offset, element)| self.follow(offset, element));
        self.doubtful = doubtful;
        flow
    }

    /// OpenCSD walks to an exception until it lands on the return address, so it runs past one that lies inside
    /// an instruction. Such a range ends at that address, and what was unreadable after it was never reached.
    fn doubt(&mut self, offset: u64, element: Element) -> ControlFlow<()> {
        match (self.doubtful.first_mut(), element) {
            (Some((first, _)), Element::Unreadable(_)) if *first == offset => {
                self.doubtful.push((offset, element));
                return Continue(());
            }
            (Some((first, Element::Range(range))), Element::Exception { return_address: Some(end), .. })
                if *first == offset && range.start < end && end < range.end =>
            {
                (range.end, range.is_taken) = (end, false);
                self.doubtful.truncate(1);
            }
            _ => {}
        }
        self.release_doubtful()?;
        if is_thumb_range(element) {
            self.doubtful.push((offset, element));
            return Continue(());
        }
        self.follow(offset, element)
    }

    fn release_tentative(&mut self) -> ControlFlow<()> {
        self.tentative
            .take()
            .into_iter()
            .flatten()
            .try_for_each(|(offset, element)| self.follow(offset, element))
    }

    #[inline]
    fn follow(&mut self, offset: u64, element: Element) -> ControlFlow<()> {
        if let Some(tentative) = &mut self.tentative {
            match element {
                Element::Range(_)
                | Element::Unreadable(_)
                | Element::PathOmitted { .. }
                | Element::Timestamp(_)
                | Element::Cycles(_) => {
                    tentative.push((offset, element));
                    return Continue(());
                }
                // A synchronisation repeats these.
                Element::Transaction(Transaction::Start) => return Continue(()),
                Element::Context { .. } => {}
                Element::TraceOn { .. } if tentative.is_empty() => {}
                Element::Transaction(Transaction::Fail) => {
                    tentative
                        .retain(|(_, element)| matches!(element, Element::Timestamp(_) | Element::Cycles(_)));
                    self.release_tentative()?;
                }
                _ => self.release_tentative()?,
            }
        }
        self.path.advance(offset);
        while let Some((_, time)) = self.starts.pop_front_if(|(start, _)| *start < offset) {
            self.path.timestamp(time);
        }
        match element {
            Element::Range(range) => self.range(range),
            other => self.follow_rare(other),
        }
    }

    #[inline]
    fn range(&mut self, range: rperf_opencsd_sys::Range) -> ControlFlow<()> {
        let (start, end) = (Address(range.start), Address(range.end));
        match self.refusal {
            // The walk was led astray somewhere, so none of it counts.
            Some((address, fault)) if address == range.end && !range.is_taken => {
                self.path.unreadable(start, Some(fault))
            }
            _ if end.since(start) > 4 * LONGEST_WALK => self.path.unreadable(start, Some(Fault::Mismatch)),
            _ => {
                let set = match range.isa {
                    Isa::A64 => InstructionSet::A64,
                    Isa::A32 => InstructionSet::A32,
                    Isa::T32 => InstructionSet::T32,
                };
                self.path.range(Range {
                    start,
                    end,
                    set,
                    is_taken: range.is_taken,
                    is_conditional: range.is_conditional,
                })
            }
        }
    }

    fn follow_rare(&mut self, element: Element) -> ControlFlow<()> {
        match element {
            Element::Range(range) => return self.range(range),
            Element::Unreadable(NO_ADDRESS) => {}
            Element::Unreadable(address) => {
                let refusal = self.refusal.take_if(|(refused, _)| *refused == address);
                return self.path.unreadable(Address(address), refusal.map(|(_, fault)| fault));
            }
            Element::PathOmitted { start, instructions } => {
                return self.path.omitted(Address(start), instructions);
            }
            Element::Unsynced(Unsynced::Other) if self.phase == Phase::Starting => {
                self.phase = Phase::Following
            }
            Element::Unsynced(Unsynced::Other | Unsynced::BadImage) => {
                self.path.gap(Fault::BadPacket);
                self.phase = Phase::Idle;
                return Break(());
            }
            Element::Unsynced(Unsynced::Overflow) | Element::End { overflowed: true } => {
                self.path.gap(Fault::Overflow)
            }
            Element::TraceOn { overflowed } => {
                if overflowed {
                    self.path.gap(Fault::Overflow);
                }
                self.path.restart();
            }
            Element::Unsynced(Unsynced::Discard) | Element::AddressUnknown | Element::End { .. } => {
                self.path.end_flow()
            }
            Element::Context { level, context_id, vmid, is_64_bit } => {
                self.is_64_bit = is_64_bit;
                self.path.context(Identity { level, context_id, vmid });
            }
            Element::Exception { number, return_address } => {
                self.path.exception(self.unit.exception(number), return_address.map(Address));
            }
            Element::ExceptionReturn => self.path.exception_return(),
            Element::Timestamp(time) => self.path.timestamp(time),
            Element::Cycles(cycles) => self.path.cycles(cycles),
            Element::Transaction(change) => {
                if change == Transaction::Fail {
                    self.path.exception(Exception::FailedTransaction, None);
                }
                self.path.transaction(change == Transaction::Start);
                self.tentative = (change == Transaction::Start).then(Vec::new);
            }
            Element::Unknown(_) => self.path.skip(Fault::UnknownElement),
        }
        Continue(())
    }
}

fn is_thumb_range(element: Element) -> bool {
    matches!(element, Element::Range(range) if range.isa == Isa::T32)
}

impl Client for Follower<'_> {
    #[inline]
    fn read(&mut self, address: u64) -> Option<u32> {
        let word = self.path.view.word(Address(address))?;
        self.reads += 1;
        // No A64 instruction has an upper half of zeros.
        if self.reads > LONGEST_WALK || (self.path.checks_images && self.is_64_bit && word >> 16 == 0) {
            (self.refusal, self.reads) = (Some((address, Fault::Mismatch)), 0);
            return None;
        }
        Some(word)
    }

    #[inline]
    fn element(&mut self, offset: u64, element: Element) -> ControlFlow<()> {
        let is_unwanted = matches!(element, Element::Cycles(_)) && !self.path.wants_cycles();
        if self.phase == Phase::Idle || self.path.is_handed_over() || is_unwanted {
            return Continue(());
        }
        (self.offset, self.reads) = (self.offset.max(offset), 0);
        if self.doubtful.is_empty() && !is_thumb_range(element) {
            self.follow(offset, element)
        } else {
            self.doubt(offset, element)
        }
    }
}
