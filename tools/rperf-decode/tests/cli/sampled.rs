//! Writes recordings of ordinary samples, from any machine.

use std::fs;
use std::io::Cursor;

use rperf_perf_data::{
    Attr, Body, ByteOrder, Comm, Event, Feature, Features, Header, Misc, Mmap, Sample, SampleId, SampleType,
    Writer,
};
use rperf_test_elf::Binary;
use tempfile::TempDir;

use crate::{command_in, printed};

pub const KERNEL_FRAMES: u64 = (-128i64).cast_unsigned();
pub const USER_FRAMES: u64 = (-512i64).cast_unsigned();

/// One event, `cpu-clock`, in thread 1, `app`.
pub struct Sampled {
    folder: TempDir,
    writer: Writer<Cursor<Vec<u8>>>,
}

impl Sampled {
    /// With an empty `architecture`, the recording names none.
    pub fn new(architecture: &str, mut attr: Attr) -> Self {
        attr.kind = Attr::SOFTWARE;
        attr.sample_type |= SampleType::IP | SampleType::TID | SampleType::PERIOD;
        let has_branches = attr.sample_type.contains(SampleType::BRANCH_STACK);
        let header = Header {
            raw_features: has_branches.then(|| (Feature::BRANCH_STACK, Vec::new())).into_iter().collect(),
            byte_order: if architecture == "s390x" { ByteOrder::Big } else { ByteOrder::Little },
            events: vec![Event { name: "cpu-clock".into(), attr, ids: vec![1] }],
            features: Features {
                arch: (!architecture.is_empty()).then(|| architecture.into()),
                ..Features::default()
            },
            ..Header::default()
        };
        let folder = TempDir::new().unwrap();
        let writer = Writer::file(Cursor::default(), &header).unwrap();
        Self { folder, writer }
            .write(Misc::NONE, Body::Comm(Comm { pid: 1, tid: 1, name: b"app", is_exec: false }))
    }

    pub fn file(self, name: &str, binary: &Binary) -> Self {
        fs::write(self.folder.path().join(name), binary.bytes()).unwrap();
        self
    }

    /// Maps 1 MiB of a file from its start; or the kernel's text.
    pub fn map(self, path: &str, address: u64) -> Self {
        let map = Mmap { pid: 1, tid: 1, address, len: 1 << 20, path: path.as_bytes(), ..Mmap::default() };
        match path {
            "[kernel.kallsyms]_text" => {
                self.write(Misc::KERNEL, Body::Mmap(Mmap { pid: -1, file_offset: address, ..map }))
            }
            _ => self.write(Misc::USER, Body::Mmap(map)),
        }
    }

    pub fn sample(self, mode: Misc, sample: Sample<'_>) -> Self {
        self.write(mode, Body::Sample(sample))
    }

    pub fn write(self, misc: Misc, body: Body<'_>) -> Self {
        self.write_as(SampleId { pid: Some(1), tid: Some(1), ..SampleId::default() }, misc, body)
    }

    pub fn write_as(mut self, id: SampleId, misc: Misc, body: Body<'_>) -> Self {
        self.writer.write(misc, &id, &body).unwrap();
        self
    }

    pub fn finish(self) -> TempDir {
        // It comes last, as a binary that is newer gets a warning.
        fs::write(self.folder.path().join("perf.data"), self.writer.finish().unwrap().into_inner()).unwrap();
        self.folder
    }
}

/// The lines that a command prints, with single spaces between words, and without empty ones.
#[track_caller]
pub fn lines(folder: &TempDir, arguments: &str) -> Vec<String> {
    let text = printed(&mut command_in(folder.path(), &format!("{arguments} --symfs .")));
    let lines = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    lines.filter(|line| !line.is_empty()).collect()
}
