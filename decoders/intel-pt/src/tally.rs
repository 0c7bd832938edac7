//! The inner loop's counts of instructions and taken branches, in one register.

use rperf_flow::Step;

use crate::step_cache::MOST_INSTRUCTIONS;

/// The branches, above 32 bits of instructions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tally(u64);

impl Tally {
    /// How many steps it can hold. A step passes its limit by at most one block.
    pub(crate) const MOST_STEPS: usize = (u32::MAX / (2 * MOST_INSTRUCTIONS as u32)) as usize;
    /// No steps add up to this.
    pub(crate) const NEVER: Self = Self(u64::MAX);

    pub(crate) fn of(step: &Step) -> Self {
        Self(u64::from(step.summary.branches()) << 32 | u64::from(step.instructions))
    }

    #[inline]
    pub(crate) fn add(&mut self, more: Self) {
        self.0 += more.0;
    }

    pub(crate) fn instructions(self) -> u64 {
        u64::from(self.0 as u32)
    }

    pub(crate) fn branches(self) -> u64 {
        self.0 >> 32
    }
}
