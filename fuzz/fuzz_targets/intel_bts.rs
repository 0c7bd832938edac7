//! Intel BTS records, and the walk through any x86 code between them.

#![no_main]

use rperf::{Format, RawFormat, RecordFormat};
use rperf_fuzz::bare::{self, Bare};
use rperf_fuzz::has;

libfuzzer_sys::fuzz_target!(
    init: bare::seed("intel_bts", |format| matches!(format, Format::IntelBts(_)), &[0, 1]),
    |input: &[u8]| { Bare::parse(input).map(test); }
);

fn test(bare: Bare<'_>) {
    let format = if has(bare.settings[0], 0) { RecordFormat::Bits32 } else { RecordFormat::Bits64 };
    let (earlier, later) = bare.trace.split_at(bare.trace.len() * usize::from(bare.settings[2]) / 256);
    assert!(format.overlap(earlier, later) <= later.len());
    bare.decode_as(RawFormat::IntelBts(format), |_| ());
}
