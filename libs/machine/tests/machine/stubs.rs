//! Procedure linkage tables.

use rperf_test_elf::*;

use crate::{Mapped, Random, Root};

const PLT: u64 = 0x800;
const JUMP_SLOT: u64 = 7;
const IRELATIVE: u64 = 37;
const IMPORTS: [Symbol<'_>; 2] = [("puts", 0, 0, GLOBAL | FUNCTION), ("_Znwm", 0, 0, GLOBAL | FUNCTION)];

fn bytes(hex: &str) -> Vec<u8> {
    let digits: Vec<_> = hex.chars().filter_map(|digit| digit.to_digit(16)).collect();
    digits.chunks(2).map(|pair| (pair[0] << 4 | pair[1]) as u8).collect()
}

/// A library with one stub at `address`. `got` is the address of `.got`.
fn library(machine: rperf_test_elf::Machine, address: u64, stub: &str, slot: u64, got: u64) -> Binary {
    let name = if matches!(machine, I386 | ARM) { ".rel.plt" } else { ".rela.plt" };
    Binary::new(machine, address - PLT)
        .code(".plt", PLT, &bytes(stub))
        .code(".got", got.wrapping_sub(address - PLT), &[])
        .symbols(".dynsym", &IMPORTS)
        .relocations(name, &[[slot + 8, 2, JUMP_SLOT, 0], [slot, 1, JUMP_SLOT, 0]])
}

/// Each is from a library that this linker made, with the slot that readelf lists.
#[test]
fn a_stub_is_named_by_its_slot() {
    for (linker, machine, address, stub, slot, got) in [
        ("ld, IBT", X86_64, 0x1020, "f30f1efa ff25d62f 0000660f 1f440000", 0x4000, 0x3fe8),
        ("mold", X86_64, 0x1350, "f30f1efa 41bb0000 0000ff25 30210000", 0x3490, 0x2470),
        ("lld, retpoline", X86_64, 0x12e0, "4c8b1df1 100000e9 d4ffffff cccccccc", 0x23d8, 0x23c0),
        ("ld", I386, 0x1010, "ffa30c00 00006800 000000e9 e0ffffff", 0x4000, 0x3ff4),
        ("mold", I386, 0x1250, "f30f1efb b9000000 00ffa314 100000cc", 0x332c, 0x2318),
        ("mold", AARCH64, 0x1_0360, "10010090 115e42f9 10e21291 20021fd6", 0x3_04b8, 0x2_0498),
        (
            "lld, PAC",
            AARCH64,
            0x1_03d0,
            "10010090 116a42f9 10421391 9f2103d5 20021fd6 1f2003d5",
            0x3_04d0,
            0x3_04b8,
        ),
        ("lld", ARM, 0x1_0220, "00c68fe2 20ca8ce2 6cf0bce5 d4d4d4d4", 0x3_0294, 0x3_0288),
        ("mold", ARM, 0x1230, "04c09fe5 0fc08ce0 00f09ce5 c4200000", 0x3300, 0x22f0),
        ("lld", S390X, 0x12f0, "c0100000 1074e310 10000004 07f10d10 e310100c 0014c0f4", 0x33d8, 0x23c0),
        ("lld", PPC64LE, 0x1_0330, "180041f8 0100823d 18808ce9 a603897d 2004804e", 0x3_0470, 0x2_0458),
    ] {
        let (mapped, size) =
            (Mapped::of(&library(machine, address, stub, slot, got)), bytes(stub).len() as u64);
        let expected = ["puts@plt+0x0".into(), format!("puts@plt+{:#x}", size - 1), "[unknown]".into()];
        assert_eq!([0, size - 1, size].map(|at| mapped.name(PLT + at)), expected, "{linker} for {machine:?}");
    }
}

/// `jmp *slot(%rip)`, padded to 8 bytes, for each slot.
fn jumps(start: u64, slots: &[u64]) -> Vec<u8> {
    let jump = |(slot, at): (&u64, u64)| {
        [&b"\xff\x25"[..], &((slot - at - 6) as u32).to_le_bytes(), b"\x66\x90"].concat()
    };
    slots.iter().zip((start..).step_by(8)).flat_map(jump).collect()
}

/// Its `.plt` has a header, and its stubs are not in the order of their relocations.
fn shuffled_library() -> Binary {
    Binary::new(X86_64, 0x40_0000)
        .code(".plt", PLT, &jumps(0x40_0800, &[0x40_2ff8, 0x40_3008, 0x40_3000]))
        .code(".plt.got", 0xa00, &jumps(0x40_0a00, &[0x40_3100]))
        .symbols(".dynsym", &IMPORTS)
        .relocations(".rela.plt", &[[0x40_3000, 1, JUMP_SLOT, 0], [0x40_3008, 2, JUMP_SLOT, 0]])
        .relocations(".rela.dyn", &[[0x40_3100, 1, 6, 0]])
}

#[test]
fn the_order_and_the_table_of_a_stub_do_not_matter() {
    let mapped = Mapped::of(&shuffled_library());
    let names = [PLT + 7, PLT + 8, PLT + 23, 0xa00].map(|offset| mapped.name(offset));
    assert_eq!(names, [".plt+0x7", "operator new(unsigned long)@plt+0x0", "puts@plt+0x7", "puts@plt+0x0"]);
}

#[test]
fn a_static_programs_stubs_are_named_after_their_indirect_functions() {
    let symbols = [
        ("strlen", TEXT, 8, WEAK | IFUNC),
        ("strlen_ifunc", TEXT, 8, FUNCTION),
        ("plain", 0x1010, 8, FUNCTION),
    ];
    let binary = Binary::new(X86_64, 0x40_0000)
        .code(".iplt", PLT, &jumps(0x40_0800, &[0x40_3000, 0x40_3008]))
        .symbols(".symtab", &symbols)
        .relocations(
            ".rela.iplt",
            &[[0x40_3008, 0, IRELATIVE, 0x40_1010], [0x40_3000, 0, IRELATIVE, 0x40_1000]],
        );
    let mapped = Mapped::of(&binary);
    assert_eq!([PLT, PLT + 8].map(|offset| mapped.name(offset)), ["strlen@plt+0x0", "offset_0x808@plt+0x0"]);
}

#[test]
fn damaged_files_cause_no_panic() {
    let (root, mut random, mut named) = (Root::new(), Random(1), 0);
    let files =
        [shuffled_library(), library(ARM, 0x1230, "04c09fe5 0fc08ce0 00f09ce5 c4200000", 0x3300, 0x22f0)]
            .map(|binary| binary.build_id(b"abcd").bytes());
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
    assert!(named > 2000, "most of the damage leaves some symbols");
}
