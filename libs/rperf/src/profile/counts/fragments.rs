//! Joins the parts of a straight run that an interrupt, a system call or the end of a chunk has cut.

use std::collections::BTreeMap;

use super::tally::Tally;
use super::{CodeLocation, Group};
use crate::profile::Owner;

/// How many cut runs of a thread wait for it to come back. Only nested interrupts and signals leave more than one.
const MOST_WAITING: usize = 16;

/// Instructions that ran straight through.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub first: CodeLocation,
    pub follows_return: bool,
    /// Whether no branch is known to have led to it, so that it may be the rest of an earlier one.
    pub is_loose: bool,
    /// `None` until an instruction has run.
    pub last: Option<CodeLocation>,
}

impl Run {
    pub(super) fn count(self, tally: &mut Tally, times: u64) {
        if let Some(last) = self.last {
            *tally.ranges.entry((self.first, last, self.follows_return)).or_default() += times;
        }
    }
}

/// A run of which a worker has not seen both ends.
pub(super) struct Fragment {
    pub run: Run,
    /// Where it would go on, unless a branch has ended it.
    pub next: Option<CodeLocation>,
}

/// What a worker cannot count of one time slice.
#[derive(Default)]
pub(super) struct Leftovers {
    pub fragments: Vec<Fragment>,
    /// Whether it ends in a gap, across which no run goes on.
    pub is_lost: bool,
}

#[derive(Default)]
pub(super) struct Joiner<'r> {
    waiting: BTreeMap<Owner, Vec<(Group<'r>, Fragment)>>,
    tallies: BTreeMap<Group<'r>, Tally>,
}

impl<'r> Joiner<'r> {
    /// Takes the fragments of a thread's next time slice.
    pub(super) fn join(
        &mut self,
        owner: Owner,
        group: Group<'r>,
        Leftovers { fragments, is_lost }: Leftovers,
    ) {
        let waiting = self.waiting.entry(owner).or_default();
        let mut count = |(group, Fragment { run, .. })| run.count(self.tallies.entry(group).or_default(), 1);
        for Fragment { mut run, next } in fragments {
            let is_before = |(_, earlier): &(_, Fragment)| run.is_loose && earlier.next == Some(run.first);
            if let Some(index) = waiting.iter().rposition(is_before) {
                waiting.drain(index + 1..).for_each(&mut count);
                let (_, Fragment { run: earlier, .. }) = waiting.remove(index);
                run = Run { last: run.last.or(earlier.last), ..earlier };
            }
            if next.is_none() {
                count((group, Fragment { run, next }));
                continue;
            }
            if waiting.len() == MOST_WAITING {
                count(waiting.remove(0));
            }
            waiting.push((group, Fragment { run, next }));
        }
        if is_lost {
            waiting.drain(..).for_each(count);
        }
    }

    pub(super) fn finish(mut self) -> BTreeMap<Group<'r>, Tally> {
        for (group, fragment) in self.waiting.into_values().flatten() {
            fragment.run.count(self.tallies.entry(group).or_default(), 1);
        }
        self.tallies
    }
}
