//! The kernel's text and its symbols.

use rperf_flow::{Address, ElfAddress, FileOffset};
use rperf_machine::{CpuMode, ImageSearch, KernelSearch, Machine, Mapping, Moment, When};
use rperf_test_elf::{Binary, FUNCTION, GLOBAL, TEXT, X86_64};

use crate::{KERNEL, Root, kernel, mapping, seen};

const LINKED: u64 = 0xffff_ffff_8100_0000;

fn vmlinux(id: u8) -> Vec<u8> {
    let symbols = [("_text", TEXT, 0, GLOBAL), ("f", TEXT + 2, 1, GLOBAL | FUNCTION)];
    Binary::new(X86_64, LINKED).text(&[1, 2, 3, 4]).build_id(&[id]).symbols(".symtab", &symbols).bytes()
}

fn name(machine: &Machine, address: u64) -> String {
    seen(machine, CpuMode::Kernel, address, 1).0.replace("[kernel.kallsyms]", "K")
}

fn with_list(root: &Root, name: &str, list: &str) -> ImageSearch {
    let kallsyms = Some(root.write(name, list.as_bytes()));
    ImageSearch { kernel: KernelSearch { kallsyms, vmlinux: None }, ..root.search() }
}

#[test]
fn a_list_from_another_boot_is_moved_in_any_spelling() {
    let plain = "ffffffff81000000 T _text\nffffffff81000010 t f\nffffffff81000018 t $x\nffffffff81000020 r constant\n";
    let other = format!("\u{feff}{}\r\n", plain.replace('\n', " \r\n\r\n").replace("ffffffff", "FFFFFFFF"));
    for list in [plain, &other, &plain.replace('\n', "\r")] {
        let root = Root::new();
        let machine = kernel(with_list(&root, "list", list)).finish();
        // Marks and constants are passed over, and the last symbol ends with the next page.
        let names = [0xf, 0x21, 0x1fff, 0x2000].map(|offset| name(&machine, KERNEL + offset));
        assert_eq!(names, ["_text+0xf K", "f+0x11 K", "f+0x1fef K", "K"]);
        assert!(machine.warnings().is_empty());
    }
}

#[test]
fn a_function_of_a_list_comes_before_a_marker() {
    let names = ["__x86_indirect_thunk_array", "__x86_indirect_thunk_rax", "__softirqentry_text_end"];
    let list =
        format!("{KERNEL:x} T _text\n") + &names.map(|name| format!("{:x} T {name}\n", KERNEL + 16)).concat();
    let root = Root::new();
    let machine = kernel(with_list(&root, "list", &list)).finish();
    assert_eq!(name(&machine, KERNEL + 17), "__x86_indirect_thunk_rax+0x1 K");
    assert_eq!(machine.kernel_names().name_at(Address(KERNEL + 17)), Some(names[1]));
}

#[test]
fn one_symbol_is_found_by_its_whole_name_outside_modules() {
    let lines = ["00 T _text", "10 t a_f", "20 t f_b", "30 t f\t[module]", "40 t g\t[f]", "50 T f"];
    for end in ["\n", "\r\n", "\r"] {
        let list = lines.map(|line| format!("{:x}{line}{end}", KERNEL >> 8));
        let root = Root::new();
        let machine = kernel(with_list(&root, "list", &list.concat())).finish();
        let found = ["f", "_text", "g", "t"].map(|name| machine.kernel_address(name));
        assert_eq!(found, [Some(Address(KERNEL + 0x50)), Some(Address(KERNEL)), None, None]);
    }
}

#[test]
fn a_useless_list_is_named_and_the_cached_one_stands_in() {
    for (list, cause) in [
        ("", "lists no symbols"),
        ("0000000000000000 T _text\n", "all its addresses are zero"),
        ("ffffffff81000000 T other\n", "lacks the symbol"),
    ] {
        let root = Root::new();
        root.write(".debug/.build-id/07/kallsyms", format!("{KERNEL:x} T _text\n").as_bytes());
        let machine = kernel(with_list(&root, "list", list)).finish();
        assert!(machine.warnings()[0].contains(&format!("list: {cause}")), "{:?}", machine.warnings());
        assert_eq!(name(&machine, KERNEL), "_text+0x0 K");
    }
}

