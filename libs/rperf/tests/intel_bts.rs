//! What the Intel BTS scenarios cannot show: cuts between chunks, and bare traces.

use std::fs;
use std::num::NonZeroUsize;

use rperf::{Item, Options, RawFormat, RecordFormat, Recording, Source};
use rperf_fixture::Scenario;

const SCENARIOS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/scenarios/intel-bts");

#[test]
fn where_chunks_are_cut_changes_nothing() {
    for scenario in fs::read_dir(SCENARIOS).unwrap().map(|entry| entry.unwrap().path()) {
        let folder = tempfile::tempdir().unwrap();
        Scenario::load(&scenario).unwrap().build(folder.path()).unwrap();
        let mut source = Source::new(folder.path().join("perf.data"));
        source.search.symfs = Some(folder.path().join("root"));
        let recording = Recording::open(&source).unwrap();
        let decode = |chunk_bytes| {
            let (mut options, mut samples) = (Options::new("bei1igl".parse().unwrap()), Vec::new());
            options.chunk_bytes = NonZeroUsize::new(chunk_bytes);
            let totals = recording.for_each(&options, |item| {
                if let Item::Sample(sample, stacks) = item {
                    let history: Vec<_> =
                        stacks.branches.iter().map(|it| (it.from, it.to, it.flags)).collect();
                    let shown = (sample.kind, sample.ip, sample.addr, sample.flags, sample.context);
                    samples.push((shown, stacks.callchain.to_vec(), history));
                }
            });
            (samples, totals.unwrap())
        };
        let whole = decode(1 << 20);
        assert!(!whole.0.is_empty());
        for chunk_bytes in [7, 24, 50] {
            assert_eq!(decode(chunk_bytes), whole, "{scenario:?} in chunks of {chunk_bytes}");
        }
    }
}

#[test]
fn bare_32_bit_records_run_in_32_bit_code() {
    let folder = tempfile::tempdir().unwrap();
    let (trace, code) = (folder.path().join("trace"), folder.path().join("code"));
    // inc eax; jmp back to it. In 64-bit code, the first byte would be a prefix of the jump.
    fs::write(&code, [0x40, 0xeb, 0xfd]).unwrap();
    fs::write(&trace, [[0x1001_u32, 0x1000, 0x10].map(u32::to_le_bytes); 3].as_flattened().as_flattened())
        .unwrap();
    let mut source = Source::new(trace);
    source.raw = Some(RawFormat::IntelBts(RecordFormat::Bits32));
    source.images.push(format!("{}@0x1000", code.display()).parse().unwrap());
    let totals = Recording::open(&source).unwrap().totals(&Options::new("b".parse().unwrap())).unwrap();
    assert_eq!((totals.instructions, totals.taken_branches, totals.losses.len()), (5, 3, 0));
}
