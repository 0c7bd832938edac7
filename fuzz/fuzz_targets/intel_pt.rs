//! Intel PT packets, their clock and their flow, with any x86 code.

#![no_main]

use rperf::flow::TraceOffset;
use rperf::{Format, RawFormat};
use rperf_fuzz::bare::{self, Bare};
use rperf_fuzz::has;
use rperf_intel_pt::packet::Packets;
use rperf_intel_pt::{Config, Decoder, Depth, Errata, State, Timing, Window};

libfuzzer_sys::fuzz_target!(
    init: bare::seed("intel_pt", |format| format == Format::IntelPt, &[0, 1, 2]),
    |input: &[u8]| { Bare::parse(input).map(test); }
);

fn test(bare: Bare<'_>) {
    match bare.settings[0] % 3 {
        0 => Packets::new(bare.trace).for_each(|(_, packet)| _ = packet.map(|packet| packet.to_string())),
        1 => {
            bare.decode_as(RawFormat::IntelPt, |source| source.cpu_model = Some((6, bare.settings[2].into())))
        }
        _ => flow(&bare),
    }
}

/// With settings that only a perf.data can give.
fn flow(bare: &Bare<'_>) {
    let [_, flags, errata, depth, mtc_shift, nominal_ratio, tsc, crystal, ..] = bare.settings;
    let timing = Timing {
        mtc_shift: mtc_shift % 16,
        tsc_per_crystal: (u32::from(tsc).pow(4), u32::from(crystal).pow(4)),
        nominal_ratio,
        has_cycles: !has(flags, 0),
        loses_cycles_at_psb: has(errata, 4),
    };
    let config = Config {
        has_branches: !has(flags, 1),
        compresses_returns: !has(flags, 2),
        is_timed: !has(flags, 3),
        has_event_trace: has(flags, 4),
        finds_emulated_writes: has(flags, 5),
        reports_cycles: has(flags, 6),
        errata: Errata::from_bits_truncate(u16::from_le_bytes([errata, depth >> 7])),
        depth: [Depth::Full, Depth::Addresses, Depth::SyncPoints][usize::from(depth % 3)],
        timing,
        ..Config::default()
    };
    let (code, start, stop) = (bare.code(), TraceOffset(0), TraceOffset(bare.trace.len() as u64));
    let window =
        Window { bytes: bare.trace, start, stop, reference: 0, code: &code, schedule: &code, filter: None };
    Decoder::new(config, Default::default()).decode(window, &mut State::at(start), !has(flags, 7));
}
