//! `script -D`: the bytes and the fields of each record, in perf's layout.

use std::io::Write;

use rperf::{Format, Recording};
use rperf_flow::Totals;
use rperf_intel_pt::packet::Packets;
use rperf_perf_data::{Aux, Body, Branch, Misc, PerfData, Record, RecordError, Sample, SampleId, SampleType};
use rperf_text::{Text, printable, printable_path, record_text};

use crate::failure::Failure;
use crate::input::Input;
use crate::{dump, output};

const BYTES_IN_LINE: usize = 16;
/// A packet takes the padding after it along, up to this length.
const PADDED_LENGTH: usize = 8;
const INTEL_PT: u32 = 1;
const INTEL_PT_SETTINGS: [&str; 17] = [
    "PMU Type",
    "Time Shift",
    "Time Multiplier",
    "Time Zero",
    "Cap Time Zero",
    "TSC bit",
    "NoRETComp bit",
    "Have sched_switch",
    "Snapshot mode",
    "Per-cpu maps",
    "MTC bit",
    "MTC freq bits",
    "TSC:CTC numerator",
    "TSC:CTC denominator",
    "CYC bit",
    "Max non-turbo ratio",
    "Filter string len.",
];

/// If it `is_sorted`, the records come in order of time, and else in that of the file.
pub fn run(input: &Input, is_sorted: bool, shows_packets: bool) -> Result<(), Failure> {
    let (recording, mut text) = (input.open()?, Text::default());
    let mut output = output::open().map_err(output::failure)?;
    let mut flush = |text: &mut Text| output.write_all(text).map(|()| text.clear()).map_err(output::failure);
    let is_intel_pt = recording.trace().is_some_and(|trace| trace.format() == Format::IntelPt);
    if let Some(data) = recording.perf_data() {
        let records: &mut dyn Iterator<Item = _> =
            if is_sorted { &mut data.ordered_records() } else { &mut data.records() };
        for record in records {
            match record.and_then(|record| describe(&mut text, &recording, data, record)) {
                Ok(Body::Auxtrace(piece)) if shows_packets && is_intel_pt => {
                    intel_pt_packets(&mut text, piece.trace, &mut flush)?
                }
                Ok(_) => {}
                Err(error) => writeln!(text, "\n{error}"),
            }
            flush(&mut text)?;
        }
    }
    // The packets of the others cannot be told from one record alone.
    if shows_packets && !(is_intel_pt && recording.perf_data().is_some()) {
        dump::streams(&mut output, &recording)?;
    }
    output.flush().map_err(output::failure)?;
    input.conclude(&recording, &Totals::default(), None)
}

fn describe<'a>(
    text: &mut Text,
    recording: &Recording,
    data: &PerfData,
    record: Record<'a>,
) -> Result<Body<'a>, RecordError> {
    let (offset, bytes, kind) = (record.offset().0, record.bytes(), record.kind());
    let (name, size) = (printable_path(recording.name()), bytes.len());
    writeln!(
        text,
        "\n{offset:#x}@{name} [{size:#x}]: event: {}\n.\n. ... raw event: size {size} bytes",
        kind.0
    );
    for (index, line) in bytes.chunks(BYTES_IN_LINE).enumerate() {
        write!(text, ".  {:04x}:  ", index * BYTES_IN_LINE);
        let letter = |&byte: &u8| if (b' '..=b'~').contains(&byte) { char::from(byte) } else { '.' };
        writeln!(hex_column(text, line), " {:BYTES_IN_LINE$}", line.iter().map(letter).collect::<String>());
    }
    let (id, body) = (record.sample_id()?, record.parse()?);
    text.put("\n");
    for (field, value) in
        [(SampleType::CPU, id.cpu.unwrap_or(0) as u64), (SampleType::TIME, id.time.unwrap_or(0))]
    {
        if data.events().iter().any(|event| event.attr.sample_type.contains(field)) {
            write!(text, "{value} ");
        }
    }
    write!(text, "{offset:#x} [{size:#x}]: PERF_RECORD_{kind}");
    match &body {
        Body::Lost { id, count } => write!(text, ": id:{id}: lost:{count}"),
        Body::Sample(own) => sample(text, data, id, record.misc(), own),
        Body::AuxtraceError(error) => record_text::trace_error(text, error),
        body if record_text::side_band(text, body) => {}
        Body::ItraceStart { .. }
        | Body::Aux(_)
        | Body::Auxtrace(_)
        | Body::AuxtraceInfo { .. }
        | Body::IdIndex(_)
        | Body::TimeConv(_) => of_trace(text, record, &body),
        body => record_text::kernel_event(text, recording.machine(), &record, body),
    }
    text.put("\n");
    Ok(body)
}

fn hex_column<'t>(text: &'t mut Text, bytes: &[u8]) -> &'t mut Text {
    let start = text.len();
    text.hex_bytes(bytes).put(" ").pad_from(start, 3 * BYTES_IN_LINE)
}

