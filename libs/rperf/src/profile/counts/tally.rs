//! How often each piece of code ran.

use std::hash::Hash;
use std::ops::AddAssign;

use rperf_flow::BranchFlags;
use rustc_hash::FxHashMap;

use super::CodeLocation;

/// How often each piece of code ran. Each list is in order of its sites.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// They add up to the instructions of the [totals](crate::flow::Totals).
    pub instructions: Vec<InstructionCount>,
    /// They add up to the taken branches of the totals: no trace start or end, interrupt or system call is one.
    pub branches: Vec<BranchCount>,
    /// Each instruction that ran is in one of them.
    pub ranges: Vec<RangeCount>,
}

/// An instruction that ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct InstructionCount {
    /// Where it lies.
    pub site: CodeLocation,
    /// How often it ran.
    pub count: u64,
}

/// A jump, call or return, with one of its targets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BranchCount {
    /// The branch instruction.
    pub from: CodeLocation,
    /// The target, unless nothing was mapped there.
    pub to: Option<CodeLocation>,
    /// Its kind.
    pub flags: BranchFlags,
    /// How often it was taken.
    pub count: u64,
    /// How often the CPU had predicted something else, if the trace tells.
    pub mispredicted: u64,
}

/// Instructions that ran straight through, from the target of a branch to the next branch that was taken.
///
/// It goes on across an interrupt or a system call if the thread comes back to the same place, on whatever CPU.
/// Where the trace starts, ends or is lost, it holds what the trace shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RangeCount {
    /// The first instruction.
    pub first: CodeLocation,
    /// The last instruction.
    pub last: CodeLocation,
    /// Whether a return led to the first.
    pub follows_return: bool,
    /// How often it ran.
    pub count: u64,
}

/// [`Counts`] in the making.
#[derive(Default)]
pub(super) struct Tally {
    /// By the first instruction and the lengths of all: four bits each, the first one lowest.
    pub blocks: FxHashMap<(CodeLocation, u64), u64>,
    /// The flags are without those of the CPU's state, and without `PREDICTED`.
    pub branches: FxHashMap<(CodeLocation, Option<CodeLocation>, u32), u64>,
    pub ranges: FxHashMap<(CodeLocation, CodeLocation, bool), u64>,
}

impl Tally {
    pub(super) fn add(&mut self, other: Self) {
        merge(&mut self.blocks, other.blocks);
        merge(&mut self.branches, other.branches);
        merge(&mut self.ranges, other.ranges);
    }

    pub(super) fn finish(self) -> Counts {
        let branch = |((from, to, flags), count)| {
            let flags = BranchFlags::from_bits_retain(flags);
            let mispredicted = if flags.contains(BranchFlags::MISPREDICTED) { count } else { 0 };
            BranchCount { from, to, flags: flags - BranchFlags::MISPREDICTED, count, mispredicted }
        };
        let mut branches: Vec<_> = sorted(self.branches).map(branch).collect();
        branches.dedup_by(|later, kept| {
            let is_same = (later.from, later.to, later.flags) == (kept.from, kept.to, kept.flags);
            if is_same {
                kept.count += later.count;
                kept.mispredicted += later.mispredicted;
            }
            is_same
        });
        let range =
            |((first, last, follows_return), count)| RangeCount { first, last, follows_return, count };
        let mut instructions = FxHashMap::default();
        for ((mut site, mut lengths), count) in self.blocks {
            while lengths != 0 {
                *instructions.entry(site).or_default() += count;
                (site.address, lengths) = (site.address.plus(lengths & 15), lengths >> 4);
            }
        }
        Counts {
            instructions: sorted(instructions)
                .map(|(site, count)| InstructionCount { site, count })
                .collect(),
            branches,
            ranges: sorted(self.ranges).map(range).collect(),
        }
    }
}

fn merge<K: Eq + Hash, V: AddAssign + Default>(sums: &mut FxHashMap<K, V>, mut more: FxHashMap<K, V>) {
    if more.len() > sums.len() {
        std::mem::swap(sums, &mut more);
    }
    more.into_iter().for_each(|(key, count)| *sums.entry(key).or_default() += count);
}

fn sorted<K: Ord>(counts: FxHashMap<K, u64>) -> impl Iterator<Item = (K, u64)> {
    let mut all: Vec<_> = counts.into_iter().collect();
    all.sort_unstable();
    all.into_iter()
}
