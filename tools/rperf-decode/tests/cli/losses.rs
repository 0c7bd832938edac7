//! The report of lost trace.

use std::fs;

use rperf_perf_data::{Aux, PerfData, RecordType};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{assert_holds, build, command_in, demo, fixtures, run};

const ID: &str = "00112233445566778899aabbccddeeff00112233";

/// A program that calls a library twice.
fn with_library(file: &str) -> TempDir {
    build(&format!(
        "[image /bin/app]
         main: call rax
         again: call rax
         done: syscall
         [image /lib/gone.so at=0x7f0000000000 file={file} build-id={ID}]
         gone: ret
         [intel-pt]
         psb; tsc 1000; psbend; pge main; tip gone; tnt N; tip again; tip gone; tnt N; tip done; pgd"
    ))
}

#[test]
fn a_missing_binary_is_explained_once_by_every_decoding_command() {
    let folder = with_library("missing");
    for command in ["stats", "script", "script --itrace=i1i"] {
        let run = run(command_in(folder.path(), command).args(["--symfs", "root"]));
        assert_eq!((run.status, run.stderr.matches("warning").count()), (0, 1), "{run:?}");
        let (cost, id) = ("missing binary /lib/gone.so: 2 gaps", format!("build id {ID}"));
        let places = ["searched root/.debug/.build-id/00/1122", "searched root/lib/gone.so: no such file"];
        assert_holds(
            &run.stderr,
            &[cost, &id, places[0], places[1], "address 0x7f0000000000", "--symfs", "--buildid-dir"],
        );
    }
}

#[test]
fn another_build_is_called_wrong() {
    let stderr = run(&mut command_in(with_library("wrong-id").path(), "stats --symfs root")).stderr;
    assert_holds(&stderr, &["wrong binary for /lib/gone.so", "root/lib/gone.so: has another build id"]);
}

#[test]
fn json_has_the_losses_by_cause() {
    let stdout = run(&mut command_in(with_library("missing").path(), "stats --json --symfs root")).stdout;
    let stats: Value = serde_json::from_str(&stdout).unwrap();
    let [loss] = &stats["losses"].as_array().unwrap()[..] else { panic!("{stats}") };
    let found = json!([stats["errors"], loss["cause"], loss["image"], loss["build_id"], loss["gaps"]]);
    assert_eq!(found, json!([2, "missing_binary", "/lib/gone.so", ID, 2]));
}

#[test]
fn the_cost_is_also_a_share_and_strict_makes_it_status_3() {
    let lost = run(&mut demo("stats --symfs none --strict"));
    assert_eq!(lost.status, 3);
    assert_holds(&lost.stderr, &["1 gap, ", "% of the trace)", "--strict"]);
    assert_eq!(run(&mut demo("stats --symfs root --strict")).status, 0);
}

#[test]
fn each_other_cause_has_a_place_and_advice() {
    for (packets, expected) in [
        ("pge main; ovf; fup main; tnt N; pgd", ["overflow", "--filter"]),
        ("pge 0x9000; tnt T; pgd", ["address 0x9000", "--image"]),
        ("pge main; bytes 02 ff", ["bad packets", "rperf-decode dump"]),
        ("pge main; tip main; tip main; pgd", ["does not match the code", "rperf-decode info"]),
        ("pge main; tnt N; pgd; break time=2000 truncated", ["the kernel dropped", "perf record -m"]),
    ] {
        let folder = build(&format!(
            "[image /bin/app]\nmain: jcc main; syscall\n[intel-pt]\npsb; tsc 9; psbend; {packets}"
        ));
        let run = run(&mut command_in(folder.path(), "stats --symfs root"));
        assert_eq!(run.status, 0);
        assert_holds(&run.stderr, &[expected[0], expected[1], "first at trace offset"]);
    }
}

#[test]
fn dropped_records_have_no_place_in_the_trace() {
    let folder = build("[events]\n1500 lost 7\n[intel-pt]\npsb; tsc 1000; psbend");
    let stderr = run(&mut command_in(folder.path(), "stats")).stderr;
    assert_holds(&stderr, &["the kernel dropped records: 1 gap", "--show-lost-events", "perf record -m"]);
    assert!(!stderr.contains("offset"), "{stderr}");
}

#[test]
fn a_recording_that_is_cut_short_says_so() {
    let (folder, whole) = (TempDir::new().unwrap(), fs::read(fixtures().join("demo/perf.data")).unwrap());
    let data_end =
        whole[40..56].as_chunks().0.iter().map(|&word| u64::from_le_bytes(word) as usize).sum::<usize>();
    fs::write(folder.path().join("cut.data"), &whole[..data_end - 4]).unwrap();
    for command in ["script", "stats", "info", "dump"] {
        let run = run(demo(command)
            .args(["--strict", "--symfs", "root", "-i"])
            .arg(folder.path().join("cut.data")));
        assert_eq!(run.status, 3, "{command}");
        assert_holds(&run.stderr, &["cut.data: the file is cut short"]);
    }
}

