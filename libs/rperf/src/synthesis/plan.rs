//! What the options come to, for one recording.

use rperf_flow::{BranchFlags, Event, Fault, Piece, Ticks};
use rperf_perf_data::{RecordType, TimeConversion};
use rperf_thread_stack::{OlderCallers, TrackerConfig};
use rustc_hash::FxHashMap;

use super::ipc::IpcCounter;
use super::{Carry, Sampler, TailPlan};
use crate::error::Error;
use crate::recording::Recording;
use crate::request::{Itrace, Options, Period};
use crate::trace::Inheritance;
use crate::trace::{Clock, Format, Trace};

/// Room for the branches between an event and its sample, when those are traced too.
const KERNEL_BRANCHES: usize = 1024;

/// What to make from the path.
pub(crate) struct Plan<'r> {
    pub recording: &'r Recording,
    pub trace: &'r Trace,
    pub itrace: Itrace,
    first_carry: Carry,
    /// A branch with any of these flags gives a sample.
    pub branch_filter: BranchFlags,
    /// Whether branches give samples, and nothing else depends on the steps.
    pub lists_branches: bool,
    pub offsets: bool,
    pub progress: bool,
    pub tracks_calls: bool,
    /// How many branches before a sample must be known.
    pub history: usize,
    pub joins_gaps: bool,
    /// Whether the stacks are told of every instruction, by runs.
    pub replays: bool,
    pub tracker: TrackerConfig,
    /// If only the last instructions of each thread give samples.
    pub tail: Option<TailPlan>,
    /// Whether the samples made from the trace get stacks.
    pub attaches_stacks: bool,
    /// The times of the recording's samples that get stacks, by CPU; -1 holds them all.
    late_times: FxHashMap<i32, Vec<Ticks>>,
}

impl<'r> Plan<'r> {
    /// `None` if no trace needs to be decoded.
    pub(crate) fn new(recording: &'r Recording, options: &Options) -> Result<Option<Self>, Error> {
        Self::build(recording, options, false)
    }

    fn build(
        recording: &'r Recording,
        options: &Options,
        decodes_anyway: bool,
    ) -> Result<Option<Self>, Error> {
        let itrace = options.itrace;
        let Some(trace) = recording.trace().filter(|_| itrace.decodes() || decodes_anyway) else {
            return Ok(None);
        };
        if !trace.has_flow() {
            return itrace.check_without_flow().map(|()| None).map_err(|problem| recording.unusable(problem));
        }
        let refuse = |what: &str| {
            let Clock::Apart { reason, .. } = trace.clock else { return Ok(()) };
            Err(recording.unusable(format!("--itrace cannot have {what}: {reason}")))
        };
        let period = itrace.instructions.or(itrace.cycles);
        if trace.format != Format::IntelPt && (itrace.quick > 0 || itrace.ignores_time) {
            return Err(recording.unusable(format!("--itrace cannot have q or Z for {}", trace.format)));
        }
        let late_times =
            if itrace.adds_late_stacks() { sample_times(recording, trace) } else { FxHashMap::default() };
        if !late_times.is_empty() {
            refuse("G or L, which need the trace's time")?;
        }
        if matches!(period, Some(Period::Ticks(1..) | Period::Nanoseconds(1..)))
            && trace.ticks_in(0).is_none()
        {
            refuse("a time period (give one in instructions, such as i100000i)")?;
        }
        let sampler = match period {
            None => Sampler::Never,
            Some(Period::Instructions(count)) => Sampler::by_count(count),
            Some(Period::Ticks(ticks)) => Sampler::by_time(ticks),
            Some(Period::Nanoseconds(time)) => Sampler::by_time(trace.ticks_in(time).unwrap_or(0)),
        };
        let mut branch_filter = BranchFlags::empty();
        let any_branch = BranchFlags::BRANCH | BranchFlags::PREDICTION;
        branch_filter.set(any_branch, itrace.branches && !itrace.calls && !itrace.returns);
        branch_filter.set(BranchFlags::CALL | BranchFlags::ASYNC | BranchFlags::TRACE_END, itrace.calls);
        branch_filter.set(BranchFlags::RETURN | BranchFlags::TRACE_BEGIN, itrace.returns);
        if trace.format == crate::Format::CoreSight && (itrace.calls || itrace.returns) {
            // As in perf, which shows both ends of such a trace with either.
            branch_filter |= BranchFlags::TRACE_BEGIN | BranchFlags::TRACE_END;
        }
        let length = itrace.branch_stack.max(itrace.late_branch_stack).unwrap_or(0);
        // A late sample leaves out the newest entries: a trace end, or the whole way through the kernel.
        let crosses_kernel = itrace.late_branch_stack.is_some() && trace.has_kernel;
        let ipc_counter = (options.counts_cycles()
            && matches!(trace.format, Format::IntelPt | Format::CoreSight))
        .then(|| IpcCounter::new(itrace.approximates_ipc));
        let has_data = (itrace.pebs && !trace.capabilities.pebs_events.is_empty())
            || (itrace.interrupts && trace.capabilities.control_flow_events);
        let mut plan = Self {
            recording,
            trace,
            itrace,
            first_carry: Carry { sampler, ipc_counter },
            branch_filter,
            lists_branches: false,
            offsets: options.offsets,
            progress: options.progress,
            tracks_calls: options.call_depth
                || options.progress
                || itrace.callchain.or(itrace.late_callchain).is_some(),
            history: if crosses_kernel { length + KERNEL_BRANCHES } else { length },
            joins_gaps: options.join_gaps,
            replays: false,
            tail: None,
            tracker: TrackerConfig {
                kernel_start: recording.machine().kernel_start(),
                streams: trace.streams.len(),
                is_snapshot: !recording.side_band.is_streamed,
                is_timed: trace.is_timed(),
                has_kernel: trace.has_kernel,
                ring_capacity: length + if crosses_kernel { KERNEL_BRANCHES } else { 1 },
                replays: None,
                shows_inlined: options.inlined,
                has_window: !options.filter.is_empty(),
                older_callers: Some(OlderCallers::default()),
            },
            attaches_stacks: options.call_depth
                || ipc_counter.is_some()
                || has_data
                || itrace.callchain.or(itrace.branch_stack).is_some(),
            late_times,
        };
        plan.lists_branches = !branch_filter.is_empty()
            && sampler == Sampler::Never
            && !(plan.tracks_calls || plan.attaches_stacks || plan.history > 0);
        Ok(Some(plan))
    }

