//! Why a thread's trace stops for a while, as far as the recording tells.

mod system_call;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use rperf::Recording;
use rperf::flow::{Address, BranchFlags, Context, Fault, MapId};
use rperf::perf_data::{Body, PerfData, RecordType};
use rperf::profile::{Change, Schedule};
use rustc_hash::FxHashMap;

use crate::losses::Cause;
use crate::text::printable;

/// What a thread did in place of running traced code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GapCause<'r> {
    /// It made this system call, or one that is not known.
    SystemCall(Option<&'r str>),
    /// It was stopped by this interrupt or fault, or by one that is not known.
    Interrupt(Option<&'r str>),
    /// It ran code that is not traced, as outside an address filter.
    NotTraced,
    /// The kernel, which is traced, ran another thread on its CPU.
    SwitchedOut,
    /// Its trace was lost.
    Lost(Fault),
    /// It had no CPU.
    OffCpu {
        /// Whether it could have gone on.
        is_preempted: bool,
        /// The name and the tid of the thread that got its CPU.
        successor: Option<(&'r str, i32)>,
    },
}

impl GapCause<'_> {
    /// Without who ran meanwhile.
    pub(crate) fn in_general(self) -> Self {
        match self {
            Self::OffCpu { is_preempted, .. } => Self::OffCpu { is_preempted, successor: None },
            _ => self,
        }
    }

    /// Such as `[system call write]`, as safe text.
    pub fn label(self, recording: &Recording) -> String {
        let machine = recording.machine();
        let words: Cow<'_, str> = match self {
            Self::SystemCall(None) => "system call".into(),
            Self::SystemCall(Some(name)) => format!("system call {name}").into(),
            Self::Interrupt(None) => "interrupt or fault".into(),
            Self::Interrupt(Some(PAGE_FAULT)) => PAGE_FAULT.into(),
            Self::Interrupt(Some(name)) => format!("interrupt {name}").into(),
            Self::NotTraced => "not traced".into(),
            Self::SwitchedOut => "switched out".into(),
            Self::Lost(fault) => format!("lost: {}", Cause::of(machine, fault).title(machine)).into(),
            Self::OffCpu { is_preempted, successor } => match (is_preempted, successor) {
                (true, None) => "preempted".into(),
                (true, Some((name, tid))) => format!("preempted by {name} {tid}").into(),
                (false, None) => "waiting".into(),
                (false, Some((name, tid))) => format!("waiting, while {name} {tid} ran").into(),
            },
        };
        format!("[{}]", printable(words.as_bytes()))
    }
}

const PAGE_FAULT: &str = "page fault";

/// The causes of a recording's gaps. Threads can share it.
pub struct Gaps<'r> {
    recording: &'r Recording,
    schedule: Schedule,
    /// By tid: the entries to the kernel that have a sample, in order.
    entries: FxHashMap<i32, Vec<(u64, GapCause<'r>)>>,
    system_calls: Mutex<FxHashMap<(MapId, Address), Option<&'static str>>>,
}

impl<'r> Gaps<'r> {
    /// Reads the recording's switches and tracepoints.
    pub fn new(recording: &'r Recording) -> Self {
        let entries = recording.perf_data().map(|data| kernel_entries(recording, data)).unwrap_or_default();
        Self { recording, schedule: Schedule::of(recording), entries, system_calls: Mutex::default() }
    }

