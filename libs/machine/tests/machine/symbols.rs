//! Symbol tables. The expected names are those that perf 7.3 prints for these files.

use std::io::Write;

use lzma_rust2::{XzOptions, XzWriter};
use rperf_flow::{Address, MapId};

use crate::elf_writer::*;
use crate::{BASE, Mapped, Root};

fn with_symbols(machine: u16, symbols: &[Symbol<'_>]) -> Mapped {
    Mapped::of(&Binary::new(machine, 0x40_0000).symbols(".symtab", symbols))
}

#[test]
fn a_symbol_without_a_size_reaches_to_the_next() {
    let symbols = [("sized", 0x1000, 8, FUNCTION), ("label", 0x1010, 0, LABEL), ("last", 0x1100, 0, OBJECT)];
    let mapped = with_symbols(X86_64, &symbols);
    let names = [0xfff, 0x1007, 0x1008, 0x10ff, 0x2fff, 0x3000].map(|offset| mapped.name(offset));
    assert_eq!(names, ["[unknown]", "sized+0x7", "[unknown]", "label+0xef", "last+0x1eff", "[unknown]"]);
    assert_eq!(mapped.0.symbol(MapId(0), Address(BASE + 0x1011)).unwrap().end, Address(BASE + 0x1100));
}

#[test]
fn the_better_alias_is_kept() {
    for [(first, first_info), (second, second_info), (expected, _)] in [
        [("label", GLOBAL | LABEL), ("_fn", WEAK | FUNCTION), ("_fn", 0)],
        [("weak", WEAK | FUNCTION), ("__local", LOCAL | FUNCTION), ("__local", 0)],
        [("__global", GLOBAL | FUNCTION), ("local", LOCAL | FUNCTION), ("__global", 0)],
        [("__libc_read", FUNCTION), ("_read", FUNCTION), ("_read", 0)],
        [("open", FUNCTION), ("open64", FUNCTION), ("open64", 0)],
        [("one", FUNCTION), ("two", FUNCTION), ("one", 0)],
        [("_short", FUNCTION), ("_Z4longv", FUNCTION), ("long()", 0)],
    ] {
        let mapped = with_symbols(X86_64, &[(first, TEXT, 8, first_info), (second, TEXT, 8, second_info)]);
        assert_eq!(mapped.name(TEXT), format!("{expected}+0x0"));
    }
}

#[test]
fn nested_symbols_are_found_as_in_perf() {
    let symbols =
        [("outer", 0x1000, 0x100, FUNCTION), ("inner", 0x1010, 8, FUNCTION), ("next", 0x1100, 8, FUNCTION)];
    let names = |symbols| [0x100f, 0x1010, 0x1020].map(|offset| with_symbols(X86_64, symbols).name(offset));
    assert_eq!(names(&symbols[..2]), ["outer+0xf", "outer+0x10", "outer+0x20"]);
    assert_eq!(names(&symbols), ["outer+0xf", "inner+0x0", "[unknown]"]);
}

#[test]
fn arm_marks_are_not_symbols() {
    let symbols = [("thumb", 0x1001, 0, FUNCTION), ("$t", 0x1000, 0, LABEL), ("$d.1", 0x1008, 0, LABEL)];
    assert_eq!(with_symbols(ARM, &symbols).name(0x1008), "thumb+0x8");
    assert_eq!(with_symbols(X86_64, &symbols).name(0x1008), "$d.1+0x0");
}

#[test]
fn names_are_demangled() {
    for (name, expected) in [
        ("_ZNK3foo3barEPKc", "foo::bar(char const*) const"),
        ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
        ("_RNvNtCs1234_7mycrate3foo3bar", "mycrate::foo::bar"),
        ("camlStdlib__$40_12", "Stdlib.@_12"),
        ("_Znot_mangled", "_Znot_mangled"),
    ] {
        assert_eq!(with_symbols(X86_64, &[(name, TEXT, 8, FUNCTION)]).name(TEXT), format!("{expected}+0x0"));
    }
}

#[test]
fn unlike_in_perf_control_characters_are_escaped() {
    assert_eq!(with_symbols(X86_64, &[("camlA$0a\t", TEXT, 8, FUNCTION)]).name(TEXT), r"A\n\t+0x0");
}

fn stripped() -> Binary {
    Binary::new(X86_64, 0).build_id(b"\xab\xcd\xef\x01").symbols(".dynsym", &[("public", TEXT, 8, FUNCTION)])
}

fn debug_file(id: &[u8]) -> Vec<u8> {
    Binary::new(X86_64, 0).build_id(id).symbols(".symtab", &[("private", 0x1010, 8, FUNCTION)]).bytes()
}

#[test]
fn debug_files_of_the_same_build_are_used() {
    for place in [
        "usr/lib/a.dbg",
        "usr/lib/.debug/a.dbg",
        // perf misses this one under `--symfs`.
        "usr/lib/debug/usr/lib/a.dbg",
        ".debug/.build-id/ab/cdef01/debug",
        "usr/lib/debug/usr/lib/a.so.debug",
        "usr/lib/debug/usr/lib/a.so",
        "usr/lib/debug/.build-id/ab/cdef01.debug",
        "usr/lib/.debug/a.so",
        "usr/lib/debug/lib/a.so",
    ] {
        let root = Root::new();
        root.write("usr/lib/a.so", &stripped().data(".gnu_debuglink", b"a.dbg\0\0\0\0\0\0\0").bytes());
        let names = |id| {
            root.write(place, &debug_file(id));
            [TEXT, 0x1010].map(|offset| root.map("/usr/lib/a.so", &[]).name(offset))
        };
        assert_eq!(names(b"\xab\xcd\xef\x01"), ["[unknown]", "private+0x0"], "{place}");
        assert_eq!(names(b"else"), ["public+0x0", "[unknown]"], "{place}");
    }
}

#[test]
fn mini_debug_info_adds_to_the_dynamic_symbols() {
    let mut packer = XzWriter::new(Vec::new(), XzOptions::with_preset(0)).unwrap();
    packer.write_all(&debug_file(b"\xab\xcd\xef\x01")).unwrap();
    let mapped = Mapped::of(&stripped().data(".gnu_debugdata", &packer.finish().unwrap()));
    assert_eq!([TEXT, 0x1010].map(|offset| mapped.name(offset)), ["public+0x0", "private+0x0"]);
}

#[test]
fn brstackoff_is_an_offset_only_without_a_symbol_table() {
    let offset = |binary| Mapped::of(&binary).0.branch_stack_offset(MapId(0), Address(BASE + 5));
    assert_eq!([stripped(), Binary::new(X86_64, 0)].map(offset), [BASE + 5, 5]);
}
