//! Code in anonymous memory. Jitdump files are laid out as Linux's `jitdump-specification.txt` says.

use rperf_flow::{Address, FileOffset};
use rperf_machine::{CpuMode, JitTime, Machine, MachineBuilder, Mapping, Moment, When};

use crate::{Root, mapping, seen};

/// A function at 0x5000 from time 10, with two lines; another in its place from 20, which moves at 30.
fn dump(is_big_endian: bool) -> Vec<u8> {
    shifted_dump(is_big_endian, 0)
}

fn shifted_dump(is_big_endian: bool, shift: u64) -> Vec<u8> {
    let pack = |fields: &[(u64, usize)]| {
        let field = |&(value, size): &(u64, usize)| match is_big_endian {
            true => value.to_be_bytes()[8 - size..].to_vec(),
            false => value.to_le_bytes()[..size].to_vec(),
        };
        fields.iter().flat_map(field).collect::<Vec<_>>()
    };
    let record = |kind, time, parts: &[&[u8]]| {
        [pack(&[(kind, 4), (16 + parts.concat().len() as u64, 4), (time, 8)]), parts.concat()].concat()
    };
    let load = |number| pack(&[(1, 4), (1, 4), (0x5000, 8), (0x5000, 8), (2, 8), (number, 8)]);
    let line = |address, line| pack(&[(address + shift, 8), (line, 4), (0, 4)]);
    [
        pack(&[(0x4a69_5444, 4), (1, 4), (40, 4), (62, 4), (0, 4), (1, 4), (0, 8), (0, 8)]),
        record(
            2,
            10,
            &[&pack(&[(0x5000, 8), (2, 8)]), &line(0x5000, 3), b"a.js\0", &line(0x5001, 4), b"\xff\0"],
        ),
        record(0, 10, &[&load(7), b"first\0", &[0x90, 0xc3]]),
        record(99, 15, &[b"a kind of the future"]),
        record(0, 20, &[&load(8), b"sec\nond\0", &[0xf3, 0xc3]]),
        record(1, 30, &[&pack(&[(1, 4), (1, 4), (0x6000, 8), (0x5000, 8), (0x6000, 8), (2, 8), (8, 8)])]),
    ]
    .concat()
}

fn read(dump: &[u8], has_clock: bool) -> Machine {
    let root = Root::new();
    root.write("jit-1.dump", dump);
    let mut builder = MachineBuilder::new(root.search());
    builder.jit_dump(Moment(1), 1, 1, b"/jit-1.dump", &|time| match time {
        JitTime::Monotonic(time) if has_clock => Some(Moment(time)),
        _ => None,
    });
    builder.finish()
}

/// LLVM's `PerfJITEventListener` and V8's `perf-jit.cc` add 0x40 to the addresses of lines.
#[test]
fn code_comes_and_moves_at_its_time() {
    for machine in [dump(false), dump(true), shifted_dump(false, 0x40)].map(|dump| read(&dump, true)) {
        let at = |address, time| seen(&machine, CpuMode::User, address, time);
        let second = ("sec\\nond+0x0 /jitted-1-8.so".to_owned(), &[0xf3, 0xc3][..]);
        assert_eq!([at(0x5000, 9).0, at(0x6000, 29).0], ["unmapped"; 2]);
        assert_eq!(at(0x5001, 19), ("first+0x1 /jitted-1-7.so".into(), &[0xc3][..]));
        assert_eq!([at(0x5000, 20), at(0x6000, 30)], [second.clone(), second]);
        assert!(machine.warnings().is_empty());

        let first = machine.find_map(
            machine.thread(1, Moment(10)),
            CpuMode::User,
            Address(0x5000),
            When::Exactly(Moment(10)),
        );
        let lines =
            [0x5000, 0x5001].map(|address| machine.source_line(first.unwrap(), Address(address)).unwrap());
        assert_eq!(lines.map(|line| (line.file(), line.number)), [("a.js".into(), 3), ("a.js".into(), 4)]);
    }
}

#[test]
fn without_a_common_clock_the_last_code_wins_with_a_warning() {
    let machine = read(&dump(false), false);
    assert_eq!(seen(&machine, CpuMode::User, 0x5000, 15).1, [0xf3, 0xc3]);
    assert!(machine.warnings()[0].contains("-k mono"));
}

#[test]
fn a_damaged_dump_gives_what_comes_before_the_damage() {
    let whole = dump(false);
    let machine = read(&whole[..whole.len() - 1], true);
    assert_eq!(seen(&machine, CpuMode::User, 0x5000, 99).1, [0xf3, 0xc3]);
    assert!(machine.warnings()[0].contains(&format!("jit-1.dump: the record at byte {}", whole.len() - 64)));
    for at in 0..whole.len() {
        let mut file = whole.clone();
        file[at] ^= 0xff;
        assert!(seen(&read(&file, true), CpuMode::User, 0x5000, 99).1.len() <= whole.len());
    }
}

#[test]
fn a_perf_map_names_all_memory_without_a_file_and_its_bad_lines_are_told() {
    let root = Root::new();
    root.write("tmp/perf-1.map", b"5000 10 method\nout of memory\n");
    for path in ["//anon", "/memfd:doublemapper (deleted)", "[anon:v8]"] {
        let mut builder = MachineBuilder::new(root.search());
        builder.map(
            Moment(1),
            1,
            1,
            CpuMode::User,
            &Mapping { offset: FileOffset(0x9000), ..mapping(path, 0x5000, 0x1000) },
        );
        let machine = builder.finish();
        assert_eq!(seen(&machine, CpuMode::User, 0x5001, 1).0, "method+0x1 /tmp/perf-1.map");
        assert!(machine.file_warnings()[0].contains("perf-1.map: line 2 "));
    }
}

#[test]
fn text_that_is_copied_to_its_own_address_stays_its_files() {
    const M: u64 = 1 << 20;
    let at = |maps: &[(&str, u64, u64)], address| {
        let mut builder = MachineBuilder::new(Root::new().search());
        for &(path, start, end) in [("/app", 0x1000, 0x3000)].iter().chain(maps) {
            let mapping = Mapping { offset: FileOffset(start), ..mapping(path, start, end - start) };
            builder.map(Moment(1), 1, 1, CpuMode::User, &mapping);
        }
        seen(&builder.finish(), CpuMode::User, address, 1).0
    };
    let (library, jit) = (("/lib.so", M, 7 * M), "/tmp/perf-1.map");
    assert_eq!([0x2fff, 0x3000].map(|address| at(&[("//anon", 0, 2 * M)], address)), ["/app", jit]);
    assert_eq!(at(&[library, ("/anon_hugepage (deleted)", 2 * M, 6 * M)], 3 * M), "/lib.so");
    assert_eq!(
        at(&[("/lib.so", M, 2 * M), ("//anon", 2 * M, 6 * M), ("/lib.so", 6 * M, 7 * M)], 3 * M),
        "/lib.so"
    );
    assert_eq!(at(&[library, ("//anon", 3 * M, 4 * M)], 3 * M), jit, "the library was closed");
}
