//! ELF files from Debian's cross compilers, against what binutils say of them.

use std::fs;
use std::path::PathBuf;

use rperf::{Item, Itrace, Options, Recording, Source};
use rperf_flow::Address;
use rperf_machine::{Moment, When};
use rperf_perf_data::{Attr, Body, Misc, Mmap, RecordType, Sample};
use tempfile::TempDir;

use crate::sampled::Sampled;
use crate::{assert_holds, command_in, fixtures, printed, run};

const ARCHITECTURES: [&str; 3] = ["ppc64le", "s390x", "arm"];
/// Where each file's code is linked, and where it lies in the file.
const TEXT: (u64, u64) = (0x10_0000, 0x1000);

fn folder() -> PathBuf {
    fixtures().join("cross-compiled")
}

fn output_of(tool: &str, architecture: &str) -> String {
    fs::read_to_string(folder().join(format!("{architecture}.{tool}"))).unwrap()
}

fn hex(text: &str) -> u64 {
    u64::from_str_radix(text, 16).unwrap()
}

/// nm's address, size, kind and name.
fn nm(architecture: &str) -> Vec<(u64, u64, String)> {
    let parse = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
        [address, size, kind, name] => (hex(address), hex(size), format!("{kind} {name}")),
        [address, kind, name] => (hex(address), 0, format!("{kind} {name}")),
        _ => panic!("{line}"),
    };
    output_of("nm", architecture).lines().map(parse).collect()
}

#[test]
fn symbols_are_those_of_nm_with_the_local_entry_points_of_readelf() {
    for architecture in ARCHITECTURES {
        let readelf = output_of("readelf", architecture);
        let line = |(address, size, kind_and_name): (u64, u64, String)| {
            let row = readelf.lines().find(|row| row.ends_with(&kind_and_name[1..])).unwrap();
            let distance = row.split_once("<localentry>: ").and_then(|(_, rest)| rest.split_once(']'));
            let entry = distance.map(|(distance, _)| address + distance.parse::<u64>().unwrap());
            let entry = entry.map(|entry| format!("\tlocal entry {entry:016x}")).unwrap_or_default();
            format!("{address:016x} {size:8x} {kind_and_name}{entry}")
        };
        let mut expected: Vec<_> = nm(architecture).into_iter().map(line).collect();
        let text = printed(command_in(&folder(), "symbols").arg(architecture));
        let mut listed: Vec<_> = text.lines().collect();
        expected.sort();
        listed.sort();
        assert_eq!(listed, expected, "{architecture}");
    }
}

#[test]
fn a_kallsyms_may_be_moved_but_not_to_file_offsets() {
    let check = |text: u64| {
        let line = |(address, _, rest): (u64, u64, String)| format!("{:x} {rest}\n", address - TEXT.0 + text);
        let scratch = TempDir::new().unwrap();
        let list = scratch.path().join("list");
        fs::write(&list, nm("s390x").into_iter().map(line).collect::<String>()).unwrap();
        run(command_in(&folder(), "symbols s390x --check-kallsyms").arg(list))
    };
    for text in [TEXT.0, 0x4010_0000] {
        assert_holds(&check(text).stdout, &["9 agree, 0 disagree, 0 only in kallsyms"]);
    }
    let wrong = check(TEXT.1);
    assert_eq!(wrong.status, 1);
    let leaf = "leaf: 0000000000100028 in vmlinux, 0000000000001028 in kallsyms";
    assert_holds(&wrong.stdout, &[leaf, "0 agree, 9 disagree", "the file offset of _text"]);
}

struct Instruction {
    address: u64,
    offset: u64,
    bytes: Vec<u8>,
}

/// From `objdump -dF`, which gives each function's file offset.
fn instructions(architecture: &str) -> Vec<Instruction> {
    let (mut function, mut all) = ((0, 0), Vec::new());
    for line in output_of("objdump", architecture).lines() {
        if let Some((address, rest)) = line.split_once(":\t") {
            let address = hex(address.trim());
            // Thumb code is shown as little-endian halfwords, and the rest as bytes.
            let words = rest.split('\t').next().unwrap().split_whitespace();
            let bytes = words.flat_map(|word| hex(word).to_le_bytes().into_iter().take(word.len() / 2));
            all.push(Instruction {
                address,
                offset: function.1 + address - function.0,
                bytes: bytes.collect(),
            });
        } else if let Some((label, offset)) = line.strip_suffix("):").and_then(|it| it.split_once(": 0x")) {
            function = (hex(label.split(' ').next().unwrap()), hex(offset));
        }
    }
    all
}

