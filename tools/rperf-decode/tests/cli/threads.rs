//! The folders of `perf record --threads`, in every command.

use std::fs;
use std::io::Cursor;
use std::path::Path;

use rperf_perf_data::{Feature, Header, PerfData, RecordType, Writer};

use crate::{assert_holds, build, command_in, printed, run};

const SCENARIO: &str = "
    [image /vmlinux kernel file=missing at=0xffffffff81000000]
    _text:  nop
    schedule: nop

    [image /bin/app]
    main:   nop

    [tracepoint lock:contention_begin]
    void * lock_addr
    unsigned int flags

    [tracepoint lock:contention_end]
    void * lock_addr

    [events]
    100 sample main cpu=1
    200 contention_begin lock_addr=0x10 flags=32 cpu=1
    300 sample schedule cpu=0
    450 contention_end lock_addr=0x10 cpu=0
    500 sample main cpu=1";

/// Moves the samples of a `--kcore` folder into a file for each CPU.
fn split(folder: &Path) {
    let whole = PerfData::from_bytes("whole", fs::read(folder.join("data")).unwrap()).unwrap();
    let mut header = Header { events: whole.events().into(), ..Header::default() };
    header.raw_features = whole.raw_features().map(|(feature, bytes)| (feature, bytes.into())).collect();
    // The writer leaves DIR_FORMAT out, so version 1 is written as the next feature, whose bit is then moved.
    header.raw_features.insert(Feature(Feature::DIR_FORMAT.0 + 1), 1u64.to_le_bytes().into());
    let (mut main, mut cpus) = (Writer::file(Cursor::new(Vec::new()), &header).unwrap(), [vec![], vec![]]);
    for record in whole.records().map(Result::unwrap) {
        match record.kind() {
            RecordType::SAMPLE => {
                cpus[record.sample_id().unwrap().cpu.unwrap() as usize].extend(record.bytes())
            }
            _ => main.copy(&record).unwrap(),
        }
    }
    let mut main = main.finish().unwrap().into_inner();
    main[72 + usize::from(Feature::DIR_FORMAT.0 / 8)] ^= 0b11;
    for (name, bytes) in [("data", &main), ("data.0", &cpus[0]), ("data.1", &cpus[1])] {
        fs::write(folder.join(name), bytes).unwrap();
    }
}

#[test]
fn every_command_reads_all_files_of_a_folder_and_its_kcore() {
    let folder = build(SCENARIO);
    split(&folder.path().join("kcore.data"));
    let command = |arguments: &str| command_in(folder.path(), arguments);
    let script = |input: &str| printed(&mut command(&format!("script {input} -F cpu,sym,ip -F trace:")));
    let samples = script("-i kcore.data --symfs root");
    assert_holds(&samples, &["[001] 1000 main\n[000] ffffffff81000001 schedule\n[001] 1000 main\n"]);
    assert_holds(
        &printed(&mut command("lock contention -i kcore.data -l -x ,")),
        &["1, 250, 250, 250, 10, , mutex"],
    );
    assert_eq!(printed(&mut command("dump -i kcore.data")).matches("SAMPLE").count(), 5);
    let profile = printed(&mut command("report -i kcore.data --symfs root -n --sort sym"));
    assert_holds(&profile, &["2 [.] main", "1 [k] schedule"]);

    printed(&mut command("inject -i kcore.data -o joined.data"));
    assert_eq!(script("-i joined.data --symfs root --kallsyms symbols"), samples);
    assert_eq!(run(&mut command("bundle -i kcore.data --symfs root -o fixture")).status, 0);
    assert_eq!(printed(&mut command("dump -i fixture")).matches("SAMPLE").count(), 5);
    assert_holds(
        &run(&mut command("inject -i kcore.data -o kcore.data/data.1")).stderr,
        &["it is the input"],
    );
}

#[test]
fn a_part_of_a_folder_is_not_taken_for_the_whole() {
    let folder = build(SCENARIO);
    split(&folder.path().join("kcore.data"));
    let outcome = |arguments| run(&mut command_in(folder.path(), arguments));
    assert_eq!(outcome("script -i kcore.data/data").stdout, outcome("script -i kcore.data").stdout);
    fs::copy(folder.path().join("kcore.data/data"), folder.path().join("alone")).unwrap();
    assert_holds(&outcome("script -i alone").stderr, &["give the whole folder"]);
    fs::write(folder.path().join("kcore.data/data.1"), [9, 0, 0]).unwrap();
    let damaged = outcome("script -i kcore.data --strict");
    assert_eq!((damaged.status, damaged.stdout.lines().count()), (3, 2));
    assert_holds(&damaged.stderr, &["data.1: bad record at offset 0x0"]);
    assert_holds(
        &outcome("bundle -i kcore.data -o fixture").stderr,
        &["warning: kcore.data: data.1: bad record"],
    );
}
