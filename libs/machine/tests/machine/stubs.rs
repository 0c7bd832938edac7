//! Procedure linkage tables. The expected names are those that perf 7.3 prints for these files.

use crate::elf_writer::*;
use crate::{Mapped, Random, Root};

const PLT: u64 = 0x800;
const JUMP_SLOT: u64 = 7;
const IRELATIVE: u64 = 37;

/// A library that calls two functions through a table of `size` bytes.
fn library(machine: u16, size: usize) -> Binary {
    let symbols =
        [("puts", 0, 0, GLOBAL | FUNCTION), ("_Znwm", 0, 0, GLOBAL | FUNCTION), ("own", TEXT, 8, FUNCTION)];
    let name = if matches!(machine, I386 | ARM) { ".rel.plt" } else { ".rela.plt" };
    Binary::new(machine, 0)
        .code(".plt", PLT, 0, &vec![0; size])
        .symbols(".dynsym", &symbols)
        .relocations(name, &[[0x3000, 1, JUMP_SLOT, 0], [0x3008, 2, JUMP_SLOT, 0]])
}

/// A library with `.plt.sec` at 0x900, and at 0xa00 a `.plt.got` of `endbr64; bnd jmp *0x3100` and a blank.
fn tracked_library() -> Binary {
    let stubs =
        [&b"\xf3\x0f\x1e\xfa\xf2\xff\x25"[..], &(0x3100_u32 - 0xa0b).to_le_bytes(), &[0; 21]].concat();
    library(X86_64, 48)
        .code(".plt.sec", 0x900, 16, &[0; 32])
        .code(".plt.got", 0xa00, 16, &stubs)
        .relocations(".rela.dyn", &[[0x3100, 3, 6, 0]])
}

#[test]
fn stubs_follow_the_header() {
    for (machine, header, stub) in [(X86_64, 16, 16), (I386, 16, 16), (AARCH64, 32, 16), (ARM, 20, 12)] {
        let mapped = Mapped::of(&library(machine, (header + 2 * stub) as usize));
        let names = [0, header, header + stub + 4, header + 2 * stub].map(|at| mapped.name(PLT + at));
        assert_eq!(names, [".plt+0x0", "puts@plt+0x0", "operator new(unsigned long)@plt+0x4", "[unknown]"]);
    }
}

#[test]
fn x86_has_two_more_tables() {
    let mapped = Mapped::of(&tracked_library());
    let names = [PLT + 32, 0x900, 0xa00, 0xa10].map(|offset| mapped.name(offset));
    assert_eq!(names, [".plt+0x20", "puts@plt+0x0", "own@plt+0x0", "offset_0xa10@plt+0x0"]);
}

#[test]
fn a_static_programs_stubs_are_named_after_their_resolvers() {
    let symbols = [
        ("strlen", TEXT, 8, WEAK | IFUNC),
        ("strlen_ifunc", TEXT, 8, FUNCTION),
        ("plain", 0x1010, 8, FUNCTION),
    ];
    let binary = Binary::new(X86_64, 0x40_0000)
        .code(".plt", PLT, 8, &[0; 16])
        .symbols(".symtab", &symbols)
        .relocations(
            ".rela.plt",
            &[[0x40_3008, 0, IRELATIVE, 0x40_1010], [0x40_3000, 0, IRELATIVE, 0x40_1000]],
        );
    let mapped = Mapped::of(&binary);
    assert_eq!(
        [PLT, PLT + 8].map(|offset| mapped.name(offset)),
        ["strlen_ifunc@plt+0x0", "offset_0x808@plt+0x0"]
    );
}

#[test]
fn damaged_files_cause_no_panic() {
    let (root, mut random, mut named) = (Root::new(), Random(1), 0);
    let files = [tracked_library(), library(ARM, 44)].map(|binary| binary.build_id(b"abcd").bytes());
    for round in 0..4000 {
        let mut file = files[round % 2].clone();
        for _ in 0..=random.below(4) {
            // The headers are at the start, and the tables after the code.
            let tables = file.len() as u64 - 0x2000;
            let at = if random.below(6) == 0 { random.below(120) } else { 0x2000 + random.below(tables) };
            let byte = [0, 0xff, random.below(256) as u8][random.below(3) as usize];
            file[at as usize..].iter_mut().take(1 << random.below(4)).for_each(|old| *old = byte);
        }
        if round % 16 == 0 {
            file.truncate(random.below(file.len() as u64) as usize);
        }
        root.write("a", &file);
        let mapped = root.map("/a", &[]);
        assert_eq!(mapped.image().bytes(), Ok(&file[..]));
        named +=
            [0, PLT, 0x900, 0xa00, TEXT].iter().filter(|&&offset| mapped.name(offset) != "[unknown]").count();
    }
    assert!(named > 4000, "most of the damage leaves some symbols");
}
