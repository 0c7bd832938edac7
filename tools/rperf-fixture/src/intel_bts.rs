//! All that is particular to Intel BTS in a scenario: its records, and its description in perf.data.

use rperf_intel_bts::{Record, RecordFormat};

use crate::recording::{Format, Settings, TraceEvent};
use crate::scenario::trace::Syntax;
use crate::scenario::words::{self, Cause, Labels, Words};

const AUXTRACE_TYPE: u32 = 2;
const PMU_TYPE: u32 = 8;

#[derive(Default)]
pub struct Encoder(Vec<u8>);

impl Syntax for Encoder {
    fn format(_: &mut Words) -> Result<Format, Cause> {
        Ok(Format::IntelBts)
    }

    fn packet(&mut self, keyword: &str, words: &mut Words, labels: &Labels) -> Result<(), Cause> {
        if keyword != "branch" {
            return Err(format!("unknown record {keyword:?}"));
        }
        let is_predicted = !words.flag("miss");
        let from = words::address(words.word("a source")?, labels)?;
        let to = words::address(words.word("a target")?, labels)?;
        RecordFormat::Bits64.encode(Record { from, to, is_predicted }, &mut self.0);
        Ok(())
    }

    fn bytes(&mut self) -> &mut Vec<u8> {
        &mut self.0
    }

    fn last_tick(&self) -> u64 {
        0
    }
}

/// The event and the AUXTRACE_INFO record, as `perf record` writes them.
pub fn trace_event(settings: &Settings) -> TraceEvent {
    let (clock, has_time_zero) = (settings.clock, 1);
    let is_snapshot = settings.is_snapshot.into();
    TraceEvent {
        pmu: "intel_bts",
        pmu_type: PMU_TYPE,
        config: 0,
        auxtrace_type: AUXTRACE_TYPE,
        info: vec![
            PMU_TYPE.into(),
            clock.shift.into(),
            clock.mult.into(),
            clock.zero,
            has_time_zero,
            is_snapshot,
        ],
    }
}
