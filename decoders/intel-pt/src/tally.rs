//! The inner loop's counts of instructions and taken branches, in one register.

use rperf_flow::Summary;

use crate::planner::MOST_INSTRUCTIONS;

/// Where a step's [shape](rperf_flow::Step::shape) has its branches.
const BRANCHES: u32 = 24;

/// The branches, above the instructions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tally(u64);

impl Tally {
    /// How many steps it can surely hold.
    pub(crate) const MOST_STEPS: usize = (1 << (BRANCHES - 1)) / MOST_INSTRUCTIONS;
    /// No steps add up to this.
    pub(crate) const NEVER: Self = Self(u64::MAX);

    #[inline]
    pub(crate) fn add(&mut self, shape: u32) {
        self.0 += u64::from(shape & (u32::from(Summary::MAX_BRANCHES) << BRANCHES | u32::from(u16::MAX)));
    }

    #[inline]
    pub(crate) fn is_full(self) -> bool {
        self.0 & 1 << (BRANCHES - 1) != 0
    }

    pub(crate) fn instructions(self) -> u64 {
        self.0 % (1 << BRANCHES)
    }

    pub(crate) fn branches(self) -> u64 {
        self.0 >> BRANCHES
    }
}
