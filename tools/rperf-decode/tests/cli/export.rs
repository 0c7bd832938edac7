//! The exports that a scenario cannot spell out: timelines, coverage, and names that hold anything.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use tempfile::TempDir;

use crate::{PROGRAM, assert_holds, build, command_in, fixtures, printed, run};

/// The fields of a protobuf message, by number: a varint, or bytes.
fn fields(mut bytes: &[u8]) -> Vec<(u64, u64, &[u8])> {
    let varint = |bytes: &mut &[u8]| {
        let own = bytes.split_off(..=bytes.iter().position(|&byte| byte < 0x80).unwrap()).unwrap();
        own.iter().rfold(0, |high, &byte| high << 7 | u64::from(byte & 0x7f))
    };
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let key = varint(&mut bytes);
        let fixed = |bytes: &mut &[u8]| u64::from_le_bytes(bytes.split_off(..8).unwrap().try_into().unwrap());
        let value = if key & 7 == 1 { fixed(&mut bytes) } else { varint(&mut bytes) };
        fields.push((
            key >> 3,
            value,
            bytes.split_off(..if key & 7 == 2 { value as usize } else { 0 }).unwrap(),
        ));
    }
    fields
}

fn field(message: &[u8], number: u64) -> Option<(u64, &[u8])> {
    fields(message).into_iter().find(|field| field.0 == number).map(|(_, value, bytes)| (value, bytes))
}

/// Each slice as `TRACK DEPTH CATEGORY NAME START END`, in the order of their ends, with the instants and counters.
/// The values of its arguments follow a colon.
fn annotated_timeline(folder: &TempDir, options: &str) -> Vec<String> {
    let arguments = format!("export --symfs root --format perfetto -o out {options}");
    assert_eq!(run(&mut command_in(folder.path(), &arguments)).status, 0);
    let (file, mut slices) = (fs::read(folder.path().join("out")).unwrap(), Vec::new());
    let (mut texts, mut tracks) = (BTreeMap::new(), BTreeMap::new());
    let number = |message, number| field(message, number).unwrap().0;
    let text = |message, number| str::from_utf8(field(message, number).unwrap().1).unwrap();
    for (_, _, packet) in fields(&file) {
        let sequence = number(packet, 10);
        for (table, _, entry) in field(packet, 12).into_iter().flat_map(|(_, interned)| fields(interned)) {
            texts.insert((sequence, table, number(entry, 1)), text(entry, 2));
        }
        if let Some((_, track)) = field(packet, 60).filter(|(_, track)| field(track, 3).is_none()) {
            let name = field(track, 4)
                .map_or_else(|| text(track, 2).to_owned(), |thread| number(thread.1, 2).to_string());
            tracks.entry(number(track, 1)).or_insert((name, Vec::new()));
        }
        let Some((_, event)) = field(packet, 11) else { continue };
        let (time, (track, open)) = (number(packet, 8), tracks.get_mut(&number(event, 11)).unwrap());
        let category = || texts[&(sequence, 1, number(event, 3))];
        let name = || field(event, 10).map_or_else(|| text(event, 23), |id| texts[&(sequence, 2, id.0)]);
        let note = |(_, _, note)| match fields(note)[1] {
            (17, id, _) => format!(" {}", texts[&(sequence, 29, id)]),
            (6, ..) => format!(" {}", text(note, 6)),
            (_, value, _) => format!(" {value}"),
        };
        let notes: String = fields(event).into_iter().filter(|field| field.0 == 4).map(note).collect();
        match number(event, 9) {
            1 => open.push(format!("{track} {} {} {} {time}", open.len(), category(), name())),
            2 => slices.push(format!("{} {time}:{notes}", open.pop().unwrap())),
            3 => slices.push(format!("{track} {} {} {time}:{notes}", category(), name())),
            _ => slices.push(format!("{track} {time}: {}", f64::from_bits(number(event, 44)))),
        }
    }
    assert!(tracks.values().all(|(_, open)| open.is_empty()));
    slices
}

/// That of thread 100, without arguments.
fn timeline(folder: &TempDir, options: &str) -> Vec<String> {
    let own = annotated_timeline(folder, options).into_iter().filter(|slice| slice.starts_with("100 "));
    own.map(|slice| slice.rsplit_once(':').unwrap().0.to_owned()).collect()
}

