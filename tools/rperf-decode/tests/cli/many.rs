//! Many recordings in one export or report.

use std::fs;

use super::*;

/// The same build, at another address.
fn run_at(address: &str) -> TempDir {
    build(&format!(
        "[image /bin/app unmapped]\nmain: call foo\n jcc main\nfoo: ret\n[events]\n10 mmap /bin/app at={address}\n\
         20 sample {address} branches={address}+5/{address},{address}+11/{address}+5,{address}/{address}+11\n"
    ))
}

/// A folder with the runs of two hosts.
fn fleet() -> TempDir {
    let (first, second) = (run_at("0x400000"), run_at("0x7000000"));
    fs::create_dir_all(first.path().join("all/other")).unwrap();
    fs::copy(first.path().join("perf.data"), first.path().join("all/one")).unwrap();
    fs::copy(second.path().join("perf.data"), first.path().join("all/other/perf.data")).unwrap();
    fs::write(first.path().join("all/notes.txt"), "no recording").unwrap();
    first
}

const TWICE: &str = "B 1000 100b 2 0\nB 1005 1000 2 0\nB 100b 1005 2 0\nf 1005 1005 2\nF 100b 100b 2\n";
const BOLT: &str = "export --format bolt --binary app --symfs root";

#[test]
fn runs_at_two_addresses_add_up() {
    let fleet = fleet();
    for inputs in ["-i all", "-i all/one -i all/other"] {
        assert_eq!(printed(&mut command_in(fleet.path(), &format!("{BOLT} {inputs}"))), TWICE);
    }
}

#[test]
fn a_damaged_recording_and_another_build_are_named_and_the_rest_count() {
    let fleet = fleet();
    fs::write(fleet.path().join("all/cut.data"), "PERF").unwrap();
    let ran = run(&mut command_in(fleet.path(), &format!("{BOLT} -i all --strict")));
    assert_eq!((ran.status, ran.stdout.as_str()), (3, TWICE));
    assert_holds(&ran.stderr, &["all/cut.data is left out"]);

    let other =
        build("[image /bin/app file=cache]\nmain: jmp main\n[events]\n20 sample main branches=main/main\n");
    let cache = other.path().join("root/.debug");
    let inputs =
        format!("-i all -i {} --buildid-dir {}", other.path().join("perf.data").display(), cache.display());
    let ran = run(&mut command_in(fleet.path(), &format!("{BOLT} {inputs}")));
    assert_eq!((ran.status, ran.stdout.as_str()), (0, TWICE));
    assert_holds(&ran.stderr, &["but the export is for the build"]);
}

#[test]
fn ten_copies_of_a_trace_give_ten_times_its_stacks() {
    let folded = |copies| {
        printed(&mut demo(&format!("export --format folded --symfs root{}", " -i perf.data".repeat(copies))))
    };
    let mut tenfold: Vec<_> = folded(1).lines().map(|line| format!("{line}0")).collect();
    tenfold.sort();
    assert_eq!(folded(10).lines().collect::<Vec<_>>(), tenfold);
}

#[test]
fn a_report_has_one_row_for_code_at_two_addresses() {
    let fleet = fleet();
    let report = |options| {
        printed(&mut command_in(fleet.path(), &format!("report -i all --symfs root -qn -t , {options}")))
    };
    assert_eq!(report("-s sym").trim(), "100.00%,2,[.] main");
    assert_eq!(report("-s symbol_to").trim(), "66.67%,4,[.] main\n33.33%,2,[.] foo");
    assert_eq!(
        report("-s sym --branch-history -g folded").trim(),
        "100.00%,2,[.] main\n100.00% main,main,main,foo,foo,main"
    );
}

/// One build under two names, and another. The first folder has all binaries.
fn three_runs() -> [TempDir; 3] {
    let run_of = |path: &str, id: &str| {
        let (id, events) = (id.repeat(20), "[events]\n20 sample main branches=main/main\n");
        build(&format!("[image {path} build-id={id} file=cache]\nmain: jmp main\n{events}"))
    };
    let runs = [run_of("/bin/app", "11"), run_of("/opt/renamed", "11"), run_of("/bin/app", "22")];
    let mut copy = Command::new("cp");
    copy.arg("-R").args(runs[1..].iter().map(|run| run.path().join("root"))).arg(runs[0].path());
    assert!(copy.status().unwrap().success());
    runs
}

#[test]
fn a_name_stands_for_its_build_in_all_recordings_in_any_order() {
    let runs = three_runs();
    for (name, order) in [("app", [0, 1]), ("app", [1, 0]), ("renamed", [0, 1])] {
        let of_both = |command: &str| {
            let mut command = command_in(runs[0].path(), &format!("{command} {name} --symfs root"));
            order.iter().for_each(|&run| _ = command.arg("-i").arg(runs[run].path().join("perf.data")));
            printed(&mut command).trim().to_owned()
        };
        assert_eq!(of_both("export --format bolt --binary"), "B 1000 1000 2 0");
        assert_eq!(of_both("report -qn -t , -s sym -d"), "100.00%,2,[.] main");
    }
}

#[test]
fn a_recording_that_has_lost_its_build_ids_is_left_out() {
    let fleet = fleet();
    let whole = fs::read(fleet.path().join("all/one")).unwrap();
    // The header's sixth and seventh words are the offset and the size of the records.
    let word = |index: usize| usize::from_le_bytes(whole[8 * index..][..8].try_into().unwrap());
    fs::write(fleet.path().join("all/cut.data"), &whole[..word(5) + word(6)]).unwrap();
    let ran = run(&mut command_in(fleet.path(), &format!("{BOLT} -i all")));
    assert_eq!((ran.status, ran.stdout.as_str()), (0, TWICE));
    assert_holds(&ran.stderr, &["its builds cannot be told", "all/cut.data is left out"]);
}

#[test]
fn a_report_tells_binaries_by_their_build_ids() {
    let runs = three_runs();
    let report = |count: usize, keys| {
        let mut report = command_in(runs[0].path(), &format!("report --symfs root -qn -t , -s {keys}"));
        runs[..count].iter().for_each(|run| _ = report.arg("-i").arg(run.path().join("perf.data")));
        printed(&mut report).trim().to_owned()
    };
    assert_eq!(report(2, "dso,sym"), "100.00%,2,app,[.] main");
    assert_eq!(report(3, "dso"), "66.67%,2,app (11111111)\n33.33%,1,app (22222222)");
    assert_eq!(report(3, "sym"), "66.67%,2,[.] main\n33.33%,1,[.] main");
}
