//! All that is particular to Arm SPE in a scenario: its records, and its description in perf.data.

use rperf_arm_spe::{Events, Operation, Record};

use crate::recording::{Format, TraceEvent};
use crate::scenario::trace::Syntax;
use crate::scenario::words::{self, Cause, Labels, Words};

const AUXTRACE_TYPE: u32 = 4;
const PMU_TYPE: u32 = 8;
const CPU_MAGIC: u64 = 0x1010_1010_1010_1010;
const NEOVERSE_N1: u64 = 0x413f_d0c1;
/// In the event's config.
const TIMESTAMPS: u64 = 1;
const PHYSICAL_ADDRESSES: u64 = 2;

#[derive(Default)]
pub struct Encoder {
    bytes: Vec<u8>,
    last_tick: u64,
}

impl Syntax for Encoder {
    fn format(_: &mut Words) -> Result<Format, Cause> {
        Ok(Format::ArmSpe)
    }

    fn packet(&mut self, keyword: &str, words: &mut Words, labels: &Labels) -> Result<(), Cause> {
        let kinds = [
            ("other", Operation::OTHER),
            ("load", Operation::LOAD),
            ("store", Operation::STORE),
            ("branch", Operation::branch(false, false)),
        ];
        let mut operation = words::choice(keyword, &kinds)?;
        operation.subclass |= words.number_option::<u8>("subclass")?.unwrap_or(0);
        let mut address = |name| words.option(name).map(|word| words::address(word, labels)).transpose();
        let mut record = Record {
            operation,
            target: address("to")?,
            previous_target: address("after")?,
            data_address: address("data")?,
            physical_address: words.number_option("physical")?,
            data_source: words.number_option("source")?,
            latency: words.number_option("latency")?,
            context_id: words.number_option("id")?,
            timestamp: words.number_option("time")?,
            pc: words::address(words.word("an address")?, labels)?,
            ..Record::default()
        };
        let event = |word: &str| {
            Events::from_name(&word.to_uppercase().replace('-', "_")).ok_or(format!("unknown event {word:?}"))
        };
        record.events = words.rest(event)?.into_iter().collect();
        record.level = record.pc.0.cast_signed().is_negative().into();
        self.last_tick = self.last_tick.max(record.timestamp.unwrap_or(0));
        record.encode(&mut self.bytes);
        Ok(())
    }

    fn bytes(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }

    fn last_tick(&self) -> u64 {
        self.last_tick
    }
}

/// The event and the AUXTRACE_INFO record, as `perf record` writes them.
pub fn trace_event(cpus: u32, is_timed: bool) -> TraceEvent {
    // The version and the words of the header; and for each CPU, the words that follow, with its least period.
    let mut info = vec![2, 4, PMU_TYPE.into(), cpus.into()];
    info.extend((0..cpus).flat_map(|cpu| [CPU_MAGIC, cpu.into(), 4, NEOVERSE_N1, PMU_TYPE.into(), 1024, 0]));
    let config = PHYSICAL_ADDRESSES | if is_timed { TIMESTAMPS } else { 0 };
    TraceEvent { pmu: "arm_spe_0", pmu_type: PMU_TYPE, config, auxtrace_type: AUXTRACE_TYPE, info }
}
