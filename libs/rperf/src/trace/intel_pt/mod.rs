//! The front end for Intel PT.

mod chunks;
mod info;
mod joining;

use std::ops::Range;

use rperf_flow::{Ticks, Totals, TraceOffset};
use rperf_intel_pt::Config;
use rperf_perf_data::{PerfData, SampleType, TimeConversion};

use self::info::{Info, Switches};
use super::records::TraceRecords;
use super::schedule::{Anchor, Attribution, Runner};
use super::{Clock, Format, Stream, Trace};
use crate::input::Origin;
use crate::side_band::Timebase;

/// Its number in an AUXTRACE_INFO record.
pub(super) const AUXTRACE_KIND: u32 = 1;

/// What decoding needs to know of one stream.
#[derive(Debug)]
struct Layout {
    segments: Vec<Range<TraceOffset>>,
    /// Where each buffer starts, and the time stamp counter when it was copied.
    references: Vec<(TraceOffset, Ticks)>,
    attribution: Attribution,
}

#[derive(Debug)]
struct IntelPt {
    config: Config,
    layouts: Vec<Layout>,
}

/// The trace of a perf.data.
pub(super) fn recorded(
    data: &PerfData,
    records: &TraceRecords,
    warnings: &mut Vec<String>,
) -> Result<Trace, String> {
    let info = Info::read(data, &records.info)?;
    if info.switches == Switches::Tracepoints {
        warnings.push(
            "its context switches are sched_switch tracepoints, which are not read: threads may be wrong"
                .into(),
        );
    }
    if data.events().iter().any(|event| event.attr.sample_type.contains(SampleType::AUX)) {
        warnings.push("the trace inside its samples (--aux-sample) is not decoded".into());
    }
    let (mut streams, mut layouts) = (Vec::new(), Vec::new());
    for ring in records.buffers.values() {
        let joining::Joined { stream, buffers, segments } = joining::join(data, ring, info.is_snapshot);
        let runner = match (u32::try_from(stream.cpu()), stream.tid()) {
            (Ok(cpu), tid) if tid == -1 || info.switches != Switches::Nowhere => Runner::Cpu(cpu),
            (_, -1) => Runner::Unknown,
            (_, tid) => Runner::Thread(tid),
        };
        let anchor = match info.untimed {
            None => Anchor::Time,
            // The offsets of a snapshot's AUX records wrap with its ring.
            Some(_) if info.is_snapshot => Anchor::Stretches(Vec::new()),
            Some(_) => Anchor::by_stretches(records, &buffers, Timebase::of_records(data)),
        };
        let references = buffers.iter().map(|(start, buffer)| (*start, buffer.reference)).collect();
        layouts.push(Layout { segments, references, attribution: Attribution { runner, anchor } });
        streams.push(stream);
    }
    Ok(Trace {
        format: Format::IntelPt,
        streams,
        event: info.event,
        clock: info.untimed.map_or(Clock::Kernel(info.clock), |reason| untimed(reason, info.clock)),
        is_per_cpu: info.is_per_cpu,
        has_kernel: info.has_kernel,
        settings: info.settings(),
        bus_clock: (info.config.timing.nominal_ratio, info.kilohertz_per_ratio),
        dropped: records.dropped(),
        front_end: Box::new(IntelPt { config: info.config, layouts }),
    })
}

/// A bare trace of `length` bytes, in the input's first file.
pub(super) fn raw(length: usize) -> Trace {
    let mut stream = Stream::new(-1, -1);
    stream.append(Origin::File(0), 0..length);
    let attribution = Attribution { runner: Runner::Unknown, anchor: Anchor::Stretches(Vec::new()) };
    let layout =
        Layout { segments: Vec::from([TraceOffset(0)..stream.end()]), references: Vec::new(), attribution };
    let one_tick_a_nanosecond = TimeConversion { mult: 1, ..TimeConversion::default() };
    Trace {
        format: Format::IntelPt,
        streams: vec![stream],
        event: None,
        clock: untimed("a raw trace has no records", one_tick_a_nanosecond),
        is_per_cpu: false,
        has_kernel: true,
        settings: Vec::new(),
        bus_clock: (0, 0),
        dropped: Totals::default(),
        front_end: Box::new(IntelPt { config: Config::default(), layouts: vec![layout] }),
    }
}

/// As in perf, time periods still work without timestamps: each instruction then counts as one tick.
fn untimed(reason: &'static str, clock: TimeConversion) -> Clock {
    Clock::Apart { reason, orders_streams: false, periods: Some(clock) }
}
