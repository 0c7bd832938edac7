//! The front end for Arm SPE. Its path has no steps: each sampled operation is one event.

mod chunks;
mod joining;

use rperf_perf_data::{AttrFlags, PerfData, SampleType};

use super::records::TraceRecords;
use super::schedule::{Anchor, Attribution, ThreadSource};
use super::{Clock, Format, Trace};
use crate::index::Timebase;
use crate::sample::Core;

/// Its number in an AUXTRACE_INFO record.
pub(super) const AUXTRACE_KIND: u32 = 4;
/// In the event's config.
const TIMESTAMPS: u64 = 1;

#[derive(Debug)]
struct ArmSpe {
    /// For each stream.
    streams: Vec<(Attribution, Core)>,
    is_timed: bool,
}

/// What the AUXTRACE_INFO record says.
struct Metadata {
    pmu: u64,
    /// By their CPU's number. The oldest layout has none.
    cores: Vec<(u64, Core)>,
}

impl Metadata {
    fn parse(words: &[u64]) -> Option<Self> {
        if let [pmu, _is_per_cpu] = *words {
            return Some(Self { pmu, cores: Vec::new() });
        }
        let &[_version, header, pmu, cpus] = words.first_chunk()?;
        let rest = words.get(usize::try_from(header).ok()?..)?;
        let size = rest.len().checked_div(usize::try_from(cpus).ok()?).filter(|&size| size >= 4)?;
        // Each has a magic number, its CPU, a count, its MIDR, its PMU, its least period and the events that it has.
        let core =
            |words: &[u64]| (words[1], Core { midr: words[3], events: words.get(6).copied().unwrap_or(0) });
        Some(Self { pmu, cores: rest.chunks_exact(size).map(core).collect() })
    }

    /// That of a CPU, or for a thread's stream that of all, if they are alike.
    fn core(&self, cpu: i32) -> Option<Core> {
        let own = self.cores.iter().find(|&&(number, _)| i32::try_from(number) == Ok(cpu));
        let shared = self.cores.first().filter(|(_, first)| self.cores.iter().all(|(_, core)| core == first));
        own.or(shared).map(|&(_, core)| core)
    }
}

/// The samples of a perf.data.
pub(super) fn recorded(data: &PerfData, records: &TraceRecords) -> Result<Trace, String> {
    let metadata = Metadata::parse(&records.info).ok_or_else(|| {
        format!("its AUXTRACE_INFO record has {} values, which do not describe Arm SPE", records.info.len())
    })?;
    let event = data.events().iter().position(|event| u64::from(event.attr.kind) == metadata.pmu);
    let attr = event.map(|event| data.events()[event].attr.clone()).unwrap_or_default();
    let has_times = data.events().iter().any(|event| event.attr.sample_type.contains(SampleType::TIME));
    let conversion = records.time_conversion.filter(|_| has_times && attr.config & TIMESTAMPS != 0);
    let cpuid = data.features().cpuid.as_deref().filter(|_| metadata.cores.is_empty());
    let midr = cpuid.and_then(|id| u64::from_str_radix(id.trim_start_matches("0x"), 16).ok()).unwrap_or(0);

    let (mut streams, mut attributions, is_snapshot) =
        (Vec::new(), Vec::new(), joining::is_snapshot(records));
    for ring in records.buffers.values() {
        let (stream, starts) = joining::join(data, ring, is_snapshot);
        let threads =
            u32::try_from(stream.cpu()).map_or(ThreadSource::Thread(stream.tid()), ThreadSource::Cpu);
        let anchor = match conversion {
            Some(_) => Anchor::Time,
            // The offsets of a snapshot's AUX records wrap with its ring.
            None if is_snapshot => Anchor::Ranges(Vec::new()),
            None => Anchor::by_ranges(records, &starts, Timebase::of_records(data)),
        };
        let core = metadata.core(stream.cpu()).unwrap_or(Core { midr, events: 0 });
        attributions.push((Attribution { threads, anchor }, core));
        streams.push(stream);
    }
    let reason = "it was recorded without timestamps";
    Ok(Trace {
        format: Format::ArmSpe,
        event,
        clock: conversion.map_or(Clock::Apart { reason, orders_streams: true, periods: None }, Clock::Kernel),
        is_per_cpu: streams.iter().any(|stream| stream.cpu() != -1),
        streams,
        has_kernel: !attr.flags.contains(AttrFlags::EXCLUDE_KERNEL),
        settings: vec![("period", attr.sample_period.to_string()), ("config", format!("{:#x}", attr.config))],
        bus_clock: (0, 0),
        dropped: records.dropped(),
        capabilities: Default::default(),
        front_end: Box::new(ArmSpe { streams: attributions, is_timed: conversion.is_some() }),
    })
}
