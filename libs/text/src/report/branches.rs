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
fn used(stack: impl Iterator<Item = Branch>) -> impl Iterator<Item = Branch> {
    stack.filter(|branch| (branch.from, branch.to) != (0, 0))
}

/// The target and the source of each branch, with each loop once, and whether it is the source that closes one.
pub fn history(stack: impl Iterator<Item = Branch>) -> impl Iterator<Item = (Address, bool)> {
    // One that closes a loop has the number of branches in that.
    let mut path: Vec<((u64, u64), Option<usize>)> = Vec::new();
    for branch in used(stack) {
        path.push(((branch.from, branch.to), None));
        let repeats = |&length: &usize| {
            let (first, second) = path[path.len() - 2 * length..].split_at(length);
            first.iter().zip(second).all(|(one, other)| one.0 == other.0)
        };
        if let Some(length) = (1..=path.len() / 2).find(repeats) {
            path.truncate(path.len() - length);
            let start = path.len() - length;
            let own =
                path[start..].iter_mut().filter(|branch| branch.1.is_none_or(|closed| closed == length));
            // Calls and returns go back too, but as a rule further than the branch of the loop.
            if let Some(closing) = own.min_by_key(|((from, to), _)| from.wrapping_sub(*to)) {
                closing.1 = Some(length);
            }
        }
    }
    path.into_iter()
        .flat_map(|((from, to), closed)| [(Address(to), false), (Address(from), closed.is_some())])
}

/// Gives `add` the start, the end and the events of each branch, or of each block whose cycles are known.
pub fn for_each(
    stack: impl Iterator<Item = Branch>,
    options: &Options,
    mut frame: impl FnMut(Address) -> Frame,
    mut add: impl FnMut(Frame, End, u64),
) {
    let end = |branch: Branch, frame| End {
        frame,
        is_mispredicted: (branch.flags & (Branch::MISPREDICTED | Branch::PREDICTED) != 0)
            .then_some(branch.flags & Branch::MISPREDICTED != 0),
        cycles: if options.sorts_by(&[SortKey::Cycles]) { branch.cycles() } else { 0 },
    };
    let mut newer = None;
    for branch in used(stack) {
        if options.branches == Some(BranchView::Branches) {
            add(frame(Address(branch.from)), end(branch, frame(Address(branch.to))), 1);
        } else if let Some(newer) = newer.replace(branch).filter(|newer| newer.cycles() > 0) {
            let (first, last) = (frame(Address(branch.to)), end(newer, frame(Address(newer.from))));
            // Else a branch between the two was not recorded.
            if first.map == last.frame.map && first.address <= last.frame.address {
                add(first, last, newer.cycles().into());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_of_two_nested_loops_is_closed_by_its_own_branch() {
        let (outer, inner, call, back) = ((90, 50), (70, 60), (55, 10), (12, 60));
        let turn = [outer, inner, inner, inner, back, call];
        let stack = turn.repeat(3).into_iter().map(|(from, to)| Branch { from, to, flags: 0 });
        let sources: Vec<_> =
            history(stack).skip(1).step_by(2).map(|(from, is_loop)| (from.0, is_loop)).collect();
        assert_eq!(sources, [(90, true), (70, true), (12, false), (55, false)]);
    }
}
