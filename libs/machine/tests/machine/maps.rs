//! Maps of processes and of the kernel.

use rperf_flow::{Address, FileOffset};
use rperf_machine::When::{Estimated, Exactly};
use rperf_machine::{CpuMode, Machine, Mapping, Missing, Moment, When};

use crate::{builder, mapping, recorded_maps};

/// The `dso` and `dsoff` fields.
pub fn place(machine: &Machine, tid: i32, mode: CpuMode, address: u64, when: When) -> String {
    let found = machine.find_map(machine.thread(tid, Moment::END), mode, Address(address), when);
    found.map(|id| machine.map(id)).map_or("[unknown]".into(), |map| {
        format!("{}+{:#x}", machine.image(map.image).name(), map.file_offset(Address(address)))
    })
}

#[test]
fn a_later_mapping_splits_an_earlier_one() {
    let mut builder = builder();
    builder.map(Moment(1), 7, 7, CpuMode::User, &mapping("/a", 0x1000, 0x3000));
    builder.map(Moment(2), 7, 8, CpuMode::User, &mapping("/b", 0x4000, 0x1000));
    builder.map(Moment(3), 7, 8, CpuMode::User, &mapping("/c", 0x2000, 0x1000));
    let machine = builder.finish();
    let at = |address, at| place(&machine, 7, CpuMode::User, address, Exactly(Moment(at)));

    assert_eq!(at(0x2000, 2), "/a+0x1000");
    assert_eq!([0x1fff, 0x2000, 0x3000].map(|address| at(address, 3)), ["/a+0xfff", "/c+0x0", "/a+0x2000"]);
    let space = |tid, at| machine.space(machine.thread(tid, Moment(at)), Moment(at));
    assert_eq!(space(7, 1), (space(8, 2).0, Moment(3)));
    assert_ne!(space(7, 3).0, space(7, 2).0);
}

#[test]
fn trace_timed_just_after_an_exec_sees_the_new_program() {
    let mut builder = builder();
    builder.map(Moment(1), 7, 7, CpuMode::User, &mapping("/old", 0x1000, 0x2000));
    builder.comm(Moment(2), 7, 7, b"new", true);
    builder.map(Moment(4), 7, 7, CpuMode::User, &mapping("/new", 0x2000, 0x2000));
    let machine = builder.finish();
    let at = |when| [0x1000, 0x2000, 0x3000].map(|address| place(&machine, 7, CpuMode::User, address, when));

    assert_eq!(at(Estimated(Moment(1))), ["/old+0x0", "/old+0x1000", "/new+0x1000"]);
    assert_eq!(at(Estimated(Moment(3))), ["/old+0x0", "/new+0x0", "/new+0x1000"]);
    assert_eq!(at(Exactly(Moment(3))), ["/old+0x0", "/old+0x1000", "[unknown]"]);
}

#[test]
fn memory_without_a_file_is_named_as_in_perf() {
    for (path, executable, expected) in [
        ("//anon", true, "/tmp/perf-7.map+0x5010"),
        ("[stack]", true, "/tmp/perf-7.map+0x5010"),
        ("//anon", false, "//anon+0x5010"),
        ("[heap]", false, "[heap]+0x5010"),
        ("[vvar]", false, "[vvar]+0x110"),
    ] {
        let mut builder = builder();
        let mapping = Mapping { executable, offset: FileOffset(0x100), ..mapping(path, 0x5000, 0x1000) };
        builder.map(Moment(1), 7, 8, CpuMode::User, &mapping);
        let machine = builder.finish();
        assert_eq!(place(&machine, 7, CpuMode::User, 0x5010, Exactly(Moment(1))), expected);
        assert_eq!(machine.images()[0].bytes(), Err(&Missing::Anonymous));
    }
}

#[test]
fn the_kernel_needs_no_thread() {
    assert_eq!(builder().finish().kernel_start(), Address(1 << 63));
    let mut builder = builder();
    builder.map(Moment(1), -1, 0, CpuMode::Kernel, &mapping("[kernel.kallsyms]_text", 0xc000_0000, u64::MAX));
    builder.map(Moment(1), -1, 0, CpuMode::Kernel, &mapping("/lib/snd-pcm.ko.xz", 0xf000_0000, 0x1000));
    let machine = builder.finish();
    let at = |mode, address| place(&machine, 99, mode, address, Exactly(Moment(1)));

    assert_eq!(at(CpuMode::Kernel, 0xf000_0010), "[snd_pcm]+0x10");
    assert_eq!(at(CpuMode::Kernel, 0xf000_1000), "[kernel.kallsyms]+0xf0001000");
    assert_eq!(at(CpuMode::User, 0xf000_1000), "[unknown]");
    assert_eq!(machine.kernel_start(), Address(0xc000_0000));
}

#[test]
fn forks_do_not_copy_maps() {
    const COUNT: i32 = 10_000;
    let mut builder = builder();
    for step in 1..=COUNT {
        let at = Moment(step as u64);
        builder.map(at, 1, 1, CpuMode::User, &mapping("/a", at.0 * 0x1000, 0x1000));
        builder.fork(at, 1 + step, 1, 1 + step, 1, true);
    }
    let machine = builder.finish();
    assert_eq!(recorded_maps(&machine).count(), COUNT as usize);
    let seen = |page: u64| place(&machine, 501, CpuMode::User, page * 0x1000, Estimated(Moment::END));
    assert_eq!([1, 500, 501].map(seen), ["/a+0x0", "/a+0x0", "[unknown]"]);
}
