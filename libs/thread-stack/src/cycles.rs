//! Counts a thread's cycles: its traced time, at the clock rates that its CPUs have reported.

/// The bits of a rate's fraction.
const FRACTION: u32 = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct CycleCounter {
    /// It had so many `cycles` at this `time`.
    time: u64,
    cycles: u64,
    /// Cycles for each nanosecond since.
    rate: u64,
}

impl CycleCounter {
    #[inline]
    pub(crate) fn at(self, time: u64) -> u64 {
        let passed = (u128::from(time.saturating_sub(self.time)) * u128::from(self.rate)) >> FRACTION;
        self.cycles.saturating_add(passed as u64)
    }

    /// The thread has run up to `stop`, and goes on from `start`.
    pub(crate) fn restarted(self, stop: u64, start: u64, kilohertz: u32) -> Self {
        Self {
            time: start,
            cycles: self.at(stop),
            rate: (u64::from(kilohertz) << FRACTION).div_ceil(1_000_000),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cycles_pass_only_while_the_thread_runs() {
        let first = CycleCounter::default().restarted(0, 1000, 2_400_000);
        assert_eq!([first.at(1000), first.at(1100)], [0, 240]);
        assert_eq!(first.restarted(1100, 5000, 800_000).at(5050), 280);
    }
}
