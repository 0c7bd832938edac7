//! The state of each lock in each thread, and the counts and waits that follow from it.
//!
//! ```text
//! lockdep      acquire [-> contended] -> acquired -> release
//!              acquire as a try or a read [-> acquire as a read]... -> as many releases
//! contention   begin [-> begin]... -> end
//! ```
//!
//! A recording can start inside a sequence, so what comes before the first start is passed over. Any other event
//! out of turn breaks its sequence: the row is marked, and the state is forgotten.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use super::callers::Frame;

/// In the flags of `lock_acquire`.
const READ_LOCK: u64 = 2;

/// The four lockdep events. A break is also counted under one of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Acquire,
    Acquired,
    Contended,
    Release,
}

/// The totals of one lock, thread or callchain. Times are in nanoseconds.
#[derive(Clone, Debug, Default)]
pub struct Row {
    /// The lock's address, the tid, or the hash of the callchain.
    pub key: u64,
    pub name: String,
    /// Those of its first `contention_begin`.
    pub flags: u64,
    pub stack: Vec<Frame>,
    pub acquired: u64,
    pub contended: u64,
    pub total_wait: u64,
    pub mean_wait: u64,
    pub shortest_wait: Option<u64>,
    pub longest_wait: u64,
    pub is_broken: bool,
}

impl Row {
    pub fn absorb(&mut self, other: &Self) {
        self.acquired += other.acquired;
        self.contended += other.contended;
        self.total_wait = self.total_wait.saturating_add(other.total_wait);
        self.mean_wait = self.total_wait.checked_div(self.contended).unwrap_or(0);
        self.shortest_wait = self.shortest_wait.into_iter().chain(other.shortest_wait).min();
        self.longest_wait = self.longest_wait.max(other.longest_wait);
        self.is_broken |= other.is_broken;
    }

    fn add_wait(&mut self, since: u64, until: u64) {
        let wait = until.saturating_sub(since);
        self.total_wait = self.total_wait.saturating_add(wait);
        self.shortest_wait = Some(self.shortest_wait.map_or(wait, |shortest| shortest.min(wait)));
        self.longest_wait = self.longest_wait.max(wait);
    }
}

/// One lock in one thread.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Sequence {
    pub tid: i32,
    pub lock: u64,
}

#[derive(Clone, Copy)]
enum State {
    Acquiring,
    Waiting {
        since: u64,
    },
    Held,
    /// By a try-lock, or by this many read locks.
    HeldAtOnce(u64),
}

#[derive(Clone, Copy)]
pub struct RowId(usize);

#[derive(Default)]
pub struct Ledger {
    rows: Vec<Row>,
    by_key: HashMap<u64, RowId>,
    /// With the row of the event that led to it.
    states: HashMap<Sequence, (State, RowId)>,
    pub threads: BTreeSet<i32>,
    /// How many rows each [`Step`] was the first to break.
    pub breaks: [u64; 4],
}

impl Ledger {
    pub fn find_or_add(&mut self, key: u64, describe: impl FnOnce() -> Row) -> RowId {
        *self.by_key.entry(key).or_insert_with(|| {
            self.rows.push(Row { key, ..describe() });
            RowId(self.rows.len() - 1)
        })
    }

    pub fn step(&mut self, id: RowId, sequence: Sequence, step: Step, flags: u64, time: u64) {
        self.threads.insert(sequence.tid);
        let row = &mut self.rows[id.0];
        let next = match (step, self.states.remove(&sequence).map(|(state, _)| state)) {
            (Step::Acquire, None) if flags == 0 => State::Acquiring,
            (Step::Acquire, None) => State::HeldAtOnce(1),
            (Step::Acquire, Some(State::HeldAtOnce(count))) if flags & READ_LOCK != 0 => {
                State::HeldAtOnce(count + 1)
            }
            (Step::Contended, Some(State::Acquiring)) => State::Waiting { since: time },
            (Step::Acquired, Some(State::Acquiring)) => State::Held,
            (Step::Acquired, Some(State::Waiting { since })) => {
                row.add_wait(since, time);
                State::Held
            }
            (Step::Release, Some(State::HeldAtOnce(count @ 2..))) => State::HeldAtOnce(count - 1),
            (Step::Release, Some(State::Held | State::HeldAtOnce(_))) | (_, None) => return,
            (_, Some(_)) => return self.mark_broken(id, step),
        };
        row.contended += u64::from(step == Step::Contended);
        row.acquired +=
            u64::from(step != Step::Release && matches!(next, State::Held | State::HeldAtOnce(_)));
        row.mean_wait = row.total_wait.checked_div(row.contended).unwrap_or(0);
        self.states.insert(sequence, (next, id));
    }

    pub fn begin_wait(&mut self, id: RowId, sequence: Sequence, time: u64) {
        self.threads.insert(sequence.tid);
        match self.states.get(&sequence) {
            // A mutex tells once that it spins and again that it sleeps.
            Some((State::Waiting { .. }, _)) => {}
            None | Some((State::Held, _)) => {
                self.rows[id.0].contended += 1;
                self.states.insert(sequence, (State::Waiting { since: time }, id));
            }
            Some(_) => {
                self.states.remove(&sequence);
                self.mark_broken(id, Step::Contended);
            }
        }
    }

    /// A wait belongs to the row of its start, whatever callchain its end has.
    pub fn end_wait(&mut self, sequence: Sequence, time: u64) {
        match self.states.remove(&sequence) {
            None => {}
            Some((State::Waiting { since }, id)) => {
                let row = &mut self.rows[id.0];
                row.add_wait(since, time);
                row.acquired += 1;
                row.mean_wait = row.total_wait / row.acquired;
                self.states.insert(sequence, (State::Held, id));
            }
            Some((_, id)) => self.mark_broken(id, Step::Acquired),
        }
    }

    /// Passes over a wait that a filter leaves out, so that its end breaks no sequence.
    pub fn skip_wait(&mut self, sequence: Sequence) {
        if let Some((State::Held, _)) = self.states.get(&sequence) {
            self.states.remove(&sequence);
        }
    }

    /// The rows by a hash of the key, and then the newest first. perf leaves tied locks and threads in that order.
    pub fn drain_rows(&mut self) -> Vec<Row> {
        let mut rows: Vec<_> = self.rows.drain(..).enumerate().collect();
        rows.sort_by_key(|(age, row)| (scatter(row.key) >> 52, Reverse(*age)));
        rows.into_iter().map(|(_, row)| row).collect()
    }

    fn mark_broken(&mut self, id: RowId, step: Step) {
        self.breaks[step as usize] += u64::from(!std::mem::replace(&mut self.rows[id.0].is_broken, true));
    }
}

/// The kernel's multiplicative hash, by the golden ratio.
pub fn scatter(value: u64) -> u64 {
    value.wrapping_mul(0x61c8_8646_80b5_83eb)
}
