//! Exit statuses, refused options and output that cannot be written.

use std::fs::File;
use std::io;

use crate::{assert_holds, demo, printed, run};

#[track_caller]
fn assert_fails(arguments: &str, status: i32, message: &str) {
    let run = run(&mut demo(arguments));
    assert_eq!((run.status, run.stdout.as_str()), (status, ""), "{arguments}: {}", run.stderr);
    assert_holds(&run.stderr, &[message]);
}

#[test]
fn unreadable_input_is_status_1() {
    assert_fails("script -i absent.data", 1, "absent.data");
    assert_fails("stats -i root/bin/app", 1, "root/bin/app");
    assert_fails("dump --image absent.elf", 1, "absent.elf");
}

#[test]
fn what_perf_has_and_this_lacks_is_refused_by_name() {
    assert_fails("script --stitch-lbr", 2, "perf's option '--stitch-lbr' is not implemented");
    assert_fails("script --gen-script=perl", 2, "perf's option '--gen-script' is not implemented");
    assert_fails("report --no-skip-empty", 2, "perf's option '--no-skip-empty' is not implemented");
    assert_fails("lock contention --cpu 0,7", 2, "perf's option '--cpu' is not implemented");
    assert_fails("report -D", 2, "use `rperf-decode dump`");
    assert_fails("script -F +metric", 2, "perf's field 'metric' is not implemented");
    assert_fails("script --itrace=bd", 2, "'d' (a debug log) is not implemented");
}

#[test]
fn an_option_of_another_command_is_not_called_perfs() {
    assert_fails("info --cpu=0,7", 2, "`info` has no option '--cpu'");
    assert_fails("export -b app", 2, "`export` has no option '-b'");
    assert_fails("--cpu 0,7 script", 2, "'--cpu' cannot stand before the command");
    assert_eq!(printed(&mut demo("stats --sym root --cpu-m 6/94")), printed(&mut demo("stats --symfs root")));
}

#[test]
fn an_error_repeats_no_escape_code() {
    for option in ["-Fno\x1b[1m", "--itrace=\x1b[1m", "--time=\x1b[1m", "--no\x1b[1m"] {
        let run = run(demo("script").arg(option).env("CLICOLOR_FORCE", "1"));
        assert_eq!((run.status, run.stderr.contains('\x1b')), (2, false), "{option:?}");
    }
}

#[test]
fn mistakes_get_a_suggestion() {
    assert_fails("script --call-trce", 2, "'--call-trace'");
    assert_fails("script -F ip,symof", 2, "did you mean 'symoff'?");
    assert_fails("scrip", 2, "'script'");
}

#[test]
fn wrong_values_are_status_2() {
    assert_fails("script -F ip,+sym", 2, "cannot mix");
    assert_fails("script -F soft:ip", 2, "'soft' is none of the types");
    assert_fails("script -F ip,symoff", 2, "'symoff' needs 'sym'");
    assert_fails("script --time 2,1", 2, "stops before it starts");
    assert_fails("script -C 3-1", 2, "a range such as 2-5");
    assert_fails("stats --jobs 0", 2, "from 1 to");
    assert_fails("stats --raw morse", 2, "intel-pt");
}

#[test]
fn help_has_examples_and_version_a_number() {
    assert_holds(&printed(&mut demo("script --help")), &["Examples:", "brstackinsnlen", "event trace"]);
    assert_eq!(printed(&mut demo("--version")), format!("rperf-decode {}\n", env!("CARGO_PKG_VERSION")));
}

const PRINTING: [&str; 5] = ["script --symfs root", "stats --symfs root", "info", "dump", "--help"];

#[test]
fn a_closed_pipe_ends_quietly() {
    for arguments in PRINTING {
        let (reader, writer) = io::pipe().unwrap();
        drop(reader);
        assert_eq!(printed(demo(arguments).stdout(writer)), "", "{arguments}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_is_status_1() {
    for arguments in PRINTING {
        let run = run(demo(arguments).stdout(File::options().write(true).open("/dev/full").unwrap()));
        assert_eq!(run.status, 1, "{arguments}");
        assert_holds(&run.stderr, &["cannot write to standard output", "os error 28"]);
    }
}
