//! The calls, returns and jumps between functions in a stretch of trace, and its times.
//!
//! A position counts the instructions since the stretch began. At most one event has each position, beside
//! one for inlined functions after it.

use std::ops::Range;

use rperf_flow::{Address, gallop};

use crate::FunctionId;

/// An address, as a part of a function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FunctionRef {
    /// The function. A cold part has that of its owner.
    pub id: FunctionId,
    /// Whether it is the function's first instruction.
    pub is_start: bool,
    /// Whether the code only stands for an indirect branch or a return, and so counts as the function that it serves.
    pub is_thunk: bool,
}

/// What a [`CallEvent`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    /// A [plain](crate::CallKind::Plain) call.
    Call,
    /// A return.
    Return,
    /// The flow goes on in another function, which is no thunk.
    Jump,
    /// The call of a [retpoline](crate::CallKind::Retpoline).
    Retpoline,
    /// The flow comes to the event's site, where other functions may be inlined.
    Inlined,
}

/// There are millions, so it is packed.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct CallEvent {
    /// From the top: its position, its target, and its kind.
    packed: u64,
    /// For a call, an address in its instruction.
    pub(crate) site: Address,
}

impl CallEvent {
    /// The event of the instruction at `site`, after which `position` instructions have run.
    pub fn new(position: u32, kind: EventKind, site: Address, to: FunctionRef) -> Self {
        let low = to.id.0 << 5 | u32::from(to.is_thunk) << 4 | u32::from(to.is_start) << 3 | kind as u32;
        Self { packed: u64::from(position) << 32 | u64::from(low), site }
    }

    /// The same event, so many instructions later, in code that lies so many bytes higher.
    #[inline]
    #[must_use]
    pub fn moved(self, instructions: u32, bytes: u64) -> Self {
        Self { packed: self.packed.wrapping_add(u64::from(instructions) << 32), site: self.site.plus(bytes) }
    }

    /// How many instructions have run by then.
    #[inline]
    pub fn position(self) -> u32 {
        (self.packed >> 32) as u32
    }

    #[inline]
    pub(crate) fn kind(self) -> EventKind {
        match self.packed & 7 {
            0 => EventKind::Call,
            1 => EventKind::Return,
            2 => EventKind::Jump,
            3 => EventKind::Retpoline,
            _ => EventKind::Inlined,
        }
    }

    #[inline]
    pub(crate) fn to(self) -> FunctionRef {
        let low = self.packed as u32;
        FunctionRef { id: FunctionId(low >> 5), is_thunk: low & 16 != 0, is_start: low & 8 != 0 }
    }
}

/// The events of a stretch of one stream.
#[derive(Debug, Default)]
pub struct CallPath {
    /// In order.
    pub events: Vec<CallEvent>,
    /// The time in nanoseconds at some positions, in order. Where the trace pauses, one position has two.
    pub timestamps: Vec<(u32, u64)>,
}

/// Instructions that ran without a word to the stack.
#[derive(Clone, Debug)]
pub struct Run {
    /// The address of the first.
    pub(crate) start: Address,
    /// An address in the function that it ends in.
    pub(crate) end: Address,
    pub(crate) positions: Range<u32>,
    pub(crate) events: Range<u32>,
    /// How many timestamps lie at its start or before.
    pub(crate) timestamps: u32,
    pub(crate) times: Range<u64>,
    /// Its steps in the summary, as far as they run outside of the calls that stay open.
    pub(crate) steps: Range<u32>,
}

