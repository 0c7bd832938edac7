//! The CoreSight trace of a perf.data, from Linux perf or from Android simpleperf.

use std::collections::BTreeMap;
use std::ops::Range;

use rperf_cs_etm::{Metadata, Sources, ThreadSource};
use rperf_flow::{Fault, Loss, TraceOffset};
use rperf_perf_data::{AttrFlags, Aux, PerfData, Warning};

use super::apart;
use super::layout::{Block, Layouts, Writer};
use crate::index::Timebase;
use crate::input::{Origin, Source};
use crate::trace::records::{Buffer, TraceRecords};
use crate::trace::{Clock, Trace};
use crate::workers;

/// Its number in an AUXTRACE_INFO record.
pub(in crate::trace) const AUXTRACE_KIND: u32 = 3;
/// The flag of an AUX record whose trace has no formatter frames.
const RAW_FORMAT: u64 = 0x100;
const FRAME_BYTES: u64 = 16;

/// The copies of one of the kernel's ring buffers, each with its bytes, by their place in it.
type Ring<'a> = Vec<(Buffer, &'a [u8])>;

pub(in crate::trace) fn recorded(
    data: &PerfData,
    records: &TraceRecords,
    source: &Source,
    warnings: &mut Vec<String>,
) -> Result<Trace, String> {
    let unreadable = |error| format!("its CoreSight metadata cannot be read: {error}");
    let metadata = Metadata::parse(&records.info).map_err(unreadable)?;
    let mut sources = Sources::new(&metadata.cpus);
    for (cpu, word) in records.hardware_ids.iter().filter_map(|&(id, word)| Some((id.cpu?, word))) {
        sources.assign(cpu.cast_unsigned(), word).map_err(unreadable)?;
    }
    let clock = clock(data, records, &metadata);
    let timebase =
        if let Clock::Kernel(clock) = clock { Timebase::Ticks(clock) } else { Timebase::of_records(data) };

    let mut blocks = Vec::new();
    let mut add = |buffer: &Buffer, bytes, range: Range<usize>, block: Block| {
        let block = Block { buffer_tid: buffer.tid, is_per_thread: buffer.cpu == -1, ..block };
        blocks.push((buffer.record, bytes, range, block));
    };
    let (rings, mut dropped) = (rings(data, records), records.dropped());
    let ends_early = data
        .warnings()
        .iter()
        .any(|warning| matches!(warning, Warning::Unfinished | Warning::CutShort { .. }));
    for stretch in records.ranges.iter().filter(|stretch| stretch.aux.size > 0) {
        let (Aux { offset, size, flags }, id) = (stretch.aux, stretch.id);
        let ring = id.cpu.and_then(|cpu| rings.get(&(cpu, -1))).or_else(|| rings.get(&(-1, id.tid?)));
        let (is_formatted, is_snapshot) = (flags & RAW_FORMAT == 0, flags & Aux::OVERWRITE != 0);
        // A snapshot's record gives the end of its trace.
        let wanted = if is_snapshot {
            offset.saturating_sub(size)..offset
        } else {
            offset..offset.saturating_add(size)
        };
        let mut missing = size;
        for (buffer, bytes, range) in parts(ring.map_or(&[], Vec::as_slice), wanted, is_formatted) {
            missing = missing.saturating_sub(range.len() as u64);
            // The thread that happens to run when a CPU-wide event stops says nothing of who ran before.
            let owner = (id.cpu, id.tid.filter(|_| buffer.tid != -1));
            let moment = timebase.moment(stretch.record, id.time);
            add(
                buffer,
                bytes,
                range,
                Block { is_restart: is_snapshot, moment, owner, ..Block::alone(is_formatted) },
            );
        }
        // What an unfinished file lacks after a ring's last copy is no loss of the kernel's.
        let copied = ring
            .and_then(|ring| ring.last())
            .map_or(0, |(buffer, bytes)| buffer.ring_offset.saturating_add(bytes.len() as u64));
        let is_past_end = ends_early && offset.saturating_add(size) > copied;
        if missing > 0 && !is_snapshot && !is_past_end {
            let loss = Loss {
                gaps: 1,
                bytes: missing.min(u32::MAX.into()),
                first_offset: TraceOffset(offset),
                ..Loss::default()
            };
            dropped.lose(Fault::LostData, loss);
        }
    }
    if records.ranges.is_empty() && !rings.is_empty() {
        warnings.push("it has no AUX records, so each buffer is read whole, as formatter frames".into());
        for (buffer, bytes) in rings.values().flatten() {
            let owner = (Some(buffer.cpu), Some(buffer.tid).filter(|&tid| tid != -1));
            add(buffer, bytes, 0..bytes.len(), Block { owner, ..Block::alone(true) });
        }
    }
    let writer = |block: &Block, id| {
        let owner = block.owner.0.and_then(|cpu| u32::try_from(cpu).ok());
        sources.find(owner, id).map(|cpu| Writer { cpu: cpu.number.cast_signed(), unit: cpu.unit })
    };
    let splits = workers::map(source.jobs, &blocks, |(_, bytes, range, block): &(_, &[u8], _, _)| {
        block.split(&bytes[range.clone()], &|part| data.release(part), |id| writer(block, id))
    });
    let mut layouts = Layouts::default();
    for ((record, _, range, block), split) in
        blocks.into_iter().zip(splits.map_err(|error| error.to_string())?)
    {
        layouts.add_split(Origin::Record(record), range, block, split, |id| writer(&block, id));
    }
    warnings.extend(layouts.stray_warning());

    let event = data.events().iter().position(|event| event.attr.kind == metadata.pmu_type);
    let flags = event.map(|event| data.events()[event].attr.flags).unwrap_or_default();
    Ok(Trace {
        event,
        is_per_cpu: rings.keys().all(|&(cpu, _)| cpu != -1),
        has_kernel: !flags.contains(AttrFlags::EXCLUDE_KERNEL),
        settings: settings(&metadata, &sources, flags, clock),
        dropped,
        ..super::trace(layouts, clock, source)?
    })
}