#[test]
fn the_running_kernel_does_not_stand_in_for_another() {
    let root = Root::new();
    let machine =
        kernel(ImageSearch { build_id_dir: Some(root.path("")), ..ImageSearch::default() }).finish();
    assert_eq!(seen(&machine, CpuMode::Kernel, KERNEL, 1), ("[kernel.kallsyms]".into(), &[][..]));
}

#[test]
fn only_the_recorded_build_of_vmlinux_is_used() {
    let root = Root::new();
    root.write("vmlinux", &vmlinux(8));
    assert_eq!(name(&kernel(root.search()).finish(), KERNEL + 2), "K");

    root.write("usr/lib/debug/boot/vmlinux-6.1", &vmlinux(7));
    let machine = kernel(ImageSearch { kernel_release: Some("6.1".into()), ..root.search() }).finish();
    let (name, code) = seen(&machine, CpuMode::Kernel, KERNEL + 2, 1);
    assert_eq!((&*name, &code[..2]), ("f+0x0 [kernel.kallsyms]", &[3, 4][..]));
}

#[test]
fn an_entry_trampoline_shows_the_text() {
    const TRAMPOLINE: u64 = 0xffff_fe00_0000_6000;
    let root = Root::new();
    root.write("vmlinux", &vmlinux(7));
    let mut builder = kernel(root.search());
    let view = Mapping {
        offset: FileOffset(KERNEL),
        ..mapping("__entry_SYSCALL_64_trampoline", TRAMPOLINE, 0x1000)
    };
    builder.map(Moment::START, -1, 0, CpuMode::Kernel, &view);
    let machine = builder.finish();
    let (name, code) = seen(&machine, CpuMode::Kernel, TRAMPOLINE + 2, 1);
    assert_eq!((&*name, code[0]), ("f+0x0 [kernel.kallsyms]", 3));
}

#[test]
fn a_kcore_is_used_only_if_all_lay_where_it_was_recorded() {
    for (text, module, is_used) in
        [(KERNEL, 0xc000, true), (KERNEL + 0x20_0000, 0xc000, false), (KERNEL, 0xd000, false)]
    {
        let root = Root::new();
        let folder = ".debug/[kernel.kcore]/07/2026010100000000";
        root.write(&format!("{folder}/kallsyms"), format!("{text:x} T _text\n").as_bytes());
        root.write(
            &format!("{folder}/modules"),
            format!("snd_pcm 4096 0 - Live {module:#x} (E)\n").as_bytes(),
        );
        root.write(&format!("{folder}/kcore"), &Binary::new(X86_64, KERNEL - TEXT).bytes());
        let mut builder = kernel(root.search());
        builder.map(Moment::START, -1, 0, CpuMode::Kernel, &mapping("/snd-pcm.ko", 0xc000, 0x1000));
        assert_eq!(seen(&builder.finish(), CpuMode::Kernel, KERNEL, 1).1.first(), is_used.then_some(&0x90));
    }
}

#[test]
fn a_cached_list_that_is_of_no_use_is_named() {
    let root = Root::new();
    root.write(".debug/.build-id/07/kallsyms", b"0000000000000000 T _text\n");
    let machine = kernel(root.search()).finish();
    assert_eq!(name(&machine, KERNEL), "K");
    assert!(machine.file_warnings()[0].contains("kallsyms: all its addresses are zero"));
}

