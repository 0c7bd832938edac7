//! The samples of a stretch of one stream, and what the merge must know to give them stacks.

use std::ops::Range;
use std::sync::Arc;

use rperf_flow::{Address, Branch, BranchFlags, Context, Datum, Graph, Span, Step, Ticks, TraceOffset};
use rperf_machine::{ImageId, Moment};

use super::Plan;
use super::history::History;
use crate::trace::Clock;
use crate::{Ipc, Sample, SampleKind};

/// The merge can end a batch only between groups, and samples with stacks are large.
const MOST_GROUP_SAMPLES: u32 = 256;

/// Something that the merge must do in its turn.
#[derive(Clone, Debug)]
pub(crate) enum Note {
    /// A branch for the call stack.
    Flow(Branch),
    /// These of the slice's branches, for the branch ring.
    History(Range<u32>),
    /// The flow was lost after this address.
    Lost(Address),
    /// A synchronisation point. If the flow was lost, it was found at this address, without a trace start.
    Found(Address),
    /// The thread runs straight through this code. Only a stream that has had a gap tells that.
    Passed(Range<Address>),
    /// Likewise, it runs these of the slice's steps. They return from no call that was made before them.
    Skipped(Range<u32>),
    /// The thread has moved to another stack.
    StackSwitch,
    /// The stream begins another trace.
    Restart,
    /// The sample with this index gets the stacks as they are now.
    Sample(u32),
    /// More of the sample that has just got its stacks.
    Details { data: Span, ipc: Option<Ipc> },
    /// The sample with this index is the error of a missing image, and may be one too many.
    Missed { sample: u32, image: ImageId },
}

/// Samples and notes of one thread that no other stream or record comes between.
#[derive(Clone, Debug)]
pub(crate) struct Group {
    /// Its place among records and other streams, on the machine's line of moments.
    pub order: Ticks,
    pub context: Context,
    pub samples: Range<u32>,
    pub notes: Range<u32>,
}

#[derive(Debug, Default)]
pub(crate) struct Slice {
    pub groups: Vec<Group>,
    pub samples: Arc<Vec<Sample>>,
    pub notes: Vec<Note>,
    pub history: History,
    pub data: Vec<Datum>,
    pub steps: Vec<Step>,
    /// The graph of `steps`.
    pub graph: Option<Arc<Graph>>,
}

/// Fills a slice.
pub(super) struct SliceWriter<'a> {
    plan: &'a Plan<'a>,
    stream: usize,
    groups: Vec<Group>,
    samples: Vec<Sample>,
    notes: Vec<Note>,
    history: Vec<Branch>,
    data: Vec<Datum>,
    steps: Vec<Step>,
    /// Whether the merge is told of all code that runs, so that it can find the place of an earlier gap.
    pub tells_places: bool,
    context: Context,
    time: Ticks,
    /// Whether the last group takes more: the time and the context have not changed since it began.
    is_open: bool,
    /// What the samples of that group share.
    shared: Sample,
}

impl<'a> SliceWriter<'a> {
    pub(super) fn new(
        plan: &'a Plan<'a>,
        stream: usize,
        expected_samples: usize,
        expected_history: usize,
    ) -> Self {
        Self {
            plan,
            stream,
            groups: Vec::new(),
            samples: Vec::with_capacity(expected_samples),
            notes: Vec::new(),
            history: Vec::with_capacity(expected_history),
            data: Vec::new(),
            steps: Vec::new(),
            tells_places: false,
            context: Context::default(),
            time: 0,
            is_open: false,
            shared: Sample::blank(plan.trace.streams[stream].cpu()),
        }
    }

    pub(super) fn time(&self) -> Ticks {
        self.time
    }

    #[inline]
    pub(super) fn set_time(&mut self, time: Ticks) {
        if self.time != time {
            (self.time, self.is_open) = (time, false);
        }
    }

    pub(super) fn set_context(&mut self, context: Context) {
        if self.context != context {
            (self.context, self.is_open) = (context, false);
        }
    }

    /// Where the present belongs among the records.
    fn order(&self) -> Ticks {
        let (trace, machine) = (self.plan.trace, self.plan.recording.machine());
        match trace.clock {
            Clock::Kernel(_) => self.time,
            // After every record, as nothing ties the two together.
            Clock::Apart { orders_streams: true, .. } => self.time | 1 << 63,
            Clock::Apart { .. } if trace.is_per_cpu => self.context.moment,
            // As in perf, a thread's trace without time comes just before the thread's exit.
            Clock::Apart { .. } => {
                let thread = machine.thread(trace.streams[self.stream].tid(), Moment::END);
                let exit = thread.and_then(|thread| machine.thread_info(thread).exit());
                exit.unwrap_or(Moment::END).0.saturating_sub(1)
            }
        }
    }

    fn close_group(&mut self) {
        if let Some(last) = self.groups.last_mut() {
            (last.samples.end, last.notes.end) = (self.samples.len() as u32, self.notes.len() as u32);
        }
    }