    /// For a replay of every call, with times or without; or else only to learn the older callers.
    pub(crate) fn for_replay(
        recording: &'r Recording,
        options: &Options,
        with_time: Option<bool>,
        older_callers: Option<OlderCallers>,
    ) -> Result<Option<Self>, Error> {
        recording.flow()?;
        Ok(Self::build(recording, options, true)?.map(|plan| {
            let replays = with_time.map(|wanted| wanted && plan.trace.is_timed());
            Self {
                tracks_calls: true,
                replays: replays.is_some(),
                tracker: TrackerConfig { replays, older_callers, ..plan.tracker },
                ..plan
            }
        }))
    }

    pub(crate) fn replay_clock(&self) -> Option<TimeConversion> {
        let Clock::Kernel(clock) = self.trace.clock else { return None };
        self.tracker.replays?.then_some(clock)
    }

    /// What a stream starts with.
    pub(crate) fn carry(&self) -> Carry {
        self.first_carry
    }

    pub(crate) fn inheritance(&self) -> Inheritance {
        let Carry { sampler, ipc_counter } = self.first_carry;
        let has_phase = sampler != Sampler::Never && sampler != Sampler::by_count(1);
        if self.tracks_calls || self.history > 0 || self.itrace.skipped > 0 {
            return Inheritance::Everything;
        }
        if has_phase || ipc_counter.is_some() { Inheritance::Stream } else { Inheritance::Nothing }
    }

    /// Whether a gap gives an error sample.
    pub(crate) fn shows(&self, fault: Fault) -> bool {
        let Itrace { errors, hides_overflows, hides_lost_data, .. } = self.itrace;
        errors
            && !(hides_overflows && fault == Fault::Overflow || hides_lost_data && fault == Fault::LostData)
    }

    /// About how much memory a piece's samples and ops will take, in samples.
    pub(crate) fn weight(&self, piece: &Piece) -> u64 {
        // The last part keeps the instructions of a batch inside 32 bits.
        let calls = if self.replays { piece.steps.len() as u64 / 8 } else { 0 };
        self.samples(piece) + self.ring_entries(piece) / 4 + calls + (piece.instructions >> 18)
    }

    /// About how many samples a piece gives.
    pub(super) fn samples(&self, piece: &Piece) -> u64 {
        self.stops(piece) + if self.branch_filter.is_empty() { 0 } else { piece.branches }
    }

    /// About how many of a piece's branches the branch rings are told of.
    pub(super) fn ring_entries(&self, piece: &Piece) -> u64 {
        piece.branches.min(self.stops(piece).saturating_mul(self.history as u64 * 9 / 8))
    }

    /// About how often the stacks must be whole in a piece.
    fn stops(&self, piece: &Piece) -> u64 {
        let last = self.tail.map_or(0, |tail| tail.samples(piece));
        piece.instructions / self.first_carry.sampler.period() + piece.events.len() as u64 + 1 + last
    }

    /// Whether the merge must be told of all code that a stream runs after `pieces`, as it may come back to a gap.
    pub(crate) fn begins_to_keep_steps(&self, pieces: &[Piece]) -> bool {
        let mut events = pieces.iter().flat_map(|piece| &piece.events);
        self.tracks_calls
            && events.any(|event| matches!(event.kind, Event::Gap { fault, .. } if !fault.is_missing_code()))
    }

    /// Whether it must be told from the start, as the kernel has dropped trace, which no path shows.
    pub(crate) fn always_keeps_steps(&self) -> bool {
        self.tracks_calls && !self.trace.dropped.losses.is_empty()
    }

    /// The times of the recording's samples that may need the stacks of a stream.
    pub(super) fn late_times(&self, stream: usize) -> &[Ticks] {
        let own = self.late_times.get(&self.trace.streams[stream].cpu());
        own.or(self.late_times.get(&-1)).map_or(&[], Vec::as_slice)
    }
}

fn sample_times(recording: &Recording, trace: &Trace) -> FxHashMap<i32, Vec<Ticks>> {
    let mut times = FxHashMap::<_, Vec<_>>::default();
    let records = recording.perf_data().into_iter().flat_map(|data| data.records().flatten());
    for record in records.filter(|record| record.kind() == RecordType::SAMPLE) {
        let cpu = record.sample_id().ok().and_then(|id| id.cpu).filter(|_| trace.is_per_cpu);
        times.entry(cpu.unwrap_or(-1)).or_default().push(recording.timebase.moment_of(&record).0);
    }
    times.values_mut().for_each(|times| times.sort_unstable());
    times
}
