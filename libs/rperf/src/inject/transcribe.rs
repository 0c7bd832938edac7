//! Turns batches of samples and records into the bytes of the output, on the worker threads.

use std::sync::Mutex;

use rperf_flow::Fault;
use rperf_machine::{CpuMode, ImageId};
use rperf_perf_data::{
    self as data, AuxtraceError, Body, Encoder, Event, Misc, RecordType, SampleId, WriteError,
};

use super::build_ids::Hits;
use super::events::Events;
use super::{Injection, Mode, bare, copy};
use crate::merge::{Batch, Item, Recorded, Renderer, Stacks};
use crate::recording::Recording;
use crate::sample::{Pebs, Sample, SampleKind, Spe, raw_data};
use crate::trace::Clock;

/// The `kind` of an error in an instruction trace.
const ITRACE_ERROR: u32 = 1;
/// A `perf_mem_data_src` with "not available" for the operation, level, snoop, lock, TLB and level number.
const UNKNOWN_DATA_SOURCE: u64 = 1 | 1 << 5 | 1 << 19 | 1 << 24 | 1 << 26 | 0xf << 33;

/// Whether records of this type have a place in a recording whose trace is decoded.
pub(super) fn is_copied(kind: RecordType) -> bool {
    use RecordType as R;
    let is_of_trace = matches!(
        kind,
        R::AUXTRACE_INFO | R::AUXTRACE | R::AUX | R::ITRACE_START | R::AUX_OUTPUT_HW_ID | R::ID_INDEX
    );
    // The output has rounds of its own, and its callchains are whole.
    let is_replaced = matches!(kind, R::FINISHED_ROUND | R::CALLCHAIN_DEFERRED);
    !is_of_trace && !is_replaced && !copy::is_header(kind)
}

pub(super) fn outlasts_strip(kind: RecordType) -> bool {
    is_copied(kind) && !matches!(kind, RecordType::SWITCH | RecordType::SWITCH_CPU_WIDE)
}

/// What a batch becomes.
pub(super) struct Part {
    pub records: Vec<u8>,
    /// The images that its samples fall in, if they are asked for.
    pub hits: Vec<ImageId>,
}

pub(super) struct Transcriber<'a> {
    recording: &'a Recording,
    events: &'a Events,
    recorded_events: &'a [Event],
    encoder: Encoder,
    finds_hits: bool,
    left_out: Vec<RecordType>,
    /// Whether a reader would take the trace's samples ahead of the records before them, as only those have times.
    needs_flushes: bool,
    /// Buffers that have been written, kept for their memory.
    spare: Mutex<Vec<Vec<u8>>>,
}

/// A batch's output in the making.
struct Draft<'a> {
    records: Vec<u8>,
    hits: Option<Hits>,
    /// Whether a reader may still hold back records, to sort them.
    has_waiting_records: bool,
    branches: &'a mut Vec<data::Branch>,
    raw: Vec<u8>,
}

impl Renderer for Transcriber<'_> {
    /// Room for one branch stack.
    type Scratch = Vec<data::Branch>;
    type Output = Result<Part, WriteError>;

    fn scratch(&self) -> Self::Scratch {
        Vec::new()
    }

    fn render(&self, branches: &mut Self::Scratch, batch: &Batch<'_>) -> Self::Output {
        let records = self.spare.lock().ok().and_then(|mut spare| spare.pop()).unwrap_or_default();
        let hits = self.finds_hits.then(Hits::default);
        let (mut draft, mut failure) =
            (Draft { records, hits, has_waiting_records: true, branches, raw: Vec::new() }, None);
        batch.for_each(|item| {
            let written = match item {
                Item::Sample(sample, stacks) => self.traced(&mut draft, sample, stacks),
                Item::Record(recorded) => self.recorded(&mut draft, &recorded),
            };
            if let Err(error) = written {
                failure.get_or_insert(error);
            }
        });
        // Without rounds, a reader keeps all records in memory to sort them.
        failure.map_or_else(|| self.end_round(&mut draft), Err)?;
        Ok(Part { records: draft.records, hits: draft.hits.map(Hits::into_images).unwrap_or_default() })
    }
}

