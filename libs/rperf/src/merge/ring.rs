//! A thread's branch ring, which leaves branches in their slice for as long as it can. That keeps copies out of
//! the serial step: as a rule, a sample's whole branch stack has just come in one piece.

use std::ops::Range;

use rperf_flow::Branch;
use rperf_thread_stack::BranchRing;

use crate::synthesis::History;

#[derive(Debug)]
pub(super) struct Ring {
    older: BranchRing,
    /// The branches since then.
    newest: Option<(History, Range<u32>)>,
    capacity: usize,
    joins_gaps: bool,
}

impl Ring {
    pub(super) fn new(capacity: usize, joins_gaps: bool) -> Self {
        Self { older: BranchRing::new(capacity, joins_gaps), newest: None, capacity, joins_gaps }
    }

    pub(super) fn extend(&mut self, history: &History, numbers: Range<u32>) {
        match &mut self.newest {
            Some((same, known)) if same.is(history) && known.end == numbers.start => known.end = numbers.end,
            _ => {
                self.settle();
                self.newest = Some((history.clone(), numbers));
            }
        }
    }

    /// Where the newest `count` branches are, if they lie together as a stack shows them.
    pub(super) fn lend(&self, count: usize) -> Option<(&History, Range<u32>)> {
        let (history, numbers) = self.newest.as_ref().filter(|_| !self.joins_gaps)?;
        (numbers.len() >= count).then(|| (history, numbers.end - count as u32..numbers.end))
    }

    /// Lets go of the slice, and gives the ring with all branches.
    pub(super) fn settle(&mut self) -> &BranchRing {
        if let Some((history, numbers)) = self.newest.take() {
            let needed = if self.joins_gaps { usize::MAX } else { self.capacity };
            let branches: Vec<Branch> =
                history.newest_first(numbers).iter().take(needed).rev().copied().collect();
            self.older.extend(&branches);
        }
        &self.older
    }

    pub(super) fn clear(&mut self) {
        self.older.clear();
        self.newest = None;
    }
}