    /// Who ran when.
    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    /// The cause of the gap that a pause or a loss has begun, and that took these `times`.
    pub fn cause(&self, context: Context, change: Change, times: Range<u64>) -> GapCause<'r> {
        let (address, flags) = match change {
            Change::Pause(Address::NONE, flags) if flags.is_empty() => return GapCause::SwitchedOut,
            Change::Pause(address, flags) => (address, flags),
            Change::Gap(fault, _) => return GapCause::Lost(fault),
            _ => return GapCause::NotTraced,
        };
        let all = self.entries.get(&self.recording.ids(context).1).map_or(&[][..], Vec::as_slice);
        let inside = all[all.partition_point(|entry| entry.0 < times.start)..].iter();
        let mut recorded = inside.take_while(|entry| entry.0 <= times.end).map(|entry| entry.1);
        if flags.contains(BranchFlags::SYSCALL | BranchFlags::CALL) {
            // A recorded number means another call in a 32-bit program.
            let named = recorded.find(|cause| matches!(cause, GapCause::SystemCall(Some(_))));
            let named = named.filter(|_| self.is_64_bit(context, address));
            named.unwrap_or_else(|| GapCause::SystemCall(self.system_call_at(context, address)))
        } else if flags.intersects(BranchFlags::ASYNC | BranchFlags::INTERRUPT) {
            recorded
                .find(|cause| matches!(cause, GapCause::Interrupt(_)))
                .unwrap_or(GapCause::Interrupt(None))
        } else {
            GapCause::NotTraced
        }
    }

    /// The parts of a gap's `times` in which its thread had no CPU.
    pub fn off_cpu(
        &self,
        context: Context,
        times: Range<u64>,
    ) -> impl Iterator<Item = (Range<u64>, GapCause<'r>)> {
        let recording = self.recording;
        self.schedule.off_cpu(context.thread, times).map(move |off| {
            let successor = off.successor.filter(|other| other.thread != context.thread);
            let successor =
                successor.and_then(|other| Some((recording.comm(other)?, recording.ids(other).1)));
            (off.times, GapCause::OffCpu { is_preempted: off.is_preempted, successor })
        })
    }

    fn is_64_bit(&self, context: Context, address: Address) -> bool {
        let (machine, map) = (self.recording.machine(), self.recording.find_map(context, address));
        map.is_none_or(|map| machine.image(machine.map(map).image).is_64_bit() != Some(false))
    }

    fn system_call_at(&self, context: Context, address: Address) -> Option<&'static str> {
        let map = self.recording.find_map(context, address).filter(|_| self.is_64_bit(context, address))?;
        let mut known = self.system_calls.lock().unwrap_or_else(PoisonError::into_inner);
        *known.entry((map, address)).or_insert_with(|| system_call::at(self.recording, map, address))
    }
}

/// What each sample of an event stands for, if for an entry to the kernel.
fn entry_of(event: &str) -> Option<GapCause<'_>> {
    let name = event.split([':', '/']).take(2).collect::<Vec<_>>();
    Some(match name[..] {
        ["raw_syscalls", "sys_enter"] => GapCause::SystemCall(None),
        ["syscalls", name] => GapCause::SystemCall(Some(name.strip_prefix("sys_enter_")?)),
        ["page-faults" | "minor-faults" | "major-faults", ..] | ["exceptions", "page_fault_user"] => {
            GapCause::Interrupt(Some(PAGE_FAULT))
        }
        ["irq_vectors", name] => GapCause::Interrupt(Some(name.strip_suffix("_entry")?)),
        ["irq", "irq_handler_entry"] => GapCause::Interrupt(Some("of a device")),
        _ => return None,
    })
}

fn kernel_entries<'r>(recording: &Recording, data: &'r PerfData) -> FxHashMap<i32, Vec<(u64, GapCause<'r>)>> {
    let causes: Vec<_> = data.events().iter().map(|event| entry_of(&event.name)).collect();
    let (mut entries, has_any) = (FxHashMap::<_, Vec<_>>::default(), causes.iter().any(Option::is_some));
    let records = has_any.then(|| data.records().flatten()).into_iter().flatten();
    for record in records.filter(|record| record.kind() == RecordType::SAMPLE) {
        let id = record.sample_id().unwrap_or_default();
        let (Some(&Some(cause)), Some(tid), Some(time)) = (causes.get(id.event), id.tid, id.time) else {
            continue;
        };
        let by_number = || {
            let Body::Sample(sample) = record.parse().ok()? else { return None };
            system_call::name(recording, data.tracepoint_field(id.event, "id")?.read(sample.raw)?)
        };
        let cause =
            if cause == GapCause::SystemCall(None) { GapCause::SystemCall(by_number()) } else { cause };
        entries.entry(tid).or_default().push((time, cause));
    }
    entries.values_mut().for_each(|entries| entries.sort_by_key(|entry| entry.0));
    entries
}
