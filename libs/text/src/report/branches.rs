//! What a report makes of branch stacks.
//!
//! A stack has its newest branch first. Only stacks that are a profile come here, never those of open calls.

use rperf::flow::Address;
use rperf::perf_data::Branch;

use super::location::Frame;
use super::options::{Options, SortKey};

/// What the rows count of a branch stack, in place of the sample that has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BranchView {
    /// Each of its branches, once.
    Branches,
    /// The sample, with the branches before it as its callchain.
    History,
    /// The cycles of the code from each branch's target to the next branch.
    Cycles,
}

impl BranchView {
    /// The sort keys that perf has for it.
    pub fn default_keys(self) -> &'static [SortKey] {
        use SortKey::{Block, Comm, Cycles, Dso, DsoFrom, Srcline, Sym, SymFrom, SymTo};
        match self {
            Self::Branches => &[Comm, DsoFrom, SymFrom, SymTo, Cycles],
            Self::History => &[Srcline, Sym, Dso],
            Self::Cycles => &[Block, Dso],
        }
    }
}

/// What a row of a branch or a block has beside the place where that starts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct End {
    /// The target of the branch, or the last instruction of the block.
    pub frame: Frame,
    /// Of the branch, which may be the one that ends the block.
    pub is_mispredicted: Option<bool>,
    /// 0 if they are unknown or not shown.
    pub cycles: u16,
}

/// Without the unused slots, which are zero.
pub fn used(stack: impl Iterator<Item = Branch>) -> impl Iterator<Item = Branch> {
    stack.filter(|branch| (branch.from, branch.to) != (0, 0))
}

/// Gives `add` the start, the end and the events of each branch, or of each block whose cycles are known.
pub fn for_each(
    stack: impl Iterator<Item = Branch>,
    options: &Options,
    frame: impl Fn(Address) -> Frame,
    mut add: impl FnMut(Frame, End, u64),
) {
    let end = |branch: Branch, address| End {
        frame: frame(Address(address)),
        is_mispredicted: (branch.flags & (Branch::MISPREDICTED | Branch::PREDICTED) != 0)
            .then_some(branch.flags & Branch::MISPREDICTED != 0),
        cycles: if options.sorts_by(&[SortKey::Cycles]) { branch.cycles() } else { 0 },
    };
    let mut newer = None;
    for branch in used(stack) {
        if options.branches == Some(BranchView::Branches) {
            add(frame(Address(branch.from)), end(branch, branch.to), 1);
        } else if let Some(newer) = newer.replace(branch).filter(|newer| newer.cycles() > 0) {
            let (first, last) = (frame(Address(branch.to)), end(newer, newer.from));
            // Else a branch between the two was not recorded.
            if first.map == last.frame.map && first.address <= last.frame.address {
                add(first, last, newer.cycles().into());
            }
        }
    }
}
