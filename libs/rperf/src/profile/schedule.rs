//! Who ran on each CPU, and why a thread did not, as the records of switches tell.

use std::collections::BTreeMap;
use std::ops::Range;

use rperf_flow::{Context, ThreadId};
use rperf_perf_data::{Body, PerfData, Record, RecordType};
use rustc_hash::FxHashMap;

use crate::recording::Recording;

/// A thread's stay on a CPU.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TimeSlice {
    /// Who ran.
    pub context: Context,
    /// In nanoseconds.
    pub times: Range<u64>,
}

/// A while in which a thread had no CPU.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OffCpu {
    /// In nanoseconds.
    pub times: Range<u64>,
    /// Whether it could have gone on.
    pub is_preempted: bool,
    /// The thread that got its CPU, if that is known and not the idle one.
    pub successor: Option<Context>,
}

/// All switches of a recording.
#[derive(Debug, Default)]
pub struct Schedule {
    /// The time slices of each CPU, in order. The idle thread has none.
    pub cpus: BTreeMap<i32, Vec<TimeSlice>>,
    off_cpu: FxHashMap<ThreadId, Vec<OffCpu>>,
}

/// What one record tells: the tid that leaves and whether it is preempted, and the tid that comes.
type Switch = (Option<(i32, bool)>, Option<i32>);

fn switch_of(data: &PerfData, record: &Record<'_>, event: usize, tid: i32) -> Option<Switch> {
    /// The bits of `prev_state` for the states in which a thread waits.
    const WAITING: u64 = 0xff;
    let is_tracepoint = || data.events()[event].name.starts_with("sched:sched_switch");
    match (record.kind() != RecordType::SAMPLE || is_tracepoint()).then(|| record.parse().ok())?? {
        Body::Switch(switch) if switch.is_out => {
            Some((Some((tid, switch.is_preempted)), switch.other.map(|it| it.1)))
        }
        Body::Switch(_) => Some((None, Some(tid))),
        Body::ItraceStart { tid, .. } => Some((None, Some(tid))),
        Body::Sample(sample) => {
            let field = |name| data.tracepoint_field(event, name)?.read(sample.raw);
            let is_preempted = field("prev_state").is_some_and(|state| state & WAITING == 0);
            Some((Some((tid, is_preempted)), field("next_pid").map(|next| next as i32)))
        }
        _ => None,
    }
}

impl Schedule {
    /// It is empty if the recording has no switches, or no times.
    pub fn of(recording: &Recording) -> Self {
        let (mut schedule, Some(data)) = (Self::default(), recording.perf_data()) else {
            return Self::default();
        };
        let tells = |kind| {
            use RecordType as Kind;
            matches!(kind, Kind::SWITCH | Kind::SWITCH_CPU_WIDE | Kind::ITRACE_START | Kind::SAMPLE)
        };
        // By CPU: who runs since when, and the thread that left last while its successor is not known.
        let (mut cpus, mut now) = (BTreeMap::<i32, (Option<(Context, u64)>, Option<ThreadId>)>::new(), 0);
        let mut has_switches = false;
        for record in data.ordered_records().flatten() {
            let id = record.sample_id().unwrap_or_default();
            now = now.max(id.time.filter(|&time| time != u64::MAX).unwrap_or(0));
            let switch = || switch_of(data, &record, id.event, id.tid?);
            let Some((out, next)) = (tells(record.kind()) && now > 0).then(switch).flatten() else {
                continue;
            };
            has_switches |= record.kind() != RecordType::ITRACE_START;
            let context = |tid| recording.context(Some(tid), recording.timebase.moment_of(&record));
            let (cpu, next) = (id.cpu.unwrap_or(-1), next.map(|tid| (tid > 0).then(|| context(tid))));
            let (running, vacated) = cpus.entry(cpu).or_default();
            if out.is_some() || running.map(|it| it.0.thread) != next.flatten().map(|it| it.thread) {
                schedule.end_slice(cpu, std::mem::replace(running, next.flatten().map(|it| (it, now))), now);
            }
            if let Some((thread, is_preempted)) =
                out.filter(|it| it.0 > 0).and_then(|it| Some((context(it.0).thread?, it.1)))
            {
                if schedule.open(thread).is_none() {
                    let off = OffCpu { times: now..u64::MAX, is_preempted, successor: None };
                    schedule.off_cpu.entry(thread).or_default().push(off);
                }
                *vacated = Some(thread).filter(|_| cpu >= 0);
            }
            let Some(next) = next else { continue };
            next.and_then(|next| schedule.open(next.thread?)).into_iter().for_each(|off| off.times.end = now);
            vacated
                .take()
                .and_then(|thread| schedule.open(thread))
                .into_iter()
                .for_each(|off| off.successor = next);
        }
        for (cpu, (running, _)) in cpus {
            schedule.end_slice(cpu, running, now);
        }
        if has_switches { schedule } else { Self::default() }
    }

    fn end_slice(&mut self, cpu: i32, running: Option<(Context, u64)>, end: u64) {
        if let Some((context, start)) = running.filter(|&(_, start)| cpu >= 0 && start < end) {
            self.cpus.entry(cpu).or_default().push(TimeSlice { context, times: start..end });
        }
    }

    fn open(&mut self, thread: ThreadId) -> Option<&mut OffCpu> {
        self.off_cpu.get_mut(&thread)?.last_mut().filter(|last| last.times.end == u64::MAX)
    }

    /// The parts of `times` in which a thread had no CPU, in order.
    pub fn off_cpu(&self, thread: Option<ThreadId>, times: Range<u64>) -> impl Iterator<Item = OffCpu> {
        let all = thread.and_then(|thread| self.off_cpu.get(&thread)).map_or(&[][..], Vec::as_slice);
        let Range { start, end } = times;
        let inside = all[all.partition_point(|off| off.times.end <= start)..]
            .iter()
            .take_while(move |off| off.times.start < end);
        inside.map(move |off| OffCpu { times: off.times.start.max(start)..off.times.end.min(end), ..*off })
    }
}