#[test]
fn a_kcore_gives_the_code_and_a_vmlinux_beside_it_the_linked_addresses() {
    let root = Root::new();
    let symbols = [("_text", TEXT, 0, GLOBAL)];
    let linked = Binary::new(X86_64, LINKED).text(&[1]).build_id(&[7]).data(".altinstructions", &[0; 14]);
    root.write("vmlinux", &linked.symbols(".symtab", &symbols).bytes());
    let alone = kernel(root.search()).finish();
    assert_eq!((alone.unpatched_kernel_files(), seen(&alone, CpuMode::Kernel, KERNEL, 1).1[0]), (None, 1));
    assert!(alone.unpatched_kernel_files().unwrap().ends_with("vmlinux"));

    let folder = ".debug/[kernel.kcore]/07/2026010100000000";
    root.write(&format!("{folder}/kallsyms"), format!("{KERNEL:x} T _text\n").as_bytes());
    root.write(&format!("{folder}/kcore"), &Binary::new(X86_64, KERNEL - TEXT).bytes());
    let both = kernel(root.search()).finish();
    assert_eq!((seen(&both, CpuMode::Kernel, KERNEL, 1).1[0], both.unpatched_kernel_files()), (0x90, None));
    let map = both.find_map(None, CpuMode::Kernel, Address(KERNEL), When::Exactly(Moment(1))).unwrap();
    assert_eq!(both.elf_address(map, Address(KERNEL)), ElfAddress(LINKED + TEXT));
}

#[test]
fn a_bpf_program_is_there_while_it_is_registered() {
    let (root, start) = (Root::new(), Address(KERNEL + 0x5000));
    let mut builder = kernel(root.search());
    builder.register_symbol(Moment(10), start, 2, b"bpf_prog_1", Some(&[0x90, 0xc3]));
    builder.unregister_symbol(Moment(20), start, 2);
    let machine = builder.finish();
    let names = [9, 10, 20].map(|at| seen(&machine, CpuMode::Kernel, start.0 + 1, at));
    let outside = ("[kernel.kallsyms]".to_owned(), &[][..]);
    assert_eq!(names, [outside.clone(), ("bpf_prog_1+0x1 bpf_prog_1".into(), &[0xc3]), outside]);
    assert_eq!(machine.space(None, Moment(10)).1, Moment(20));
    assert_ne!(machine.space(None, Moment(10)).0, machine.space(None, Moment(20)).0);
}

/// The machine's lock code, as offsets from [`KERNEL`].
fn lock_code(machine: &Machine) -> Vec<(u64, u64)> {
    machine
        .kernel_names()
        .lock_code()
        .iter()
        .map(|code| (code.start.0 - KERNEL, code.end.0 - KERNEL))
        .collect()
}

#[test]
fn machines_with_different_lock_ranges_do_not_share_them() {
    let root = Root::new();
    let machine = |name, symbols: &[(u64, &str)]| {
        let lines =
            [(0, "_text")].iter().chain(symbols).map(|(at, name)| format!("{:x} T {name}\n", LINKED + at));
        kernel(with_list(&root, name, &lines.collect::<String>())).finish()
    };
    let both = machine(
        "both",
        &[
            (0x10, "__traceiter_contention_begin"),
            (0x20, "caller"),
            (0x100, "__sched_text_start"),
            (0x100, "mutex_lock"),
            (0x200, "__sched_text_end"),
            (0x200, "__lock_text_start"),
            (0x280, "__lock_text_end"),
        ],
    );
    let one = machine(
        "one",
        &[(0x100, "__sched_text_start"), (0x400, "__lock_text_start"), (0x500, "__lock_text_end")],
    );
    let none = machine("none", &[(0x100, "mutex_lock")]);
    for _ in 0..2 {
        assert_eq!(lock_code(&none), []);
        assert_eq!(lock_code(&both), [(0x100, 0x200), (0x200, 0x280), (0x10, 0x20)]);
        assert_eq!(lock_code(&one), [(0x400, 0x500)]);
    }
}

#[test]
fn static_data_past_the_recorded_text_has_names() {
    let root = Root::new();
    let list =
        format!("{LINKED:x} T _text\n{:x} b a_lock\n{:x} B next\n", LINKED + 0x20_0000, LINKED + 0x20_0020);
    let machine = kernel(with_list(&root, "list", &list)).finish();
    let (names, lock) = (machine.kernel_names(), Address(KERNEL + 0x20_0000));
    assert_eq!((names.address_of("a_lock"), names.address_of("lock")), (Some(lock), None));
    assert_eq!((names.name_at(lock.plus(0x1f)), names.name_at(lock.plus(0x10_0000))), (Some("a_lock"), None));
}
