//! The user frames of `--call-graph dwarf` and `lbr`, and of frame records on AArch64.

use rperf_perf_data::{Attr, Branch, BranchSampleType, Misc, Registers, Sample, SampleType};
use rperf_test_elf::{AARCH64, Binary, FUNCTION, TEXT};
use tempfile::TempDir;

use crate::sampled::{KERNEL_FRAMES, Sampled, USER_FRAMES, lines};
use crate::{command_in, printed, run};

const BASE: u64 = 0xaaaa_c000_0000;
const LEAF: u64 = BASE + TEXT;
const SIGNED: u64 = LEAF + 8;
const ROOT: u64 = LEAF + 0x18;
const SIGNAL_RETURN: u64 = LEAF + 0x20;
const STUB: u64 = BASE + 0x800;
const STACK: u64 = 0xffff_e000_0000;
const SIGNATURE: u64 = 0x42 << 48;

/// The tables are those of GNU as for this code:
///
/// ```text
/// leaf:    nop; ret
/// signed:  paciasp; stp x29, x30, [sp, -32]!; bl leaf; nop
/// root:    .cfi_undefined 30; bl signed; nop
/// sigret:  mov x8, 139; svc 0
/// ```
fn program() -> Binary {
    #[rustfmt::skip]
    let mut table: [u32; 22] = [
        0x10, 0, 0x0052_7a01, 0x011e_7804, 0x001f_0c1b,
        0x10, 0x18, 0, 8, 0,
        0x18, 0x2c, 8, 0x10, 0x412d_4100, 0x049d_200e, 0x0000_039e,
        0x10, 0x48, 0x18, 8, 0x001e_0700,
    ];
    // A function's start is relative to the word that holds it.
    for index in [7, 12, 19] {
        table[index] += TEXT as u32 - (0x400 + 4 * index as u32);
    }
    let text = [&[0; 0x20][..], &0xd280_1168_u32.to_le_bytes(), &0xd400_0001_u32.to_le_bytes()].concat();
    let functions =
        [("leaf", LEAF, 8), ("signed", SIGNED, 0x10), ("root", ROOT, 8), ("sigret", SIGNAL_RETURN, 8)];
    Binary::new(AARCH64, 0)
        .text(&text)
        .code(".eh_frame", 0x400, table.map(u32::to_le_bytes).as_flattened())
        .code(".plt", 0x800, &[0; 0x20])
        .symbols(".symtab", &functions.map(|(name, start, size)| (name, start - BASE, size, FUNCTION)))
}

fn recording(architecture: &str, attr: Attr, mode: Misc, sample: Sample<'_>) -> TempDir {
    let attr = Attr { sample_type: attr.sample_type | SampleType::CALLCHAIN, ..attr };
    let mapped = Sampled::new(architecture, attr).file("app", &program()).map("/app", BASE);
    mapped.map("/missing", BASE + (1 << 20)).map("//anon", BASE + (2 << 20)).sample(mode, sample).finish()
}

/// A sample in the kernel, with x29, x30, sp and pc.
fn dwarf(architecture: &str, registers: [u64; 4], stack: &[u64]) -> TempDir {
    let sample_type = SampleType::REGS_USER | SampleType::STACK_USER;
    let attr = Attr { sample_type, sample_regs_user: 0xf << 29, ..Attr::default() };
    let stack: Vec<_> = stack.iter().flat_map(|word| word.to_le_bytes()).collect();
    let sample = Sample {
        callchain: [KERNEL_FRAMES, 1 << 63][..].into(),
        user_registers: Registers { abi: 2, values: registers[..].into(), ..Registers::default() },
        user_stack: &stack,
        user_stack_used: stack.len() as u64,
        ..Sample::default()
    };
    recording(architecture, attr, Misc::KERNEL, sample)
}

