//! The program called through a link named `perf`, with shell scripts for the real one.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::{PROGRAM, assert_holds, build, demo, fixtures, printed, run};

/// Tells its folder, its arguments and the first line of its input.
const REAL: &str = r#"read -r line; folder=${0%/*}; printf '%s|' "${folder##*/}" "$@" "$line"; exit 7"#;

/// Folders that each hold a `perf`. The one in `link` is this program, and that in `real` is [`REAL`].
struct Perfs(TempDir);

impl Perfs {
    fn new() -> Self {
        let perfs = Self(TempDir::new().unwrap());
        symlink(PROGRAM, perfs.place("link")).unwrap();
        perfs.add("real", REAL);
        perfs
    }

    fn place(&self, folder: &str) -> PathBuf {
        fs::create_dir_all(self.0.path().join(folder)).unwrap();
        self.0.path().join(folder).join("perf")
    }

    /// A shell writes it: a file that this process has open for writing may not run while other tests fork.
    fn add(&self, folder: &str, script: &str) {
        let write = r#"printf '#!/bin/sh\n%s\n' "$1" > "$0" && chmod +x "$0""#;
        assert!(
            Command::new("sh")
                .args(["-c", write])
                .arg(self.place(folder))
                .arg(script)
                .status()
                .unwrap()
                .success()
        );
    }

    /// The link, run in the demo's folder with these folders as `PATH`.
    fn perf(&self, folders: &str, arguments: &str) -> Command {
        let path = std::env::join_paths(folders.split(':').map(|folder| self.0.path().join(folder))).unwrap();
        let mut command = Command::new(self.place("link"));
        command.args(arguments.split_whitespace()).current_dir(fixtures().join("demo"));
        command.env_clear().env("PATH", path).env("HOME", self.0.path());
        command
    }
}

fn piped(bytes: &[u8]) -> Stdio {
    let (reader, mut writer) = io::pipe().unwrap();
    writer.write_all(bytes).unwrap();
    reader.into()
}

#[track_caller]
fn assert_handed_over(command: &mut Command, expected: &str) {
    let run = run(command.stdin(piped(b"input\n")));
    assert_eq!((run.status, run.stdout, run.stderr), (7, format!("{expected}|input|"), String::new()));
}

#[test]
fn the_commands_of_perf2bolt_and_llvm_profgen_are_served() {
    let perfs = Perfs::new();
    for arguments in [
        "script -F pid,ip,brstack --itrace=i10il -f -i perf.data",
        "script -F pid,event,addr,ip -f -i perf.data",
        "script --show-mmap-events --no-itrace -f -i perf.data",
        "script --show-task-events --no-itrace -f -i perf.data",
        "buildid-list -f -i perf.data",
        "script --show-mmap-events -F comm,pid -i perf.data --pid 100",
    ] {
        let served = printed(perfs.perf("link:real", arguments).env("RPERF_SYMFS", "root"));
        assert!(!served.is_empty());
        assert_eq!(served, printed(demo(arguments).args(["--symfs", "root"])), "{arguments}");
    }
}

#[test]
fn an_option_overrules_the_variable() {
    let perfs = Perfs::new();
    let mut command = perfs.perf("link:real", "--no-pager --buildid-dir none script --symfs root");
    assert_holds(&printed(command.env("RPERF_SYMFS", "elsewhere")), &["greet+0x0 (/bin/app)"]);
}

#[test]
fn the_version_is_in_perfs_form() {
    for arguments in ["--version", "-v", "version"] {
        assert!(printed(&mut Perfs::new().perf("link:real", arguments)).starts_with("perf version 7.3 "));
    }
}

#[test]
fn standard_input_is_the_default_where_it_is_perfs() {
    let (perfs, recording) = (Perfs::new(), fixtures().join("demo/perf.data"));
    let elsewhere = |arguments| {
        let mut command = perfs.perf("link:real", arguments);
        command.current_dir(perfs.0.path()).env("RPERF_SYMFS", fixtures().join("demo/root"));
        command
    };
    let text = printed(elsewhere("script").stdin(piped(&fs::read(&recording).unwrap())));
    assert_eq!(text, printed(&mut demo("script --symfs root")));
    printed(elsewhere("inject --itrace=b -o perf.data").stdin(File::open(&recording).unwrap()));
    assert_holds(&printed(&mut elsewhere("script")), &["401004 main+0x4 (/bin/app) => 401012"]);
}

#[test]
fn all_else_goes_to_the_real_perf_with_its_input_unread() {
    let perfs = Perfs::new();
    for arguments in [
        "record -e intel_pt//u -- app --json",
        "report --stdio",
        "stats",
        "version --build-options",
        "--debug verbose=1 script",
        "--buildid-dir cache script --stitch-lbr",
        "script --help",
        "script -F +metric",
        "script --itrace=d",
        "script report flamegraph",
        "script --symfs root --cpu 0 --he",
        "script --dlfilter a.so --dlarg --json --stitch-lbr",
        "inject --jit -o out.data",
        "inject --itrace=T",
        "buildid-list -kf",
    ] {
        let expected = format!("real|{}", arguments.replace(' ', "|"));
        assert_handed_over(&mut perfs.perf("link:real", arguments), &expected);
    }
    assert_handed_over(&mut perfs.perf("link:real", ""), "real");
    let mut with_symfs = perfs.perf("link:real", "--no-pager script --stitch-lbr");
    assert_handed_over(
        with_symfs.env("RPERF_SYMFS", "a b"),
        "real|--no-pager|script|--symfs|a b|--stitch-lbr",
    );
    assert_handed_over(
        perfs.perf("link:real", "script --help").env("RPERF_SYMFS", "a"),
        "real|script|--help",
    );
}

