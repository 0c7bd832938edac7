//! All that is particular to Intel PT in a scenario: its settings, packets and description in perf.data.

mod encoder;
mod syntax;

pub use encoder::Encoder;

use crate::recording::{Settings, TraceEvent, TraceMode};
use crate::scenario::words::{Cause, Words};

const AUXTRACE_TYPE: u32 = 1;
const PMU_TYPE: u32 = 8;

// The bits of the event's config, which are those of IA32_RTIT_CTL.
const PT: u64 = 1;
const CYC: u64 = 1 << 1;
const POWER_EVENTS: u64 = 1 << 4;
const MTC: u64 = 1 << 9;
const TSC: u64 = 1 << 10;
const NO_RETURN_COMPRESSION: u64 = 1 << 11;
const BRANCH: u64 = 1 << 13;
const MTC_PERIOD_SHIFT: u64 = 14;
const EVENT_TRACE: u64 = 1 << 31;
const NO_TNT: u64 = 1 << 55;

/// How the trace unit is set up.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub has_mtc: bool,
    /// An MTC comes every `1 << mtc_period` ticks of the crystal clock.
    pub mtc_period: u64,
    /// TSC ticks in one tick of the crystal clock.
    pub ticks_per_ctc: u64,
    pub has_cyc: bool,
    pub compresses_returns: bool,
    /// The core:bus ratio at which a cycle is one TSC tick.
    pub nominal_ratio: u64,
    pub has_power_events: bool,
    pub has_event_trace: bool,
    pub has_tnt: bool,
    pub has_branches: bool,
    /// A `cycles` event writes its PEBS records into the trace.
    pub has_pebs: bool,
    /// Each buffer is part of a `cycles` sample.
    pub is_sampled: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            has_mtc: false,
            mtc_period: 0,
            ticks_per_ctc: 100,
            has_cyc: false,
            compresses_returns: true,
            nominal_ratio: 10,
            has_power_events: false,
            has_event_trace: false,
            has_tnt: true,
            has_branches: true,
            has_pebs: false,
            is_sampled: false,
        }
    }
}

impl Config {
    /// Applies a line of the `[recording]` section.
    pub fn set(&mut self, name: &str, words: &mut Words) -> Result<(), Cause> {
        match name {
            "mtc" => self.has_mtc = words.switch()?,
            "mtc-period" => self.mtc_period = words.field("the period", 4)?,
            "ctc-ratio" => self.ticks_per_ctc = words.field("the ratio", 32)?,
            "cyc" => self.has_cyc = words.switch()?,
            "noretcomp" => self.compresses_returns = !words.switch()?,
            "nominal-ratio" => self.nominal_ratio = words.field("the ratio", 8)?,
            "pwr-evt" => self.has_power_events = words.switch()?,
            "event" => self.has_event_trace = words.switch()?,
            "notnt" => self.has_tnt = !words.switch()?,
            "branch" => self.has_branches = words.switch()?,
            "aux-output" => self.has_pebs = words.switch()?,
            "aux-sample" => self.is_sampled = words.switch()?,
            _ => return Err(format!("unknown setting {name:?}")),
        }
        Ok(())
    }
}

/// The event and the AUXTRACE_INFO record, as `perf record` writes them.
pub fn trace_event(settings: &Settings, mode: TraceMode) -> TraceEvent {
    let (config, clock) = (settings.intel_pt, settings.clock);
    let chosen = [
        (mode.is_timed, TSC),
        (config.has_mtc, MTC | config.mtc_period << MTC_PERIOD_SHIFT),
        (config.has_cyc, CYC),
        (!config.compresses_returns, NO_RETURN_COMPRESSION),
        (config.has_power_events, POWER_EVENTS),
        (config.has_event_trace, EVENT_TRACE),
        (!config.has_tnt, NO_TNT),
        (config.has_branches, BRANCH),
    ];
    let has_time_zero = 1;
    let switch_records = match (mode.has_switches, mode.is_cpu_wide) {
        (false, _) => mode.has_switch_tracepoint.into(),
        (true, false) => 2,
        (true, true) => 3,
    };
    let (ctc_ratio_denominator, mut filter) = (1, settings.address_filter.clone().into_bytes());
    if !filter.is_empty() {
        filter.resize((filter.len() + 1).next_multiple_of(8), 0);
    }
    let filter: Vec<_> = filter.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
    let info = [
        &[PMU_TYPE.into(), clock.shift.into(), clock.mult.into(), clock.zero, has_time_zero][..],
        &[TSC, NO_RETURN_COMPRESSION, switch_records, settings.is_snapshot.into(), mode.is_per_cpu.into()],
        &[MTC, 0xf << MTC_PERIOD_SHIFT, config.ticks_per_ctc, ctc_ratio_denominator, CYC],
        &[config.nominal_ratio, settings.address_filter.len() as u64],
        &filter,
        &[config.has_event_trace.into()],
    ];
    TraceEvent {
        pmu: "intel_pt",
        pmu_type: PMU_TYPE,
        config: chosen.iter().filter(|(is_on, _)| *is_on).fold(PT, |all, (_, bits)| all | bits),
        auxtrace_type: AUXTRACE_TYPE,
        info: info.concat(),
    }
}
