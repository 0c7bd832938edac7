//! The fields, records and features that scenarios cannot write. perf 7.3 prints the same for this recording.

use std::fs::{self, File};

use rperf_perf_data::{
    Attr, AttrFlags, Body, Comm, Event, Feature, Features, Header, Misc, RecordType, Registers, Sample,
    SampleId, SampleType, Writer,
};
use tempfile::TempDir;

use crate::{assert_holds, build, command_in, printed, run};

/// A load that hit the L2 cache, and a store that went to the memory of another socket.
const SOURCES: [u64; 2] = [
    2 | 0x22 << 5 | 2 << 19 | 0xa << 26 | 2 << 33,
    4 | 4 << 5 | 0x14 << 19 | 2 << 24 | 0x24 << 26 | 0xd << 33 | 1 << 37 | 3 << 43,
];

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn recording() -> TempDir {
    recording_with(Vec::new())
}

fn recording_with(features: Vec<(Feature, Vec<u8>)>) -> TempDir {
    use SampleType as T;
    let attr = Attr {
        kind: Attr::RAW,
        config: 0x1cd,
        sample_period: 100,
        sample_type: T::IP
            | T::TID
            | T::TIME
            | T::ADDR
            | T::WEIGHT_STRUCT
            | T::DATA_SRC
            | T::REGS_INTR
            | T::REGS_USER
            | T::CGROUP
            | T::PHYS_ADDR
            | T::DATA_PAGE_SIZE,
        flags: AttrFlags::SAMPLE_ID_ALL,
        sample_regs_intr: 1 | 1 << 8,
        sample_regs_user: 1 << 7 | 1 << 23,
        ..Attr::default()
    };
    let header = Header {
        events: vec![Event { name: "loads".into(), attr, ids: vec![1] }],
        features: Features { arch: Some("x86_64".into()), ..Features::default() },
        // The monotonic clock read 1 s at the start of the year 2020.
        raw_features: [(
            Feature::CLOCK_DATA,
            words(&[1 | 1 << 32, 1_577_836_800_000_000_000, 1_000_000_000]),
        )]
        .into_iter()
        .chain(features)
        .collect(),
        ..Header::default()
    };
    let folder = TempDir::new().unwrap();
    let mut writer = Writer::file(File::create(folder.path().join("perf.data")).unwrap(), &header).unwrap();
    let at = |time| SampleId { pid: Some(7), tid: Some(7), time: Some(time), ..SampleId::default() };
    writer
        .write(Misc::NONE, &at(1), &Body::Comm(Comm { pid: 7, tid: 7, name: b"app", is_exec: true }))
        .unwrap();
    let untyped = [
        (RecordType::CGROUP, [words(&[42]), b"/web\0\0\0\0".into()].concat()),
        (RecordType::NAMESPACES, words(&[7 | 7 << 32, 5, 4, 0xa1, 4, 0xa2, 4, 0xa3, 4, 0xa4, 4, 0xa5])),
        (RecordType::BPF_EVENT, words(&[2 | 9 << 32, 0])),
    ];
    for (kind, fields) in untyped {
        let header = u64::from(kind.0) | (fields.len() as u64 + 24) << 48;
        writer.write_encoded(&[words(&[header]), fields, words(&[7 | 7 << 32, 2000])].concat()).unwrap();
    }
    for (time, data_source) in [3_500_000_000, 4_000_000_001].into_iter().zip(SOURCES) {
        let registers =
            |values: &'static [u64]| Registers { abi: 2, values: values.into(), ..Registers::default() };
        let sample = Sample {
            ip: 0x1000,
            addr: 0x7000,
            weight: 30 | 40 << 32 | 50 << 48,
            data_source,
            interrupt_registers: registers(&[0, 0x1001]),
            user_registers: registers(&[0x7ff0, 15]),
            cgroup: 42,
            physical_addr: 0x12_3000,
            data_page_size: 4096,
            ..Sample::default()
        };
        writer.write(Misc::USER, &at(time), &Body::Sample(sample)).unwrap();
    }
    writer.write(Misc::NONE, &SampleId::default(), &Body::FinishedRound).unwrap();
    writer.finish().unwrap();
    folder
}

#[track_caller]
fn assert_prints(arguments: &str, lines: &[&str]) {
    let text = printed(command_in(recording().path(), arguments).env("TZ", "UTC-2"));
    assert_eq!(text.lines().collect::<Vec<_>>(), lines);
}

