//! `stats`, `info` and `dump`, and the ways to name the input.

use std::fs::{self, File};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{assert_holds, build, command_in, demo, fixtures, printed};

/// Counted by hand in `demo.scenario`: each of the two rounds has 17 instructions and 7 taken branches.
/// Before them comes 1 instruction, between them 1 branch, and after them 3 instructions and a call.
const DEMO_COUNTS: (u64, u64) = (1 + 2 * 17 + 3, 2 * 7 + 2);

fn counts(json: &str) -> (u64, u64) {
    let stats: Value = serde_json::from_str(json).unwrap();
    (stats["instructions"].as_u64().unwrap(), stats["taken_branches"].as_u64().unwrap())
}

#[test]
fn stats_counts_the_demo() {
    let json = printed(&mut demo("stats --json --symfs root"));
    assert_eq!(counts(&json), DEMO_COUNTS);
    let stats: Value = serde_json::from_str(&json).unwrap();
    assert_eq!(
        [&stats["trace_bytes"], &stats["errors"], &stats["losses"]],
        [&json!(88), &json!(0), &json!([])]
    );
    assert_holds(&printed(&mut demo("stats --symfs root")), &["instructions 38\n", "taken branches 16\n"]);
}

#[test]
fn input_may_be_standard_input_or_a_folder() {
    let recording = fixtures().join("demo/perf.data");
    let piped = printed(demo("stats --json --symfs root -i -").stdin(File::open(&recording).unwrap()));
    assert_eq!(counts(&piped), DEMO_COUNTS);

    let folder = TempDir::new().unwrap();
    fs::copy(recording, folder.path().join("data")).unwrap();
    assert_eq!(counts(&printed(demo("stats --json --symfs root -i").arg(folder.path()))), DEMO_COUNTS);
}

#[test]
fn binaries_may_come_from_a_flat_folder_or_an_image() {
    for option in ["--symfs root/bin,flat", "--symfs root,hierarchy", "--image root/bin/app"] {
        assert_eq!(counts(&printed(&mut demo(&format!("stats --json {option}")))), DEMO_COUNTS, "{option}");
    }
}

#[test]
fn buildid_dir_may_precede_the_command() {
    let folder = build(
        "[image /bin/app file=cache]\nmain: nop; syscall\n[intel-pt]\npsb; tsc 9; psbend; pge main; pgd",
    );
    for arguments in ["--buildid-dir root/.debug stats --json", "stats --json --buildid-dir root/.debug"] {
        assert_eq!(counts(&printed(&mut command_in(folder.path(), arguments))), (2, 0));
    }
}

#[test]
fn info_tells_how_it_was_traced_and_what_is_missing() {
    let common =
        ["GenuineIntel,6,158", "intel_pt//u 0 samples", "Intel PT trace of 88 bytes", "CPU 0 88 bytes"];
    let found = printed(&mut demo("info --symfs root"));
    assert_holds(&found, &common);
    assert_holds(&found, &["/bin/app (build id ", "found at root/bin/app"]);
    assert_holds(
        &printed(&mut demo("info --symfs none")),
        &["MISSING", "searched none/bin/app: no such file"],
    );
}

#[test]
fn dump_shows_records_and_packets() {
    let parts = [
        "PERF_RECORD_COMM exec: app:100/100\n",
        "PERF_RECORD_AUXTRACE buffer 0 cpu 0",
        "00000000: 02 82 02 82 02 82 02 82 02 82 02 82 02 82 02 82 PSB\n",
        "00000019: 02 03 1e 00 CBR 0x1e\n",
        "00000021: 71 00 10 40 00 00 00 TIP.PGE 0x401000\n",
    ];
    assert_holds(&printed(&mut demo("dump")), &parts);
}

/// A folder with `code`, which is `nop; jz` back to the `nop; syscall`, and a `trace` that starts with `lead`.
fn raw_trace(lead: &[u8]) -> TempDir {
    let (psb, psbend, pge_1000, taken_twice, pgd) =
        ([2, 0x82].repeat(8), [2, 0x23], [0x31, 0, 0x10], [0x1c], [1]);
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("trace"), [lead, &psb, &psbend, &pge_1000, &taken_twice, &pgd].concat())
        .unwrap();
    fs::write(folder.path().join("code"), [0x90, 0x74, 0xfd, 0x0f, 0x05]).unwrap();
    folder
}

#[test]
fn a_raw_trace_decodes_with_its_image() {
    let folder = raw_trace(&[]);
    let raw =
        |command| printed(command_in(folder.path(), command).args(["--raw=intel-pt", "--image=code@0x1000"]));
    assert_eq!(counts(&raw("stats --json -i trace")), (7, 2));
    let script = raw("script --itrace=b -F ip,addr -i trace");
    let words: Vec<_> = script.split_whitespace().collect();
    assert_eq!(words.join(" "), "0 => 1000 1001 => 1000 1001 => 1000 1003 => 0");
}

#[test]
fn a_raw_trace_of_a_guest_is_not_hidden() {
    let (folder, pip_non_root) = (raw_trace(&[]), [2, 0x43, 1, 0, 0, 0, 0, 0]);
    let mut trace = fs::read(folder.path().join("trace")).unwrap();
    trace.splice(16..16, pip_non_root);
    fs::write(folder.path().join("trace"), trace).unwrap();
    let command = "script --raw=intel-pt --image=code@0x1000 --itrace=b -F ip -i trace";
    let script = printed(&mut command_in(folder.path(), command));
    assert_eq!(script.split_whitespace().collect::<Vec<_>>(), ["0", "1001", "1001", "1003"]);
}

#[test]
fn dump_finds_a_psb_behind_a_cut_packet_at_any_offset() {
    for padding in [2, 8170, 8180, 8190, 40_000] {
        // A TSC packet needs seven more bytes.
        let folder = raw_trace(&[vec![0; padding], vec![0x19, 1]].concat());
        let dump = printed(&mut command_in(folder.path(), "dump --raw intel-pt -i trace"));
        let pads = format!("PAD ({padding})\n {padding:08x}: 19 01 Bad packet");
        assert_holds(&dump, &[&pads, &format!("{:08x}: 02 23 PSBEND", padding + 18), "1c TNT TTN (3)"]);
    }
}
