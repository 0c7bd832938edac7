//! Symbol tables.

use std::io::Write;

use lzma_rust2::{XzOptions, XzWriter};
use rperf_flow::{Address, MapId};
use rperf_machine::ImageId;
use rperf_test_elf::*;

use crate::{BASE, Mapped, Random, Root};

fn with_symbols(machine: rperf_test_elf::Machine, symbols: &[Symbol<'_>]) -> Mapped {
    Mapped::of(&Binary::new(machine, 0x40_0000).symbols(".symtab", symbols))
}

#[test]
fn a_symbol_without_a_size_reaches_to_the_next_or_to_the_end_of_its_section() {
    let symbols = [("sized", 0x1000, 8, FUNCTION), ("label", 0x1010, 0, LABEL), ("last", 0x1100, 0, OBJECT)];
    let mapped = with_symbols(X86_64, &symbols);
    let names = [0xfff, 0x1007, 0x1008, 0x10ff, 0x1fff, 0x2000].map(|offset| mapped.name(offset));
    assert_eq!(names, ["[unknown]", "sized+0x7", "[unknown]", "label+0xef", "last+0xeff", "[unknown]"]);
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
fn the_innermost_symbol_wins_in_any_order() {
    let mut random = Random(1);
    for _ in 0..50 {
        // Aligned powers of two nest, and never overlap in part.
        let mut ranges: Vec<_> = (0..20)
            .map(|_| (random.below(64), 4 << random.below(5)))
            .map(|(within, size)| (within - within % size, size))
            .collect();
        ranges.sort_by_key(|&(start, size)| (start ^ 0x15, size));
        ranges.dedup();
        let names: Vec<_> = ranges.iter().map(|(start, size)| format!("f{start}_{size}")).collect();
        let symbols =
            names.iter().zip(&ranges).map(|(name, &(start, size))| (&**name, TEXT + start, size, FUNCTION));
        let mapped = with_symbols(X86_64, &symbols.collect::<Vec<_>>());
        for at in 0..65 {
            let covering = ranges.iter().filter(|&&(start, size)| (start..start + size).contains(&at));
            let name = |(start, size): &(u64, u64)| format!("f{start}_{size}+{:#x}", at - start);
            let innermost = covering.min_by_key(|&(_, size)| size).map_or("[unknown]".into(), name);
            assert_eq!(mapped.name(TEXT + at), innermost);
        }
    }
}

#[test]
fn a_label_does_not_split_a_function_but_an_entry_point_does() {
    let symbols = [("f", TEXT, 0x30, FUNCTION), ("again", 0x1010, 0, LABEL), ("entry", 0x1020, 0, FUNCTION)];
    let names = [0x1010, 0x102f, 0x1030].map(|offset| with_symbols(X86_64, &symbols).name(offset));
    assert_eq!(names, ["f+0x10", "entry+0xf", "[unknown]"]);
}

/// These are as in Linux 6.12.
#[test]
fn a_marker_gives_way_and_is_still_found_by_its_name() {
    let symbols = [
        ("__x86_indirect_thunk_array", TEXT, 0x40, GLOBAL | LABEL),
        ("__x86_indirect_thunk_rax", TEXT, 0, GLOBAL | LABEL),
        ("__softirqentry_text_end", TEXT, 0, GLOBAL | LABEL),
        ("__x86_indirect_thunk_rcx", 0x1020, 0, GLOBAL | LABEL),
    ];
    let mapped = with_symbols(X86_64, &symbols);
    let names = [TEXT, 0x103f, 0x1040].map(|offset| mapped.name(offset));
    assert_eq!(names, ["__x86_indirect_thunk_rax+0x0", "__x86_indirect_thunk_rcx+0x1f", "[unknown]"]);
    let marker = mapped.0.symbols_named(ImageId(0), &["__softirqentry_text_end"]);
    assert_eq!(marker[0].start.0, TEXT);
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
        ("f", "f"),
        ("Si", "Si"),
        ("ZN3fooE", "ZN3fooE"),
        ("camlInit", "camlInit"),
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
    Binary::new(X86_64, 0)
        .build_id(id)
        .symbols(".symtab", &[("private", 0x1010, 8, FUNCTION), ("_init", 0xff0, 0, FUNCTION)])
        .bytes()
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
        assert_eq!(names(b"\xab\xcd\xef\x01"), ["public+0x0", "private+0x0"], "{place}");
        assert_eq!(names(b"else"), ["public+0x0", "[unknown]"], "{place}");
    }
}

#[test]
fn without_a_build_id_the_links_checksum_tells_the_debug_file() {
    let debug = Binary::new(X86_64, 0).symbols(".symtab", &[("private", TEXT, 8, FUNCTION)]).bytes();
    for (checksum, name) in [(crc32fast::hash(&debug), "private+0x0"), (1, "[unknown]")] {
        let (root, link) = (Root::new(), [&b"a.dbg\0\0\0"[..], &checksum.to_le_bytes()].concat());
        root.write("a", &Binary::new(X86_64, 0).data(".gnu_debuglink", &link).bytes());
        root.write("a.dbg", &debug);
        let mapped = root.map("/a", &[]);
        assert_eq!(mapped.name(TEXT), name);
        assert_eq!(mapped.0.file_warnings().concat().contains("a.dbg"), checksum == 1);
    }
}

#[test]
fn mini_debug_info_adds_to_the_dynamic_symbols() {
    let mut packer = XzWriter::new(Vec::new(), XzOptions::with_preset(0)).unwrap();
    packer.write_all(&debug_file(b"\xab\xcd\xef\x01")).unwrap();
    let mapped = Mapped::of(&stripped().data(".gnu_debugdata", &packer.finish().unwrap()));
    let names = [TEXT, 0x1008, 0x1010].map(|offset| mapped.name(offset));
    assert_eq!(
        names,
        ["public+0x0", "[unknown]", "private+0x0"],
        "`_init` ends at a symbol of the other table"
    );
}

#[test]
fn brstackoff_is_an_offset_only_without_a_symbol_table() {
    let offset = |binary| Mapped::of(&binary).0.branch_stack_offset(MapId(0), Address(BASE + 5));
    assert_eq!([stripped(), Binary::new(X86_64, 0)].map(offset), [BASE + 5, 5]);
}