#[test]
fn a_timeline_has_counts_values_samples_and_cpus() {
    // The CPU runs at 2 GHz. Two instructions lie before each new time.
    let folder = build(
        "[image /bin/app]
         main:  call work
         .last: syscall
         work:  jcc work; syscall
         .back: bytes f3 0f ae e0; ret
         [tracepoint irq:softirq_entry]
         int vec
         [events]
         900 switch-in
         1500 softirq_entry work vec=3
         30000 switch-out
         [intel-pt]
         psb; tsc 1000; cbr 20; psbend; mode.exec 64; pge main; tnt N; tsc 1020; pgd
         psb; tsc 21000; psbend; mode.exec 64; pge work.back; ptw 4 42; tip main.last; tsc 21030; pgd",
    );
    let all = annotated_timeline(&folder, "").join("\n") + "\n";
    for line in [
        "100 1 call work 1010 21030: 4 80 main+0x4",
        "100 0 call main 1000 21030: 6 100",
        "100 ptwrite ptwrite 0x2a 21000: 42",
        "100 sample irq:softirq_entry 1500: work+0x0 vec=3",
        "CPU 0 0 running app 100 1 30000",
        "CPU 0 MHz 1000: 2000",
        "IPC 1010: 0.1",
    ] {
        assert_holds(&all, &[line]);
    }
    let window =
        ["100 2 gap [system call] 5000 6000", "100 1 resumed work 5000 6000", "100 0 resumed main 5000 6000"];
    assert_eq!(timeline(&folder, "--time 0.000005,0.000006"), window);
}

#[test]
fn a_timeline_has_each_call_and_gap_and_leaves_out_short_ones_on_request() {
    // Two instructions lie before each new time. The thread waits inside `slow`, and comes back on another CPU.
    let folder = build(
        "[image /bin/app]
         main:  call quick; call slow
         .last: jcc .last; syscall
         quick: ret
         slow:  syscall
         .back: ret
         [events]
         1500 switch-out cpu=0
         1600 switch-in cpu=1
         [intel-pt cpu=0]
         psb; tsc 1000; psbend; mode.exec 64; pge main; tnt T; tsc 1020; pgd
         [intel-pt cpu=1]
         psb; tsc 2000; psbend; mode.exec 64; pge slow.back; tip main.last; tnt T; tsc 2020; ovf
         tsc 2500; fup main.last; tnt N; tsc 2520; pgd",
    );
    let all = [
        "100 1 call quick 1010 1020",
        "100 3 off_cpu [waiting] 1500 1600",
        "100 2 gap [system call] 1020 2000",
        "100 1 call slow 1020 2010",
        "100 error overflow in the CPU's trace unit 2020",
        "100 1 gap [lost: overflow in the CPU's trace unit] 2020 2500",
        "100 0 call main 1000 2520",
    ];
    assert_eq!(timeline(&folder, ""), all);
    assert_eq!(timeline(&folder, "--min-duration 0.5us"), [all[2], all[3], all[4], all[6]]);
    assert_eq!(timeline(&folder, "--min-duration 1520"), [all[4], all[6]]);
    let none =
        run(&mut command_in(folder.path(), "export --symfs root --format perfetto --min-duration 1521"));
    assert_eq!((none.status, none.stdout.as_str()), (1, ""));
    assert_holds(&none.stderr, &["--min-duration leaves out every call; the longest takes 1,520 ns"]);
}