impl<'a> Transcriber<'a> {
    pub fn new(
        injection: &Injection,
        recording: &'a Recording,
        events: &'a Events,
        encoder: &Encoder,
        finds_hits: bool,
    ) -> Self {
        let mut left_out = Vec::new();
        if injection.mode == Mode::Strip && !injection.options.itrace.adds_late_stacks() {
            left_out.extend([RecordType::SAMPLE, RecordType::READ]);
        }
        let mut needs_flushes = false;
        if let Some((trace, _)) = recording.trace().zip(recording.perf_data())
            && let Clock::Apart { orders_streams, .. } = trace.clock
        {
            needs_flushes = true;
            // Such a trace's samples can come after their thread's exit, at which perf forgets its mappings.
            left_out.extend((orders_streams || trace.is_per_cpu()).then_some(RecordType::EXIT));
        }
        let recorded_events = recording.perf_data().map_or(&[][..], |data| data.events());
        let (encoder, spare) = (encoder.clone(), Mutex::default());
        Self { recording, events, recorded_events, encoder, finds_hits, left_out, needs_flushes, spare }
    }

    pub fn reuse(&self, mut part: Part) {
        part.records.clear();
        if let Ok(mut spare) = self.spare.lock() {
            spare.push(part.records);
        }
    }

    fn end_round(&self, draft: &mut Draft<'_>) -> Result<(), WriteError> {
        self.encoder.encode(&mut draft.records, Misc::NONE, &SampleId::default(), &Body::FinishedRound)
    }

    #[inline]
    fn traced(&self, draft: &mut Draft<'_>, sample: &Sample, stacks: Stacks<'_>) -> Result<(), WriteError> {
        let (machine, Sample { kind, context, ip, addr, .. }) = (self.recording.machine(), *sample);
        let unknown = if self.recorded_events.is_empty() { bare::UNKNOWN_THREAD } else { -1 };
        let thread = context.thread.map(|thread| machine.thread_info(thread));
        let (pid, tid) = thread.map_or((unknown, unknown), |thread| (thread.pid(), thread.tid()));
        let event = match (kind, self.events.of(kind)) {
            (SampleKind::Error(fault), _) => return self.error(draft, sample, fault, (pid, tid)),
            (_, Some(event)) => event,
            (_, None) => return Ok(()),
        };
        if self.needs_flushes && std::mem::take(&mut draft.has_waiting_records) {
            // A round releases what was there at the end of the round before.
            self.end_round(draft)?;
            self.end_round(draft)?;
        }
        if let Some(hits) = &mut draft.hits {
            let target = (kind == SampleKind::Branch).then_some(addr.0);
            hits.note(self.recording, context, target.into_iter().chain([ip.0]));
            hits.note_stacks(self.recording, context, stacks);
        }
        let (time, cpu) = (Some(sample.time), Some(sample.cpu));
        let id = SampleId { event, pid: Some(pid), tid: Some(tid), time, cpu, ..SampleId::default() };
        let misc = misc(machine.mode(context.space, if ip.is_none() { addr } else { ip }));
        raw_data::encode(kind, addr, stacks.data, &mut draft.raw);
        let attr = &self.events.all[event].attr;
        let mut fields = data::Sample {
            ip: ip.0,
            addr: addr.0,
            period: sample.period().unwrap_or_else(|| attr.fixed_period()),
            callchain: stacks.callchain.into(),
            raw: &draft.raw,
            branch_stack: branch_stack(stacks, draft.branches),
            ..Spe(stacks.data).values()
        };
        let registers: Vec<_>;
        if let SampleKind::Pebs { is_32_bit, .. } = kind {
            let (record, wanted) =
                (Pebs(stacks.data), (0..64).filter(|bit| attr.sample_regs_intr >> bit & 1 == 1));
            registers = wanted.map(|number| record.register(number).unwrap_or(0)).collect();
            fields.interrupt_registers.abi = if is_32_bit { 1 } else { 2 };
            fields.interrupt_registers.values = registers[..].into();
            let (access, instruction) = record.latencies();
            let has_parts = attr.sample_type.contains(data::SampleType::WEIGHT_STRUCT);
            fields.weight =
                if has_parts { access & 0xffff_ffff | u64::from(instruction) << 32 } else { access };
            (fields.transaction, fields.data_source) = (record.transaction(), UNKNOWN_DATA_SOURCE);
        }

        self.encoder.encode(&mut draft.records, misc, &id, &Body::Sample(fields))
    }

