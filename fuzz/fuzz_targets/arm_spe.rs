//! Arm SPE packets and records, from any start.

#![no_main]

use rperf::Format;
use rperf_arm_spe::{DataSource, Packet, Records, find_record};
use rperf_fuzz::bare::{self, Bare};

libfuzzer_sys::fuzz_target!(
    init: bare::seed("arm_spe", |format| format == Format::ArmSpe, &[0]),
    |input: &[u8]| { Bare::parse(input).map(test); }
);

fn test(Bare { settings, trace, .. }: Bare<'_>) {
    let mut rest = trace;
    while let Some((packet, length)) = Packet::parse(rest) {
        assert!(!packet.to_string().is_empty());
        rest = &rest[length..];
    }
    assert!(find_record(trace) <= trace.len());
    let midr = u32::from_le_bytes([settings[0], settings[1], settings[2], settings[3]]);
    for record in Records::new(trace).flatten() {
        DataSource::of(&record, midr.into());
        let mut written = Vec::new();
        record.encode(&mut written);
        assert_eq!(Records::new(&written).collect::<Vec<_>>(), [Ok(record)]);
    }
}