#[test]
fn no_name_breaks_a_line_a_frame_or_a_terminal() {
    let folder = build(
        "[image /bin/app]
         main_has_a_long_name: call other_7; nop
         other_7: syscall
         [intel-pt]
         psb; tsc 1000; psbend; mode.exec 64; pge main_has_a_long_name; pgd",
    );
    let replace = |file: &str, old: &[u8], new: &[u8]| {
        let mut bytes = fs::read(folder.path().join(file)).unwrap();
        let at = bytes.windows(old.len()).position(|part| part == old).unwrap();
        bytes[at..at + old.len()].copy_from_slice(new);
        fs::write(folder.path().join(file), bytes).unwrap();
    };
    replace("root/bin/app", b"main_has_a_long_name", b"f<[u8; 2]>\n\x1b[2J\"\xff' x");
    replace("root/bin/app", b"other_7", b"other 7");
    replace("perf.data", b"\0app\0", b"\0# ;\0");
    let name = "f<[u8; 2]>\\n\\u{1b}[2J\"\u{fffd}' x";
    let frame = name.replace(';', ":");
    let folded = printed(&mut command_in(folder.path(), "export --symfs root --format folded"));
    assert_eq!(folded, format!("#_:;{frame} 1\n#_:;{frame};other_7 1\n"));
    assert_holds(&timeline(&folder, "").join("\n"), &[name, "other 7"]);
}

#[test]
fn a_failed_export_leaves_the_old_file() {
    let folder = build(
        "[image /bin/app]\nmain: syscall\n[intel-pt]\npsb; tsc 1000; psbend; mode.exec 64; pge main; pgd",
    );
    fs::write(folder.path().join("out"), "old").unwrap();
    let failed = run(&mut command_in(folder.path(), "export --symfs root --format bolt --binary app -o out"));
    assert_eq!(failed.status, 1);
    assert_holds(&failed.stderr, &["no taken branch in /bin/app"]);
    assert_eq!(fs::read(folder.path().join("out")).unwrap(), b"old");
}

/// A recording of `/bin/app`, or of the binary at another path.
fn one_jump(path: &str) -> TempDir {
    build(&format!(
        "[image {path}]\nmain: jmp short .on\n.on: syscall\n[image /lib/other at=0x5000]\nother: ret
         [intel-pt]\npsb; tsc 1000; psbend; mode.exec 64; pge main; pgd"
    ))
}

#[test]
fn a_path_for_the_binary_must_lead_to_the_build_that_ran() {
    let folder = one_jump("/bin/app");
    let export = |path: &str| {
        run(command_in(folder.path(), "export --symfs root --format bolt --binary").arg(format!("./{path}")))
    };
    let (app, copy) = (fs::read(folder.path().join("root/bin/app")).unwrap(), folder.path().join("app"));
    assert_holds(&export("app").stderr, &["error: --binary ./app: no such file"]);
    let mut without_id = app.clone();
    without_id[app.windows(4).position(|name| name == b"GNU\0").unwrap()] = b'X';
    for (bytes, cause) in
        [(b"text".to_vec(), "not an ELF file"), (without_id, "has no build id, but what ran is /bin/app")]
    {
        fs::write(&copy, bytes).unwrap();
        let failed = export("app");
        assert_eq!((failed.status, failed.stdout.as_str()), (1, ""));
        assert_holds(&failed.stderr, &[cause]);
    }
    fs::write(&copy, app).unwrap();
    assert_eq!(export("app").status, 0);
}

#[test]
fn another_build_at_the_recorded_path_gets_a_warning() {
    let place = tempfile::NamedTempFile::new().unwrap();
    let folder = one_jump(place.path().to_str().unwrap());
    fs::copy(folder.path().join("root/lib/other"), &place).unwrap();
    let run = run(command_in(folder.path(), "export --symfs root --format bolt --binary").arg(place.path()));
    assert_eq!((run.status, run.stdout.lines().next()), (0, Some("B 1000 1002 1 0")));
    assert_holds(&run.stderr, &["warning:", "has the build id", "but what ran is"]);
}

#[test]
fn no_binary_is_overwritten() {
    let folder = one_jump("/bin/app");
    fs::copy(folder.path().join("root/bin/app"), folder.path().join("copy")).unwrap();
    printed(&mut command_in(folder.path(), "bundle --symfs root -o fixture"));
    for (arguments, file) in [
        ("export --symfs root --format bolt --binary copy", "copy"),
        ("export --symfs root --format folded", "root/bin/app"),
        ("export -i fixture --format folded", "fixture/fixture.ini"),
        ("inject --symfs root --itrace=b", "root/lib/other"),
    ] {
        let before = fs::read(folder.path().join(file)).unwrap();
        assert_eq!(run(command_in(folder.path(), arguments).args(["-o", file])).status, 1, "{arguments}");
        assert_eq!(fs::read(folder.path().join(file)).unwrap(), before);
    }
    fs::write(folder.path().join("fixture/own"), "older").unwrap();
    printed(&mut command_in(folder.path(), "export -i fixture --format folded -o fixture/own"));
    assert_ne!(fs::read(folder.path().join("fixture/own")).unwrap(), b"older");
}

