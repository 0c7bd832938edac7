//! The front end for Intel PT.

mod chunks;
mod filter;
mod info;
mod joining;

use rperf_flow::{Ticks, Totals, TraceOffset};
use rperf_intel_pt::Config;
use rperf_machine::Moment;
use rperf_perf_data::{PerfData, TimeConversion};

use self::filter::Filter;
use self::info::{Info, Switches};
use self::joining::{Joined, Mode};
use super::records::TraceRecords;
use super::schedule::{Anchor, AnchoredRange, Attribution, ThreadSource};
use super::{Capabilities, Clock, Format, Stream, Trace, capabilities};
use crate::index::Timebase;
use crate::input::{Origin, Source};

/// Its number in an AUXTRACE_INFO record.
pub(super) const AUXTRACE_KIND: u32 = 1;

/// What decoding needs to know of one stream.
#[derive(Debug)]
struct Layout {
    /// Where another trace begins.
    breaks: Vec<TraceOffset>,
    /// Where each buffer starts, and the time stamp counter when it was copied.
    references: Vec<(TraceOffset, Ticks)>,
    attribution: Attribution,
}

#[derive(Debug)]
struct IntelPt {
    config: Config,
    filter: Filter,
    /// Whether the trace shows the kernel as it switches threads, and the records tell of each switch.
    sees_switches: bool,
    resumes_early: bool,
    /// About how many bytes lie between two PSBs, if that is known.
    psb_spacing: Option<u64>,
    layouts: Vec<Layout>,
}

/// The trace of a perf.data.
pub(super) fn recorded(data: &PerfData, records: &TraceRecords, source: &Source) -> Result<Trace, String> {
    let info = Info::read(data, &records.info, source)?;
    let (rings, mode) = match info.is_snapshot {
        _ if records.buffers.is_empty() => (&records.samples, Mode::Samples),
        true => (&records.buffers, Mode::Snapshots),
        false => (&records.buffers, Mode::Full),
    };
    let (mut streams, mut layouts, timebase) = (Vec::new(), Vec::new(), Timebase::of_records(data));
    for ring in rings.values() {
        let Joined { stream, buffers, breaks } = joining::join(data, ring, mode);
        let threads = match (u32::try_from(stream.cpu()), stream.tid()) {
            (Ok(cpu), tid) if tid == -1 || info.switches != Switches::Nowhere => ThreadSource::Cpu(cpu),
            (_, -1) => ThreadSource::Unknown,
            (_, tid) => ThreadSource::Thread(tid),
        };
        let anchor = match mode {
            _ if info.untimed.is_none() => Anchor::Time,
            Mode::Full => Anchor::by_ranges(records, &buffers, timebase),
            // The offsets of a snapshot's AUX records wrap with its ring.
            Mode::Snapshots => Anchor::Ranges(Vec::new()),
            Mode::Samples => {
                let ends = buffers.iter().skip(1).map(|&(start, _)| start).chain([stream.end()]);
                let moments =
                    ring.iter().map(|sample| timebase.moment(sample.record, Some(sample.reference)));
                let range = |(end, moment)| AnchoredRange { end, moment, loss: Moment::END, tid: None };
                Anchor::Ranges(ends.zip(moments).map(range).collect())
            }
        };
        let in_ticks =
            |time| if mode == Mode::Samples && time != 0 { info.clock.ns_to_ticks(time) } else { time };
        let references = buffers.iter().map(|(start, buffer)| (*start, in_ticks(buffer.reference))).collect();
        layouts.push(Layout { breaks, references, attribution: Attribution { threads, anchor } });
        streams.push(stream);
    }
    let tells_all_switches = matches!(info.switches, Switches::Tracepoints | Switches::AllRecords);
    let sees_switches =
        tells_all_switches && info.has_kernel && info.config.is_timed && mode != Mode::Samples;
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
        capabilities: Capabilities {
            power_events: info.has_power_events,
            control_flow_events: info.has_control_flow_events,
            cycles: info.config.timing.has_cycles,
            interrupt_flag: info.config.has_event_trace,
            pebs_events: capabilities::pebs_events(data, records),
        },
        front_end: Box::new(IntelPt {
            config: info.config,
            filter: info.filter,
            sees_switches,
            resumes_early: source.resumes_early,
            psb_spacing: Some(info.psb_spacing),
            layouts,
        }),
    })
}

/// A bare trace of `length` bytes, in the input's first file.
pub(super) fn raw(length: usize, source: &Source) -> Trace {
    let mut stream = Stream::new(-1, -1);
    stream.append(Origin::File(0), 0..length);
    let attribution = Attribution { threads: ThreadSource::Unknown, anchor: Anchor::Ranges(Vec::new()) };
    let layout = Layout { breaks: Vec::new(), references: Vec::new(), attribution };
    let config = Config { errata: info::errata(source.cpu_model), ..Config::default() };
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
        capabilities: Capabilities {
            power_events: true,
            control_flow_events: true,
            ..Capabilities::default()
        },
        front_end: Box::new(IntelPt {
            config,
            filter: Filter::default(),
            sees_switches: false,
            resumes_early: source.resumes_early,
            psb_spacing: None,
            layouts: vec![layout],
        }),
    }
}

/// As in perf, time periods still work without timestamps: each instruction then counts as one tick.
fn untimed(reason: &'static str, clock: TimeConversion) -> Clock {
    Clock::Apart { reason, orders_streams: false, periods: Some(clock) }
}
