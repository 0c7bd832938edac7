//! Cuts a recording down to some CPUs and a span of time.
//!
//! Trace is cut only where a decoder can start: Intel PT at a PSB, all else between two AUX records. Mappings,
//! names, forks and exits all stay.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;
use std::ops::{Range, RangeInclusive};
use std::path::Path;
use std::{fmt, io};

use rperf::flow::TraceOffset;
use rperf::perf_data::{
    Aux, Auxtrace, Body, Header, PerfData, Record, RecordOffset, RecordType, WriteError, Writer,
};
use rperf::{Format, Itrace, Recording, SampleKind, Stream};

use crate::fixture::write_file;
use crate::{Error, Thread, branches};

/// The part of a recording to keep. The default is all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cut {
    /// In nanoseconds. Trace is kept from a sync point before it to the one after it.
    pub time: Option<RangeInclusive<u64>>,
    /// If there are any, only these CPUs.
    pub cpus: Vec<RangeInclusive<i32>>,
}

/// As the options that ask for it.
impl fmt::Display for Cut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = |time: &u64| match *time {
            u64::MAX => String::new(),
            time => format!("{}.{:09}", time / 1_000_000_000, time % 1_000_000_000),
        };
        let time =
            self.time.iter().map(|time| format!("--time {},{}", seconds(time.start()), seconds(time.end())));
        let cpus = self.cpus.iter().map(|cpus| format!("--cpu {}-{}", cpus.start(), cpus.end()));
        f.write_str(&time.chain(cpus).collect::<Vec<_>>().join(" "))
    }
}

/// One of the kernel's buffers: that of a CPU, or else of a thread.
type Ring = (i32, i32);

fn ring(cpu: Option<i32>, tid: Option<i32>, is_per_cpu: bool) -> Ring {
    if is_per_cpu { (cpu.unwrap_or(-1), -1) } else { (-1, tid.unwrap_or(-1)) }
}

/// The offsets and times of a ring's PSBs around the span.
#[derive(Clone, Copy, Default)]
struct Psbs {
    /// The last two. The clock learns the CPU's rate as it goes, so the trace starts at the earlier.
    before: [Option<(TraceOffset, u64)>; 2],
    after: Option<(TraceOffset, u64)>,
    /// Whether anything ran in the span.
    has_run: bool,
}

/// What stays.
#[derive(Default)]
struct Plan {
    /// The bytes of each AUXTRACE record.
    trace: BTreeMap<RecordOffset, Range<usize>>,
    /// The time that those cover, in each ring that has any.
    spans: BTreeMap<Ring, RangeInclusive<u64>>,
}

impl Cut {
    fn span(&self) -> RangeInclusive<u64> {
        self.time.clone().unwrap_or(0..=u64::MAX)
    }

    fn has_cpu(&self, cpu: Option<i32>) -> bool {
        self.cpus.is_empty() || cpu.is_none_or(|cpu| self.cpus.iter().any(|cpus| cpus.contains(&cpu)))
    }

    pub(crate) fn write(&self, recording: &Recording, path: &Path, jobs: NonZeroUsize) -> Result<(), Error> {
        let unfit = |problem: &str| Error::unfit(recording.name(), problem);
        let (Some(data), Some(trace)) = (recording.perf_data(), recording.trace()) else {
            return Err(unfit("only a perf.data with a trace can be cut by time or CPU"));
        };
        if !self.cpus.is_empty() && !trace.is_per_cpu() {
            return Err(unfit("it was traced by thread, so it cannot be cut by CPU"));
        }
        let streams: Vec<_> =
            trace.streams().iter().filter(|stream| self.has_cpu(Some(stream.cpu()))).collect();
        let plan = match trace.format() {
            Format::IntelPt if self.time.is_some() && !trace.is_timed() => {
                Err("its trace has no time to cut it by")
            }
            Format::IntelPt => Ok(self.at_psbs(recording, &streams, jobs)?),
            _ => self.at_aux_records(data, &streams, trace.is_per_cpu()),
        };
        let plan = plan.map_err(unfit)?;
        if plan.trace.is_empty() {
            return Err(unfit(&format!("none of its trace is within {self}")));
        }
        let fill = |out: &mut _| self.copy(data, &plan, trace.is_per_cpu(), out).map_err(io::Error::other);
        write_file(path, fill).map_err(Error::at(path))
    }

