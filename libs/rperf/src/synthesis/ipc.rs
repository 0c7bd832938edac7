//! Counts cycles beside instructions, for the `ipc` field and for cycle samples.

use rperf_flow::Ticks;

/// The instructions and cycles since the last sample of the same kind that told them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ipc {
    /// Instructions.
    pub instructions: u64,
    /// Cycles; never zero.
    pub cycles: u64,
}

/// Each kind of sample counts from its own last one.
#[derive(Clone, Copy, Debug)]
pub(super) enum Reader {
    Branches,
    Instructions,
    Cycles,
}

/// One stream's counts. Cycles come from CYC packets or, without those, from the clock and its ratio.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct IpcCounter {
    is_approximate: bool,
    instructions: u64,
    /// All cycles that the trace has told, and those of them that the flow has caught up with.
    told: u64,
    reached: u64,
    /// The count at the last event that the trace gave it for, and whether that is the present event.
    exact: u64,
    is_exact_now: bool,
    is_news: bool,
    has_cycle_packets: bool,
    /// While tracing is on: the clock and the count when it came on or the ratio changed.
    base: Option<(Ticks, u64)>,
    ratio: u8,
    last_read: [Ipc; 3],
}

impl IpcCounter {
    /// One that `is_approximate` gives every sample the latest count, though that may be an earlier event's.
    pub(super) fn new(is_approximate: bool) -> Self {
        Self { is_approximate, ..Self::default() }
    }

    pub(super) fn run(&mut self, instructions: u64) {
        self.instructions += instructions;
        self.is_exact_now = false;
    }

    pub(super) fn add_cycles(&mut self, cycles: u64) {
        (self.told, self.is_news, self.has_cycle_packets) = (self.told.wrapping_add(cycles), true, true);
    }

    pub(super) fn read_clock(&mut self, clock: Ticks, nominal_ratio: u8) {
        if self.has_cycle_packets {
            return;
        }
        self.is_news = true;
        if let Some((since, count)) = self.base.filter(|_| nominal_ratio > 0) {
            let cycles_per_tick = f64::from(self.ratio) / f64::from(nominal_ratio);
            self.told =
                self.told.max((clock.saturating_sub(since) as f64 * cycles_per_tick + count as f64) as u64);
        }
    }

    pub(super) fn set_tracing(&mut self, is_on: bool, clock: Ticks) {
        self.base = is_on.then_some((clock, self.told));
    }

    /// Tracing is on, whether or not its start was seen.
    pub(super) fn keep_tracing(&mut self, clock: Ticks) {
        self.base.get_or_insert((clock, self.told));
    }

    pub(super) fn set_ratio(&mut self, ratio: u8, clock: Ticks) {
        self.ratio = ratio;
        self.set_tracing(self.base.is_some(), clock);
    }

    /// The flow has reached what the last packet told of. Unless that `is_event`, such as a taken branch or a
    /// sampled instruction, the count belongs to nothing.
    pub(super) fn catch_up(&mut self, is_event: bool) {
        self.reached = self.told;
        self.is_exact_now = std::mem::take(&mut self.is_news) && is_event;
        if self.is_exact_now {
            self.exact = self.told;
        }
    }

    /// What a sample here shows, if anything.
    pub(super) fn read(&mut self, reader: Reader) -> Option<Ipc> {
        let is_known = self.is_approximate || self.is_exact_now || !self.has_cycle_packets;
        let now = Ipc {
            instructions: self.instructions,
            cycles: if self.is_approximate { self.reached } else { self.exact },
        };
        let last = &mut self.last_read[reader as usize];
        let since = Ipc {
            instructions: now.instructions - last.instructions,
            cycles: now.cycles.wrapping_sub(last.cycles),
        };
        (is_known && since.cycles > 0).then(|| {
            *last = now;
            since
        })
    }
}