impl CallPath {
    /// The run between two `positions`, which goes from one of `addresses` to the other. If it `ends_in_branch`,
    /// its last instruction is an [op](crate::StackOp::Branch) of its own. An `earlier` run spares a search.
    pub fn run(
        &self,
        earlier: Option<&Run>,
        positions: Range<u32>,
        addresses: [Address; 2],
        ends_in_branch: bool,
        steps: Range<u32>,
    ) -> Run {
        let events_up_to = |from: u32, end| {
            from + gallop(&self.events[from as usize..], |event| event.position() <= end) as u32
        };
        let timestamps_before =
            |from: u32, end| from + gallop(&self.timestamps[from as usize..], |stamp| stamp.0 < end) as u32;
        let first = events_up_to(earlier.map_or(0, |run| run.events.end), positions.start);
        let events = first..events_up_to(first, positions.end - u32::from(ends_in_branch));
        let timestamps = timestamps_before(earlier.map_or(0, |run| run.timestamps), positions.start + 1);
        let before_end = timestamps_before(timestamps, positions.end);
        let time = |passed, position| self.stopwatch(passed).time_at(position);
        let times = time(timestamps, positions.start)..time(before_end, positions.end);
        Run { start: addresses[0], end: addresses[1], positions, events, timestamps, times, steps }
    }

    /// Parts a run before the first instruction that ends at `time` or later. No address is known there.
    pub(crate) fn split(&self, run: &Run, time: u64) -> [Run; 2] {
        let (mut position, mut last) = (run.positions.start, run.positions.end.saturating_sub(1));
        while position < last {
            let middle = last - (last - position) / 2;
            let passed = self.timestamps.partition_point(|&(at, _)| at < middle) as u32;
            if self.stopwatch(passed).time_at(middle) < time { position = middle } else { last = middle - 1 }
        }
        self.split_at(run, position)
    }

    pub(crate) fn split_at(&self, run: &Run, position: u32) -> [Run; 2] {
        let first = self.run(None, run.positions.start..position, [run.start, Address::NONE], false, 0..0);
        let mut rest = self.run(None, position..run.positions.end, [Address::NONE, run.end], false, 0..0);
        (rest.events.end, rest.times.end) = (run.events.end, run.times.end);
        [Run { times: run.times.start..first.times.end.min(run.times.end), ..first }, rest]
    }

    /// Starts after so many timestamps.
    pub(crate) fn stopwatch(&self, passed: u32) -> Stopwatch<'_> {
        let (before, ahead) = self.timestamps.split_at(passed as usize);
        let last = before.last().copied().unwrap_or((0, ahead.first().map_or(0, |&(_, time)| time)));
        Stopwatch { ahead, last, pace: pace(last, ahead) }
    }
}

/// Spreads the time between two timestamps evenly over the instructions between them.
pub(crate) struct Stopwatch<'a> {
    ahead: &'a [(u32, u64)],
    last: (u32, u64),
    /// Nanoseconds for each instruction.
    pace: f64,
}

impl Stopwatch<'_> {
    /// `position` must not fall from call to call. Of two timestamps that it meets there, it takes the first.
    #[inline]
    pub(crate) fn time_at(&mut self, position: u32) -> u64 {
        while let [passed, rest @ ..] = self.ahead
            && passed.0 <= position
            && self.last.0 < position
        {
            (self.last, self.ahead, self.pace) = (*passed, rest, pace(*passed, rest));
        }
        self.last.1.saturating_add((f64::from(position - self.last.0) * self.pace) as i64 as u64)
    }
}

#[inline]
fn pace(last: (u32, u64), ahead: &[(u32, u64)]) -> f64 {
    let next = ahead.first().filter(|next| next.0 > last.0);
    next.map_or(0.0, |next| next.1.saturating_sub(last.1) as f64 / f64::from(next.0 - last.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_runs_evenly_between_timestamps_and_stands_outside_them() {
        let path = CallPath { events: Vec::new(), timestamps: vec![(2, 100), (6, 120), (8, 121), (8, 500)] };
        let mut watch = path.stopwatch(0);
        assert_eq!(
            [0, 2, 3, 5, 6, 7, 8, 50].map(|at| watch.time_at(at)),
            [100, 100, 105, 115, 120, 120, 121, 500]
        );
        let times = |positions| path.run(None, positions, [Address::NONE; 2], false, 0..0).times;
        assert_eq!([times(3..8), times(8..9)], [105..121, 500..500]);
    }
}