const EVERY_COMMAND: [&str; 9] = [
    "script",
    "script --no-itrace",
    "stats",
    "report",
    "info",
    "dump",
    "buildid-list",
    "inject -o out",
    "bundle -o fixture --overwrite",
];

#[track_caller]
fn assert_every_command_tells(folder: &TempDir, commands: &[&str], words: &str) {
    for command in commands {
        let run = run(command_in(folder.path(), command).args(["--strict", "--symfs", "root"]));
        assert!(run.status == 3 && run.stderr.contains(words), "{command}: {run:?}");
    }
}

/// Changes the first record of a kind.
fn patched(scenario: &str, kind: RecordType, change: impl FnOnce(&mut [u8])) -> TempDir {
    let folder = build(scenario);
    let path = folder.path().join("perf.data");
    let (mut bytes, data) = (fs::read(&path).unwrap(), PerfData::open(&path).unwrap());
    let offset = data.records().flatten().find(|record| record.kind() == kind).unwrap().offset();
    change(&mut bytes[offset.0 as usize..]);
    fs::write(path, bytes).unwrap();
    folder
}

#[test]
fn what_the_kernel_says_it_lost_is_told_by_every_command() {
    let traced = "[image /bin/app]\nmain: nop; syscall\n[intel-pt]\npsb; tsc 1000; psbend; pge main; pgd";
    for (flag, words) in [
        (Aux::TRUNCATED, "the kernel dropped trace data"),
        (Aux::PARTIAL, "trace has gaps"),
        (Aux::COLLISION, "hardware fell behind"),
    ] {
        let folder = patched(traced, RecordType::AUX, |record| record[24] |= flag as u8);
        assert_every_command_tells(&folder, &EVERY_COMMAND, words);
    }
    let sampled = "[image /bin/app]\nmain: nop\n[events]\n100 sample main\n200 lost 1";
    assert_every_command_tells(&build(sampled), &EVERY_COMMAND, "the kernel dropped records");
    let folder = patched(sampled, RecordType::LOST, |record| {
        record[0] = RecordType::LOST_SAMPLES.0 as u8;
        record[8..16].copy_from_slice(&9000_u64.to_le_bytes());
    });
    assert_every_command_tells(&folder, &EVERY_COMMAND, "9000 samples that the kernel dropped");
}

#[test]
fn a_sample_or_a_frame_in_a_missing_binary_is_a_loss() {
    let images =
        "[image /bin/app]\nmain: nop\n[image /lib/gone.so at=0x70000 file=missing]\ngone: nop\n[events]";
    for sample in ["gone", "main gone"] {
        let folder = build(&format!("{images}\n100 sample {sample}"));
        assert_every_command_tells(
            &folder,
            &["script", "report", "bundle -o fixture"],
            "/lib/gone.so: no symbols",
        );
    }
}

#[test]
fn a_bad_header_costs_only_its_record() {
    let scenario =
        "[image /bin/app]\nmain: times 99 nop\nsyscall\n[intel-pt]\npsb; tsc 1000; psbend; pge main; pgd";
    let folder = patched(scenario, RecordType::COMM, |record| record[6] |= 1);
    assert_every_command_tells(&folder, &EVERY_COMMAND, "is not a possible size");
    assert_every_command_tells(&folder, &["bundle -o cut --cpu 0"], "is not a possible size");
    assert_holds(&run(&mut command_in(folder.path(), "stats --symfs root")).stdout, &["instructions 100\n"]);
}

#[test]
fn many_missing_binaries_share_a_table_of_the_costliest() {
    let numbers = || 1..=12;
    let images = numbers().map(|n| {
        format!("[image /lib/{n}.so at={n}00000 file=missing]\nf{n}: ret\n").replace("at=", "at=0x")
    });
    let samples = numbers().flat_map(|n| (0..n).map(move |time| format!("{} sample f{n}\n", 100 * n + time)));
    let traces =
        numbers().map(|n| format!("psb; tsc {}; psbend; pge f{n}; {}pgd\n", 5000 * n, "tnt T; ".repeat(n)));
    let [images, samples, traces] = [images.collect::<String>(), samples.collect(), traces.collect()];
    let folder = build(&format!("{images}[events]\n{samples}[intel-pt]\n{traces}psb; tsc 90000; psbend"));
    for (command, first) in
        [("stats", "trace was lost in 12"), ("script --no-itrace", "symbols are lacking in 12")]
    {
        let stderr = run(&mut command_in(folder.path(), &format!("{command} --symfs root"))).stderr;
        let named: Vec<_> =
            stderr.lines().filter_map(|line| line.strip_prefix("  /lib/")?.split('.').next()).collect();
        assert_holds(&stderr, &[first]);
        assert_eq!((named.len(), named.last(), stderr.lines().count()), (10, Some(&"3"), 12), "{stderr}");
    }
    assert_eq!(
        run(&mut command_in(folder.path(), "info --symfs root")).stdout.matches("MISSING").count(),
        12
    );
}
