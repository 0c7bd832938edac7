//! Stacks made from the ground truth, one instruction at a time, by the rules of `docs/stacks.md`.

use rperf::flow::Address;
use rperf_fixture::{Branch, BranchKind, Flow};

/// The stacks just before an instruction runs, newest entry first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stacks {
    pub ip: Address,
    pub callers: Vec<Address>,
    pub branches: Vec<(Address, Address)>,
}

/// A return address, and whether only a place has shown it to be there.
type Frame = (Address, bool);

/// The frames that an overflow has invalidated, and the place where it struck.
struct Aside {
    frames: Vec<Frame>,
    place: Option<Address>,
}

#[derive(Default)]
struct Thread {
    frames: Vec<Frame>,
    /// Oldest first.
    asides: Vec<Aside>,
    is_lost: bool,
}

impl Thread {
    fn revalidate(&mut self, place: Address) -> bool {
        let Some(index) = self.asides.iter().rposition(|aside| aside.place == Some(place)) else {
            return false;
        };
        let was_lost = self.frames.is_empty();
        self.frames = self.asides.drain(index..).next().unwrap().frames;
        self.frames.last_mut().unwrap().1 |= was_lost;
        true
    }

    fn return_to(&mut self, address: Address) -> bool {
        let find = |frames: &[Frame]| frames.iter().rposition(|frame| frame.0 == address);
        let is_invalid = find(&self.frames).is_none();
        if is_invalid && let Some(index) = self.asides.iter().rposition(|aside| find(&aside.frames).is_some())
        {
            self.frames = self.asides.drain(index..).next().unwrap().frames;
        }
        find(&self.frames).inspect(|&index| self.close(index, is_invalid)).is_some()
    }

    fn close(&mut self, index: usize, is_invalid: bool) {
        let is_presumed = is_invalid || self.frames[index].1;
        self.frames.truncate(index);
        self.frames.last_mut().into_iter().for_each(|caller| caller.1 |= is_presumed);
    }

    fn invalidate(&mut self, place: Option<Address>) {
        if !self.frames.is_empty() {
            self.asides.push(Aside { frames: std::mem::take(&mut self.frames), place });
        }
    }

    fn follow(&mut self, branch: Branch, next: Address, function: &impl Fn(Address) -> Address) {
        match branch.kind {
            BranchKind::Call if branch.to != next => self.frames.push((next, false)),
            BranchKind::Return => {
                let is_stray = !self.return_to(branch.to) && !self.revalidate(branch.to);
                let caller = self
                    .frames
                    .iter()
                    .rposition(|frame| is_stray && function(frame.0) == function(branch.to));
                if let Some(index) = caller.filter(|_| function(branch.from) != function(branch.to)) {
                    self.close(index, false);
                } else if is_stray && self.frames.last().is_some_and(|frame| frame.1) {
                    self.invalidate(None);
                }
            }
            BranchKind::Start if std::mem::take(&mut self.is_lost) => {
                _ = self.revalidate(branch.to) || self.return_to(branch.to);
            }
            _ => {}
        }
    }
}

/// The stacks at every instruction of `truth`, with `history` branches. `after` tells an instruction's successor
/// in memory, `function` where its function starts, and `gaps` the address at which each overflow struck.
pub fn stacks(
    truth: &Flow,
    history: usize,
    joins_gaps: bool,
    after: impl Fn(Address) -> Address,
    function: impl Fn(Address) -> Address,
    gaps: &[Address],
) -> Vec<Stacks> {
    let (mut thread, mut taken, mut gaps) = (Thread::default(), Vec::new(), gaps.iter());
    let mut branches = truth.branches.iter().peekable();
    let at_instruction = |(done, &ip): (usize, &Address)| {
        while let Some(&branch) = branches.next_if(|branch| branch.executed <= done) {
            let goes_on = branch.kind == BranchKind::Start
                && taken.last().is_some_and(|end: &(_, Address)| end.1.is_none());
            if goes_on && joins_gaps {
                taken.pop();
            } else if branch.kind == BranchKind::Overflow {
                thread.invalidate(gaps.next().copied());
                thread.is_lost = true;
            } else {
                let is_call = branch.kind == BranchKind::Call;
                thread.follow(branch, if is_call { after(branch.from) } else { Address::NONE }, &function);
                taken.push((branch.from, branch.to));
            }
        }
        if thread.frames.is_empty() {
            thread.revalidate(ip);
        }
        let callers = thread.frames.iter().rev().map(|frame| frame.0).collect();
        Stacks { ip, callers, branches: taken.iter().rev().take(history).copied().collect() }
    };
    truth.instructions.iter().enumerate().map(at_instruction).collect()
}
