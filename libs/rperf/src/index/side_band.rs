//! Reads what a recording says of threads and mappings into a machine.

use rperf_flow::{Address, FileOffset};
use rperf_machine::{BuildId, CpuMode, Inode, JitTime, MachineBuilder, Mapping, Moment};
use rperf_perf_data::{
    AttrFlags, Aux, Body, FileIdentity, Ksymbol, Misc, Mmap, PerfData, Record, RecordError, RecordOffset,
    RecordType, SampleType, Switch, TimeConversion, TracepointField,
};
use rustc_hash::FxHashMap;

use super::bpf::BpfCode;
use super::counters::Readings;
use super::scan::{Damaged, Scan};

/// How records are placed on the machine's line of moments.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Timebase {
    /// By their place in the file, as they have no time.
    FileOrder,
    /// By their time.
    Nanoseconds,
    /// By their time on the trace's clock, so that a moment is also a time in the trace.
    Ticks(TimeConversion),
}

impl Timebase {
    /// For a recording whose trace, if it has one, is not on the kernel's clock.
    pub(crate) fn of_records(data: &PerfData) -> Self {
        let is_timed = data.events().iter().all(|event| {
            event.attr.sample_type.contains(SampleType::TIME)
                && event.attr.flags.contains(AttrFlags::SAMPLE_ID_ALL)
        });
        if is_timed { Self::Nanoseconds } else { Self::FileOrder }
    }

    #[inline]
    pub(crate) fn moment(self, offset: RecordOffset, time: Option<u64>) -> Moment {
        Moment(match (self, time) {
            (Self::FileOrder, _) => offset.0,
            (_, None | Some(0 | u64::MAX)) => 0,
            (Self::Nanoseconds, Some(time)) => time,
            (Self::Ticks(clock), Some(time)) => clock.ns_to_ticks(time),
        })
    }

    #[inline(always)]
    pub(crate) fn moment_of(self, record: &Record<'_>) -> Moment {
        self.moment(record.offset(), record.time())
    }
}

/// What the pass over the records needs to place code that was made at run time.
struct Generated<'data> {
    timebase: Timebase,
    /// Whether the records are timed by `CLOCK_MONOTONIC`.
    is_monotonic: bool,
    conversion: Option<TimeConversion>,
    bpf: BpfCode<'data>,
}

impl<'data> Generated<'data> {
    fn new(data: &'data PerfData, timebase: Timebase) -> Self {
        const CLOCK_MONOTONIC: i32 = 1;
        let is_monotonic = data.events().iter().all(|event| {
            event.attr.flags.contains(AttrFlags::USE_CLOCKID) && event.attr.clockid == CLOCK_MONOTONIC
        });
        Self { timebase, is_monotonic, conversion: None, bpf: BpfCode::new(data) }
    }

    fn moment(&self, time: JitTime) -> Option<Moment> {
        let nanoseconds = match (time, self.timebase) {
            (_, Timebase::FileOrder) => return None,
            (JitTime::Ticks(ticks), Timebase::Ticks(_)) => return Some(Moment(ticks)),
            (JitTime::Ticks(ticks), Timebase::Nanoseconds) => self.conversion?.ticks_to_ns(ticks),
            (JitTime::Monotonic(time), _) => self.is_monotonic.then_some(time)?,
        };
        Some(self.timebase.moment(RecordOffset(0), Some(nanoseconds)))
    }
}

/// What the pass over the records finds beside the machine.
#[derive(Debug, Default)]
pub(crate) struct SideBand {
    /// The CALLCHAIN_DEFERRED records, by tid and cookie.
    pub deferred_callchains: FxHashMap<(i32, u64), RecordOffset>,
    /// Whether the kernel announced trace as it came, which it does not for snapshots.
    pub is_streamed: bool,
    /// The `sched_switch` event and its field for the next thread, if there are no switch records.
    next_thread: Option<(usize, TracepointField)>,
    /// When each CPU has switched to a thread, and its tid. The machine does not tell if that is the one from before.
    pub switches: FxHashMap<i32, Vec<(Moment, Option<i32>)>>,
    pub readings: Readings,
    damaged: Damaged,
}

impl SideBand {
    pub(crate) fn read(
        data: &PerfData,
        scan: Scan,
        timebase: Timebase,
        machine: &mut MachineBuilder,
    ) -> Self {
        for file in &data.features().build_ids {
            match (BuildId::new(&file.build_id), cpu_mode(file.misc)) {
                (Some(id), CpuMode::Kernel) => machine.kernel_build_id(None, &file.path, id),
                (Some(id), CpuMode::GuestKernel) => {
                    machine.kernel_build_id(Some(file.machine_pid), &file.path, id)
                }
                (Some(id), CpuMode::User | CpuMode::Other) => machine.build_id(&file.path, id),
                _ => {}
            }
        }
        let mut found = Self { next_thread: switch_tracepoint(data), ..Self::default() };
        let mut generated = Generated::new(data, timebase);
        for record in data.records_at(&scan.records).flatten() {
            if let Err(error) = found.read_record(data, &record, &mut generated, machine) {
                found.damaged.note(error, (record.bytes().len() + record.payload().len()) as u64);
            }
        }
        found.damaged.append(scan.damaged);
        found
    }

