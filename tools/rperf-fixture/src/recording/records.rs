//! The records of a recording's perf.data, in the order that `perf record` writes them.

use std::borrow::Cow;

use rperf_flow::Address;
use rperf_perf_data::{
    self as perf, Aux, Auxtrace, Body, Comm, CpuMode, FileIdentity, Header, IdIndexEntry, Misc, Mmap,
    MmapDetails, Sample, SampleId, Switch, WriteError,
};

use super::header::{self, SAMPLING_EVENT, TRACE_EVENT, TRACKING_EVENT};
use super::output::Output;
use super::{
    Buffer, BuildIds, Event, EventKind, Mapping, Recording, Settings, Task, Trace, TraceEvent, TraceMode,
};

const FIRST_NAME: &str = "app";
/// From the last event or timestamp to the last read of the buffers, in nanoseconds.
const LAST_READ_DELAY: u64 = 1_000_000;
const PROT_READ_EXEC: u32 = 5;
const MAP_PRIVATE: u32 = 2;
const CONTEXT_KERNEL: u64 = -128i64 as u64;
const CONTEXT_USER: u64 = -512i64 as u64;
const CONTEXT_USER_DEFERRED: u64 = -640i64 as u64;
/// The reaper of all processes, which exit records name as the parent.
const INIT: Task = Task { pid: 1, tid: 1 };

type Written = Result<(), WriteError>;

/// A buffer with its place in time and in its trace.
struct Read<'a> {
    time: u64,
    offset: u64,
    trace: &'a Trace,
    buffer: &'a Buffer,
    /// Its bytes as the hardware stores them.
    bytes: Cow<'a, [u8]>,
}

struct Records<'a> {
    recording: &'a Recording,
    mode: TraceMode,
    output: Output<'a>,
    /// The index of the first tracepoint among the header's events.
    first_tracepoint: usize,
}

pub fn write(recording: &Recording, mode: TraceMode, trace: &TraceEvent) -> Result<Vec<u8>, WriteError> {
    let header = header::header(recording, mode, trace);
    let first_tracepoint = header.events.len() - recording.tracepoints.len();
    let mut records = Records {
        recording,
        mode,
        output: Output::new(&recording.settings, header.clone())?,
        first_tracepoint,
    };
    records.describe(&header, trace)?;
    records.start()?;
    let mut events = recording.events.iter().peekable();
    for round in reads(recording).chunk_by(|one, other| one.time == other.time) {
        while let Some(event) = events.next_if(|event| event.time <= round[0].time) {
            records.event(event)?;
        }
        round.iter().try_for_each(|read| records.read(read))?;
        records.output.tool_record(&Body::FinishedRound)?;
    }
    events.try_for_each(|event| records.event(event))?;
    records.output.finish()
}

fn reads(recording: &Recording) -> Vec<Read<'_>> {
    let trace_ends =
        recording.traces.iter().map(|trace| recording.settings.clock.ticks_to_ns(trace.last_tick));
    let end = recording.events.iter().map(|event| event.time).chain(trace_ends).max().unwrap_or(0);
    let mut reads = Vec::new();
    for trace in &recording.traces {
        let (mut offset, mut time) = (0, 0);
        for (index, buffer) in trace.buffers.iter().enumerate() {
            let chosen = trace.buffers[index..].iter().find_map(|later| later.time);
            time = chosen.unwrap_or(end.saturating_add(LAST_READ_DELAY)).max(time);
            let (packets, cpu) = (&buffer.bytes[..], trace.cpu.unwrap_or(0));
            let bytes = trace.format.source().map_or(packets.into(), |source| source.stored(cpu, packets));
            let size = bytes.len() as u64;
            reads.push(Read { time, offset, trace, buffer, bytes });
            offset += size + u64::from(buffer.lost_after);
        }
    }
    reads.sort_by_key(|read| read.time);
    reads
}

fn cpu_mode(address: Address) -> Misc {
    if address.0.cast_signed() < 0 { Misc::KERNEL } else { Misc::USER }
}

/// `frames`, with a marker before each run of one privilege level.
fn callchain(frames: &[Address]) -> Vec<u64> {
    let mut callchain = Vec::new();
    for run in frames.chunk_by(|&one, &other| cpu_mode(one) == cpu_mode(other)) {
        callchain.push(if cpu_mode(run[0]) == Misc::KERNEL { CONTEXT_KERNEL } else { CONTEXT_USER });
        callchain.extend(run.iter().map(|frame| frame.0));
    }
    callchain
}