    fn at_psbs(&self, recording: &Recording, streams: &[&Stream], jobs: NonZeroUsize) -> Result<Plan, Error> {
        let is_per_cpu = recording.trace().is_some_and(rperf::Trace::is_per_cpu);
        let (mut options, span) = (branches::options(jobs), self.span());
        options.itrace = Itrace::default();
        (options.itrace.power, options.itrace.branches) = (self.time.is_some(), self.time.is_some());
        let mut found = BTreeMap::<Ring, Psbs>::new();
        branches::for_each(recording, &options, |Thread { tid, .. }, sample| {
            let psbs = found.entry(ring(Some(sample.cpu), Some(tid), is_per_cpu)).or_default();
            match sample.kind {
                SampleKind::Psb { offset } if sample.time < *span.start() => {
                    psbs.before = [psbs.before[1], Some((offset, sample.time))];
                }
                SampleKind::Psb { offset } if sample.time > *span.end() => {
                    psbs.after.get_or_insert((offset, sample.time));
                }
                _ => psbs.has_run |= span.contains(&sample.time),
            }
        })?;
        let mut plan = Plan::default();
        for stream in streams {
            let ring = ring(Some(stream.cpu()), Some(stream.tid()), is_per_cpu);
            let Psbs { before: [before, _], after, has_run } = found.get(&ring).copied().unwrap_or_default();
            if !has_run && self.time.is_some() {
                continue;
            }
            let ((start, from), (end, until)) =
                (before.unwrap_or_default(), after.unwrap_or((TraceOffset(u64::MAX), u64::MAX)));
            for (part, record, skipped) in
                stream.records().filter(|(part, ..)| part.start < end && start < part.end)
            {
                // What a buffer shares with a neighbour that stays, stays too: it shows that the two follow on.
                let index = |offset: TraceOffset| skipped + offset.since(part.start) as usize;
                // A buffer is whole words, and more padding at its end could land inside a packet.
                let first = if start < part.start { 0 } else { index(start) & !7 };
                plan.trace.insert(record, first..if end > part.end { usize::MAX } else { index(end) });
            }
            plan.spans.insert(ring, from..=until);
        }
        Ok(plan)
    }