/// Samples each instruction of a file whose code starts at `start`.
fn check_sampled_code(architecture: &str, mode: Misc, start: u64) {
    let instructions = instructions(architecture);
    let program = Mmap { pid: 1, tid: 1, address: start, len: 0x1000, path: b"/vmlinux", ..Mmap::default() };
    let mut sampled = match mode {
        Misc::KERNEL => Sampled::new(architecture, Attr::default()).map("[kernel.kallsyms]_text", start),
        _ => Sampled::new(architecture, Attr::default())
            .write(mode, Body::Mmap(Mmap { file_offset: TEXT.1, ..program })),
    };
    for instruction in &instructions {
        sampled =
            sampled.sample(mode, Sample { ip: instruction.address - TEXT.0 + start, ..Sample::default() });
    }
    let (root, file) = (sampled.finish(), fs::read(folder().join(architecture)).unwrap());
    fs::write(root.path().join("vmlinux"), &file).unwrap();

    let mut source = Source::new(root.path().join("perf.data"));
    source.search.symfs = Some(root.path().into());
    let (recording, mut options) = (Recording::open(&source).unwrap(), Options::new(Itrace::default()));
    options.records = |kind| kind == RecordType::SAMPLE;
    let (machine, mut expected) = (recording.machine(), instructions.iter());
    let visit = |item: Item<'_>| {
        let Item::Record(recorded) = item else { return };
        let Ok(Body::Sample(sample)) = recorded.record.parse() else { return };
        let (Instruction { address, offset, bytes }, ip) = (expected.next().unwrap(), Address(sample.ip));
        let when = When::Exactly(Moment(recorded.context.moment));
        let map = machine.find_map(recorded.context.thread, recorded.mode(), ip, when).unwrap();
        assert_eq!((machine.elf_address(map, ip).0, machine.map(map).file_offset(ip).0), (*address, *offset));
        assert_eq!(&recording.code(map, ip)[..bytes.len()], bytes);
        assert_eq!(&file[*offset as usize..][..bytes.len()], bytes);
    };
    recording.for_each(&options, visit).unwrap();
    assert!(instructions.len() > 20 && expected.next().is_none());
}

#[test]
fn the_bytes_at_sampled_addresses_are_those_at_the_offsets_of_objdump() {
    for architecture in ARCHITECTURES {
        for start in [TEXT.0, 0x4010_0000] {
            check_sampled_code(architecture, Misc::USER, start);
            check_sampled_code(architecture, Misc::KERNEL, start);
        }
    }
}

#[test]
fn thumb_functions_are_annotated_as_by_objdump() {
    let program = Mmap {
        pid: 1,
        tid: 1,
        address: TEXT.0,
        len: 0x1000,
        file_offset: TEXT.1,
        path: b"/arm",
        ..Mmap::default()
    };
    let root = Sampled::new("arm", Attr::default())
        .write(Misc::USER, Body::Mmap(program))
        .sample(Misc::USER, Sample { ip: TEXT.0 + 4, period: 1, ..Sample::default() })
        .finish();
    fs::copy(folder().join("arm"), root.path().join("arm")).unwrap();
    let text = run(&mut command_in(root.path(), "annotate --symfs . helper")).stdout;
    let listed: Vec<_> =
        text.lines().skip(2).filter_map(|line| line.split_once(" :   ")).map(|it| it.1).collect();
    let objdump = output_of("objdump", "arm");
    let expected =
        objdump.lines().filter(|line| line.contains(":\t")).take_while(|line| !line.ends_with("nop"));
    let expected: Vec<_> = expected.map(|line| line.trim().split('\t').collect::<Vec<_>>()).collect();
    assert_eq!(listed.len(), expected.len(), "{text}");
    for (line, columns) in listed.iter().zip(expected) {
        assert!(line.starts_with(&format!("{} {}", columns[0], columns[2].trim_end_matches(".w"))), "{line}");
    }
}
