//! Modules, as the kernel's loader lays them out and links them.

use std::io::Write;

use rperf_machine::{CpuMode, Machine, Moment};
use rperf_test_elf::{AARCH64, Binary, FUNCTION, GLOBAL};

use crate::{KERNEL, Root, kernel, mapping, seen};

const START: u64 = KERNEL - 0x10_0000;
const BL: u32 = 0x9400_0000;
const B_EQ: u32 = 0x5400_0000;
const TBZ: u32 = 0x3600_0000;

/// Four branches at its start, and a function `own` at 0x20.
fn module() -> Vec<u8> {
    const CALL26: u64 = 283;
    const CONDBR19: u64 = 280;
    const TSTBR14: u64 = 279;
    let mut code = [BL, B_EQ, TBZ, BL].map(u32::to_le_bytes).concat();
    code.resize(0x40, 0);
    let symbols = [("own", 0x20, 8, GLOBAL | FUNCTION), ("printk", 0, 0, GLOBAL), ("absent", 0, 0, GLOBAL)];
    let relocations =
        [[0, 2, CALL26, 0], [4, 1, CONDBR19, 4], [8, 1, TSTBR14, -0x20i64 as u64], [12, 3, CALL26, 0]];
    Binary::new(AARCH64, 0)
        .text(&code)
        .symbols(".symtab", &symbols)
        .relocations(".rela.text", &relocations)
        .bytes()
}

fn load(root: &Root, name: &str, file: &[u8], own_symbols: &str) -> Machine {
    let list = format!("{KERNEL:x} T _text\n{:x} T printk\n{own_symbols}", KERNEL + 0x40);
    root.write(".debug/.build-id/07/kallsyms", list.as_bytes());
    root.write(name, file);
    let mut builder = kernel(root.search());
    builder.map(Moment::START, -1, 0, CpuMode::Kernel, &mapping(&format!("/{name}"), START, 0x4000));
    builder.finish()
}

/// The encodings are those of the Arm Architecture Reference Manual: a signed count of instructions.
#[test]
fn branches_are_relocated_whatever_the_compression() {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    let mut xz = lzma_rust2::XzWriter::new(Vec::new(), lzma_rust2::XzOptions::with_preset(0)).unwrap();
    gzip.write_all(&module()).and_then(|()| xz.write_all(&module())).unwrap();
    let zstd = zstd::encode_all(&module()[..], 1).unwrap();
    for (name, file) in [
        ("m.ko", module()),
        ("m.ko.gz", gzip.finish().unwrap()),
        ("m.ko.xz", xz.finish().unwrap()),
        ("m.ko.zst", zstd),
    ] {
        let root = Root::new();
        let machine = load(&root, name, &file, "");
        // The last has no known target, and goes to the end of the code.
        let expected = [BL | (0x10_0040 / 4), B_EQ | 8 << 5, TBZ | 0x3ffe << 5, BL | ((0x40 - 12) / 4)];
        assert_eq!(
            seen(&machine, CpuMode::Kernel, START, 1).1[..16],
            expected.map(u32::to_le_bytes).concat(),
            "{name}"
        );
        assert_eq!(seen(&machine, CpuMode::Kernel, START + 0x24, 1).0, "own+0x4 [m]");
    }
}

#[test]
fn a_listed_function_places_its_section() {
    let root = Root::new();
    let machine = load(&root, "m.ko", &module(), &format!("{:x} t own\t[m]\n", START + 0x120));
    assert_eq!(
        seen(&machine, CpuMode::Kernel, START + 0x100, 1).1[..4],
        (BL | ((0x10_0040 - 0x100) / 4)).to_le_bytes()
    );
    assert_eq!(seen(&machine, CpuMode::Kernel, START + 0x120, 1).0, "own+0x0 [m]");
}

#[test]
fn damage_leaves_the_code_within_the_mapping() {
    let (root, whole) = (Root::new(), module());
    for at in (0x2000..whole.len()).step_by(3) {
        let mut file = whole.clone();
        file[at] ^= 0xff;
        assert!(seen(&load(&root, "m.ko", &file, ""), CpuMode::Kernel, START, 1).1.len() <= 0x4000);
    }
}
