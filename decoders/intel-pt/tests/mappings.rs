//! Direct branches from one mapping to another, as between a module and the kernel.

use rperf_flow::{Address, Decoded, Event, Fault, FixedCode, TraceOffset};
use rperf_intel_pt::packet::{CompressedIp, Packet};
use rperf_intel_pt::{Config, Decoder, State, Window};

/// Runs the code at 0x1000, with more at 0x2000, until the trace stops after these outcomes.
fn decode(low: &[u8], high: &[u8], outcomes: &str) -> Decoded {
    let (code, mut bytes) = (FixedCode::new([(Address(0x1000), low), (Address(0x2000), high)]), Vec::new());
    for packet in [
        Packet::Psb,
        Packet::PsbEnd,
        Packet::TipPge(CompressedIp::compress(Address(0x1000), Address::NONE)),
        Packet::ShortTnt(outcomes.chars().map(|outcome| outcome == 'T').collect()),
        Packet::TipPgd(CompressedIp::SUPPRESSED),
    ] {
        packet.encode(&mut bytes);
    }
    let (start, stop) = (TraceOffset(0), TraceOffset(bytes.len() as u64));
    let window =
        Window { bytes: &bytes, start, stop, reference: 0, code: &code, schedule: &code, filter: None };
    Decoder::new(Config::default(), Default::default()).decode(window, &mut State::at(start), true)
}

#[test]
fn a_call_into_another_mapping_and_its_return_are_steps() {
    // call 0x2000; jz back to the call; syscall. There: nop; ret.
    let decoded = decode(&[0xe8, 0xfb, 0x0f, 0, 0, 0x74, 0xf9, 0x0f, 0x05], &[0x90, 0xc3], "TTTTTN");
    assert_eq!((decoded.totals.instructions, decoded.totals.taken_branches), (3 * 4 + 1, 3 + 3 + 2));
    let mut events = decoded.pieces.iter().flat_map(|piece| &piece.events);
    assert!(!events.any(|event| matches!(event.kind, Event::Branch(branch) if branch.flags.is_ordinary())));
}

#[test]
fn a_loop_through_two_mappings_is_found() {
    // jmp 0x2000. There: jmp 0x1000.
    let decoded = decode(&[0xe9, 0xfb, 0x0f, 0, 0], &[0xe9, 0xfb, 0xef, 0xff, 0xff], "T");
    assert_eq!(Vec::from_iter(decoded.totals.losses.into_keys()), [Fault::EndlessLoop]);
}
