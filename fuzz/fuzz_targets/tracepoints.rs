//! The descriptions and values of tracepoints, and the files of a `perf record --threads` folder.

#![no_main]

use std::fs;
use std::io::Cursor;

use rperf::Source;
use rperf::perf_data::{Attr, Compression, Event, Feature, Header, PerfData, TracepointValue, Writer};
use rperf_fuzz::{SCRATCH, folder, has, seed};

const ID: u64 = 31;
const DESCRIPTION: &str = "name: all\nID: 31\nformat:\n\
    \tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n\n\
    \tfield:const char * pointer;\toffset:8;\tsize:8;\tsigned:0;\n\
    \tfield:char comm[16];\toffset:16;\tsize:16;\tsigned:1;\n\
    \tfield:__data_loc char[] path;\toffset:32;\tsize:4;\tsigned:0;\n\
    \tfield:__rel_loc unsigned long[] frames;\toffset:36;\tsize:4;\tsigned:0;\n\
    \tfield:pid_t pair[2];\toffset:40;\tsize:8;\tsigned:1;\n\
    \tfield:char rest[];\toffset:48;\tsize:0;\tsigned:1;\n\nprint fmt: \"\"\n";

libfuzzer_sys::fuzz_target!(init: add_seeds(), |input: &[u8]| {
    match input {
        [selector, split, records @ ..] if has(*selector, 0) => threads(*selector, *split, records),
        [_, rest @ ..] => _ = rest.split_at_checked(64).map(|(raw, data)| tracepoint(raw, data)),
        [] => {}
    }
});

fn add_seeds() {
    let file = |text: &str| [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat();
    let (head, one) = (b"\x17\x08\x44tracing0.6\0\0\x08\0\x10\0\0header_page\0", &1_u32.to_le_bytes()[..]);
    let formats = [one, &file(DESCRIPTION), one, b"test\0", one, &file(DESCRIPTION)].concat();
    let data = [&head[..], &file("page"), b"header_event\0", &file("event"), &formats, &[0; 16]].concat();
    assert!(tracepoint(&[0; 64], &data).is_some(), "the seed is understood");
    seed("tracepoints", &[&[0][..], &[8, 0].repeat(32), &data].concat());
    for stage in ["intel-pt-demo", "form-zstd-81", "form-zstd-83"] {
        let bytes = fs::read(folder("stages").join(stage).join("perf.data")).unwrap();
        let [start, size] = [5, 6].map(|index| u64::from_le_bytes(bytes.as_chunks().0[index]) as usize);
        seed("tracepoints", &[&[1, 128][..], &bytes[start..][..size].repeat(2)].concat());
    }
}

fn without_records(header: &Header) -> Option<Vec<u8>> {
    Some(Writer::file(Cursor::new(Vec::new()), header).ok()?.finish().ok()?.into_inner())
}

fn tracepoint(raw: &[u8], tracing_data: &[u8]) -> Option<()> {
    let attr = Attr { kind: Attr::TRACEPOINT, config: ID, ..Attr::default() };
    let events = vec![Event { name: String::new(), attr, ids: vec![1] }];
    let raw_features = [(Feature::TRACING_DATA, tracing_data.to_vec())].into();
    let bytes = without_records(&Header { events, raw_features, ..Header::default() })?;
    for (_, field) in PerfData::from_bytes("input", bytes).ok()?.tracepoint(0)?.fields() {
        _ = (field.read(raw), field.text(raw));
        if let Some(TracepointValue::Array(values)) = field.value(raw) {
            assert!(values.count() <= raw.len());
        }
    }
    Some(())
}

fn threads(selector: u8, split: u8, records: &[u8]) {
    let demo = folder("stages/intel-pt-demo");
    let header = Header {
        events: PerfData::open(demo.join("perf.data")).unwrap().events().to_vec(),
        raw_features: [(Feature::DIR_FORMAT, 1_u64.to_le_bytes().to_vec())].into(),
        compression: Some(Compression { level: 1, ratio: 1, buffer_size: 1 << 20 }),
        ..Header::default()
    };
    let (first, second) = records.split_at(records.len() * usize::from(split) / 256);
    for (name, bytes) in
        [("data", &without_records(&header).unwrap()[..]), ("data.0", first), ("data.1", second)]
    {
        fs::write(SCRATCH.join(name), bytes).unwrap();
    }
    let mut source = Source::new(&*SCRATCH);
    source.search.symfs = Some(demo.join("root"));
    rperf_fuzz::decode(&source, selector);
}
