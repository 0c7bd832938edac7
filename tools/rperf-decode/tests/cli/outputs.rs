//! No output loses or exposes anything, whichever command writes it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::{PROGRAM, Run, assert_holds, build, command_in, printed, run};

const RECORDING: &str = "
    [recording]
    kernel
    [image /bin/app]
    main: syscall
    .back: nop
    .stop: nop
    [image /vmlinux kernel file=missing at=0xffffffffa5e00000 linked=0xffffffff81000000]
    _text: nop 8
    entry: nop; nop; sysret
    [tracepoint lock:contention_begin]
    void * lock_addr
    unsigned int flags
    [events]
    900 contention_begin lock_addr=0x10
    [intel-pt]
    psb; tsc 1000; psbend; mode.exec 64; pge main
    tip entry; tip main.back; fup main.stop; pgd";
const INPUT: &str = "-i kcore.data --symfs root";

/// Each ends with the option that names its file.
fn writers() -> [String; 4] {
    [
        format!("export {INPUT} --format folded -o"),
        format!("lock {INPUT} info --output"),
        format!("inject {INPUT} --itrace=b --strip -o"),
        "regress fixture --junit".to_owned(),
    ]
}

/// Runs a line in which `$0` is the program.
fn shell(folder: &TempDir, line: &str) -> Run {
    let mut shell = Command::new("sh");
    run(shell.current_dir(folder).env("HOME", folder.path()).args([
        "-c",
        &format!("umask 022; {line}"),
        PROGRAM,
    ]))
}

/// All may read its files.
fn with_fixture() -> TempDir {
    let folder = build(RECORDING);
    assert_eq!(shell(&folder, &format!("chmod -R a+rX .; $0 bundle {INPUT} -o fixture")).status, 0);
    folder
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

#[test]
fn an_output_is_as_private_as_its_inputs_and_as_what_it_replaces() {
    let folder = with_fixture();
    let (out, inputs) = (folder.path().join("out"), "kcore.data/data fixture/perf.data");
    for writer in writers() {
        let most = if writer.starts_with("inject") { 0o600 } else { 0o777 };
        for (change, expected) in [
            (":".to_owned(), 0o644),
            ("echo old >out; chmod 600 out".into(), 0o600),
            (format!("chmod 640 {inputs}"), 0o640),
            (format!("chmod 600 {inputs}"), 0o600),
            ("chmod 700 kcore.data fixture".into(), 0o600),
        ] {
            let ran = shell(&folder, &format!("rm -f out; chmod -R a+rX .; {change}; $0 {writer} out"));
            assert_eq!((ran.status, mode(&out)), (0, expected & most), "{writer} after {change}: {ran:?}");
        }
    }
}

#[test]
fn a_fixture_is_as_private_as_its_recording_and_its_binaries() {
    let folder = with_fixture();
    let modes =
        |name| ["", "perf.data", "files/app.excerpt"].map(|file| mode(&folder.path().join(name).join(file)));
    assert_eq!(modes("fixture"), [0o755, 0o644, 0o644]);
    for (name, private) in [("one", "kcore.data/data"), ("other", "root/bin/app")] {
        shell(&folder, &format!("chmod -R a+rX .; chmod 600 {private}; $0 bundle {INPUT} -o {name}"));
        assert_eq!(modes(name), [0o700, 0o600, 0o600], "{private}");
    }
    fs::set_permissions(folder.path().join("fixture/expected.ini"), Permissions::from_mode(0o600)).unwrap();
    assert_eq!(
        shell(&folder, "sed -i 's/errors = 0/errors = 1/' fixture/expected.ini; $0 regress fixture --bless")
            .status,
        0
    );
    assert_eq!(mode(&folder.path().join("fixture/expected.ini")), 0o600);
}

#[test]
fn no_input_and_no_file_of_the_shell_is_replaced() {
    let folder = with_fixture();
    for writer in writers() {
        let is_of_fixture = writer.starts_with("regress");
        let inputs = if is_of_fixture {
            ["fixture/perf.data", "fixture/expected.ini"]
        } else {
            ["kcore.data/data", "kcore.data/kcore_dir/modules"]
        };
        for input in inputs {
            let ran = shell(&folder, &format!("$0 {writer} {input}"));
            assert!(
                ran.status == 1 && ran.stderr.ends_with("it is the input\n"),
                "{writer} {input}: {ran:?}"
            );
        }
        for redirection in ["/dev/stdout >>log", "/dev/fd/5 5>>log", "log 2>>log"] {
            assert_eq!(shell(&folder, &format!("echo earlier >log; $0 {writer} {redirection}")).status, 0);
            let log = fs::read(folder.path().join("log")).unwrap();
            assert!(log.starts_with(b"earlier\n") && log.len() > 8, "{writer} {redirection}");
        }
    }
}

#[test]
fn a_limit_on_the_size_of_files_names_the_output_and_leaves_nothing() {
    let folder = with_fixture();
    fs::create_dir(folder.path().join("empty")).unwrap();
    for writer in writers().into_iter().chain(["bundle", "inject"].map(|name| format!("{name} {INPUT} -o"))) {
        let ran = shell(&folder, &format!("ulimit -f 0; $0 {writer} empty/out"));
        assert_holds(&ran.stderr, &["empty/out: File too large"]);
        assert_eq!((ran.status, folder.path().join("empty").read_dir().unwrap().count()), (1, 0), "{writer}");
    }
}

#[test]
fn inject_keeps_the_kernel_of_a_folder_or_says_that_it_cannot() {
    let folder = build(RECORDING);
    // The second replaces the first.
    for _ in 0..2 {
        printed(&mut command_in(folder.path(), &format!("inject {INPUT} -o copy")));
        assert_holds(
            &printed(&mut command_in(folder.path(), "stats -i copy --symfs root")),
            &["instructions 5\n"],
        );
    }
    let piped = shell(&folder, &format!("$0 inject {INPUT} --strict >/dev/null"));
    assert_eq!(piped.status, 3);
    assert_holds(&piped.stderr, &["--kallsyms kcore.data/kcore_dir/kallsyms"]);
}

#[test]
fn a_second_recording_is_refused() {
    let folder = TempDir::new().unwrap();
    for line in ["script -i a -i b", "-i a stats -i b", "lock -i a contention --input b", "regress -ia -ib"] {
        let ran = run(&mut command_in(folder.path(), line));
        assert!(ran.status == 2 && ran.stderr.contains("-i is given more than once"), "{line}: {ran:?}");
    }
}
