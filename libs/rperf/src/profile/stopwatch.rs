//! Gives a time to each instruction, from readings of the clock that are far between.

/// Spreads the time between two readings evenly over the instructions between them.
#[derive(Clone)]
pub(super) struct Stopwatch<'a> {
    /// Each is a number of instructions and the time after them. Both rise.
    ahead: &'a [(u64, u64)],
    last: (u64, u64),
    nanoseconds_per_instruction: f64,
}

impl<'a> Stopwatch<'a> {
    pub(super) fn new(readings: &'a [(u64, u64)]) -> Self {
        let first_time = readings.first().map_or(0, |&(_, time)| time);
        Self { ahead: readings, last: (0, first_time), nanoseconds_per_instruction: 0.0 }
    }

    /// `instructions` must not fall from call to call.
    #[inline]
    pub(super) fn time_after(&mut self, instructions: u64) -> u64 {
        while let [passed, rest @ ..] = self.ahead
            && passed.0 <= instructions
        {
            (self.last, self.ahead) = (*passed, rest);
            self.nanoseconds_per_instruction =
                rest.first().map_or(0.0, |next| (next.1 - passed.1) as f64 / (next.0 - passed.0) as f64);
        }
        let since = (instructions - self.last.0) as i64 as f64 * self.nanoseconds_per_instruction;
        self.last.1.saturating_add(since as i64 as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_runs_evenly_between_readings_and_stands_outside_them() {
        let mut watch = Stopwatch::new(&[(2, 100), (6, 120), (8, 121)]);
        let times = [0, 2, 3, 5, 6, 7, 8, 50].map(|instructions| watch.time_after(instructions));
        assert_eq!(times, [100, 100, 105, 115, 120, 120, 121, 121]);
    }
}
