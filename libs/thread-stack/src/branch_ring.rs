//! The last branches that a thread took.

use std::collections::VecDeque;

use rperf_flow::{Address, Branch};

/// One thread's newest branches, trace starts and trace ends.
#[derive(Clone, Debug)]
pub struct BranchRing {
    /// Oldest first.
    branches: VecDeque<Branch>,
    capacity: usize,
    joins_gaps: bool,
}

impl BranchRing {
    /// A ring of `capacity` entries. One that `joins_gaps` leaves out a trace end and the start after it, where
    /// the thread goes on at the place that it stopped.
    pub fn new(capacity: usize, joins_gaps: bool) -> Self {
        Self { branches: VecDeque::new(), capacity, joins_gaps }
    }

    /// Adds branches, oldest first.
    pub fn extend(&mut self, branches: &[Branch]) {
        if self.joins_gaps {
            for branch in branches {
                let is_taken_up = |end: &mut Branch| {
                    // A system call that is restarted goes on at its own address.
                    let places = [end.from.plus(end.length.into()), end.from];
                    branch.from.is_none() && end.to.is_none() && places.contains(&branch.to)
                };
                if self.branches.pop_back_if(is_taken_up).is_none() {
                    self.branches.push_back(*branch);
                }
            }
        } else {
            self.branches.extend(&branches[branches.len().saturating_sub(self.capacity)..]);
        }
        self.branches.drain(..self.branches.len().saturating_sub(self.capacity));
    }

    /// Forgets all branches, and frees their memory.
    pub fn clear(&mut self) {
        self.branches = VecDeque::new();
    }

    /// Appends up to `count` branches, newest first.
    pub fn newest(&self, count: usize, stack: &mut Vec<Branch>) {
        self.copy(0, count, stack);
    }

    /// Like [`Self::newest`], for a sample that was written some time after it was at `ip`. What the thread
    /// did in between, on its way through the kernel that lies from `kernel_start` on, is left out.
    pub fn newest_before(&self, ip: Address, kernel_start: Address, count: usize, stack: &mut Vec<Branch>) {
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