    fn error(
        &self,
        draft: &mut Draft<'_>,
        sample: &Sample,
        fault: Fault,
        (pid, tid): (i32, i32),
    ) -> Result<(), WriteError> {
        let (Sample { cpu, ip, time, .. }, (code, message)) = (*sample, fault.as_perf());
        let (ip, message) = (ip.0, message.as_bytes());
        let error = AuxtraceError { kind: ITRACE_ERROR, code, cpu, pid, tid, ip, time, message, guest: None };
        self.encoder.encode(&mut draft.records, Misc::NONE, &SampleId::default(), &Body::AuxtraceError(error))
    }

    fn recorded(&self, draft: &mut Draft<'_>, recorded: &Recorded<'_>) -> Result<(), WriteError> {
        let Recorded { record, stacks, .. } = *recorded;
        if self.left_out.contains(&record.kind()) {
            return Ok(());
        }
        // The recording's warnings tell of damaged records.
        let (Ok(mut id), Ok(body)) = (record.sample_id(), record.parse()) else { return Ok(()) };
        if record.kind().is_user() {
            draft.records.extend_from_slice(record.bytes());
            return Ok(());
        }
        draft.has_waiting_records = true;
        if let Some(hits) = &mut draft.hits {
            hits.note_recorded(self.recording, recorded, true);
        }
        let (old, new) = (&self.recorded_events[id.event], &self.events.all[id.event]);
        // A lone event owns all ids, but one of several only those that it lists.
        let was_lone = self.recorded_events.len() == 1 && self.events.all.len() > 1;
        if was_lone {
            id.id = id.id.filter(|id| new.ids.contains(id));
        }
        match body {
            _ if !was_lone
                && old.attr.sample_type == new.attr.sample_type
                && old.attr.flags == new.attr.flags =>
            {
                draft.records.extend_from_slice(record.bytes());
                Ok(())
            }
            Body::Sample(mut sample) => {
                let kernel_part: Vec<_>;
                if !stacks.callchain.is_empty() {
                    sample.callchain = stacks.callchain.into();
                } else if sample.deferred_cookie().is_some() {
                    // The user part never came, and its marker and cookie are no frames.
                    kernel_part = sample.callchain.iter().take(sample.callchain.len() - 2).collect();
                    sample.callchain = kernel_part[..].into();
                }
                if !stacks.branches.is_empty() {
                    sample.branch_stack = branch_stack(stacks, draft.branches);
                }
                self.encoder.encode(&mut draft.records, record.misc(), &id, &Body::Sample(sample))
            }
            _ => self.encoder.relabel(&mut draft.records, &record, &id),
        }
    }
}

#[inline]
fn misc(mode: CpuMode) -> Misc {
    Misc::from(match mode {
        CpuMode::User => data::CpuMode::User,
        CpuMode::Kernel => data::CpuMode::Kernel,
        CpuMode::GuestUser => data::CpuMode::GuestUser,
        CpuMode::GuestKernel => data::CpuMode::GuestKernel,
        CpuMode::Other => data::CpuMode::Hypervisor,
    })
}

#[inline]
fn branch_stack<'a>(stacks: Stacks<'_>, room: &'a mut Vec<data::Branch>) -> data::BranchStack<'a> {
    room.clear();
    room.extend(stacks.branch_entries());
    room[..].into()
}