    /// With those of `data`.
    pub(crate) fn warnings(&self, data: &PerfData) -> impl Iterator<Item = String> {
        data.warnings().iter().map(ToString::to_string).chain(self.damaged.warning())
    }

    fn read_record(
        &mut self,
        data: &PerfData,
        record: &Record<'_>,
        generated: &mut Generated<'_>,
        machine: &mut MachineBuilder,
    ) -> Result<(), RecordError> {
        const UNREGISTER: u16 = 1;
        let id = record.sample_id()?;
        let (pid, tid) = (id.pid.unwrap_or(-1), id.tid.unwrap_or(-1));
        let at = generated.timebase.moment(record.offset(), id.time);
        let mut run_on_cpu = |(pid, tid): (i32, i32)| {
            if let Some(cpu) = id.cpu.and_then(|cpu| u32::try_from(cpu).ok()) {
                let thread = (tid != -1).then(|| machine.thread(at, pid, tid));
                machine.switch(at, cpu, thread);
            }
        };
        // These are most of a busy machine's records, and a whole body is large.
        if matches!(record.kind(), RecordType::SWITCH | RecordType::SWITCH_CPU_WIDE) {
            match record.switch()? {
                Switch { is_out: true, other, .. } => other.into_iter().for_each(run_on_cpu),
                _ => {
                    run_on_cpu((pid, tid));
                    let all = self.switches.entry(id.cpu.unwrap_or(-1)).or_default();
                    all.push((all.last().map_or(at, |last| at.max(last.0)), id.tid));
                }
            }
            return Ok(());
        }
        match record.parse()? {
            Body::ItraceStart { pid, tid } => run_on_cpu((pid, tid)),
            Body::Mmap(map) => {
                // As in perf, a mapping that claims no machine is a process's. A sample like that is nobody's.
                let mode = Some(cpu_mode(record.misc())).filter(|&mode| mode != CpuMode::Other);
                machine.map_inode(
                    at,
                    map.pid,
                    map.tid,
                    mode.unwrap_or(CpuMode::User),
                    &mapping(&map),
                    inode(&map),
                );
                machine.jit_dump(at, map.pid, map.tid, map.path, &|time| generated.moment(time));
            }
            Body::TimeConv(conversion) => generated.conversion = Some(conversion),
            Body::Ksymbol(Ksymbol { address, len, flags, .. }) if flags & UNREGISTER != 0 => {
                machine.unregister_symbol(at, Address(address), len)
            }
            Body::Ksymbol(Ksymbol { address, len, name, .. }) => {
                machine.register_symbol(at, Address(address), len, name, generated.bpf.find(address, name))
            }
            Body::TextPoke(poke) if cpu_mode(record.misc()) == CpuMode::Kernel => {
                machine.poke_text(at, Address(poke.address), poke.old, poke.new)
            }
            Body::Comm(comm) => machine.comm(at, comm.pid, comm.tid, comm.name, comm.is_exec),
            Body::Fork(task) => {
                machine.fork(at, task.pid, task.parent_pid, task.tid, task.parent_tid, !task.is_exec)
            }
            Body::Exit(task) => machine.exit(at, task.pid, task.tid),
            Body::Sample(sample) => {
                self.readings.note(data, record.offset(), &id, &sample);
                let field = self.next_thread.filter(|&(event, _)| event == id.event);
                field
                    .and_then(|(_, field)| field.read(sample.raw))
                    .inspect(|&next| run_on_cpu((-1, next as i32)));
                (tid != -1).then(|| machine.thread(at, pid, tid));
            }
            Body::CallchainDeferred { cookie, .. } => {
                _ = self.deferred_callchains.insert((tid, cookie), record.offset());
            }
            Body::Aux(aux) => self.is_streamed |= aux.flags & Aux::OVERWRITE == 0,
            _ => {}
        }
        Ok(())
    }
}

pub(super) fn switch_tracepoint(data: &PerfData) -> Option<(usize, TracepointField)> {
    let has_records = data.events().iter().any(|event| event.attr.flags.contains(AttrFlags::CONTEXT_SWITCH));
    let event = data
        .events()
        .iter()
        .rposition(|event| event.name.starts_with("sched:sched_switch") && !has_records)?;
    Some((event, data.tracepoint_field(event, "next_pid")?))
}

#[inline]
pub(crate) fn cpu_mode(misc: Misc) -> CpuMode {
    match misc.cpu_mode() {
        rperf_perf_data::CpuMode::Kernel => CpuMode::Kernel,
        rperf_perf_data::CpuMode::User => CpuMode::User,
        rperf_perf_data::CpuMode::GuestKernel => CpuMode::GuestKernel,
        rperf_perf_data::CpuMode::GuestUser => CpuMode::GuestUser,
        _ => CpuMode::Other,
    }
}

fn inode(map: &Mmap<'_>) -> Option<Inode> {
    let FileIdentity::Inode { major, minor, inode, generation } = map.details?.file else { return None };
    Some(Inode { device: (major, minor), number: inode, generation })
}

fn mapping<'a>(map: &Mmap<'a>) -> Mapping<'a> {
    const PROT_EXEC: u32 = 4;
    Mapping {
        start: Address(map.address),
        length: map.len,
        offset: FileOffset(map.file_offset),
        path: map.path,
        build_id: map.build_id().and_then(BuildId::new),
        executable: map.details.as_ref().map_or(!map.is_data, |details| details.protection & PROT_EXEC != 0),
    }
}
