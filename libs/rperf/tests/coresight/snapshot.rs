//! Snapshot folders and raw traces.

use std::fs;
use std::path::Path;

use rperf::cs_etm::{Etm4Registers, TraceUnit, pack_frames};
use rperf::{RawFormat, Recording, Source};
use tempfile::TempDir;

use crate::{LOOP, branches, bytes, looping};

const FILES: [(&str, &str); 5] = [
    (
        "snapshot.ini",
        "[device_list]\nd0=cpu.ini\nd1=ete.ini\nd2=stm.ini\nd3=gone.ini\n[trace]\nmetadata=trace.ini\n",
    ),
    (
        "trace.ini",
        "[trace_buffers]\nbuffers=b0\n[b0]\nname=ETB\nfile=trace.bin\nformat=coresight\n\
         [source_buffers]\nETE_0=ETB\nSTM_0=ETB\nETE_1=ETB\n[core_trace_sources]\ncpu_0=ETE_0\ncpu_0=ETE_1\n",
    ),
    (
        "cpu.ini",
        "[device]\nname=cpu_0\nclass=core\ntype=ARM-AA64\n[dump3a]\nfile=code.bin\naddress=0x1000\noffset=4\n\
         [dump4]\nfile=kernel.bin\naddress=0x8000\n",
    ),
    (
        "ete.ini",
        "[device]\nname=ETE_0\nclass=trace_source\ntype=ETE\n[regs]\nTRCCONFIGR(0x004)=0x8c1\nTRCTRACEIDR=0x10\n\
         TRCIDR0=0x28000ea1\nTRCIDR2=0x1088\n",
    ),
    ("stm.ini", "[device]\nname=STM_0\nclass=trace_source\ntype=STM\n"),
];

fn folder(spell: impl Fn(&str) -> String) -> TempDir {
    let folder = TempDir::new().unwrap();
    let write = |name, bytes: &[u8]| fs::write(folder.path().join(name), bytes).unwrap();
    FILES.iter().for_each(|(name, text)| write(*name, spell(text).as_bytes()));
    write("code.bin", &bytes(&[&[0][..], &LOOP].concat()));
    write("trace.bin", &pack_frames([(0x10, &looping(0x1000, 1, 7, 2, 100)[..])]));
    folder
}

fn open(path: &Path) -> Result<Recording, String> {
    Recording::open(&Source::new(path)).map_err(|error| error.to_string())
}

#[test]
fn what_is_missing_or_traces_no_instructions_is_a_warning() {
    let folder = folder(str::to_owned);
    let recording = open(folder.path()).unwrap();
    assert_eq!(branches(&recording), [(0, -1, 0x1004); 2]);
    assert_eq!(recording.warnings().len(), 4, "{:?}", recording.warnings());
    for (warning, name) in recording.warnings().iter().zip(["gone.ini", "STM_0", "ETE_1", "kernel.bin"]) {
        assert!(warning.contains(name), "{warning}");
    }
}

#[test]
fn an_empty_device_file_is_named() {
    let folder = folder(|text| if text.contains("class=core") { String::new() } else { text.into() });
    let recording = open(folder.path()).unwrap();
    assert!(recording.warnings().contains(&"the device file cpu.ini has no name in [device]".into()));
}

#[test]
fn a_source_without_a_buffer_and_a_buffer_without_a_source_are_named() {
    let source = "no buffer has the name \"ETB\", so what the trace source ETE_0 wrote to it is not decoded";
    for (old, new, expected) in [
        ("name=ETB", "name=other", &[source, "no source for the buffer \"other\""][..]),
        ("name=ETB", "name=", &[source, "no source for the buffer \"\""]),
        ("ETE_0=ETB", "ETE_0=ETB, ETR", &["no buffer has the name \"ETR\""]),
        ("[source_buffers]", "[sources]", &["no source for the buffer \"ETB\""]),
    ] {
        let warnings = open(folder(|text| text.replace(old, new)).path()).unwrap().warnings().join("\n");
        assert!(expected.iter().all(|part| warnings.contains(part)), "{new}: {warnings}");
    }
}

#[test]
fn another_spelling_gives_the_same_trace() {
    let line = |line: &str| match line.split_once('=') {
        Some((key, value)) => format!("  {} = {value} ; note\r\n\r\n", key.to_uppercase()),
        None => format!("{}\r\n# note\r\n", line.to_uppercase()),
    };
    let folder = folder(|text| format!("\u{feff}{}", text.lines().map(line).collect::<String>()));
    assert_eq!(branches(&open(folder.path()).unwrap()), [(0, -1, 0x1004); 2]);
}

#[test]
fn an_error_names_the_file_and_the_cause() {
    for (old, new, error) in [
        ("TRCIDR0=0x28000ea1", "", "ete.ini: [regs] lacks TRCIDR0"),
        ("=0x8c1", "=zero", "ete.ini: line 6: \"zero\" is no number that fits"),
        ("metadata=trace.ini", "metadata=", "snapshot.ini: [trace] has no metadata entry"),
        ("file=trace.bin", "file=", "the buffer [b0] has no file"),
        ("file=trace.bin", "file=.", "not a regular file"),
        ("format=coresight", "format=dstream_coresight", "has the format dstream_coresight"),
        ("=0x8c1", "=0x8c7", "does not decode a trace unit that traces loads"),
    ] {
        let found = open(folder(|text| text.replace(old, new)).path()).unwrap_err();
        assert!(found.contains(error), "{found}");
    }
}

#[test]
fn an_image_wins_over_a_dump() {
    let folder = folder(str::to_owned);
    let (mut source, other) = (Source::new(folder.path()), folder.path().join("other.bin"));
    fs::write(&other, bytes(&[LOOP[0], LOOP[0], LOOP[1]])).unwrap();
    source.images.push(format!("{}@0x1000", other.display()).parse().unwrap());
    assert_eq!(branches(&Recording::open(&source).unwrap()), [(0, -1, 0x1008); 2]);
}

#[test]
fn a_raw_trace_in_frames_needs_the_right_id() {
    let folder = folder(str::to_owned);
    let open = |trace_id| {
        let mut source = Source::new(folder.path().join("trace.bin"));
        source.raw =
            Some(RawFormat::CoreSight { unit: TraceUnit::ete(Etm4Registers::ETE), trace_id: Some(trace_id) });
        source.images.push(format!("{}:4@0x1000", folder.path().join("code.bin").display()).parse().unwrap());
        Recording::open(&source).unwrap()
    };
    assert_eq!(branches(&open(0x10)), [(-1, -1, 0x1004); 2]);
    assert!(open(0x11).warnings()[0].ends_with("(trace id 0x10)"));

    let mut names = Vec::new();
    let name = |_, _, _: &[u8], text: &str| {
        names.push(text.split(' ').next().unwrap().to_owned());
        Ok::<_, rperf::Error>(())
    };
    open(0x10).coresight_packets(0, name).unwrap();
    assert_eq!(names[..4], ["I_ASYNC", "I_TRACE_INFO", "I_TRACE_ON", "I_CTXT"]);
}
