//! The times of a path. Between two timestamps, cycle counts spread the time over the flow.
//!
//! When a cycle count fell is known only at the next timestamp. So with cycle counts the path is written with the
//! numbers of readings in place of times, and is dated once it is complete.

use rperf_flow::{Decoded, Ticks};

#[derive(Debug)]
pub(super) struct Clock {
    /// The last timestamp, or zero.
    pub timestamp: Ticks,
    /// The time of each reading, if there are cycle counts. The first is unknown.
    readings: Option<Vec<Ticks>>,
    /// For each reading since the last timestamp, the cycles since then.
    cycles: Vec<u64>,
}

impl Clock {
    pub(super) fn new(has_cycle_counts: bool) -> Self {
        Self { timestamp: 0, readings: has_cycle_counts.then(|| vec![0]), cycles: Vec::new() }
    }

    pub(super) fn has_cycle_counts(&self) -> bool {
        self.readings.is_some()
    }

    /// What stands for the present time in the path.
    #[inline]
    pub(super) fn now(&self) -> Ticks {
        self.readings.as_ref().map_or(self.timestamp, |readings| readings.len() as u64 - 1)
    }

    pub(super) fn set(&mut self, time: Ticks) {
        if time <= self.timestamp {
            return;
        }
        if let Some(readings) = &mut self.readings {
            let (span, all) = (u128::from(time - self.timestamp), self.cycles.last().map_or(1, |&all| all));
            for (reading, cycles) in readings.iter_mut().rev().zip(self.cycles.drain(..).rev()) {
                *reading += (span * u128::from(cycles) / u128::from(all)) as u64;
            }
            readings.push(time);
        }
        self.timestamp = time;
    }

    /// So many cycles have passed, and at least one.
    pub(super) fn pass(&mut self, cycles: u32) {
        if let Some(readings) = self.readings.as_mut().filter(|_| self.timestamp > 0) {
            self.cycles.push(self.cycles.last().unwrap_or(&0) + u64::from(cycles));
            readings.push(self.timestamp);
        }
    }

    /// Time has passed that no cycle count tells of, so those before keep the last timestamp.
    pub(super) fn skip(&mut self) {
        self.cycles.clear();
    }

    /// Puts times in place of readings, and gives the first timestamp to all that came before it.
    pub(super) fn date(&self, decoded: &mut Decoded) {
        if let Some(readings) = &self.readings {
            for piece in &mut decoded.pieces {
                let start = [&mut piece.start.time, &mut piece.start.clock].into_iter();
                let timestamps = piece.timestamps.iter_mut().map(|timestamp| &mut timestamp.clock);
                let times =
                    start.chain(timestamps).chain(piece.events.iter_mut().map(|event| &mut event.time));
                times.for_each(|time| *time = readings[*time as usize]);
            }
        }
        let first = |piece: &rperf_flow::Piece| {
            Some(piece.start.time)
                .filter(|&time| time > 0)
                .or(piece.timestamps.first().map(|timestamp| timestamp.clock))
        };
        let Some(time) = decoded.pieces.iter().find_map(first) else { return };
        for piece in decoded.pieces.iter_mut().take_while(|piece| piece.start.time == 0) {
            (piece.start.time, piece.start.clock) = (time, time);
            piece.events.iter_mut().for_each(|event| event.time = event.time.max(time));
        }
    }
}
