//! `dump`: the records in file order, and then the packets of each stream of trace.

use std::borrow::Cow;

use rperf::{Format, RecordFormat, Recording, Stream};
use rperf_flow::{Totals, TraceOffset};
use rperf_intel_pt::packet::{Packet, Packets, find_psb};
use rperf_perf_data::{Body, PerfData, Record, RecordError};

use crate::failure::Failure;
use crate::info::stream_name;
use crate::input::Input;
use crate::output::Output;
use crate::record_text;
use crate::text::{Text, counted, printable};

/// The most bytes that one line shows: those of a PSB.
const BYTES_IN_LINE: usize = 16;

pub fn run(input: &Input) -> Result<(), Failure> {
    let recording = input.open()?;
    let mut output = Output::open()?;
    if let Some(data) = recording.perf_data() {
        records(&mut output, data)?;
    }
    if let Some(trace) = recording.trace() {
        for (index, stream) in trace.streams().iter().enumerate() {
            let (name, size) = (stream_name(stream), counted(stream.bytes(), "byte"));
            output.write(format!("{} packets of {name}, {size}\n", trace.format()).as_bytes())?;
            match trace.format() {
                Format::IntelPt => intel_pt(&mut output, &recording, stream)?,
                Format::IntelBts(format) => intel_bts(&mut output, &recording, stream, format)?,
                Format::CoreSight => coresight(&mut output, &recording, index)?,
                other => return Err(Failure::Failed(format!("the packets of {other} cannot be shown"))),
            }
        }
    }
    output.finish()?;
    input.conclude(&recording, &Totals::default(), None)
}

fn records(output: &mut Output, data: &PerfData) -> Result<(), Failure> {
    output.write(b"Records\n")?;
    let mut line = Text::default();
    for record in data.records() {
        line.clear();
        if let Err(error) = record.and_then(|record| describe(&mut line, data, record)) {
            write!(line, "  {error}");
        }
        output.write(line.put("\n"))?;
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

fn coresight(output: &mut Output, recording: &Recording, stream: usize) -> Result<(), Failure> {
    let mut line = Text::default();
    recording.coresight_packets(stream, |offset, trace_id, bytes, text| {
        line.clear();
        write!(line, "  {offset:08x}:  ");
        let column = line.len();
        line.hex_bytes(&bytes[..bytes.len().min(BYTES_IN_LINE)]).pad_from(column, 3 * BYTES_IN_LINE + 1);
        trace_id.into_iter().for_each(|id| write!(line, "ID:{id:x}; "));
        writeln!(line, "{}", printable(text.trim_end().as_bytes()));
        output.write(&line)
    })
}

fn intel_bts(
    output: &mut Output,
    recording: &Recording,
    stream: &Stream,
    format: RecordFormat,
) -> Result<(), Failure> {
    let mut line = Text::default();
    for start in (0..stream.bytes()).step_by(format.size()).map(TraceOffset) {
        let bytes = recording.trace_bytes(stream, start..start.plus(format.size() as u64));
        line.clear();
        write!(line, "  {start:08x}:  ");
        let column = line.len();
        line.hex_bytes(&bytes).pad_from(column, 3 * format.size());
        match format.records(&bytes).next() {
            Some(record) => writeln!(line, "{record}"),
            None => writeln!(line, "Bad record"),
        }
        output.write(&line)?;
    }
    Ok(())
}

fn intel_pt(output: &mut Output, recording: &Recording, stream: &Stream) -> Result<(), Failure> {
    let (mut start, mut line) = (TraceOffset(0), Text::default());
    while let bytes = up_to_next_psb(recording, stream, start)
        && !bytes.is_empty()
    {
        let mut packets = Packets::new(&bytes);
        while let Some((offset, packet)) = packets.next() {
            while packet == Ok(Packet::Pad) && packets.clone().next().is_some_and(|(_, next)| next == packet)
            {
                packets.next();
            }
            let covered = &bytes[offset.0 as usize..packets.offset().0 as usize];
            line.clear();
            write!(line, "  {:08x}:  ", start.plus(offset.0));
            let column = line.len();
            line.hex_bytes(&covered[..covered.len().min(BYTES_IN_LINE)])
                .pad_from(column, 3 * BYTES_IN_LINE + 1);
            match packet {
                Ok(Packet::Pad) if covered.len() > 1 => writeln!(line, "PAD ({})", covered.len()),
                Ok(packet) => writeln!(line, "{packet}"),
                Err(error) => {
                    writeln!(line, "Bad packet: {error}; {} skipped", counted(covered.len() as u64, "byte"))
                }
            }
            output.write(&line)?;
        }
        start = start.plus(bytes.len() as u64);
    }
    Ok(())
}

/// Cutting at each PSB keeps the copies small, and keeps a packet that was cut short from hiding one.
fn up_to_next_psb<'a>(recording: &'a Recording, stream: &Stream, start: TraceOffset) -> Cow<'a, [u8]> {
    let mut window = 8 << 10;
    loop {
        let bytes = recording.trace_bytes(stream, start..start.plus(window as u64));
        let is_all = bytes.len() < window;
        // At the window's edge, more `02 82` may follow, and the PSB then starts later.
        match bytes.get(1..).and_then(find_psb).filter(|found| is_all || found + 2 * BYTES_IN_LINE < window) {
            Some(found) => return bytes[..=found].to_vec().into(),
            None if is_all => return bytes,
            None => window *= 2,
        }
    }
}
