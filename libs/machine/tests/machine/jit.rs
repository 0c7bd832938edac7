//! Jitdump files, laid out as Linux's `jitdump-specification.txt` says.

use rperf_flow::Address;
use rperf_machine::{CpuMode, JitTime, Machine, MachineBuilder, Moment, When};

use crate::{Root, seen};

/// A function at 0x5000 from time 10, with two lines; another in its place from 20, which moves at 30.
fn dump(is_big_endian: bool) -> Vec<u8> {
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
    let line = |address, line| pack(&[(address, 8), (line, 4), (0, 4)]);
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

#[test]
fn code_comes_and_moves_at_its_time() {
    for machine in [false, true].map(|is_big_endian| read(&dump(is_big_endian), true)) {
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
