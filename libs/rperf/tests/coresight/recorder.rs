//! Writes a perf.data with two ETE units, whose trace ids are 0x10 and 0x12.

use std::fs::{self, File};

use rperf::cs_etm::Etm4Registers;
use rperf::perf_data::{
    Attr, AttrFlags, Aux, Auxtrace, Body, Event, Header, Misc, Mmap, SampleId, SampleType, TimeConversion,
    Writer,
};
use rperf::{Recording, Source};
use tempfile::TempDir;

pub const RAW: u64 = 0x100;
pub const THREADS_IN_CONTEXT_ID: u64 = 0x841;
pub const THREADS_IN_VMID: u64 = 0x8881;

pub struct Recorder {
    folder: TempDir,
    writer: Writer<File>,
    /// The time of the next record. A tick is a nanosecond.
    pub time: u64,
}

impl Recorder {
    pub fn new(configr: u64, has_kernel_clock: bool) -> Self {
        let attr = Attr {
            kind: 9,
            sample_type: SampleType::IP | SampleType::TID | SampleType::TIME | SampleType::CPU,
            flags: AttrFlags::SAMPLE_ID_ALL,
            ..Attr::default()
        };
        let header =
            Header { events: vec![Event { name: "cs_etm".into(), attr, ids: vec![1] }], ..Header::default() };
        let folder = TempDir::new().unwrap();
        let writer = Writer::file(File::create(folder.path().join("perf.data")).unwrap(), &header).unwrap();
        let mut recorder = Self { folder, writer, time: 10 };
        let Etm4Registers { idr0, idr1, idr2, devarch, .. } = Etm4Registers::ETE;
        let mut words = vec![2, 9 << 32 | 2, 0];
        for cpu in 0..2 {
            words.extend([0x5050_5050_5050_5050, cpu, 9, configr, 0x10 + 2 * cpu]);
            words.extend([idr0, idr1, idr2, 0, 0x88, devarch, has_kernel_clock.into()].map(u64::from));
        }
        let clock = TimeConversion { mult: 1, cap_user_time_zero: true, ..TimeConversion::default() };
        recorder.write(0, 0, Body::TimeConv(clock)).write(
            0,
            0,
            Body::AuxtraceInfo { kind: 3, words: words[..].into() },
        );
        recorder
    }

    pub fn write(&mut self, cpu: i32, tid: i32, body: Body<'_>) -> &mut Self {
        self.write_as(Misc::USER, cpu, tid, body)
    }

    fn write_as(&mut self, misc: Misc, cpu: i32, tid: i32, body: Body<'_>) -> &mut Self {
        let id = SampleId {
            pid: Some(tid),
            tid: Some(tid),
            time: Some(self.time),
            cpu: Some(cpu),
            ..SampleId::default()
        };
        self.writer.write(misc, &id, &body).unwrap();
        self
    }

    /// Maps code in a process, or in the kernel for -1.
    pub fn map(&mut self, pid: i32, address: u64, code: &[u32]) -> &mut Self {
        let path = self.folder.path().join(format!("code-{pid}-{}", self.time));
        fs::write(&path, crate::bytes(code)).unwrap();
        let path = path.as_os_str().as_encoded_bytes();
        let map = Mmap { pid, tid: pid, address, len: 0x1000, path, ..Mmap::default() };
        self.write_as(if pid == -1 { Misc::KERNEL } else { Misc::USER }, 0, pid, Body::Mmap(map))
    }

    /// An AUX record of thread 100.
    pub fn aux(&mut self, cpu: i32, offset: u64, size: usize, flags: u64) -> &mut Self {
        self.write(cpu, 100, Body::Aux(Aux { offset, size: size as u64, flags }))
    }

    /// An AUXTRACE record of a CPU, or of thread 100 for -1.
    pub fn copy(&mut self, cpu: i32, offset: u64, trace: &[u8]) -> &mut Self {
        let buffer = cpu.max(0).cast_unsigned();
        self.write(
            cpu,
            100,
            Body::Auxtrace(Auxtrace { offset, buffer, tid: 100, cpu, trace, ..Auxtrace::default() }),
        )
    }

    pub fn block(&mut self, cpu: i32, offset: u64, trace: &[u8], flags: u64) -> &mut Self {
        self.aux(cpu, offset, trace.len(), flags).copy(cpu, offset, trace)
    }

    /// The folder must outlive the recording, which opens its binaries late.
    pub fn open(self) -> (Recording, TempDir) {
        self.writer.finish().unwrap();
        (Recording::open(&Source::new(self.folder.path().join("perf.data"))).unwrap(), self.folder)
    }
}
