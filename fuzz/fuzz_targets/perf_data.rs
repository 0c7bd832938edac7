//! perf.data as a file or a pipe, with zstd, its trace's metadata, and all that decoding does with it.

#![no_main]

use rperf::perf_data::PerfData;
use rperf_fuzz::staged::{self, Staged};

libfuzzer_sys::fuzz_target!(
    init: staged::seed("perf_data", |path| path.ends_with("/perf.data")),
    |input: &[u8]| { staged::run(input, test); }
);

fn test(staged: &Staged<'_>) {
    let Ok(data) = PerfData::from_bytes("input", staged.bytes.to_vec()) else { return };
    for record in data.records().chain(data.ordered_records()).flatten() {
        _ = (record.parse(), record.sample_id(), record.time());
    }
    rperf_fuzz::decode(&staged::source(&staged.folder), staged.selector);
}