/// By CPU, or else by thread.
fn rings<'a>(data: &'a PerfData, records: &TraceRecords) -> BTreeMap<(i32, i32), Ring<'a>> {
    let mut rings = BTreeMap::<_, Ring<'a>>::new();
    for &buffer in records.buffers.values().flatten() {
        let bytes = data.record_at(buffer.record).map_or(&[][..], |record| record.payload());
        rings
            .entry(if buffer.cpu == -1 { (-1, buffer.tid) } else { (buffer.cpu, -1) })
            .or_default()
            .push((buffer, bytes));
    }
    rings.values_mut().for_each(|ring| ring.sort_by_key(|(buffer, _)| buffer.ring_offset));
    rings
}

/// The parts of a ring's copies that hold the bytes at `wanted`. There is nearly always one.
fn parts<'ring, 'a>(
    ring: &'ring [(Buffer, &'a [u8])],
    wanted: Range<u64>,
    is_formatted: bool,
) -> impl Iterator<Item = (&'ring Buffer, &'a [u8], Range<usize>)> {
    let first = ring.partition_point(|(buffer, _)| buffer.ring_offset <= wanted.start).saturating_sub(1);
    let (mut next, alignment) = (wanted.start, if is_formatted { FRAME_BYTES } else { 1 });
    let copies = ring[first..].iter().take_while(move |(buffer, _)| buffer.ring_offset < wanted.end);
    copies.filter_map(move |(buffer, bytes)| {
        let into = (next.max(buffer.ring_offset) - wanted.start).checked_next_multiple_of(alignment)?;
        let start = wanted.start.checked_add(into)?;
        let end = wanted.end.min(buffer.ring_offset.saturating_add(bytes.len() as u64));
        next = next.max(end);
        (start < end).then(|| {
            (buffer, *bytes, (start - buffer.ring_offset) as usize..(end - buffer.ring_offset) as usize)
        })
    })
}

fn clock(data: &PerfData, records: &TraceRecords, metadata: &Metadata) -> Clock {
    if !metadata.cpus.iter().all(|cpu| cpu.unit.has_timestamps()) {
        return apart("the trace has no timestamps", false);
    }
    if !metadata.cpus.iter().all(|cpu| cpu.has_kernel_clock) {
        return apart(
            "the trace's timestamps are not on the kernel's clock (TS_SOURCE), so they only order CPUs",
            true,
        );
    }
    match (records.time_conversion.filter(|clock| clock.mult != 0), Timebase::of_records(data)) {
        (Some(clock), Timebase::Nanoseconds) => Clock::Kernel(clock),
        (None, _) => apart("no TIME_CONV record says how the trace's timestamps turn into time", true),
        _ => apart("its records have no time, as with --per-thread", true),
    }
}

fn settings(
    metadata: &Metadata,
    sources: &Sources,
    flags: AttrFlags,
    clock: Clock,
) -> Vec<(&'static str, String)> {
    let levels = [(AttrFlags::EXCLUDE_USER, "user space"), (AttrFlags::EXCLUDE_KERNEL, "kernel")];
    let traced: Vec<_> =
        levels.into_iter().filter(|(excluded, _)| !flags.contains(*excluded)).map(|(_, name)| name).collect();
    let threads = match metadata.cpus[0].unit.thread_source() {
        ThreadSource::Nowhere => "not traced",
        ThreadSource::ContextId => "context id",
        ThreadSource::Vmid => "VMID field (CONTEXTIDR_EL2)",
    };
    let time = if let Clock::Apart { reason, .. } = clock { reason } else { "the kernel's clock" };
    let general = [
        ("traced", traced.join(", ")),
        ("mode", if metadata.is_snapshot { "snapshot" } else { "full trace" }.to_owned()),
        ("thread ids", threads.to_owned()),
        ("time", time.to_owned()),
        ("metadata version", metadata.version.to_string()),
    ];
    let units = sources
        .cpus()
        .map(|cpu| ("trace unit", format!("CPU {}, trace id {:#x}: {}", cpu.number, cpu.trace_id, cpu.unit)));
    general.into_iter().chain(units).collect()
}