#[test]
fn a_sample_shows_its_memory_access_and_registers() {
    assert_prints(
        "script -F addr,data_src,weight,ins_lat,retire_lat,phys_addr,data_page_size",
        &[
            "            7000       428100442 |OP LOAD|LVL L2 hit|SNP None|TLB L1 hit|LCK No|BLK  N/A              30              40              50          123000 4K",
            // perf cuts this data source after `|L`.
            "            7000    183a92a00084 |OP STORE|LVL Remote socket, same board RAM miss|SNP Hit or HitM|TLB Walker miss|LCK Yes|BLK  N/A              30              40              50          123000 4K",
        ],
    );
    assert_prints(
        "script -F cgroup,ip,iregs,uregs",
        &[" /web             1000 ABI:2    AX:0x0    IP:0x1001  ABI:2    SP:0x7ff0   R15:0xf "; 2],
    );
    let json = printed(&mut command_in(recording().path(), "script --json -F weight,ins_lat,cgroup,iregs"));
    assert_holds(&json, &[r#""cgroup":"/web","weight":30,"ins_lat":40,"iregs":{"AX":"0x0","IP":"0x1001"}"#]);
}

#[test]
fn times_of_day_are_local() {
    assert_prints(
        "script -F misc,tod --ns",
        &["U     2020-01-01 02:00:02.500000000 ", "U     2020-01-01 02:00:03.000000001 "],
    );
    assert_holds(&run(&mut crate::demo("script -F +tod")).stderr, &["needs the clock data"]);
}

#[test]
fn the_rarer_records_have_their_lines() {
    assert_prints(
        "script -F tid,misc --show-task-events --show-cgroup-events --show-namespace-events --show-bpf-events",
        &[
            "      7 E     PERF_RECORD_COMM exec: app:7/7",
            "      7       PERF_RECORD_CGROUP cgroup: 42 /web",
            "      7       PERF_RECORD_NAMESPACES 7/7 - nr_namespaces: 5",
            "\t\t[0/net: 4/0xa1, 1/uts: 4/0xa2, 2/ipc: 4/0xa3, 3/pid: 4/0xa4, ",
            "\t\t 4/user: 4/0xa5]",
            "      7       PERF_RECORD_BPF_EVENT type 2, flags 0, id 9",
            "      7 U     ",
            "      7 U     ",
        ],
    );
    assert_holds(
        &printed(&mut command_in(recording().path(), "script --show-round-events")),
        &["PERF_RECORD_FINISHED_ROUND\n"],
    );
}

#[test]
fn the_header_has_the_events_and_the_clock() {
    for command in ["script", "report"] {
        let text =
            printed(command_in(recording().path(), &format!("{command} --header-only")).env("TZ", "UTC"));
        let lines = [
            "# data offset : 232\n# data size : 504\n# feat offset : 736\n# arch : x86_64\n# event : name = loads, , id = { 1 }, ",
            "size = 104, config = 0x1cd, { sample_period, sample_freq } = 100, sample_type = IP|TID|TIME|ADDR|",
            "sample_id_all = 1, sample_regs_user = 0x800080, sample_regs_intr = 0x101\n# clockid: monotonic (1)\n",
            "# reference time: 2020-01-01 00:00:00.000000 = 1577836800.000000 (TOD) = 1.000000000 (monotonic)\n",
            "# missing features: TRACING_DATA BUILD_ID HOSTNAME OSRELEASE VERSION NRCPUS ",
        ];
        assert_holds(&text, &lines);
        assert!(text.ends_with("CLN_SIZE \n# ========\n#\n"));
    }
}

#[test]
fn the_header_comes_before_the_samples_and_can_show_the_machine() {
    // One node, whose list of CPUs is a string of 4 bytes.
    let node = [words(&[1, 2048, 512]), b"\x04\0\0\x000-3\0".into()].concat();
    let folder = recording_with(vec![(Feature::NUMA_TOPOLOGY, node)]);
    let text = |arguments| printed(&mut command_in(folder.path(), arguments));
    let shown = "# node0 meminfo  : total = 2048 kB, free = 512 kB\n# node0 cpu list : 0-3\n";
    assert!(text("script --header -I").contains(shown));
    let script = text("script --header -F time");
    assert!(script.contains("# NUMA_TOPOLOGY info available, use -I to display\n"), "{script}");
    assert!(script.ends_with("# ========\n#\n    3.500000: \n    4.000000: \n"), "{script}");
    assert!(text("report --header").contains("# ========\n#\n#\n# Total Lost Samples: 0\n"));
}

#[test]
fn a_raw_dump_is_in_order_of_time_or_of_the_file() {
    let folder = crate::build("[events]\n2000 comm late\n1000 comm early");
    for (option, names) in [("-D", ["early", "late"]), ("--dump-unsorted-raw-trace", ["late", "early"])] {
        let text = printed(&mut command_in(folder.path(), &format!("script {option}")));
        let found =
            text.lines().filter_map(|line| line.split_once("PERF_RECORD_COMM: ")?.1.split(':').next());
        assert_eq!(found.collect::<Vec<_>>(), names);
    }
}

#[test]
fn each_event_gets_its_own_file() {
    let folder = recording();
    let said = printed(&mut command_in(folder.path(), "script -F time --per-event-dump"));
    assert_eq!(said, "[ perf script: Wrote 0.000 MB perf.data.loads.dump (2 samples) ]\n");
    let dump = fs::read_to_string(folder.path().join("perf.data.loads.dump")).unwrap();
    assert_eq!(dump, "    3.500000: \n    4.000000: \n");
}

#[test]
fn a_tracepoints_text_is_at_most_the_page_that_the_kernel_has_for_it() {
    // Each call triples the length, so without a limit these would take terabytes.
    let nested = (0..25).fold("REC->name".to_owned(), |inner, _| format!("__print_hex({inner}, -1)"));
    let folder = build(&format!(
        "[tracepoint test:nested]\nchar name[4]\nprint fmt: \"%s\", {nested}\n[events]\n1000 nested name=abc"
    ));
    let text = printed(&mut command_in(folder.path(), "script -F trace"));
    assert_eq!(text.trim_end_matches('\n').len(), 4096, "{text}");
}