    fn at_aux_records(
        &self,
        data: &PerfData,
        streams: &[&Stream],
        is_per_cpu: bool,
    ) -> Result<Plan, &'static str> {
        let (mut plan, span) = (Plan::default(), self.span());
        // CPUs can share a buffer, so a stream may draw on the ring of another.
        let used: BTreeSet<_> =
            streams.iter().flat_map(|stream| stream.records()).map(|(_, record, _)| record).collect();
        let (mut last_times, mut places) = (BTreeMap::new(), BTreeMap::<Ring, Range<u64>>::new());
        for record in
            data.records().flatten().filter(|record| record.kind() == RecordType::AUX && self.time.is_some())
        {
            let (Ok(Body::Aux(aux)), Ok(id)) = (record.parse(), record.sample_id()) else { continue };
            let time = id.time.filter(|_| aux.flags & Aux::OVERWRITE == 0);
            let (time, ring) =
                (time.ok_or("its trace has no time to cut it by")?, ring(id.cpu, id.tid, is_per_cpu));
            let since = last_times.insert(ring, time).map_or(0, |last: u64| last.saturating_add(1));
            if time >= *span.start() && since <= *span.end() {
                let end = aux.offset.saturating_add(aux.size);
                places.entry(ring).or_insert(aux.offset..end).end = end;
                let known = plan.spans.entry(ring).or_insert(since..=time);
                *known = *known.start()..=time;
            }
        }
        for record in used {
            let Ok(Ok(Body::Auxtrace(buffer))) = data.record_at(record).map(|record| record.parse()) else {
                continue;
            };
            let ring = ring(Some(buffer.cpu), Some(buffer.tid), is_per_cpu);
            if self.time.is_none() {
                places.insert(ring, 0..u64::MAX);
                plan.spans.insert(ring, span.clone());
            }
            let index =
                |place: u64| place.saturating_sub(buffer.offset).min(buffer.trace.len() as u64) as usize;
            let bytes = places.get(&ring).map(|place| index(place.start)..index(place.end));
            plan.trace.extend(bytes.filter(|bytes| !bytes.is_empty()).map(|bytes| (record, bytes)));
        }
        Ok(plan)
    }

    fn copy(
        &self,
        data: &PerfData,
        plan: &Plan,
        is_per_cpu: bool,
        out: &mut (impl io::Write + io::Seek),
    ) -> Result<(), WriteError> {
        let raw_features = data.raw_features().map(|(feature, bytes)| (feature, bytes.to_vec())).collect();
        let (events, features) = (data.events().to_vec(), data.features().clone());
        let header =
            Header { byte_order: data.byte_order(), events, features, raw_features, ..Header::default() };
        let mut writer = Writer::file(out, &header)?;
        let span_of = |record: &Record<'_>| {
            let id = record.sample_id().ok()?;
            Some((id, plan.spans.get(&ring(id.cpu, id.tid, is_per_cpu))?))
        };
        let is_switch = |kind| matches!(kind, RecordType::SWITCH | RecordType::SWITCH_CPU_WIDE);
        // The last switch to a thread says who runs when the trace starts.
        let mut leading = BTreeMap::new();
        for record in data.records().flatten().filter(|record| is_switch(record.kind())) {
            if let (Some((id, span)), Ok(Body::Switch(switch))) = (span_of(&record), record.parse())
                && id.time.is_some_and(|time| time < *span.start())
            {
                leading.insert((ring(id.cpu, id.tid, is_per_cpu), switch.is_out), record.offset());
            }
        }
        let (leading, mut has_round): (BTreeSet<_>, _) = (leading.into_values().collect(), false);
        for record in data.records().flatten() {
            let is_within =
                |span: &RangeInclusive<u64>| record.time().is_none_or(|time| span.contains(&time));
            let stays = match record.kind() {
                // In a file, these are part of the header.
                RecordType::ATTR | RecordType::FEATURE | RecordType::TRACING_DATA | RecordType::BUILD_ID => {
                    false
                }
                RecordType::FINISHED_ROUND => has_round,
                RecordType::AUXTRACE => plan.trace.contains_key(&record.offset()),
                RecordType::SAMPLE => {
                    is_within(&self.span()) && record.sample_id().is_ok_and(|id| self.has_cpu(id.cpu))
                }
                kind if kind == RecordType::AUX || is_switch(kind) => {
                    leading.contains(&record.offset())
                        || span_of(&record).is_some_and(|(_, span)| is_within(span))
                }
                _ => true,
            };
            match (plan.trace.get(&record.offset()), record.parse()) {
                _ if !stays => continue,
                (Some(bytes), Ok(Body::Auxtrace(buffer))) => {
                    let (offset, end) =
                        (buffer.offset.wrapping_add(bytes.start as u64), bytes.end.min(buffer.trace.len()));
                    let part = Auxtrace { offset, trace: &buffer.trace[bytes.start..end], ..buffer };
                    writer.write(record.misc(), &Default::default(), &Body::Auxtrace(part))?;
                }
                _ => writer.copy(&record)?,
            }
            has_round = record.kind() != RecordType::FINISHED_ROUND;
        }
        writer.finish().map(drop)
    }
}
