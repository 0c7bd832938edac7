//! Where each branch sample lies in its thread's run, so that a call can name those that began and ended it.

use std::collections::VecDeque;

use rperf::flow::BranchFlags;
use rperf::profile::{Begin, Change, Owner, TimelineEvent};
use rustc_hash::FxHashMap;

/// A branch sample, with the sums of its thread so far.
#[derive(Clone, Copy, Default)]
pub struct Mark {
    /// That of its row, or 0.
    pub id: u64,
    pub instructions: u64,
    pub branches: u64,
    pub cycles: u64,
    /// Whether a handler can begin with it.
    is_entry: bool,
}

/// The branch samples of one thread. There can be billions, so each is kept as its difference from the last, in a few bytes.
#[derive(Default)]
pub struct Branches {
    /// How many instructions it has run.
    pub instructions: u64,
    bytes: VecDeque<u8>,
    last_written: Mark,
    /// The last that the timeline has passed, and the one after that.
    passed: Mark,
    next: Option<Mark>,
}

pub type AllBranches = FxHashMap<Owner, Branches>;

impl Branches {
    pub fn push(&mut self, id: u64, flags: BranchFlags, cycles: u64) {
        let is_entry = flags.contains(BranchFlags::TRACE_BEGIN)
            || (flags.contains(BranchFlags::CALL) && !flags.is_ordinary());
        let (last, instructions) = (self.last_written, self.instructions);
        self.last_written = Mark { id, instructions, ..last };
        for mut number in
            [id - last.id, (instructions - last.instructions) << 1 | u64::from(is_entry), cycles]
        {
            while number >= 0x80 {
                self.bytes.push_back(number as u8 | 0x80);
                number >>= 7;
            }
            self.bytes.push_back(number as u8);
        }
    }

    fn number(&mut self) -> Option<u64> {
        let (mut number, mut shift) = (0, 0);
        loop {
            let byte = self.bytes.pop_front()?;
            (number, shift) = (number | u64::from(byte & 0x7f) << shift, shift + 7);
            if byte < 0x80 {
                return Some(number);
            }
        }
    }

    /// Passes the next one, if `is_due`.
    fn pass(&mut self, is_due: impl FnOnce(&Mark) -> bool) -> Option<Mark> {
        if self.next.is_none() {
            let (last, ids, instructions, cycles) =
                (self.passed, self.number()?, self.number()?, self.number()?);
            self.next = Some(Mark {
                id: last.id + ids,
                instructions: last.instructions + (instructions >> 1),
                branches: last.branches + 1,
                cycles: last.cycles.wrapping_add(cycles),
                is_entry: instructions & 1 == 1,
            });
        }
        self.next.take_if(|next| is_due(next)).inspect(|&mark| self.passed = mark)
    }

    /// Comes to the next event of its thread, and tells the sample that has caused it, if any, and the sums.
    pub fn reach(&mut self, event: &TimelineEvent) -> Mark {
        let now = event.at.instructions;
        while self.pass(|next| next.instructions < now).is_some() {}
        // Of several samples in one place, the first is that of the instruction. Interrupts and trace starts follow it.
        let is_first = self.passed.instructions < now || self.passed.id == 0;
        let mut own = self.pass(|next| is_first && next.instructions == now);
        let is_entry = matches!(event.change, Change::Resume | Change::Enter { begin: Begin::Interrupt, .. });
        while is_entry && own.is_none_or(|mark| !mark.is_entry) {
            own = self.pass(|next| next.instructions == now);
            if own.is_none() {
                break;
            }
        }
        Mark { id: if self.passed.instructions == now { self.passed.id } else { 0 }, ..self.passed }
    }
}
