//! What is particular to the symbols of ppc64le, s390x and Arm.

use rperf_flow::{Address, ElfAddress, FileOffset, MapId};
use rperf_machine::{CpuMode, Machine, MachineBuilder, Mapping, Moment, When};
use rperf_test_elf::{ARM, Binary, FUNCTION, GLOBAL, LOCAL, PPC64LE, S390X, TEXT, X86_64};

use crate::{BASE, Mapped, Root, mapping, seen};

/// A machine whose kernel is `vmlinux`, and had `_text` at `text`.
fn booted(vmlinux: &Binary, text: u64) -> Machine {
    let root = Root::new();
    root.write("vmlinux", &vmlinux.bytes());
    let mut builder = MachineBuilder::new(root.search());
    let text = Mapping { offset: FileOffset(text), ..mapping("[kernel.kallsyms]_text", text, 0x10_0000) };
    builder.map(Moment::START, -1, 0, CpuMode::Kernel, &text);
    builder.finish()
}

fn kernel_map(machine: &Machine, address: u64) -> MapId {
    machine.find_map(None, CpuMode::Kernel, Address(address), When::Exactly(Moment(1))).unwrap()
}

/// The distances are those of the table in the ELFv2 ABI's "Symbol Values".
#[test]
fn a_ppc64le_function_starts_at_its_global_entry_point() {
    let symbols = [("run", TEXT, 0x6c, GLOBAL | FUNCTION)];
    let with =
        |machine, other| Mapped::of(&Binary::new(machine, 0).symbols(".symtab", &symbols).other(1, other));
    let start = Address(BASE + TEXT);
    let distances = [None, None, Some(4), Some(8), Some(16), Some(32), Some(64), None];
    for (code, distance) in (0..).zip(distances) {
        // The low bits are the visibility, here "protected".
        let mapped = with(PPC64LE, code << 5 | 3);
        assert_eq!(
            [0, 8, 0x6b, 0x6c].map(|at| mapped.name(TEXT + at)),
            ["run+0x0", "run+0x8", "run+0x6b", "[unknown]"]
        );
        assert_eq!(mapped.0.local_entry(MapId(0), start.plus(0x20)), distance.map(|bytes| start.plus(bytes)));
    }
    assert_eq!(with(X86_64, 3 << 5).0.local_entry(MapId(0), start), None);
}

#[test]
fn a_local_entry_point_moves_with_the_kernel() {
    const LINKED: u64 = 0xc000_0000_0000_0000;
    let symbols = [("_text", TEXT, 0, GLOBAL), ("schedule", TEXT + 0x40, 0x30, GLOBAL | FUNCTION)];
    let vmlinux = Binary::new(PPC64LE, LINKED - TEXT).symbols(".symtab", &symbols).other(2, 3 << 5);
    let machine = booted(&vmlinux, LINKED + 0x200_0000);
    let start = Address(LINKED + 0x200_0040);
    let map = kernel_map(&machine, start.0);
    let symbol = machine.symbol(map, start).unwrap();
    assert_eq!((symbol.name, symbol.start, symbol.end), ("schedule", start, start.plus(0x30)));
    assert_eq!(machine.local_entry(map, start), Some(start.plus(8)));
}

#[test]
fn an_s390x_kernel_has_three_numbers_for_one_place() {
    let mut text = vec![0; 0xf_1000];
    // br %r14
    text[0xf_00d0..][..2].copy_from_slice(&[0x07, 0xfe]);
    let symbols = [("_text", TEXT, 0, GLOBAL), ("do_work", 0xf_10d0, 2, GLOBAL | FUNCTION)];
    let vmlinux = Binary::new(S390X, 0x10_0000 - TEXT).text(&text).symbols(".symtab", &symbols);
    for slide in [0, 0x4000_0000] {
        let (machine, address) = (booted(&vmlinux, 0x10_0000 + slide), Address(0x1f_00d0 + slide));
        let map = kernel_map(&machine, address.0);
        assert_eq!(machine.symbol(map, address).unwrap().start, address);
        assert_eq!(machine.elf_address(map, address), ElfAddress(0x1f_00d0));
        assert_eq!(machine.map(map).file_offset(address), FileOffset(0xf_10d0));
        let (name, code) = seen(&machine, CpuMode::Kernel, address.0, 1);
        assert_eq!((&*name, &code[..2]), ("do_work+0x0 [kernel.kallsyms]", &[0x07, 0xfe][..]));
        assert_eq!(seen(&machine, CpuMode::Kernel, 0xf_10d0, 1).0, "unmapped");
    }
}

#[test]
fn a_thumb_kernel_has_its_functions_at_even_addresses() {
    let symbols =
        [("_text", TEXT, 0, GLOBAL), ("f", TEXT + 0x11, 6, FUNCTION), ("$t", TEXT + 0x12, 0, LOCAL)];
    let machine = booted(&Binary::new(ARM, 0xc000_7000).symbols(".symtab", &symbols), 0xc000_8000);
    let names = [0x10, 0x14].map(|offset| seen(&machine, CpuMode::Kernel, 0xc000_8000 + offset, 1).0);
    assert_eq!(names, ["f+0x0 [kernel.kallsyms]", "f+0x4 [kernel.kallsyms]"]);
}
