//! Picks the instructions that give a sample.

use rperf_flow::Ticks;

/// Where one stream stands in its sample period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sampler {
    Never,
    Count {
        period: u64,
        /// The instructions up to the next sample, with that one.
        left: u64,
    },
    Time(Timer),
}

/// perf's rule for periods of time. Between two readings of the clock, each instruction takes one tick.
///
/// perf settles how far to go at the start of each *walk*: after every branch, sample or event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Timer {
    /// A power of two.
    period: u64,
    now: Ticks,
    /// The start of the last period that has had its sample, or needs none.
    served: Ticks,
    /// False after tracing was off: the periods that passed meanwhile get no sample.
    is_continuous: bool,
    /// The instructions up to the next sample, with that one, if a walk is under way.
    left: Option<u64>,
    since_sample: u64,
}

impl Timer {
    fn period_of(&self, time: Ticks) -> Ticks {
        time & !(self.period - 1)
    }

    /// The time that the next walk is planned from.
    fn planning_time(&self) -> Ticks {
        self.now.wrapping_add((!self.is_continuous).into())
    }

    fn distance(&self) -> u64 {
        let time = self.planning_time();
        match self.period_of(time).cmp(&self.served) {
            std::cmp::Ordering::Greater => 1,
            std::cmp::Ordering::Equal => self.period - (time - self.served),
            std::cmp::Ordering::Less => self.period,
        }
    }

    fn begin_walk(&mut self) -> u64 {
        let period = self.period_of(self.planning_time());
        let resumes = !self.is_continuous && period > self.served;
        if resumes {
            self.served = period;
        }
        let left = self.distance();
        self.is_continuous |= resumes;
        left
    }

    fn pass(&mut self, count: u64) {
        self.now = self.now.wrapping_add(count);
        self.since_sample += count;
    }

    fn run(&mut self, count: u64) -> Option<(u64, u64)> {
        let left = self.left.take().unwrap_or_else(|| self.begin_walk());
        self.pass(count.min(left));
        if count < left {
            self.left = Some(left - count);
            return None;
        }
        let period = self.period_of(self.now);
        self.served = if period > self.served { period } else { self.served.wrapping_add(self.period) };
        Some((left - 1, std::mem::take(&mut self.since_sample)))
    }
}

impl Sampler {
    pub(super) fn by_count(period: u64) -> Self {
        Self::Count { period: period.max(1), left: period.max(1) }
    }

    /// A period of no time samples every instruction.
    pub(super) fn by_time(ticks: u64) -> Self {
        let Some(bits) = ticks.checked_ilog2() else { return Self::by_count(1) };
        Self::Time(Timer {
            period: 1 << bits,
            now: 0,
            served: 0,
            is_continuous: false,
            left: None,
            since_sample: 0,
        })
    }

    /// About how many instructions lie between two samples.
    pub(super) fn period(&self) -> u64 {
        match self {
            Self::Never => u64::MAX,
            Self::Count { period, .. } | Self::Time(Timer { period, .. }) => *period,
        }
    }

    /// Its state after so many instructions, if their number alone decides that.
    pub(crate) fn after(self, instructions: u64) -> Option<Self> {
        match self {
            Self::Never => Some(self),
            Self::Count { period, left } => {
                let left = left.checked_sub(instructions % period).filter(|&left| left > 0);
                let wrapped = || self.quiet() + 1 + (period - instructions % period);
                Some(Self::Count { period, left: left.unwrap_or_else(wrapped) })
            }
            Self::Time(_) => None,
        }
    }

    pub(super) fn needs_clock(&self) -> bool {
        matches!(self, Self::Time(_))
    }

    /// How many instructions can be [skipped](Self::skip), if they end with a branch and the clock is not read.
    #[inline]
    pub(super) fn quiet(&self) -> u64 {
        match self {
            Self::Never => u64::MAX,
            Self::Count { left, .. } => left - 1,
            Self::Time(timer) if timer.left.is_some() => 0,
            Self::Time(timer) => timer.distance() - 1,
        }
    }

    #[inline]
    pub(super) fn skip(&mut self, count: u64) {
        match self {
            Self::Never => {}
            Self::Count { left, .. } => *left -= count,
            Self::Time(timer) => timer.pass(count),
        }
    }

    /// Runs up to `count` instructions, of which only the last may be a branch. If one gives a sample, it stops
    /// after that, and tells its index and the sample's period.
    #[inline]
    pub(super) fn run(&mut self, count: u64) -> Option<(u64, u64)> {
        match self {
            Self::Never => None,
            Self::Count { left, .. } if count < *left => {
                *left -= count;
                None
            }
            Self::Count { period, left } => Some((std::mem::replace(left, *period) - 1, *period)),
            Self::Time(timer) => timer.run(count),
        }
    }

    /// A branch or an event was reached.
    #[inline]
    pub(super) fn end_walk(&mut self) {
        if let Self::Time(timer) = self {
            timer.left = None;
        }
    }

    pub(super) fn read_clock(&mut self, clock: Ticks) {
        if let Self::Time(timer) = self {
            timer.now = clock;
        }
    }

    /// Tracing has stopped.
    pub(super) fn pause(&mut self) {
        if let Self::Time(timer) = self {
            timer.is_continuous = false;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_is_foretold_as_it_runs() {
        let mut sampler = Sampler::by_count(4);
        let mut samples = 0;
        for done in 1..30 {
            samples += u64::from(sampler.run(1).is_some());
            assert_eq!((Some(sampler), samples), (Sampler::by_count(4).after(done), done / 4));
            assert_eq!(Some(sampler), Sampler::by_count(4).after(done / 2).unwrap().after(done - done / 2));
        }
    }

    #[test]
    fn a_time_period_is_rounded_down_and_a_pause_earns_no_sample() {
        let mut sampler = Sampler::by_time(100);
        sampler.read_clock(1000);
        // The period of 64 ticks ends at 1024, and a walk after a pause is planned from one tick later.
        assert_eq!(sampler.run(40), Some((22, 23)));
        sampler.read_clock(2000);
        assert_eq!(sampler.run(5), Some((0, 1)));
        sampler.pause();
        sampler.read_clock(3000);
        assert_eq!(sampler.run(5), None);
    }
}
