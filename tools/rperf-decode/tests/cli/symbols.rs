//! `symbols`, and samples from a big-endian machine.

use std::fs;
use std::io::{self, Write};

use rperf_perf_data::{Attr, Misc, Sample};
use rperf_test_elf::{ARM, Binary, FUNCTION, GLOBAL, LOCAL, PPC64LE, S390X, TEXT, WEAK};
use tempfile::TempDir;

use crate::sampled::{Sampled, lines};
use crate::{Run, assert_holds, command_in, demo, run};

/// The sizes and entry points are those that GCC and readelf give for such functions.
fn ppc64le_kernel() -> Binary {
    let symbols = [
        ("_text", TEXT, 0, GLOBAL),
        ("helper", TEXT + 0x20, 0x30, LOCAL | FUNCTION),
        ("helper", TEXT + 0x80, 0x1c, LOCAL | FUNCTION),
        ("_Z4userv", TEXT + 0x50, 0x2c, WEAK | FUNCTION),
        ("undefined", 0, 0, GLOBAL),
    ];
    Binary::new(PPC64LE, 0xc000_0000_0000_0000 - TEXT).symbols(".symtab", &symbols).other(2, 3 << 5)
}

fn symbols(elf: &Binary, kallsyms: &str, arguments: &str) -> Run {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("elf"), elf.bytes()).unwrap();
    fs::write(folder.path().join("list"), kallsyms).unwrap();
    run(&mut command_in(folder.path(), &format!("symbols {arguments}")))
}

#[test]
fn an_elf_file_is_listed_with_its_local_entry_points() {
    let expected = "\
        c000000000000000        0 T _text\n\
        c000000000000020       30 t helper\tlocal entry c000000000000028\n\
        c000000000000050       2c W user()\n\
        c000000000000080       1c t helper\n";
    assert_eq!(symbols(&ppc64le_kernel(), "", "elf").stdout, expected);
    assert_holds(&symbols(&ppc64le_kernel(), "", "elf --no-demangle").stdout, &["W _Z4userv\n"]);

    let thumb = [("f", TEXT + 1, 6, GLOBAL | FUNCTION), ("$t", TEXT, 0, LOCAL), ("$d", TEXT + 4, 0, LOCAL)];
    let thumb = Binary::new(ARM, 0).symbols(".dynsym", &thumb);
    assert_eq!(symbols(&thumb, "", "elf").stdout, "0000000000001000        6 T f\n");
}

#[test]
fn kallsyms_is_listed_in_order_of_address() {
    let run = symbols(&ppc64le_kernel(), "\u{feff}C0 t b\x1b\t[mod]\r\n\r\n80 T a\r\n", "list");
    assert_holds(&run.stdout, &["0000000000000080 0 T a\n00000000000000c0 0 t b", "\t[mod]\n"]);
    assert!(!run.stdout.contains('\x1b'));
}

#[test]
fn symbols_at_other_addresses_are_reported() {
    let list = "c000000002000000 T _text\nc000000002000020 t helper\nc000000002000080 t helper\n\
                c000000002000050 W _Z4userv\nc000000002000100 T new\nc008000000000000 t helper [mod]\n";
    let same = symbols(&ppc64le_kernel(), list, "elf --check-kallsyms list");
    assert_eq!(same.status, 0);
    assert_holds(&same.stdout, &["4 agree, 0 disagree, 1 only in kallsyms\n", "moved by 0x2000000"]);

    let other = symbols(&ppc64le_kernel(), &list.replace("20 t", "28 t"), "elf --check-kallsyms list");
    assert_eq!(other.status, 1);
    assert_holds(
        &other.stdout,
        &["helper: c000000002000020 in vmlinux, c000000002000028 in kallsyms\n3 agree, 1 "],
    );
}

#[test]
fn a_useless_file_is_named_with_the_cause() {
    for (list, arguments, message) in [
        ("", "absent", "absent: no such file"),
        ("", "list", "list: lists no symbols"),
        ("hello\n", "list", "list: is neither an ELF file nor"),
        ("\0\n10 T f\n", "list", "list: is neither an ELF file nor"),
        ("!<arch>\n", "list", "list: is an archive"),
        ("PERFILE2", "list", "list: is a recording"),
        ("\x7fELF", "list", "list: is an ELF file without its header"),
        ("0000 T _text\n", "list", "list: all its addresses are zero"),
        ("10 T f\n", "list --check-kallsyms list", "list: not an ELF file"),
        ("10 T f\n", "elf --check-kallsyms elf", "elf: is an ELF file"),
        ("10 T f\n", "elf --check-kallsyms list", "list: has no symbol in common"),
    ] {
        let run = symbols(&ppc64le_kernel(), list, arguments);
        assert!(run.status == 1 && run.stderr.contains(message), "{run:?}");
    }
}

#[test]
fn malformed_lines_are_counted() {
    let run = symbols(&ppc64le_kernel(), "10 T f\n\ng0 T g\n30 h\n", "list");
    assert_eq!((run.status, run.stdout.lines().count()), (0, 1));
    assert_holds(&run.stderr, &["list: skipped 2 lines", "the first is line 3\n"]);
}

#[test]
fn a_pipe_is_read_and_a_cut_file_is_called_so() {
    let whole = ppc64le_kernel().bytes();
    let piped = |bytes: &[u8], name| {
        let (reader, mut writer) = io::pipe().unwrap();
        writer.write_all(bytes).unwrap();
        drop(writer);
        run(demo("symbols").arg(name).stdin(reader))
    };
    assert_holds(&piped(&whole, "-").stdout, &["T _text\n"]);
    assert_holds(&piped(b"10 T f\n", "/dev/stdin").stdout, &["T f\n"]);
    assert_holds(&piped(&whole[..whole.len() - 1], "-").stderr, &["without its section headers"]);
}

#[test]
fn a_distance_that_kaslr_cannot_make_is_an_error() {
    let run = symbols(&ppc64le_kernel(), "c000000000000008 T _text\n", "elf --check-kallsyms list");
    assert!(run.status == 1 && run.stdout.contains("by whole pages"), "{run:?}");
}

/// Its kernel and its programs have address spaces of their own, so one address can be in both.
#[test]
fn an_s390x_recording_shows_run_time_addresses() {
    let with = |name, base| {
        let symbols = [("_text", TEXT, 0, GLOBAL), (name, 0x1f_00d0 - base, 2, GLOBAL | FUNCTION)];
        Binary::new(S390X, base).text(&vec![0; 0xf_1000]).symbols(".symtab", &symbols)
    };
    let sample = Sample { ip: 0x1f_00d0, period: 1, ..Sample::default() };
    let folder = Sampled::new("s390x", Attr::default())
        .file("vmlinux", &with("in_kernel", 0xf_f000))
        .file("app", &with("in_program", 0x10_0000))
        .map("[kernel.kallsyms]_text", 0x10_0000)
        .map("/app", 0x10_0000)
        .sample(Misc::KERNEL, sample)
        .sample(Misc::USER, sample)
        .finish();
    let expected = ["app 1f00d0 in_kernel+0x0 ([kernel.kallsyms])", "app 1f00d0 in_program+0x0 (/app)"];
    assert_eq!(lines(&folder, "script -F comm,ip,sym,symoff,dso"), expected);
}