#[test]
fn an_export_has_the_mode_that_the_umask_leaves() {
    let folder = one_jump("/bin/app");
    let line = r#"umask 027 && exec "$0" export --symfs root --format folded -o out"#;
    printed(Command::new("sh").args(["-c", line, PROGRAM]).current_dir(folder.path()));
    assert_eq!(fs::metadata(folder.path().join("out")).unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn coverage_of_a_fixture_names_the_remedy() {
    let failed = run(&mut command_in(&fixtures(), "export -i recorded/intel-bts-signals --format lcov"));
    assert_holds(&failed.stderr, &["no DWARF lines", "bundle --whole-files"]);
}

/// The assembler gives each instruction the line that it stands on.
#[cfg(target_arch = "x86_64")]
const ASSEMBLY: &str = ".globl start; .type start, @function; .type work, @function; .type never, @function
start:  call work
        jne start
        syscall
.size start, . - start
work:   jne work
        ret
.size work, . - work
never:  jne never
        ret
.size never, . - never
.section .text.dropped, \"ax\"
        ret
";

#[test]
#[cfg(target_arch = "x86_64")]
fn coverage_has_the_lines_functions_and_branches_that_ran_and_those_that_did_not() {
    let folder = build(
        "[intel-pt]
         psb; tsc 1000; psbend; mode.exec 64; pge 0x500000
         tnt TTNTT; tnt NTN; pgd",
    );
    fs::write(folder.path().join("app.s"), ASSEMBLY).unwrap();
    for dwarf in ["-gdwarf-4", "-gdwarf-5"] {
        let options = "-static -nostdlib -Wl,-Ttext=0x500000,-e,start,--gc-sections app.s -o app".split(' ');
        assert!(
            Command::new("c++")
                .arg(dwarf)
                .args(options)
                .current_dir(folder.path())
                .status()
                .unwrap()
                .success()
        );
        let expected = format!(
            "TN: SF:{}/app.s FN:9,never FN:2,start FN:6,work FNDA:0,never FNDA:1,start FNDA:2,work FNF:3 FNH:2 \
             BRDA:3,0,0,1 BRDA:3,0,1,1 BRDA:6,0,0,2 BRDA:6,0,1,2 BRDA:9,0,0,- BRDA:9,0,1,- BRF:6 BRH:4 \
             DA:2,2 DA:3,2 DA:4,1 DA:6,4 DA:7,2 DA:9,0 DA:10,0 LF:7 LH:5 end_of_record ",
            folder.path().canonicalize().unwrap().display()
        );
        let coverage = printed(&mut command_in(folder.path(), "export --format lcov --image app"));
        assert_eq!(coverage.replace('\n', " "), expected, "{dwarf}");
    }
    let mut app = fs::read(folder.path().join("app")).unwrap();
    for (old, new) in [(b"start\0", b"a,bcd\0"), (b"never\0", b"a_bcd\0")] {
        while let Some(at) = app.windows(6).position(|part| part == old) {
            app[at..at + 6].copy_from_slice(new);
        }
    }
    fs::write(folder.path().join("app"), app).unwrap();
    let coverage = printed(&mut command_in(folder.path(), "export --format lcov --image app"));
    assert_holds(&coverage, &["FNDA:1,a\\u{2c}bcd\n", "FNDA:0,a_bcd\n"]);
}

#[test]
fn a_trace_without_branches_has_its_written_values_on_the_timeline() {
    let folder =
        build("[recording]\nbranch no\n[intel-pt]\npsb; tsc 1000; psbend; ptw 4 7; tsc 3000; ptw 4 8");
    let all = annotated_timeline(&folder, "").join("\n");
    assert_holds(&all, &["100 ptwrite ptwrite 0x7 1000: 7", "100 ptwrite ptwrite 0x8 3000: 8"]);
}
