//! The last branches that a thread took.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use rperf_flow::{Address, Branch};

/// The branches that a [summary](crate::StackSummary) tells of.
///
/// They are numbered from the oldest on, but lie newest first, so that a branch stack can be a part of them.
#[derive(Clone, Debug, Default)]
pub struct History(Arc<Vec<Branch>>);

impl History {
    /// Turns the branches around.
    pub fn new(mut oldest_first: Vec<Branch>) -> Self {
        oldest_first.reverse();
        Self(Arc::new(oldest_first))
    }

    /// Those with these numbers.
    #[inline]
    pub fn newest_first(&self, numbers: Range<u32>) -> &[Branch] {
        &self.0[self.0.len() - numbers.end as usize..self.0.len() - numbers.start as usize]
    }

    /// Whether the two share their branches.
    #[inline]
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// One thread's newest branches, trace starts and trace ends.
///
/// It leaves them in their history for as long as it can. That keeps copies out of the serial step: as a rule, a
/// sample's whole branch stack has just come in one piece.
#[derive(Clone, Debug)]
pub struct BranchRing {
    /// Oldest first.
    branches: VecDeque<Branch>,
    /// The branches since then.
    borrowed: Option<(History, Range<u32>)>,
    capacity: usize,
    /// Whether the next trace start is in another program, whatever its address.
    pub(crate) is_cut: bool,
}

impl BranchRing {
    /// A ring of `capacity` entries.
    pub fn new(capacity: usize) -> Self {
        Self { branches: VecDeque::new(), borrowed: None, capacity, is_cut: false }
    }

    /// Adds the branches with these `numbers`.
    #[inline]
    pub fn extend(&mut self, history: &History, numbers: Range<u32>) {
        self.is_cut = false;
        match &mut self.borrowed {
            Some((same, known)) if same.is(history) && known.end == numbers.start => known.end = numbers.end,
            _ => {
                self.release();
                self.borrowed = Some((history.clone(), numbers));
            }
        }
    }

    /// Adds a trace start. If the thread goes on at the place where it stopped, the two are left out.
    pub fn join(&mut self, start: Branch) {
        self.release();
        // A system call that is restarted goes on at its own address.
        let is_same_place = |end: &mut Branch| {
            end.to.is_none() && [end.from.plus(end.length.into()), end.from].contains(&start.to)
        };
        if std::mem::take(&mut self.is_cut) || self.branches.pop_back_if(is_same_place).is_none() {
            self.branches.push_back(start);
            self.branches.drain(..self.branches.len().saturating_sub(self.capacity));
        }
    }

    /// Forgets all branches, and frees their memory.
    pub fn clear(&mut self) {
        *self = Self::new(self.capacity);
    }

    /// Where the newest `count` branches are, if they lie together in a history.
    #[inline]
    pub fn lend(&self, count: usize) -> Option<(&History, Range<u32>)> {
        let (history, numbers) = self.borrowed.as_ref()?;
        (numbers.len() >= count).then(|| (history, numbers.end - count as u32..numbers.end))
    }

    /// Copies what it needs from the last history, and lets that go.
    pub(crate) fn release(&mut self) {
        let Some((history, numbers)) = self.borrowed.take() else { return };
        let newest = &history.newest_first(numbers.clone())[..numbers.len().min(self.capacity)];
        self.branches.drain(..(self.branches.len() + newest.len()).saturating_sub(self.capacity));
        self.branches.extend(newest.iter().rev());
    }

    /// Appends up to `count` branches, newest first.
    pub fn newest(&mut self, count: usize, stack: &mut Vec<Branch>) {
        self.release();
        self.copy(0, count, stack);
    }

    /// Like [`Self::newest`], for a sample that was written some time after it was at `ip`. What the thread
    /// did in between, on its way through the kernel that lies from `kernel_start` on, is left out.
    pub fn newest_before(
        &mut self,
        ip: Address,
        kernel_start: Address,
        count: usize,
        stack: &mut Vec<Branch>,
    ) {
        self.release();
        let is_user = |address: Address| !address.is_none() && address < kernel_start;
        let mut newer: Option<&Branch> = None;
        let is_before_sample = |branch| {
            let (Branch { from, to, .. }, newer) = (branch, newer.replace(branch));
            let leads_to_sample = newer.is_some_and(|newer| (*to..=newer.from).contains(&ip));
            is_user(*to) || (ip >= kernel_start && (leads_to_sample || *from < kernel_start))
        };
        if let Some(later) = self.branches.iter().rev().position(is_before_sample) {
            self.copy(later, count, stack);
        }
    }

    fn copy(&self, skipped: usize, count: usize, stack: &mut Vec<Branch>) {
        let end = self.branches.len() - skipped;
        stack.extend(self.branches.range(end.saturating_sub(count)..end).rev());
    }
}