fn sample(text: &mut Text, data: &PerfData, id: SampleId, misc: Misc, sample: &Sample<'_>) {
    write!(text, "(IP, {:#x}): {}/{}: ", misc.0, id.pid.unwrap_or(-1), id.tid.unwrap_or(-1));
    text.c_hex(sample.ip).put(" period: ").unsigned(sample.period, 0).put(" addr: ").c_hex(sample.addr);
    let fields = data.events()[id.event].attr.sample_type;
    if fields.contains(SampleType::CALLCHAIN) {
        write!(text, "\n... FP chain: nr:{}", sample.callchain.len());
        sample
            .callchain
            .iter()
            .enumerate()
            .for_each(|(index, word)| write!(text, "\n..... {index:2}: {word:016x}"));
    }
    if fields.contains(SampleType::BRANCH_STACK) {
        write!(text, "\n... branch stack: nr:{}", sample.branch_stack.len());
        for (index, branch) in sample.branch_stack.iter().enumerate() {
            write!(
                text,
                "\n..... {index:2}: {:016x} -> {:016x} {} cycles ",
                branch.from,
                branch.to,
                branch.cycles()
            );
            let flags = [Branch::MISPREDICTED, Branch::PREDICTED, Branch::ABORT, Branch::IN_TRANSACTION];
            letters(text, branch.flags, flags, "MPAT", " ");
        }
    }
}

fn letters(text: &mut Text, value: u64, flags: [u64; 4], names: &str, unset: &str) {
    for (index, flag) in flags.into_iter().enumerate() {
        text.put(if value & flag == 0 { unset } else { &names[index..=index] });
    }
}

/// The records that carry or describe a trace.
fn of_trace(text: &mut Text, record: Record<'_>, body: &Body<'_>) {
    match *body {
        Body::ItraceStart { pid, tid } => write!(text, " pid: {pid} tid: {tid}"),
        Body::Aux(Aux { offset, size, flags }) => {
            text.put(" offset: ")
                .c_hex(offset)
                .put(" size: ")
                .c_hex(size)
                .put(" flags: ")
                .c_hex(flags)
                .put(" [");
            letters(text, flags, [Aux::TRUNCATED, Aux::OVERWRITE, Aux::PARTIAL, Aux::COLLISION], "TOPC", "");
            text.put("]");
        }
        Body::Auxtrace(piece) => {
            text.put(" size: ").c_hex(piece.trace.len() as u64).put("  offset: ").c_hex(piece.offset);
            text.put("  ref: ").c_hex(piece.reference);
            write!(text, "  idx: {}  tid: {}  cpu: {}", piece.buffer, piece.tid, piece.cpu);
        }
        Body::IdIndex(index) => {
            write!(text, " nr: {}", index.iter().len());
            for entry in index.iter() {
                write!(
                    text,
                    "\n ... id: {}  idx: {}  cpu: {}  tid: {}",
                    entry.id, entry.buffer, entry.cpu, entry.tid
                );
            }
        }
        Body::TimeConv(_) => {
            let mut fields = record.fields();
            for name in ["Time Shift", "Time Multiplier", "Time Zero", "Time Cycles", "Time Mask"] {
                fields.u64().into_iter().for_each(|value| write!(text, "\n... {name:16}{value}"));
            }
            for (name, value) in
                ["Cap Time Zero", "Cap Time Short"].into_iter().zip(record.bytes().iter().skip(48))
            {
                write!(text, "\n... {name:16}{value}");
            }
            // perf's word for a record that `script` has no use for.
            text.put("\n: unhandled!");
        }
        Body::AuxtraceInfo { kind, words } => {
            write!(text, " type: {kind}");
            for (name, value) in INTEL_PT_SETTINGS.into_iter().zip(words.iter()).filter(|_| kind == INTEL_PT)
            {
                write!(text, "\n  {name:20}");
                if name.contains(" bit") {
                    text.c_hex(value)
                } else {
                    text.unsigned(value, 0)
                };
            }
            if let Some(length) = words.get(INTEL_PT_SETTINGS.len() - 1).filter(|_| kind == INTEL_PT) {
                let rest = record.bytes().get(8 * (2 + INTEL_PT_SETTINGS.len())..).filter(|_| length > 0);
                let filter = rest.and_then(|rest| rest.split(|&byte| byte == 0).next()).unwrap_or_default();
                write!(text, "\n  {:20}{}", "Filter string", printable(filter));
                let next = words.get(INTEL_PT_SETTINGS.len().saturating_add(length.div_ceil(8) as usize));
                next.into_iter().for_each(|value| write!(text, "\n  {:20}{value}", "Cap Event Trace"));
            }
        }
        _ => {}
    }
}

fn intel_pt_packets(
    text: &mut Text,
    trace: &[u8],
    flush: &mut impl FnMut(&mut Text) -> Result<(), Failure>,
) -> Result<(), Failure> {
    writeln!(text, ".\n. ... Intel Processor Trace data: size {} bytes", trace.len());
    let mut packets = Packets::new(trace);
    while let Some((start, packet)) = packets.next() {
        let (start, mut end) = (start.0 as usize, packets.offset().0 as usize);
        while end - start < PADDED_LENGTH && trace.get(end) == Some(&0) {
            (_, end) = (packets.next(), end + 1);
        }
        write!(text, ".  {start:08x}:  ");
        hex_column(text, &trace[start..end.min(start + BYTES_IN_LINE)]);
        match packet {
            Ok(packet) => writeln!(text, "{packet}"),
            Err(_) => writeln!(text, "Bad packet!"),
        }
        flush(text)?;
    }
    Ok(())
}
