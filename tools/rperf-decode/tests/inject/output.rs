//! Where the output goes, and what is left when it fails.

use std::fs::File;
use std::os::unix::fs::{FileTypeExt, symlink};
use std::process::Stdio;

use rperf_perf_data::Format;

use crate::*;

fn names(folder: &Folder) -> Vec<String> {
    let entries = folder.0.path().read_dir().unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn the_input_is_never_written_over() {
    let folder = Folder::with(&[PROGRAM]);
    let before = fs::read(folder.path("perf.data")).unwrap();
    symlink("perf.data", folder.path("soft")).unwrap();
    fs::hard_link(folder.path("perf.data"), folder.path("root/data")).unwrap();
    for options in [
        "-o perf.data",
        "-o root/../perf.data",
        "-o soft",
        "-o root/data",
        "-i soft -o perf.data",
        "-i root -o perf.data",
        "--image root/bin/app -o root/bin/app",
    ] {
        let (status, message) = folder.failure(&format!("inject --itrace=b {options}"));
        assert!(status == 1 && message.ends_with(": it is the input\n"), "{options}: {message}");
    }
    let open = || File::options().read(true).append(true).open(folder.path("perf.data")).unwrap();
    assert_eq!(folder.command("inject -i - -o soft").stdin(open()).output().unwrap().status.code(), Some(1));
    assert_eq!(folder.command("inject").stdout(open()).output().unwrap().status.code(), Some(1));
    assert_eq!(fs::read(folder.path("perf.data")).unwrap(), before);
}

/// A limit on the size of files stands for a full disk, whether or not its signal is ignored.
#[test]
fn a_failure_leaves_the_old_file_and_nothing_else() {
    let folder = Folder::with(&[PROGRAM]);
    fs::write(folder.path("out.data"), "old").unwrap();
    for trap in ["trap '' XFSZ;", ""] {
        let script = format!("{trap} ulimit -c 0; ulimit -f 1; exec \"$0\" inject --itrace=b -o out.data");
        let mut shell = Command::new("sh");
        shell.current_dir(&folder.0).args(["-c", &script, env!("CARGO_BIN_EXE_rperf-decode")]);
        let Output { status, stderr, .. } = shell.output().unwrap();
        assert_eq!(status.code(), Some(1));
        assert!(stderr.starts_with(b"error: cannot write to out.data: "));
        assert_eq!(names(&folder), ["out.data", "perf.data", "root"]);
        assert_eq!(fs::read(folder.path("out.data")).unwrap(), b"old");
    }
    assert_eq!(branch_samples(&folder.inject("--itrace=b"), "branches:u"), BRANCHES);
    assert_eq!(names(&folder), ["out.data", "perf.data", "root"]);
}

#[test]
fn what_the_trace_cannot_give_is_refused_before_any_output() {
    let folder = Folder::with(&[&PROGRAM.replace("[intel-pt]", "[intel-pt per-thread]"), CYCLES]);
    let output = folder.command("inject --itrace=L").output().unwrap();
    assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0));
}

#[test]
fn a_link_stays_and_its_file_is_written() {
    let folder = Folder::with(&[PROGRAM]);
    symlink("../target.data", folder.path("root/link")).unwrap();
    // The file is missing the first time, and there the second.
    for (letters, branches) in [("e", 0), ("b", BRANCHES.len())] {
        folder.run(&format!("inject --itrace={letters} -o root/link"));
        assert!(folder.path("root/link").is_symlink());
        assert_eq!(samples(&folder.open("target.data"), "branches:u").len(), branches);
    }
}

#[test]
fn a_fifo_gets_the_pipe_format_and_stays() {
    let folder = Folder::with(&[PROGRAM]);
    let fifo = folder.path("fifo");
    rustix::fs::mkfifoat(rustix::fs::CWD, &fifo, rustix::fs::Mode::RWXU).unwrap();
    let reader = std::thread::spawn(move || PerfData::open(fifo).unwrap());
    folder.run("inject --itrace=b -o fifo");
    assert!(folder.path("fifo").metadata().unwrap().file_type().is_fifo());
    let data = reader.join().unwrap();
    assert_eq!((data.format(), branch_samples(&data, "branches:u")), (Format::Pipe, BRANCHES.to_vec()));
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let folder = Folder::with(&[PROGRAM]);
    let writer = std::io::pipe().unwrap().1;
    let output = folder.command("inject --itrace=b").stdout(Stdio::from(writer)).output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}

#[test]
fn wrong_usage_is_named() {
    let folder = Folder::with(&[PROGRAM]);
    for (arguments, status, words) in [
        ("inject --jit", 2, "'--jit' is not implemented"),
        ("inject -B", 2, "'-B' is not implemented"),
        ("inject --guest-data=x,1", 2, "'--guest-data' is not implemented"),
        ("buildid-list -m", 2, "'-m' is not implemented"),
        ("inject --strip", 2, "--itrace"),
        ("inject --itrace=bk", 2, "unknown letter 'k'"),
        ("inject -o root", 1, "cannot write to root: "),
        ("inject -o missing/out.data", 1, "cannot write to missing/out.data: "),
    ] {
        let found = folder.failure(arguments);
        assert!(found.0 == status && found.1.contains(words), "{arguments}: {found:?}");
    }
}