impl Records<'_> {
    fn describe(&mut self, header: &Header, trace: &TraceEvent) -> Written {
        let (is_per_cpu, tid) = (self.mode.is_per_cpu, Task::FIRST.tid.into());
        let ids = header.events.iter().flat_map(|event| (0..).zip(&event.ids));
        let entry = |(buffer, &id)| IdIndexEntry {
            id,
            buffer,
            cpu: if is_per_cpu { buffer as i64 } else { -1 },
            tid,
        };
        let index: Vec<_> = ids.map(entry).collect();
        if self.recording.settings.is_pipe {
            // A pipe has no table of build ids.
            for file in &header.features.build_ids {
                self.output.tool_record(&Body::BuildId(file.clone()))?;
            }
        }
        self.output.tool_record(&Body::IdIndex(index[..].into()))?;
        self.output.tool_record(&Body::TimeConv(self.recording.settings.clock))?;
        self.output
            .tool_record(&Body::AuxtraceInfo { kind: trace.auxtrace_type, words: trace.info[..].into() })
    }

    /// Starts the first process and the traces.
    fn start(&mut self) -> Written {
        let Settings { clock, start, .. } = &self.recording.settings;
        let time = clock.zero.saturating_add(start + 1);
        let event = |kind| Event { time, cpu: 0, task: Task::FIRST, kind };
        let id = self.sample_id(TRACKING_EVENT, 0, 0, Task { pid: 0, tid: 0 });
        self.recording.kernel_maps(|map| self.output.kernel_record(Misc::KERNEL, &id, &Body::Mmap(map)))?;
        self.event(&event(EventKind::Comm { name: FIRST_NAME.to_owned(), is_exec: true }))?;
        for image in self.recording.images.iter().filter(|image| image.is_mapped) {
            self.event(&event(EventKind::Mmap(Mapping::of(image))))?;
        }
        for mapping in self.recording.jit_mappings() {
            self.event(&event(EventKind::Mmap(mapping)))?;
        }
        for &Trace { format, cpu, task: task @ Task { pid, tid }, .. } in &self.recording.traces {
            let id = self.sample_id(TRACE_EVENT, time, cpu.unwrap_or(0), task);
            self.output.kernel_record(Misc::NONE, &id, &Body::ItraceStart { pid, tid })?;
            if let Some(hw_id) = format.source().and_then(|source| source.hardware_word()) {
                self.output.kernel_record(Misc::NONE, &id, &Body::AuxOutputHwId { hw_id })?;
            }
        }
        Ok(())
    }

    fn sample_id(&self, event: usize, time: u64, cpu: u32, task: Task) -> SampleId {
        SampleId {
            event,
            pid: Some(task.pid),
            tid: Some(task.tid),
            time: Some(time),
            cpu: Some(cpu.cast_signed()),
            id: Some(header::event_id(event, if self.mode.is_per_cpu { cpu } else { 0 })),
            stream_id: None,
        }
    }

    fn event(&mut self, event: &Event) -> Written {
        let (Task { pid, tid }, time) = (event.task, event.time);
        let id = self.sample_id(TRACKING_EVENT, time, event.cpu, event.task);
        let child_of = |parent: Task| perf::Task {
            pid,
            tid,
            parent_pid: parent.pid,
            parent_tid: parent.tid,
            time,
            is_exec: false,
        };
        let (id, body) = match event.kind {
            EventKind::Comm { ref name, is_exec } => {
                (id, Body::Comm(Comm { pid, tid, name: name.as_bytes(), is_exec }))
            }
            EventKind::Fork { parent } => {
                (self.sample_id(TRACKING_EVENT, time, event.cpu, parent), Body::Fork(child_of(parent)))
            }
            EventKind::Exit => (id, Body::Exit(child_of(INIT))),
            EventKind::Lost(count) => (id, Body::Lost { id: id.id.unwrap_or(0), count }),
            EventKind::Switch { is_out, is_preempted, other } => {
                let other = other.map(|other| (other.pid, other.tid));
                (id, Body::Switch(Switch { is_out, is_preempted, other }))
            }
            EventKind::Code(ref change) => {
                return change
                    .record()
                    .map_or(Ok(()), |body| self.output.kernel_record(Misc::KERNEL, &id, &body));
            }
            EventKind::Mmap(ref mapping) => return self.mapping(&id, event.task, mapping),
            EventKind::Sample { ip, period, ref callers, deferred, ref branches, .. } => {
                let mut callchain = callchain(&[&[ip], &callers[..]].concat());
                callchain.extend(deferred.into_iter().flat_map(|cookie| [CONTEXT_USER_DEFERRED, cookie]));
                return self.sample(event, ip, period, &callchain, branches);
            }
            EventKind::Tracepoint { index, ref frames, ref values } => {
                let raw = &self.recording.tracepoints[index].raw(&self.recording.settings, tid, values);
                let (ip, callchain) = (frames[0].0, callchain(frames));
                let sample =
                    Sample { ip, period: 1, callchain: callchain[..].into(), raw, ..Sample::default() };
                let id = self.sample_id(self.first_tracepoint + index, time, event.cpu, event.task);
                return self.output.kernel_record(cpu_mode(frames[0]), &id, &Body::Sample(sample));
            }
            EventKind::DeferredCallchain { cookie, ref frames } => {
                let (id, frames) =
                    (self.sample_id(SAMPLING_EVENT, time, event.cpu, event.task), callchain(frames));
                let body = Body::CallchainDeferred { cookie, callchain: frames[..].into() };
                return self.output.kernel_record(Misc::USER, &id, &body);
            }
        };
        self.output.kernel_record(Misc::NONE, &id, &body)
    }

    fn mapping(&mut self, id: &SampleId, task: Task, mapping: &Mapping) -> Written {
        let image = self.recording.images.iter().find(|image| image.path == mapping.path);
        let build_id =
            image.filter(|_| self.recording.settings.build_ids == BuildIds::Mmap).map(|it| it.build_id());
        let file = match &build_id {
            Some(build_id) => FileIdentity::BuildId(build_id),
            None => FileIdentity::Inode { major: 0, minor: 0, inode: 0, generation: 0 },
        };
        let mode = cpu_mode(mapping.address);
        let mmap = Mmap {
            pid: if mode == Misc::KERNEL { -1 } else { task.pid },
            tid: task.tid,
            address: mapping.address.0,
            len: mapping.size,
            file_offset: mapping.offset.0,
            path: mapping.path.as_bytes(),
            is_data: false,
            details: Some(MmapDetails { file, protection: PROT_READ_EXEC, flags: MAP_PRIVATE }),
        };
        self.output.kernel_record(mode, id, &Body::Mmap(mmap))
    }

    fn sample(
        &mut self,
        event: &Event,
        ip: Address,
        period: u64,
        callchain: &[u64],
        branches: &[(Address, Address)],
    ) -> Written {
        let branch = |(from, to): &(Address, Address)| perf::Branch { from: from.0, to: to.0, flags: 0 };
        let branches: Vec<_> = branches.iter().map(branch).collect();
        let (callchain, branch_stack) = (callchain.into(), branches[..].into());
        let sample = Sample { ip: ip.0, period, callchain, branch_stack, ..Sample::default() };
        let id = self.sample_id(SAMPLING_EVENT, event.time, event.cpu, event.task);
        let mode = match event.kind {
            EventKind::Sample { is_guest: true, .. } if cpu_mode(ip) == Misc::KERNEL => {
                CpuMode::GuestKernel.into()
            }
            EventKind::Sample { is_guest: true, .. } => CpuMode::GuestUser.into(),
            _ => cpu_mode(ip),
        };
        self.output.kernel_record(mode, &id, &Body::Sample(sample))
    }

    fn read(&mut self, &Read { time, offset, trace, buffer, ref bytes }: &Read) -> Written {
        let (settings, cpu) = (&self.recording.settings, trace.cpu.unwrap_or(0));
        let (source, size) = (trace.format.source(), bytes.len() as u64);
        if settings.intel_pt.is_sampled {
            let mut aux = bytes.to_vec();
            aux.resize(aux.len().next_multiple_of(8), 0);
            let (sample, id) = (
                Sample { period: 1, aux: &aux, ..Sample::default() },
                self.sample_id(SAMPLING_EVENT, time, cpu, trace.task),
            );
            return self.output.kernel_record(Misc::USER, &id, &Body::Sample(sample));
        }
        // Of a buffer that the kernel overwrites, only CoreSight's driver tells, and then by where it ends.
        if !settings.is_snapshot || source.is_some() {
            let flags = if buffer.is_truncated { Aux::TRUNCATED } else { 0 }
                | source.map_or(0, |source| source.aux_flags());
            let aux = match settings.is_snapshot {
                true => Aux { offset: offset + size, size, flags: flags | Aux::OVERWRITE },
                false => Aux { offset, size, flags },
            };
            self.output.kernel_record(
                Misc::NONE,
                &self.sample_id(TRACE_EVENT, time, cpu, trace.task),
                &Body::Aux(aux),
            )?;
        }
        self.output.tool_record(&Body::Auxtrace(Auxtrace {
            offset,
            reference: settings.clock.ns_to_ticks(time),
            buffer: cpu,
            tid: match (trace.cpu, self.mode.is_cpu_wide) {
                (None, _) => trace.task.tid,
                (Some(_), false) => Task::FIRST.tid,
                (Some(_), true) => -1,
            },
            cpu: trace.cpu.map_or(-1, u32::cast_signed),
            trace: bytes,
        }))
    }
}