    #[inline(never)]
    fn open_group(&mut self) {
        let order = self.order();
        self.close_group();
        let (samples, notes) = (self.samples.len() as u32, self.notes.len() as u32);
        self.groups.push(Group {
            order,
            context: self.context,
            samples: samples..samples,
            notes: notes..notes,
        });
        self.is_open = true;
        (self.shared.time, self.shared.context) = (self.nanoseconds(self.time), self.context);
    }

    fn nanoseconds(&self, time: Ticks) -> u64 {
        if let Clock::Kernel(clock) = &self.plan.trace.clock { clock.ticks_to_ns(time) } else { 0 }
    }

    #[inline]
    fn in_group(&mut self) {
        if !self.is_open {
            self.open_group();
        }
    }

    #[inline(always)]
    pub(super) fn sample(&mut self, kind: SampleKind, at: Branch) {
        self.in_group();
        let index = self.samples.len() as u32;
        self.samples.push(sample_at(self.shared, kind, at));
        if self.plan.attaches_stacks {
            self.notes.push(Note::Sample(index));
        }
        if (index + 1).is_multiple_of(MOST_GROUP_SAMPLES) {
            self.is_open = false;
        }
    }

    /// Writes a sample for each of `branches`. They get no stacks.
    pub(super) fn branch_samples(&mut self, mut branches: &[Branch]) {
        while !branches.is_empty() {
            self.in_group();
            let (shared, most) = (self.shared, MOST_GROUP_SAMPLES as usize);
            let (room, group) = (most - self.samples.len() % most, branches);
            branches = group.get(room..).unwrap_or_default();
            self.samples.extend(group.iter().take(room).map(|&at| sample_at(shared, SampleKind::Branch, at)));
            self.is_open = group.len() < room;
        }
    }

    /// Says how far the stream has come, if that is wanted.
    #[inline]
    pub(super) fn offset(&mut self, offset: TraceOffset) {
        if self.plan.offsets {
            self.sample(SampleKind::Offset { stream: self.stream as u32, offset }, Branch::default());
        }
    }

    /// Adds to the last sample.
    pub(super) fn detail(&mut self, data: &[Datum], ipc: Option<Ipc>) {
        if self.plan.attaches_stacks && (ipc.is_some() || !data.is_empty()) {
            self.notes.push(Note::Details { data: Span::store(data, &mut self.data), ipc });
        }
    }

    /// Gives the last sample a time of its own, and leaves it in its place.
    pub(super) fn redate(&mut self, time: Ticks) {
        let time = self.nanoseconds(time);
        if let Some(last) = self.samples.last_mut() {
            last.time = time;
        }
    }

    /// Writes an error at an estimated `time`. As in perf, it stays right after the sample before it.
    pub(super) fn error(&mut self, kind: SampleKind, ip: Address, time: Ticks, missed: Option<ImageId>) {
        self.in_group();
        let sample = self.samples.len() as u32;
        self.samples.push(Sample { kind, ip, time: self.nanoseconds(time), ..self.shared });
        match missed {
            Some(image) => self.notes.push(Note::Missed { sample, image }),
            None => self.notes.extend(self.plan.attaches_stacks.then_some(Note::Sample(sample))),
        }
    }

    #[inline]
    pub(super) fn note(&mut self, note: Note) {
        self.in_group();
        self.notes.push(note);
    }

    #[inline]
    pub(super) fn pass(&mut self, code: impl FnOnce() -> Range<Address>) {
        if self.tells_places {
            self.note(Note::Passed(code()));
        }
    }

    pub(super) fn skip(&mut self, steps: &[Step]) {
        if self.tells_places && !steps.is_empty() {
            let start = self.steps.len() as u32;
            self.steps.extend_from_slice(steps);
            self.note(Note::Skipped(start..self.steps.len() as u32));
        }
    }

    /// Lets `fill` append branches for the branch ring.
    #[inline]
    pub(super) fn history(&mut self, fill: impl FnOnce(&mut Vec<Branch>)) {
        let (start, is_same_group) = (self.history.len() as u32, self.is_open);
        fill(&mut self.history);
        let end = self.history.len() as u32;
        match self.notes.last_mut() {
            _ if start == end => {}
            Some(Note::History(last)) if is_same_group => last.end = end,
            _ => self.note(Note::History(start..end)),
        }
    }

    pub(super) fn finish(mut self, graph: &Arc<Graph>) -> Slice {
        // Even without a sample, the merge learns how far the stream has come, and so keeps the streams level.
        self.in_group();
        self.close_group();
        Slice {
            groups: self.groups,
            samples: Arc::new(self.samples),
            notes: self.notes,
            history: History::new(self.history),
            data: self.data,
            graph: (!self.steps.is_empty()).then(|| Arc::clone(graph)),
            steps: self.steps,
        }
    }
}

#[inline(always)]
fn sample_at(shared: Sample, kind: SampleKind, at: Branch) -> Sample {
    let Branch { from: ip, to: addr, flags, length, set } = at;
    Sample { kind, ip, addr, flags: flags - BranchFlags::PREDICTION, length, set, ..shared }
}
