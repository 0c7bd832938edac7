//! All that is particular to CoreSight in a scenario: its settings, packets and description in perf.data.

mod syntax;

use std::borrow::Cow;

use rperf_cs_etm::{Etm4Registers, pack_frames};
pub use syntax::Encoder;

use crate::recording::{Format, Recording, TraceEvent};
use crate::scenario::words::{Cause, Words};

const AUXTRACE_TYPE: u32 = 3;
const PMU_TYPE: u32 = 8;
const ETM4_MAGIC: u64 = 0x4040_4040_4040_4040;
const ETE_MAGIC: u64 = 0x5050_5050_5050_5050;
const AUTHENTICATION_STATUS: u32 = 0xcc;
/// The flag of an AUX record whose trace has no formatter frames.
const RAW_FORMAT: u64 = 0x100;

/// An ETMv4.2 whose VMID has 32 bits, like an ETE's, so that the same packets serve both.
const ETM4: Etm4Registers =
    Etm4Registers { idr1: 0x4100_f423, idr2: Etm4Registers::ETE.idr2, ..Etm4Registers::ETM4 };
/// In TRCIDR0: cycle count packets do not commit.
const COMMOPT: u32 = 1 << 29;

/// Bits of TRCCONFIGR, each with those of the event's config that ask for them.
type Feature = (u32, u64);
const CYCLE_COUNTS: Feature = (1 << 4, 1 << 12);
const CONTEXTIDR_EL1: Feature = (1 << 6, 1 << 14);
const CONTEXTIDR_EL2: Feature = (1 << 7 | 1 << 15, 1 << 15);
const TIMESTAMPS: Feature = (1 << 11, 1 << 28);
const RETURN_STACK: Feature = (1 << 12, 1 << 29);

/// How every CPU's trace unit is set up.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub is_ete: bool,
    version: u64,
    /// Words after each CPU's last known one, as a newer perf might write.
    extra_words: usize,
    has_kernel_clock: bool,
    thread_ids: Option<Feature>,
    pub has_return_stack: bool,
    has_cycle_counts: bool,
    speculation: u32,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            is_ete: false,
            version: 2,
            extra_words: 0,
            has_kernel_clock: true,
            thread_ids: Some(CONTEXTIDR_EL1),
            has_return_stack: false,
            has_cycle_counts: false,
            speculation: 0,
        }
    }
}

impl Config {
    /// Applies a line of the `[recording]` section. False if it is not about CoreSight.
    pub fn set(&mut self, name: &str, words: &mut Words) -> Result<bool, Cause> {
        match name {
            "unit" => self.is_ete = words.choice(&[("etm4", false), ("ete", true)])?,
            "metadata" => {
                self.extra_words = words.number_option::<u8>("extra")?.unwrap_or(0).into();
                self.version = words.number("a version")?;
            }
            "kernel-clock" => self.has_kernel_clock = words.switch()?,
            "thread-ids" => {
                let choices = [("el1", Some(CONTEXTIDR_EL1)), ("el2", Some(CONTEXTIDR_EL2)), ("no", None)];
                self.thread_ids = words.choice(&choices)?;
            }
            "return-stack" => self.has_return_stack = words.switch()?,
            "cycle-counts" => self.has_cycle_counts = words.switch()?,
            "speculation" => self.speculation = words.number("a depth")?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// The metadata of one CPU.
    fn entry(&self, cpu: u32, trace_id: u8, configr: u32) -> Vec<u64> {
        let (magic, unit) = if self.is_ete { (ETE_MAGIC, Etm4Registers::ETE) } else { (ETM4_MAGIC, ETM4) };
        let idr0 = if self.speculation > 0 { unit.idr0 & !COMMOPT } else { unit.idr0 };
        let mut values = vec![configr, trace_id.into(), idr0, unit.idr1, unit.idr2, self.speculation];
        values.push(AUTHENTICATION_STATUS);
        values.extend(self.is_ete.then_some(unit.devarch));
        if self.version > 0 {
            // TS_SOURCE is 1 for the kernel's virtual count, and 2 for the physical one.
            values.push(if self.has_kernel_clock { 1 } else { 2 });
            values.resize(values.len() + self.extra_words, 0);
            values.insert(0, values.len() as u32);
        }
        [magic, cpu.into()].into_iter().chain(values.into_iter().map(u64::from)).collect()
    }
}

/// How one CPU's packets reach its buffer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Source {
    /// They have no formatter frames, as with TRBE.
    is_raw: bool,
    /// The trace id that the hardware was given, in place of the metadata's.
    hardware_id: Option<u8>,
    sink: Option<u32>,
}

impl Source {
    pub const TRBE: Self = Self { is_raw: true, hardware_id: None, sink: None };

    fn read(header: &mut Words) -> Result<Self, Cause> {
        let (hardware_id, sink) = (header.number_option("hw-id")?, header.number_option("sink")?);
        if hardware_id.is_some_and(|id| !(1..0x70).contains(&id)) || (sink.is_some() && hardware_id.is_none())
        {
            return Err("hw-id is from 0x1 to 0x6f, and sink needs one".to_owned());
        }
        Ok(Self { is_raw: header.flag("raw"), hardware_id, sink })
    }

    /// The word of its AUX_OUTPUT_HW_ID record. From minor version 1 on, that holds a sink id.
    pub fn hardware_word(&self) -> Option<u64> {
        let sink = self.sink.map_or(0, |sink| 1 << 56 | u64::from(sink) << 8);
        self.hardware_id.map(|id| sink | u64::from(id))
    }

    pub fn aux_flags(&self) -> u64 {
        if self.is_raw { RAW_FORMAT } else { 0 }
    }

    /// What the sink of `cpu` writes for `packets`.
    pub fn stored<'a>(&self, cpu: u32, packets: &'a [u8]) -> Cow<'a, [u8]> {
        let id = self.hardware_id.unwrap_or(usual_trace_id(cpu));
        if self.is_raw { packets.into() } else { pack_frames([(id, packets)]).into() }
    }
}

/// The id that perf writes in the metadata. Past CPU 47 they repeat, so those need a `hw-id`.
fn usual_trace_id(cpu: u32) -> u8 {
    0x10 + 2 * (cpu % 48) as u8
}

/// The event and the AUXTRACE_INFO record, as `perf record` writes them.
pub fn trace_event(recording: &Recording, is_timed: bool) -> TraceEvent {
    let (config, cpus) = (recording.settings.coresight, recording.cpu_count());
    let features = [
        config.thread_ids,
        is_timed.then_some(TIMESTAMPS),
        config.has_return_stack.then_some(RETURN_STACK),
        config.has_cycle_counts.then_some(CYCLE_COUNTS),
    ];
    // The lowest bit of TRCCONFIGR is always set.
    let (configr, event) =
        features.into_iter().flatten().fold((1, 0), |all, one| (all.0 | one.0, all.1 | one.1));
    let mut info = vec![config.version, u64::from(PMU_TYPE) << 32 | u64::from(cpus)];
    info.push(recording.settings.is_snapshot.into());
    info.extend((0..cpus).flat_map(|cpu| config.entry(cpu, usual_trace_id(cpu), configr)));
    TraceEvent { pmu: "cs_etm", pmu_type: PMU_TYPE, config: event, auxtrace_type: AUXTRACE_TYPE, info }
}

impl Format {
    /// The source of a CoreSight trace.
    pub fn source(self) -> Option<Source> {
        if let Self::CoreSight(source) = self { Some(source) } else { None }
    }
}