#[test]
fn a_recording_of_which_perf_shows_more_goes_to_it() {
    let (perfs, folder) = (Perfs::new(), build("[image /bin/app]\nmain: nop\n[intel-pt]\npsb; psbend\n"));
    // The first word of AUXTRACE_INFO, record type 70, is the format: 1 is Intel PT, and 5 the sampling of s390.
    let mut bytes = fs::read(folder.path().join("perf.data")).unwrap();
    let is_info = |at: &usize| bytes[*at..].starts_with(&[70, 0, 0, 0, 0, 0]) && bytes[at + 8] == 1;
    let info = (0..bytes.len()).step_by(8).find(is_info).unwrap();
    bytes[info + 8] = 5;
    fs::write(folder.path().join("s390.data"), &bytes).unwrap();

    let in_folder = |folders, arguments| {
        let mut command = perfs.perf(folders, arguments);
        command.current_dir(folder.path());
        command
    };
    assert_handed_over(&mut in_folder("link:real", "script -i s390.data"), "real|script|-i|s390.data");
    for mut command in [in_folder("link", "script -i s390.data"), in_folder("link:real", "script -i -")] {
        let run = run(command.stdin(piped(&bytes)));
        assert_eq!(run.status, 1);
        assert_holds(&run.stderr, &["cannot be decoded"]);
    }
    for words in ["info", "dump", "buildid-list", "script --no-itrace", "report --header-only"] {
        let run = run(&mut crate::command_in(folder.path(), &format!("{words} -i s390.data")));
        assert_eq!(run.status, 0, "{words} needs no trace: {run:?}");
    }
}

#[test]
fn a_tracepoints_values_are_left_to_perf() {
    let scenario =
        fs::read_to_string(fixtures().join("scenarios/script/tracepoint-values.scenario")).unwrap();
    let (perfs, folder) = (Perfs::new(), build(&scenario));
    let mut with_values = perfs.perf("link:real", "script -i perf.data");
    assert_handed_over(with_values.current_dir(folder.path()), "real|script|-i|perf.data");
    assert_holds(&printed(perfs.perf("link:real", "script -F pid").current_dir(folder.path())), &["100"]);
}

#[test]
fn the_search_never_ends_at_this_program() {
    let perfs = Perfs::new();
    symlink(perfs.place("link"), perfs.place("second")).unwrap();
    perfs.add("earlier", REAL);
    perfs.add("wrapper", &format!("'{}' \"$@\"", perfs.place("link").display()));
    fs::write(perfs.place("text"), "").unwrap();
    fs::create_dir(perfs.place("folder")).unwrap();
    for (folders, found) in [
        ("link:second:link:text:folder:absent:real", "real"),
        ("earlier:link:real", "real"),
        ("earlier:link", "earlier"),
        ("real", "real"),
        ("wrapper:real", "real"),
    ] {
        assert_handed_over(&mut perfs.perf(folders, "top"), &format!("{found}|top"));
    }
    assert_holds(&run(&mut perfs.perf("link:wrapper", "top")).stderr, &["no real perf on PATH"]);
}

#[test]
fn without_a_real_perf_the_error_says_so() {
    let perfs = Perfs::new();
    for (arguments, cause) in [
        ("record app", "`perf record` is not served"),
        ("script --stitch-lbr", "'--stitch-lbr' is not implemented"),
        ("script --call-trce", "'--call-trace'"),
        ("script -F +metric", "'metric' is not implemented"),
    ] {
        let run = run(&mut perfs.perf("link", arguments));
        assert_eq!((run.status, run.stdout.as_str()), (2, ""));
        assert_holds(&run.stderr, &[cause, "no real perf on PATH"]);
    }
    let compared = run(demo("regress --against perf ../format-1").env("PATH", perfs.0.path().join("link")));
    assert_holds(&compared.stderr, &["no real perf on PATH"]);
}

#[test]
fn a_line_with_an_option_that_perf_lacks_stays_here() {
    for (arguments, cause) in [
        ("script --jobs=1 --call-trce", "'--call-trace'"),
        ("script --jso -F +metric", "'metric'"),
        ("script --trace-id 16 --stitch-lbr", "'--stitch-lbr'"),
        ("inject --symfs root -b -v", "'-v'"),
        ("buildid-list --kallsyms list -m", "'-m'"),
    ] {
        let run = run(&mut Perfs::new().perf("link:real", arguments));
        assert_eq!((run.status, run.stdout.as_str()), (2, ""), "{arguments}");
        assert_holds(&run.stderr, &[cause]);
    }
}

#[test]
fn the_variable_gives_magic_trace_its_flags() {
    let line = "script -i perf.data --ns --itrace=bep -F pid,tid,time,flags,ip,addr,sym,symoff,synth,dso,event,period";
    let perfs = Perfs::new();
    for (value, start) in [("1", "branches:u: tr strt 0 "), ("0", "branches:u: tr strt jmp 0 ")] {
        let text =
            printed(perfs.perf("link", line).envs([("RPERF_SYMFS", "root"), ("RPERF_OLD_FLAGS", value)]));
        assert_holds(&text, &["100/100 1.000000000: 1 branches:u:", start]);
    }
}
