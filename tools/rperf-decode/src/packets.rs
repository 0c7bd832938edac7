//! The packets of a trace, as lines of text.

use std::borrow::Cow;
use std::ops::Range;

use rperf::{Format, RecordFormat, Recording, Stream, arm_spe};
use rperf_flow::TraceOffset;
use rperf_intel_pt::packet::{Packet, Packets, find_psb};
use rperf_text::{Text, counted, printable};

use crate::failure::Failure;

/// The most bytes that one line shows: those of a PSB.
const BYTES_IN_LINE: usize = 16;

type Sink<'a> = &'a mut dyn FnMut(&[u8]) -> Result<(), Failure>;

/// Gives `output` a line for each packet that has a byte in `range` of the stream with this index.
pub fn list(
    recording: &Recording,
    index: usize,
    range: Range<TraceOffset>,
    output: Sink<'_>,
) -> Result<(), Failure> {
    let Some((trace, stream)) =
        recording.trace().and_then(|trace| Some((trace, trace.streams().get(index)?)))
    else {
        return Ok(());
    };
    match trace.format() {
        Format::IntelPt => intel_pt(output, recording, stream, &range),
        Format::IntelBts(format) => intel_bts(output, recording, stream, &range, format),
        Format::CoreSight => coresight(output, recording, index, &range),
        Format::ArmSpe => arm_spe(output, recording, stream, &range),
        other => Err(Failure::Failed(format!("the packets of {other} cannot be shown"))),
    }
}

fn overlaps(range: &Range<TraceOffset>, start: TraceOffset, bytes: &[u8]) -> bool {
    start < range.end && range.start < start.plus(bytes.len().max(1) as u64)
}

/// Starts a packet's line with its place and its first bytes.
fn begin(line: &mut Text, start: TraceOffset, bytes: &[u8]) {
    line.clear();
    write!(line, "  {start:08x}:  ");
    let column = line.len();
    line.hex_bytes(&bytes[..bytes.len().min(BYTES_IN_LINE)]).pad_from(column, 3 * BYTES_IN_LINE + 1);
}

fn coresight(
    output: Sink<'_>,
    recording: &Recording,
    stream: usize,
    range: &Range<TraceOffset>,
) -> Result<(), Failure> {
    let mut line = Text::default();
    recording.coresight_packets(stream, |offset, trace_id, bytes, text| {
        if !overlaps(range, offset, bytes) {
            return Ok(());
        }
        begin(&mut line, offset, bytes);
        trace_id.into_iter().for_each(|id| write!(line, "ID:{id:x}; "));
        writeln!(line, "{}", printable(text.trim_end().as_bytes()));
        output(&line)
    })
}

fn arm_spe(
    output: Sink<'_>,
    recording: &Recording,
    stream: &Stream,
    range: &Range<TraceOffset>,
) -> Result<(), Failure> {
    let mut line = Text::default();
    for (buffer, ..) in
        stream.records().filter(|(buffer, ..)| buffer.start < range.end && range.start < buffer.end)
    {
        let (bytes, mut at) = (recording.trace_bytes(stream, buffer.clone()), 0);
        while at < bytes.len() {
            let (parsed, start) = (arm_spe::Packet::parse(&bytes[at..]), buffer.start.plus(at as u64));
            let padding = bytes[at..].iter().take_while(|&&byte| byte == 0).count();
            let covered = &bytes[at..][..parsed.map_or(bytes.len() - at, |(_, length)| length.max(padding))];
            at += covered.len();
            if overlaps(range, start, covered) {
                begin(&mut line, start, covered);
                match parsed {
                    Some((packet, _)) => writeln!(line, "{packet}"),
                    None => writeln!(line, "Bad packet: it is cut short"),
                }
                output(&line)?;
            }
        }
    }
    Ok(())
}

fn intel_bts(
    output: Sink<'_>,
    recording: &Recording,
    stream: &Stream,
    range: &Range<TraceOffset>,
    format: RecordFormat,
) -> Result<(), Failure> {
    let mut line = Text::default();
    let first = range.start.0 - range.start.0 % format.size() as u64;
    for start in (first..range.end.0.min(stream.bytes())).step_by(format.size()).map(TraceOffset) {
        let bytes = recording.trace_bytes(stream, start..start.plus(format.size() as u64));
        line.clear();
        write!(line, "  {start:08x}:  ");
        let column = line.len();
        line.hex_bytes(&bytes).pad_from(column, 3 * format.size());
        match format.records(&bytes).next() {
            Some(record) => writeln!(line, "{record}"),
            None => writeln!(line, "Bad record"),
        }
        output(&line)?;
    }
    Ok(())
}

fn intel_pt(
    output: Sink<'_>,
    recording: &Recording,
    stream: &Stream,
    range: &Range<TraceOffset>,
) -> Result<(), Failure> {
    let (mut start, mut line) = (TraceOffset(0), Text::default());
    while let bytes = up_to_next_psb(recording, stream, start)
        && !bytes.is_empty()
        && start < range.end
    {
        let mut packets = Packets::new(if overlaps(range, start, &bytes) { &bytes } else { &[] });
        while let Some((offset, packet)) = packets.next() {
            while packet == Ok(Packet::Pad) && packets.clone().next().is_some_and(|(_, next)| next == packet)
            {
                packets.next();
            }
            let covered = &bytes[offset.0 as usize..packets.offset().0 as usize];
            if !overlaps(range, start.plus(offset.0), covered) {
                continue;
            }
            begin(&mut line, start.plus(offset.0), covered);
            match packet {
                Ok(Packet::Pad) if covered.len() > 1 => writeln!(line, "PAD ({})", covered.len()),
                Ok(packet) => writeln!(line, "{packet}"),
                Err(error) => {
                    writeln!(line, "Bad packet: {error}; {} skipped", counted(covered.len() as u64, "byte"))
                }
            }
            output(&line)?;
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
