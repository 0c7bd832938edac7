//! `info`: what a recording holds and lacks.

use std::collections::BTreeSet;
use std::fmt::Display;

use rperf::{Itrace, Recording, Stream, Trace};
use rperf_flow::Totals;
use rperf_machine::Missing;
use rperf_perf_data::{Body, Format, PerfData, RecordType};
use rperf_text::{Text, counted, losses, printable, printable_path, tail};

use crate::failure::Failure;
use crate::input::Input;
use crate::{output, progress};

pub const EXAMPLES: &str = "\
Examples:
  rperf-decode info                 events, trace settings and binaries of ./perf.data
  rperf-decode info --symfs root    which binaries are found under root/";

pub fn run(input: &Input) -> Result<(), Failure> {
    let recording = input.open()?;
    let mut text = Text::default();
    writeln!(text, "Recording {}", printable_path(recording.name()));
    match recording.perf_data() {
        Some(data) => {
            header(&mut text, data);
            events(&mut text, data);
        }
        None => row(&mut text, "container", "none"),
    }
    match recording.trace() {
        Some(found) => trace(&mut text, found),
        None => writeln!(text, "\nNo hardware trace"),
    }
    // A trace that cannot be decoded is still described.
    let pass = input.options(Itrace::default());
    let jumps =
        progress::watch(&recording, false, || tail::wild_jumps(&recording, &pass)).unwrap_or_default();
    text.put(if jumps.is_empty() { "" } else { "\nWild jumps; `rperf-decode tail` shows what led there\n" });
    jumps.iter().for_each(|(thread, jump)| row(&mut text, thread, jump));
    images(&mut text, &recording);
    output::print(&text)?;
    input.conclude(&recording, &Totals::default(), None)
}

fn row(text: &mut Text, name: &str, value: impl Display) {
    writeln!(text, "  {:23} {}", printable(name.as_bytes()), printable(value.to_string().as_bytes()));
}

fn header(text: &mut Text, data: &PerfData) {
    let features = data.features();
    row(text, "container", if data.format() == Format::Pipe { "perf.data pipe" } else { "perf.data file" });
    let command = Some(features.cmdline.join(" ")).filter(|command| !command.is_empty());
    let cpu_count = features.cpu_count.map(|count| count.online.to_string());
    for (name, value) in [
        ("command", &command),
        ("perf version", &features.perf_version),
        ("host", &features.hostname),
        ("kernel", &features.os_release),
        ("architecture", &features.arch),
        ("CPU", &features.cpu_description),
        ("CPU model", &features.cpuid),
        ("CPUs online", &cpu_count),
    ] {
        value.iter().for_each(|value| row(text, name, value));
    }
}

fn events(text: &mut Text, data: &PerfData) {
    let mut counts = vec![0; data.events().len()];
    let samples = data.records().flatten().filter(|record| record.kind() == RecordType::SAMPLE);
    samples.flat_map(|sample| sample.sample_id()).for_each(|id| counts[id.event] += 1);
    writeln!(text, "\nEvents");
    for (event, count) in data.events().iter().zip(counts) {
        row(text, &event.name, counted(count, "sample"));
    }
}

fn trace(text: &mut Text, trace: &Trace) {
    writeln!(text, "\n{} trace of {}", trace.format(), counted(trace.bytes(), "byte"));
    trace.settings().iter().for_each(|(name, value)| row(text, name, value));
    writeln!(text, "\nStreams");
    for stream in trace.streams() {
        row(text, &stream_name(stream), counted(stream.bytes(), "byte"));
    }
}

pub fn stream_name(stream: &Stream) -> String {
    match (stream.cpu(), stream.tid()) {
        (-1, -1) => "unknown thread".to_owned(),
        (-1, tid) => format!("thread {tid}"),
        (cpu, _) => format!("CPU {cpu}"),
    }
}

/// The files that were mapped, but never as code.
fn data_files(data: &PerfData) -> BTreeSet<String> {
    let (mut all, mut executable) = (BTreeSet::new(), BTreeSet::new());
    for record in data.records().flatten().filter(|record| record.kind() != RecordType::SAMPLE) {
        if let Ok(Body::Mmap(map)) = record.parse() {
            all.insert(map.path);
            executable.extend((!map.is_data).then_some(map.path));
        }
    }
    all.difference(&executable).map(|path| printable(path).into_owned()).collect()
}

fn images(text: &mut Text, recording: &Recording) {
    let machine = recording.machine();
    let mapped: BTreeSet<_> = machine.maps().iter().map(|map| map.image).collect();
    let images = mapped.into_iter().map(|image| machine.image(image));
    writeln!(text, "\nImages");
    let data_files = recording.perf_data().map(data_files).unwrap_or_default();
    let images = images.filter(|image| !data_files.contains(image.name()));
    // A jitdump has an image for each function.
    let mut dumps = BTreeSet::new();
    for image in images.filter(|image| !matches!(image.location(), Err(Missing::Anonymous | Missing::Guest)))
    {
        if let Some(dump) = image.location().ok().filter(|_| image.is_from_jitdump()) {
            dumps.insert(dump);
            continue;
        }
        writeln!(text, "  {} ({})", image.name(), losses::build_id(image));
        match image.location() {
            Ok(path) => writeln!(text, "    found at {}", printable_path(path)),
            Err(Missing::NotFound(places)) => {
                writeln!(text, "    MISSING");
                places.iter().for_each(|place| writeln!(text, "    searched {place}"));
            }
            Err(cause) => writeln!(text, "    {cause}"),
        }
    }
    dumps.into_iter().for_each(|dump| writeln!(text, "  the functions in {}", printable_path(dump)));
}