fn frames(folder: &TempDir, options: &str) -> String {
    let lines = lines(folder, &format!("script -F ip,sym,symoff {options}"));
    lines
        .iter()
        .map(|line| line.split_once(' ').unwrap().1.replace("[unknown]", "?"))
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn aarch64_stacks_are_unwound_through_signed_return_addresses() {
    let record = [0, (ROOT + 4) | SIGNATURE, 0, 0];
    let unwound = |link, pc| frames(&dwarf("aarch64", [0, link, STACK, pc], &record), "");
    assert_eq!(unwound(SIGNED + 0xc, LEAF + 4), "? leaf+0x4 signed+0xb root+0x3");
    assert_eq!(unwound(SIGNED + 0xc, STUB + 4), "? .plt+0x4 signed+0xb root+0x3");
    assert_eq!(unwound((ROOT + 4) | SIGNATURE, SIGNED + 4), "? signed+0x4 root+0x3");
    assert_eq!(unwound(SIGNED + 0xc, SIGNED + 0xc), "? signed+0xc root+0x3", "the link register is stale");
    let in_missing_file = dwarf("aarch64", [0, SIGNED + 0xc, STACK, BASE + (1 << 20)], &record);
    let ended = crate::run(&mut command_in(in_missing_file.path(), "script -F ip,sym --symfs ."));
    assert!(ended.stdout.trim().lines().count() == 2 && ended.stderr.contains("missing binary"), "{ended:?}");

    // With 39 bits of address, the signature takes up more.
    let narrow = Sampled::new("aarch64", Attr { sample_type: SampleType::CALLCHAIN, ..Attr::default() });
    let chain = [USER_FRAMES, 0x55_0000_1000, 0x55_0000_101c | 0x2345 << 39];
    let sample = Sample { callchain: chain[..].into(), ..Sample::default() };
    let narrow = narrow.file("app", &program()).map("/app", 0x55_0000_0000).sample(Misc::USER, sample);
    assert_eq!(frames(&narrow.finish(), ""), "leaf+0x0 root+0x4");
}

#[test]
fn a_fixture_is_unwound_as_its_recording_is() {
    let folder = dwarf("aarch64", [0, SIGNED + 0xc, STACK, LEAF + 4], &[0, ROOT + 4, 0, 0]);
    assert_eq!(crate::run(&mut command_in(folder.path(), "bundle -o fixture --symfs .")).status, 0);
    std::fs::remove_file(folder.path().join("app")).unwrap();
    let text = printed(&mut command_in(folder.path(), "script -F ip,sym -i fixture"));
    let names: Vec<_> = text.lines().filter_map(|line| line.split_whitespace().nth(1)).collect();
    assert_eq!(names, ["[unknown]", "leaf", "signed", "root"]);
}

#[test]
fn max_stack_holds_for_each_part_and_a_short_copy_ends_the_chain() {
    let registers = [0, SIGNED + 0xc, STACK, LEAF];
    assert_eq!(frames(&dwarf("aarch64", registers, &[0, ROOT + 4]), "--max-stack 1"), "? leaf+0x0");
    assert_eq!(frames(&dwarf("aarch64", registers, &[0]), ""), "? leaf+0x0 signed+0xb");
}

#[test]
fn code_from_a_jit_compiler_is_left_by_its_frame_record() {
    let stack = [7, 7, 0, SIGNED + 0xc, 0, ROOT + 4, 0, 0];
    let folder = dwarf("aarch64", [STACK + 16, 0, STACK, BASE + (2 << 20)], &stack);
    assert_eq!(frames(&folder, ""), "? ? signed+0xb root+0x3");
}

/// In the kernel's `rt_sigframe`, x0 lies at byte 312, and sp and pc follow x30.
#[test]
fn an_aarch64_signal_frame_leads_to_the_interrupted_code() {
    let mut stack = [0; 100];
    stack[312 / 8 + 30..][..3].copy_from_slice(&[ROOT + 4, STACK + 800, LEAF]);
    let folder = dwarf("aarch64", [0, SIGNAL_RETURN, STACK, LEAF + 4], &stack);
    assert_eq!(frames(&folder, ""), "? leaf+0x4 sigret+0x0 leaf+0x0 root+0x3");
}

#[test]
fn the_link_register_adds_the_caller_of_a_function_without_a_frame_record() {
    let with_link = |pc, link: u64| {
        let attr = Attr { sample_type: SampleType::REGS_USER, sample_regs_user: 1 << 30, ..Attr::default() };
        let (chain, link) = ([USER_FRAMES, pc, ROOT + 4], [link]);
        let user_registers = Registers { abi: 2, values: link[..].into(), ..Registers::default() };
        let sample = Sample { callchain: chain[..].into(), user_registers, ..Sample::default() };
        frames(&recording("aarch64", attr, Misc::USER, sample), "")
    };
    assert_eq!(with_link(LEAF, SIGNED + 0xc), "leaf+0x0 signed+0xb root+0x4");
    assert_eq!(with_link(SIGNED + 8, ROOT + 4), "signed+0x8 root+0x4");
}

#[test]
fn lbr_calls_take_the_place_of_the_user_frames() {
    let (sample_type, branch_sample_type) = (SampleType::BRANCH_STACK, BranchSampleType::CALL_STACK);
    let calls = [(SIGNED + 8, LEAF), (ROOT, SIGNED)].map(|(from, to)| Branch { from, to, flags: 0 });
    let chain = [KERNEL_FRAMES, 1 << 63, USER_FRAMES, LEAF + 4, 0x1234];
    let sample = Sample {
        ip: 1 << 63,
        callchain: chain[..].into(),
        branch_stack: calls[..].into(),
        ..Sample::default()
    };
    let folder = recording(
        "x86_64",
        Attr { sample_type, branch_sample_type, ..Attr::default() },
        Misc::KERNEL,
        sample,
    );
    assert_eq!(frames(&folder, ""), "? leaf+0x4 signed+0x8 root+0x0");
}

#[test]
fn a_warning_says_that_other_architectures_are_not_unwound() {
    let folder = dwarf("riscv64", [0; 4], &[0]);
    let run = run(&mut command_in(folder.path(), "script"));
    assert!(run.status == 0 && run.stderr.contains("x86-64 and AArch64 only"), "{run:?}");
}

#[test]
fn binaries_tell_the_architecture_of_a_recording_that_names_none() {
    let folder = dwarf("", [0, SIGNED + 0xc, STACK, LEAF], &[0, ROOT + 4, 0, 0]);
    assert_eq!(frames(&folder, ""), "? leaf+0x0 signed+0xb root+0x3");
    std::fs::remove_file(folder.path().join("app")).unwrap();
    let run = run(&mut command_in(folder.path(), "script --symfs ."));
    assert!(run.stderr.contains("does not name its architecture"), "{run:?}");
}
