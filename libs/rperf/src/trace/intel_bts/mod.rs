//! The front end for Intel BTS.

mod chunks;
mod layout;

use rperf_flow::Totals;
use rperf_intel_bts::RecordFormat;
use rperf_perf_data::{AttrFlags, PerfData, TimeConversion};

use self::layout::Part;
use super::records::TraceRecords;
use super::{Clock, Format, Stream, Trace};
use crate::input::Origin;

/// Its number in an AUXTRACE_INFO record.
pub(super) const AUXTRACE_KIND: u32 = 2;

#[derive(Debug)]
struct IntelBts {
    format: RecordFormat,
    /// Those of each stream, in order.
    parts: Vec<Vec<Part>>,
}

/// The trace of a perf.data.
pub(super) fn recorded(data: &PerfData, records: &TraceRecords) -> Result<Trace, String> {
    let Some(&[pmu, shift, mult, _zero, _has_zero, snapshot]) = records.info.first_chunk() else {
        let count = records.info.len();
        return Err(format!("its AUXTRACE_INFO record has {count} values, too few for Intel BTS"));
    };
    let event = data.events().iter().position(|event| u64::from(event.attr.kind) == pmu);
    let excludes = |level| event.is_some_and(|event| data.events()[event].attr.flags.contains(level));
    let traced = match (excludes(AttrFlags::EXCLUDE_USER), excludes(AttrFlags::EXCLUDE_KERNEL)) {
        (false, false) => "user space, kernel",
        (false, true) => "user space",
        (true, false) => "kernel",
        (true, true) => "none",
    };
    let mode = if snapshot != 0 { "snapshot" } else { "full trace" };
    let rings = records.buffers.values();
    let (streams, parts): (Vec<_>, _) =
        rings.map(|ring| layout::join(data, records, ring, snapshot != 0)).unzip();
    Ok(Trace {
        event,
        is_per_cpu: streams.iter().any(|stream| stream.cpu() != -1),
        has_kernel: !excludes(AttrFlags::EXCLUDE_KERNEL),
        settings: vec![("traced", traced.to_owned()), ("mode", mode.to_owned())],
        dropped: records.dropped(),
        capabilities: Default::default(),
        ..trace(
            streams,
            TimeConversion { shift: shift as u16, mult: (mult as u32).max(1), ..TimeConversion::default() },
            IntelBts { format: RecordFormat::Bits64, parts },
        )
    })
}

/// A bare trace of `length` bytes, in the input's first file.
pub(super) fn raw(length: usize, format: RecordFormat) -> Trace {
    let mut stream = Stream::new(-1, -1);
    stream.append(Origin::File(0), 0..length);
    let parts = vec![vec![Part::whole(&stream)]];
    trace(vec![stream], TimeConversion { mult: 1, ..TimeConversion::default() }, IntelBts { format, parts })
}

fn trace(streams: Vec<Stream>, clock: TimeConversion, front_end: IntelBts) -> Trace {
    Trace {
        format: Format::IntelBts(front_end.format),
        streams,
        event: None,
        // As with Intel PT without timestamps, a time period takes each instruction for one tick.
        clock: Clock::Apart {
            reason: "Intel BTS has no timestamps",
            orders_streams: false,
            periods: Some(clock),
        },
        is_per_cpu: false,
        has_kernel: true,
        settings: Vec::new(),
        bus_clock: (0, 0),
        dropped: Totals::default(),
        capabilities: Default::default(),
        front_end: Box::new(front_end),
    }
}
