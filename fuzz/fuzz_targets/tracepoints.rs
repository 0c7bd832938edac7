//! The descriptions and values of tracepoints, and the files of a `perf record --threads` folder.

#![no_main]

use std::fs;

use rperf::Source;
use rperf::perf_data::{Compression, Feature, Header, PerfData, TracepointValue};
use rperf_fuzz::tracepoint::{self, tracing_data};
use rperf_fuzz::{SCRATCH, folder, has, seed, without_records};

libfuzzer_sys::fuzz_target!(init: add_seeds(), |input: &[u8]| {
    match input {
        [selector, split, records @ ..] if has(*selector, 0) => threads(*selector, *split, records),
        [_, rest @ ..] => _ = rest.split_at_checked(64).map(|(raw, data)| tracepoint(raw, data)),
        [] => {}
    }
});

fn add_seeds() {
    let data = tracing_data(b"\"\"");
    assert!(tracepoint(&[0; 64], &data).is_some(), "the seed is understood");
    seed("tracepoints", &[&[0][..], &[8, 0].repeat(32), &data].concat());
    for stage in ["intel-pt-demo", "form-zstd-81", "form-zstd-83"] {
        let bytes = fs::read(folder("stages").join(stage).join("perf.data")).unwrap();
        let [start, size] = [5, 6].map(|index| u64::from_le_bytes(bytes.as_chunks().0[index]) as usize);
        seed("tracepoints", &[&[1, 128][..], &bytes[start..][..size].repeat(2)].concat());
    }
}

fn tracepoint(raw: &[u8], tracing_data: &[u8]) -> Option<()> {
    for (_, field) in tracepoint::parse(tracing_data)?.fields() {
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
