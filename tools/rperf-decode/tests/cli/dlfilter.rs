//! `script --dlfilter` with the filter in `filter.c`. perf 7.3 prints the same, but for what it calls errors.

use std::io;
use std::process::Command;

use tempfile::TempDir;

use crate::{assert_holds, build, command_in, printed, run};

const SCENARIO: &str = "
[image /bin/app at=0x401000 build-id=ab000000000000000000000000000000000000cd]
main:   call outer
.back:  call inner
        syscall
outer:  call inner
.back:  ret
inner:  nop
.hit:   ret

[events]
1500 sample inner.hit outer.back main.back period=50

[intel-pt]
psb; tsc 1000; psbend
mode.exec 64; pge main
tnt TTT
pgd
ptw 4 0x5a
";

struct Desk(TempDir);

impl Desk {
    fn new() -> Self {
        Self::of(SCENARIO)
    }

    fn of(scenario: &str) -> Self {
        let folder = build(scenario);
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/filter.c");
        let mut compiler = Command::new("c++");
        compiler.args(["-x", "c", "-shared", "-fPIC", source, "-o", "filter.so"]);
        assert!(compiler.current_dir(folder.path()).status().unwrap().success());
        Self(folder)
    }

    fn script(&self, arguments: &str) -> Command {
        command_in(self.0.path(), &format!("script --symfs root --dlfilter filter.so {arguments}"))
    }

    #[track_caller]
    fn assert_prints(&self, arguments: &str, lines: &[&str]) {
        for jobs in ["--jobs=1", "--jobs=3"] {
            assert_eq!(printed(self.script(arguments).arg(jobs)).lines().collect::<Vec<_>>(), lines);
        }
    }
}

#[test]
fn a_filter_chooses_lines_and_prints_among_them() {
    let desk = Desk::new();
    desk.assert_prints(
        "--itrace=c -F ip,sym --dlarg into --dlarg inner --dlarg --last",
        &[
            "sample 2:           40100c outer",
            "sample 3:           401005 main",
            "5 early, 5 late, last argument --last",
        ],
    );
    desk.assert_prints(
        "--itrace=c --json -F ip --dlarg into --dlarg outer",
        &[r#"sample 1:{"type":"sample","ip":"0x401000"}"#, "5 early, 5 late, last argument outer"],
    );
}

#[test]
fn a_caller_is_looked_up_in_its_call() {
    let desk = Desk::of(include_str!(
        "../../../../fixtures/scenarios/stacks/caller-is-looked-up-in-the-call.scenario"
    ));
    desk.assert_prints(
        "--no-itrace --dlarg frames",
        &["abort+0", "guilty+6", "idle+0", "1 early, 1 late, last argument frames"],
    );
}

#[test]
fn only_the_early_filter_sees_what_the_options_drop() {
    let desk = Desk::new();
    for option in ["--tid 7", "--comms other"] {
        desk.assert_prints(
            &format!("--itrace=c {option} --dlarg count"),
            &["5 early, 0 late, last argument count"],
        );
    }
    // The recording's own sample comes to the early filter; Intel PT outside the time does not.
    desk.assert_prints("--itrace=c --time 1,2 --dlarg count", &["1 early, 0 late, last argument count"]);
}

#[test]
fn a_filter_is_told_of_samples_and_their_places() {
    let text = printed(&mut Desk::new().script("--itrace=ci4iglw --dlarg describe"));
    assert_holds(
        &text,
        &[
            "branches:u 100/100 cpu 0 time 1000 period 1 flags 3 mode 2 config 4 \
             in app main+0 1000-100c at 1000 of /bin/app id ab/20 to outer\n",
            "instructions:u 100/100 cpu 0 time 1000 period 4 flags 5 mode 2 config 1 \
             in app inner+1 1012-1014 at 1013 of /bin/app id ab/20 frames 4 last 401005 from 40100c\n",
            "cycles:u 100/100 cpu 0 time 1500 period 50 flags 0 mode 2 config 0 \
             in app inner+1 1012-1014 at 1013 of /bin/app id ab/20 frames 4 last 401005\n",
            "raw 12:5a\n",
        ],
    );
}

#[test]
fn a_filter_reads_code_and_an_old_one_is_not_overrun() {
    let text = printed(&mut Desk::new().script("--itrace=c --dlarg code"));
    assert_eq!(text.lines().next(), Some("insn 5:e8 code 2:e8 unmapped -1 outer guard 77"));
}

#[test]
fn errors_of_a_filter_are_status_1() {
    let desk = Desk::new();
    for (arguments, stdout, stderr) in [
        ("--dlarg fail-start", "", "filter.so: start returned -5"),
        (
            "--dlarg fail-second",
            "401000\n2 early, 2 late, last argument fail-second\n",
            "filter_event returned -7",
        ),
        ("--dlarg fail-stop", "5 early, 5 late, last argument fail-stop\n", "stop returned -9"),
        ("--dlfilter ./absent.so", "", "cannot load the filter: ./absent.so"),
        ("--dlfilter perf.data", "", "cannot load the filter: ./perf.data"),
    ] {
        let run = run(&mut desk.script(&format!("--itrace=c -F ip {arguments}")));
        assert_eq!((run.status, run.stdout.trim_start()), (1, stdout), "{arguments}");
        assert_holds(&run.stderr, &[stderr]);
    }
}

#[test]
fn output_that_cannot_be_written_ends_the_pass() {
    let desk = Desk::new();
    for task in ["count", "flood"] {
        let (reader, writer) = io::pipe().unwrap();
        drop(reader);
        assert_eq!(printed(desk.script("--dlarg").arg(task).stdout(writer)), "");
        let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
        assert_holds(&run(desk.script("--dlarg").arg(task).stdout(full)).stderr, &["os error 28"]);
    }
}

#[test]
fn the_filters_at_hand_are_listed() {
    let desk = Desk::new();
    std::fs::write(desk.0.path().join("other.so"), "no filter").unwrap();
    let list = printed(&mut command_in(desk.0.path(), "script -v --list-dlfilters"));
    assert!(list.starts_with("List of available dlfilters:\n") && !list.contains("other.so"), "{list}");
    assert!(
        list.contains(&format!("  {:36} For tests\n{:39}It prints what it sees.\n", "filter.so", "")),
        "{list}"
    );
}
