//! A recording's hardware trace, and the front end that knows its format.

mod arm_spe;
mod capabilities;
mod coresight;
mod filter;
mod front_end;
mod intel_bts;
mod intel_pt;
mod records;
mod schedule;
mod scheduler;
mod stream;

use std::fmt;

use rperf_flow::Totals;
use rperf_intel_bts::RecordFormat;
use rperf_machine::Overlay;
use rperf_perf_data::TimeConversion;

pub use self::capabilities::Capabilities;
pub(crate) use self::coresight::is_snapshot;
pub(crate) use self::filter::Inheritance;
use self::front_end::{Chunk, FrontEnd};
use self::records::TraceRecords;
use self::scheduler::AnyFrontEnd;
pub(crate) use self::scheduler::{Job, Path, Paths};
pub use self::stream::Stream;
use crate::error::Error;
use crate::index::{Scan, Timebase};
use crate::input::{self, Input, RawFormat, Source};

/// A kind of hardware trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Intel Processor Trace.
    IntelPt,
    /// Intel Branch Trace Store.
    IntelBts(RecordFormat),
    /// Arm CoreSight: ETMv3, PTM, ETMv4 or ETE.
    CoreSight,
    /// The Arm Statistical Profiling Extension. It samples operations, and [has no flow](Trace::has_flow).
    ArmSpe,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::IntelPt => "Intel PT",
            Self::IntelBts(_) => "Intel BTS",
            Self::CoreSight => "CoreSight",
            Self::ArmSpe => "Arm SPE",
        })
    }
}

/// What a trace's own clock is good for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Clock {
    /// It is the kernel's, so samples have times and fall in among the records.
    Kernel(TimeConversion),
    /// It cannot be tied to the records, for the given reason.
    Apart {
        reason: &'static str,
        /// Whether it still puts the streams in order.
        orders_streams: bool,
        /// How to turn a period into ticks, if time periods can be served at all.
        periods: Option<TimeConversion>,
    },
}

/// A recording's hardware trace.
#[derive(Debug)]
pub struct Trace {
    pub(crate) format: Format,
    pub(crate) streams: Vec<Stream>,
    pub(crate) event: Option<usize>,
    pub(crate) clock: Clock,
    pub(crate) is_per_cpu: bool,
    pub(crate) has_kernel: bool,
    pub(crate) settings: Vec<(&'static str, String)>,
    /// The CPU's nominal clock ratio, and the kilohertz of one unit of a ratio.
    pub(crate) bus_clock: (u8, u32),
    /// What was lost before it reached the file.
    pub(crate) dropped: Totals,
    pub(crate) capabilities: Capabilities,
    pub(crate) front_end: Box<dyn AnyFrontEnd>,
}

impl Trace {
    /// Its format.
    pub fn format(&self) -> Format {
        self.format
    }

    /// Whether it shows all that ran, and so has calls and stacks.
    pub fn has_flow(&self) -> bool {
        self.format != Format::ArmSpe
    }

    /// Its streams: one for each CPU or thread that has any trace.
    pub fn streams(&self) -> &[Stream] {
        &self.streams
    }

    /// The size of all its streams.
    pub fn bytes(&self) -> u64 {
        self.streams.iter().map(|stream| stream.bytes() - stream.shared).sum()
    }

    /// The index of the recording's event that made it.
    pub fn event(&self) -> Option<usize> {
        self.event
    }

    /// Whether its samples have times on perf's clock.
    pub fn is_timed(&self) -> bool {
        matches!(self.clock, Clock::Kernel(_))
    }

    /// Whether its streams are those of CPUs, not of threads.
    pub fn is_per_cpu(&self) -> bool {
        self.is_per_cpu
    }

    /// Whether the kernel was not excluded from it.
    pub fn has_kernel(&self) -> bool {
        self.has_kernel
    }

    /// The events beside the flow that it was set up to hold.
    pub fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    /// How it was recorded, as names and values for people to read.
    pub fn settings(&self) -> &[(&'static str, String)] {
        &self.settings
    }

    /// What its clock stands for on perf's, or zero.
    pub(crate) fn nanoseconds(&self, time: rperf_flow::Ticks) -> u64 {
        if let Clock::Kernel(clock) = &self.clock { clock.ticks_to_ns(time) } else { 0 }
    }

    /// The ticks of its clock in so many nanoseconds, if that is known.
    pub fn ticks_in(&self, nanoseconds: u64) -> Option<u64> {
        let (Clock::Kernel(clock) | Clock::Apart { periods: Some(clock), .. }) = self.clock else {
            return None;
        };
        Some(TimeConversion { zero: 0, ..clock }.ns_to_ticks(nanoseconds))
    }
}

/// An input with its trace, before its machine is built.
pub(crate) struct Opened {
    pub input: Input,
    pub trace: Option<Trace>,
    pub timebase: Timebase,
    pub scan: Scan,
    /// Code that the input itself brings.
    pub images: Vec<Overlay>,
    pub warnings: Vec<String>,
    /// The gaps that the kernel has reported, whether or not there is a trace to decode.
    pub dropped: Totals,
}

/// Opens the input and picks the front end for its trace.
pub(crate) fn open(source: &Source) -> Result<Opened, Error> {
    let mut warnings = Vec::new();
    if let Some(format) = &source.raw {
        let input = Input::Files(vec![source.map()?]);
        let trace = match *format {
            RawFormat::IntelPt => intel_pt::raw(input.bytes(input::Origin::File(0)).len(), source),
            RawFormat::IntelBts(format) => intel_bts::raw(input.bytes(input::Origin::File(0)).len(), format),
            RawFormat::CoreSight { unit, trace_id } => {
                coresight::raw(&input, unit, trace_id, source, &mut warnings)
                    .map_err(|problem| Error::Unusable { path: source.name().into(), problem })?
            }
        };
        return Ok(Opened {
            input,
            trace: Some(trace),
            timebase: Timebase::FileOrder,
            scan: Scan::default(),
            images: Vec::new(),
            warnings,
            dropped: Totals::default(),
        });
    }
    if is_snapshot(source) {
        return coresight::snapshot(source);
    }
    let data = source.open_perf_data()?;
    let (records, scan) = TraceRecords::read(&data);
    warnings.extend(records.warnings());
    let trace = match records.kind {
        Some(intel_pt::AUXTRACE_KIND) => intel_pt::recorded(&data, &records, source).map(Some),
        Some(intel_bts::AUXTRACE_KIND) => intel_bts::recorded(&data, &records).map(Some),
        Some(arm_spe::AUXTRACE_KIND) => arm_spe::recorded(&data, &records).map(Some),
        Some(coresight::AUXTRACE_KIND) => {
            coresight::recorded(&data, &records, source, &mut warnings).map(Some)
        }
        Some(kind) if source.skips_unknown_trace => {
            warnings.push(format!("its trace is of a format (number {kind}) that cannot be decoded"));
            Ok(None)
        }
        Some(kind) => return Err(Error::UnknownFormat { path: source.name().into(), kind }),
        None if records.buffers.is_empty() => Ok(None),
        None => Err("it has trace data, but no AUXTRACE_INFO record that says of what format".to_owned()),
    };
    let trace = trace.map_err(|problem| Error::Unusable { path: source.name().into(), problem })?;
    let timebase = match trace {
        Some(Trace { clock: Clock::Kernel(clock), .. }) => Timebase::Ticks(clock),
        _ => Timebase::of_records(&data),
    };
    Ok(Opened {
        input: Input::Perf(Box::new(data)),
        trace,
        timebase,
        scan,
        images: Vec::new(),
        warnings,
        dropped: records.dropped(),
    })
}
