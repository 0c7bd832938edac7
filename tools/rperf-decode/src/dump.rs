//! `dump`: the records in file order, and then the packets of each stream of trace.

use std::io::Write;

use rperf::Recording;
use rperf_flow::{Totals, TraceOffset};
use rperf_perf_data::{Body, PerfData, Record, RecordError};
use rperf_text::{Text, counted, printable, record_text};

use crate::failure::Failure;
use crate::info::stream_name;
use crate::input::Input;
use crate::{output, packets};

pub const EXAMPLES: &str = "\
Examples:
  rperf-decode dump | less
  rperf-decode dump --raw intel-pt -i trace.pt    the packets of a bare trace";

pub fn run(input: &Input) -> Result<(), Failure> {
    let recording = input.open()?;
    let mut output = output::open().map_err(output::failure)?;
    if let Some(data) = recording.perf_data() {
        records(&mut output, data)?;
    }
    streams(&mut output, &recording)?;
    output.flush().map_err(output::failure)?;
    input.conclude(&recording, &Totals::default(), None)
}

/// The packets of each stream.
pub fn streams(output: &mut impl Write, recording: &Recording) -> Result<(), Failure> {
    let Some(trace) = recording.trace() else { return Ok(()) };
    let mut print = |line: &[u8]| output.write_all(line).map_err(output::failure);
    for (index, stream) in trace.streams().iter().enumerate() {
        let (name, size) = (stream_name(stream), counted(stream.bytes(), "byte"));
        print(format!("{} packets of {name}, {size}\n", trace.format()).as_bytes())?;
        packets::list(recording, index, TraceOffset(0)..TraceOffset(stream.bytes()), &mut print)?;
    }
    Ok(())
}

fn records(output: &mut impl Write, data: &PerfData) -> Result<(), Failure> {
    output.write_all(b"Records\n").map_err(output::failure)?;
    let mut line = Text::default();
    for record in data.records() {
        line.clear();
        if let Err(error) = record.and_then(|record| describe(&mut line, data, record)) {
            write!(line, "  {error}");
        }
        output.write_all(line.put("\n")).map_err(output::failure)?;
    }
    Ok(())
}

fn describe(text: &mut Text, data: &PerfData, record: Record<'_>) -> Result<(), RecordError> {
    write!(text, "  {:08x}: {:5} bytes", record.offset().0, record.bytes().len());
    let id = record.sample_id().unwrap_or_default();
    if let Some(time) = id.time {
        text.put(" time ").seconds(time, 0);
    }
    for (name, number) in [(" cpu ", id.cpu), (" tid ", id.tid)] {
        number.into_iter().for_each(|number| _ = text.put(name).signed(number, 0));
    }
    write!(text, " PERF_RECORD_{}", record.kind());
    match record.parse()? {
        body if record_text::side_band(text, &body) => {}
        Body::Sample(sample) => {
            let event = printable(data.events()[id.event].name.as_bytes());
            write!(text, " {event} ip {:#x} addr {:#x} period {}", sample.ip, sample.addr, sample.period);
            write!(text, " callchain {} branches {}", sample.callchain.len(), sample.branch_stack.len());
        }
        Body::Aux(aux) => {
            write!(text, " offset {:#x} size {:#x} flags {:#x}", aux.offset, aux.size, aux.flags)
        }
        Body::Auxtrace(piece) => {
            write!(text, " buffer {} cpu {} tid {}", piece.buffer, piece.cpu, piece.tid);
            write!(
                text,
                " offset {:#x} size {:#x} reference {:#x}",
                piece.offset,
                piece.trace.len(),
                piece.reference
            );
        }
        Body::AuxtraceInfo { kind, words } => {
            write!(text, " type {kind} words");
            words.iter().for_each(|word| write!(text, " {word:#x}"));
        }
        Body::AuxtraceError(error) => record_text::trace_error(text, &error),
        Body::ItraceStart { pid, tid } => write!(text, " {pid}/{tid}"),
        Body::LostSamples { count } => write!(text, " lost {count}"),
        Body::TimeConv(clock) => {
            write!(text, " mult {} shift {} zero {}", clock.mult, clock.shift, clock.zero)
        }
        _ => {}
    }
    Ok(())
}
