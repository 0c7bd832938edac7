//! Remembers the moves of each distinct step, so that a step costs one lookup.

use rperf_flow::{BlockRef, Step};

use super::moves::{Move, Turn, Way};
use super::table::{Key, StepTable, Value, WholeLine};

/// So many moves are gathered before they are added to a turn.
const GATHERED: usize = 256;

/// The moves of one step, counted from its start.
#[derive(Clone, Copy, Default)]
struct Entry {
    moves: [Move; 2],
    count: u32,
    /// Zero, unless they are too many or too rare to stand here. Then it is their number in `KnownSteps::long`.
    long: u32,
}

impl Value for Entry {
    type Alignment = WholeLine;
}

type LongEntry = (Box<[Move]>, Box<[Way]>);

pub(super) struct KnownSteps {
    table: StepTable<Entry>,
    long: Vec<LongEntry>,
    gathered: Box<[Move; GATHERED]>,
}

impl Default for KnownSteps {
    fn default() -> Self {
        Self {
            table: StepTable::default(),
            long: Vec::new(),
            gathered: Box::new([Move::default(); GATHERED]),
        }
    }
}

impl KnownSteps {
    pub(super) fn is_full(&self) -> bool {
        self.table.is_full()
    }

    /// `step` began after `done` instructions, led to `next`, and made these moves.
    pub(super) fn insert(&mut self, step: &Step, next: BlockRef, done: u64, moves: &[Move], ways: &[Way]) {
        let own = moves.iter().map(|new| new.later(done.wrapping_neg()));
        let mut entry = Entry::default();
        if moves.len() <= entry.moves.len() && ways.is_empty() {
            entry.moves.iter_mut().zip(own).for_each(|(slot, new)| *slot = new);
            entry.count = moves.len() as u32;
        } else {
            self.long.push((own.collect(), ways.into()));
            entry.long = self.long.len() as u32;
        }
        self.table.insert(Key::new(step, next, 0), entry);
    }

    /// Adds `steps` to a turn, up to the last or to one that is new, and tells how many that were.
    pub(super) fn take(&mut self, steps: &[Step], turn: &mut Turn) -> usize {
        let mut taken = 0;
        while let [step, next, ..] = &steps[taken..] {
            let Some(&mut Entry { long, .. }) = self.table.view().get(Key::new(step, next.start, 0)) else {
                break;
            };
            if long == 0 {
                taken += self.take_short(&steps[taken..], turn);
                continue;
            }
            let (moves, ways) = &self.long[long as usize - 1];
            turn.moves.extend(moves.iter().map(|known| known.later(turn.instructions)));
            turn.ways.extend_from_slice(ways);
            turn.instructions += u64::from(step.instructions);
            taken += 1;
        }
        taken
    }

    #[inline(never)]
    fn take_short(&mut self, steps: &[Step], turn: &mut Turn) -> usize {
        let (mut table, gathered) = (self.table.view(), &mut *self.gathered);
        let (mut rest, mut done, mut count) = (steps, turn.instructions, 0);
        while let [step, next, ..] = rest
            && count < GATHERED - 1
        {
            table.look_ahead(rest);
            let Some(entry) = table.get(Key::new(step, next.start, 0)).filter(|entry| entry.long == 0) else {
                break;
            };
            // How many there are follows no pattern that the CPU could learn, so both are written.
            (gathered[count], gathered[count + 1]) = (entry.moves[0].later(done), entry.moves[1].later(done));
            count += entry.count as usize;
            (done, rest) = (done + u64::from(step.instructions), &rest[1..]);
        }
        turn.moves.extend_from_slice(&gathered[..count]);
        turn.instructions = done;
        steps.len() - rest.len()
    }
}
