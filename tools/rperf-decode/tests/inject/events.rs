//! Intel PT's events beside the flow. Their scenarios hold what perf prints of the originals.

use crate::*;

/// `script` prints the same from the output as from the trace, and `expected` is part of it.
#[track_caller]
fn assert_read_back(scenario: &str, letters: &str, fields: &str, expected: &[&str]) {
    let path =
        format!("{}/../../fixtures/scenarios/intel-pt/{scenario}.scenario", env!("CARGO_MANIFEST_DIR"));
    let folder = Folder::with(&[&fs::read_to_string(path).unwrap()]);
    let fields = format!("--ns -F tid,cpu,time,period,event,ip,sym,{fields}");
    let direct = folder.text(&format!("script --itrace={letters} {fields}"));
    let words = direct.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(expected.iter().all(|part| words.contains(part)), "{direct}");
    for strip in ["", "--strip"] {
        folder.inject(&format!("--itrace={letters} {strip}"));
        assert_eq!(folder.text(&format!("script -i out.data {fields}")), direct, "{strip}");
    }
}

#[test]
fn transactions() {
    assert_read_back(
        "transaction-events",
        "x",
        "symoff",
        &["transactions:", "1007 main+0x7", "1010 main+0x10"],
    );
}

#[test]
fn ptwrite() {
    assert_read_back(
        "ptwrite",
        "w",
        "synth",
        &["IP: 1 payload: 0x1122334455667788", "IP: 0 payload: 0x6f6c6c"],
    );
    assert_read_back("ptwrite-emulated", "w", "synth", &["ptwrite:"]);
}

#[test]
fn power_events() {
    let expected =
        ["hints: 0x20 extensions: 0x1", "cstate: 2 sub-cstate: 1", "exstop: IP: 1", "wake reason: 0x1"];
    assert_read_back("power-events", "p", "synth", &expected);
}

#[test]
fn event_trace_and_the_interrupt_flag() {
    let expected = ["IFLAG: 1->0 non branch", "IFLAG: 0->1 via branch", "vector: 14 PFA: 0xdead000"];
    assert_read_back("event-trace", "I", "synth", &expected);
}

/// A sample record has no room for the field `ipc`, which is all that `A` changes for branches.
#[test]
fn cycles_exact_and_approximate() {
    assert_read_back("cycles-and-ipc", "y1i", "symoff", &["20 cycles:u: 1006 first+0x1"]);
    assert_read_back("cycles-and-ipc", "y1iA", "symoff", &["1003 main+0x3", "1015 third+0x2"]);
    assert_read_back("cycles-and-ipc", "bA", "symoff", &["100d second+0x0"]);
}
