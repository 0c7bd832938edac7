//! `inject` and `buildid-list`, run on simulated recordings.

mod build_ids;
mod events;
mod inputs;
mod output;
mod samples;

use std::fs;
use std::io::Cursor;
use std::path::PathBuf;
use std::process::{Command, Output};

use rperf_fixture::Scenario;
use rperf_perf_data::{Body, Event, Header, PerfData, Record, RecordType, Sample, Writer};
use tempfile::TempDir;

/// `main` calls `work`, which is interrupted for a `cycles` sample at 0x1008, and then calls into a library.
const PROGRAM: &str = "
    [image /bin/app build-id=aa00000000000000000000000000000000000001]
    main:   call work
    .back:  syscall
    work:   nop
    .hit:   call rax
    .back:  ret

    [image /lib/used.so at=0x7000 build-id=bb00000000000000000000000000000000000002]
    used:   ret

    [image /lib/unused.so at=0x9000 build-id=cc00000000000000000000000000000000000003]
    unused: ret

    [intel-pt]
    psb; tsc 1000; cbr 20; psbend; mode.exec 64; pge main
    fup work.hit; pgd
    tsc 2000; pge work.hit
    tip used
    tnt TT
    pgd
";
const CYCLES: &str = "[events]\n1500 sample work.hit\n3000 switch-out\n";
/// The branches of `PROGRAM`, with 0 where the trace starts and ends.
const BRANCHES: [(u64, u64); 8] = [
    (0, 0x1000),
    (0x1000, 0x1007),
    (0x1008, 0),
    (0, 0x1008),
    (0x1008, 0x7000),
    (0x7000, 0x100a),
    (0x100a, 0x1005),
    (0x1005, 0),
];
/// `PERF_CONTEXT_USER`.
const USER: u64 = (-512i64).cast_unsigned();

/// A folder with `perf.data` and `root/`.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn with(sections: &[&str]) -> Self {
        let folder = Self::new();
        Scenario::parse("test", &sections.join("\n")).unwrap().build(folder.0.path()).unwrap();
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_rperf-decode"));
        command.current_dir(&self.0).args(["--symfs", "root"]).args(arguments.split_whitespace());
        command
    }

    fn run(&self, arguments: &str) -> Output {
        let output = self.command(arguments).output().unwrap();
        assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
        output
    }

    fn text(&self, arguments: &str) -> String {
        String::from_utf8(self.run(arguments).stdout).unwrap()
    }

    /// The exit status and standard error.
    fn failure(&self, arguments: &str) -> (i32, String) {
        let output = self.command(arguments).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
    }

    /// Injects into `out.data`.
    fn inject(&self, options: &str) -> PerfData {
        self.run(&format!("inject -o out.data {options}"));
        self.open("out.data")
    }

    fn open(&self, name: &str) -> PerfData {
        let data = PerfData::from_bytes(name, fs::read(self.path(name)).unwrap()).unwrap();
        assert_eq!(data.warnings(), []);
        data
    }

    /// Makes of `perf.data` what no scenario can: `change` alters its events, and `write` writes each record.
    fn rewrite(&self, change: impl Fn(&mut Vec<Event>), write: impl Fn(&mut MemoryWriter, &Record<'_>)) {
        let data = self.open("perf.data");
        let mut header =
            Header { events: data.events().to_vec(), features: data.features().clone(), ..Header::default() };
        change(&mut header.events);
        let mut writer = Writer::file(Cursor::default(), &header).unwrap();
        data.records().for_each(|record| write(&mut writer, &record.unwrap()));
        fs::write(self.path("perf.data"), writer.finish().unwrap().into_inner()).unwrap();
    }
}

type MemoryWriter = Writer<Cursor<Vec<u8>>>;

fn event<'a>(data: &'a PerfData, name: &str) -> &'a Event {
    data.events().iter().find(|event| event.name == name).unwrap()
}

fn samples<'a>(data: &'a PerfData, event: &str) -> Vec<Sample<'a>> {
    let of_event = |record: Record<'a>| match record.parse().unwrap() {
        Body::Sample(sample) if data.events()[record.sample_id().unwrap().event].name == event => {
            Some(sample)
        }
        _ => None,
    };
    data.ordered_records().map(Result::unwrap).filter_map(of_event).collect()
}

fn branch_samples(data: &PerfData, event: &str) -> Vec<(u64, u64)> {
    samples(data, event).iter().map(|sample| (sample.ip, sample.addr)).collect()
}

fn branch_stack(sample: &Sample<'_>) -> Vec<(u64, u64)> {
    sample.branch_stack.iter().map(|branch| (branch.from, branch.to)).collect()
}

fn callchain(sample: &Sample<'_>) -> Vec<u64> {
    sample.callchain.iter().collect()
}

fn count(data: &PerfData, kind: RecordType) -> usize {
    data.records().filter(|record| record.unwrap().kind() == kind).count()
}
