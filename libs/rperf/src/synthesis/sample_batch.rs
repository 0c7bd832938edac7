//! The samples of a stretch of one stream, and what the merge must know to give them stacks.

use std::ops::Range;
use std::sync::Arc;

use rperf_flow::{Address, Branch, Context, Datum, Graph, Span, Step, Ticks, TraceOffset};
use rperf_machine::{ImageId, Moment};
use rperf_thread_stack::{CallPath, History, StackOp, StackSummary};

use super::{Ipc, Plan};
use crate::sample::{Sample, SampleKind};
use crate::trace::Clock;

/// The merge can end a batch only between groups, and samples with stacks are large. A series has none.
const MOST_GROUP_SAMPLES: u32 = 256;

/// Something that the merge must do in its turn.
#[derive(Clone, Debug)]
pub(crate) enum MergeOp {
    Stack(StackOp),
    /// The sample with this index gets the stacks as they are now.
    Sample(u32),
    /// More of the sample that has just got its stacks.
    Details {
        data: Span,
        ipc: Option<Ipc>,
    },
    /// The sample with this index is the error of a missing image, and may be one too many.
    Missed {
        sample: u32,
        image: ImageId,
    },
}

/// Samples and ops of one thread that no other stream or record comes between.
#[derive(Clone, Debug)]
pub(crate) struct Group {
    /// Its place among records and other streams, on the machine's line of moments.
    pub order: Ticks,
    /// In nanoseconds.
    pub time: u64,
    pub context: Context,
    pub samples: Range<u32>,
    pub ops: Range<u32>,
    /// More branch samples, after the others.
    pub series: Range<u32>,
}

#[derive(Debug, Default)]
pub(crate) struct SampleBatch {
    pub groups: Vec<Group>,
    pub samples: Arc<Vec<Sample>>,
    /// Where a plan [lists branches](Plan::lists_branches), their samples. A group tells all else of them.
    pub series: Arc<Vec<Branch>>,
    pub ops: Vec<MergeOp>,
    pub data: Vec<Datum>,
    pub summary: StackSummary,
}

/// Fills a batch.
pub(super) struct BatchWriter<'a> {
    plan: &'a Plan<'a>,
    stream: usize,
    groups: Vec<Group>,
    samples: Vec<Sample>,
    series: Vec<Branch>,
    ops: Vec<MergeOp>,
    history: Vec<Branch>,
    data: Vec<Datum>,
    summary: StackSummary,
    /// How many instructions have run, as far as the call stacks are concerned.
    pub position: u32,
    /// How many of them the samples of progress have told.
    told: u32,
    /// The position and the address at which the present run began.
    run_start: (u32, Address),
    /// Whether the merge is told of all code that runs, so that it can find the place of an earlier gap.
    pub keeps_steps: bool,
    context: Context,
    time: Ticks,
    /// Whether the last group takes more: the time and the context have not changed since it began.
    is_open: bool,
    /// Whether that group has a series, which no other sample can follow.
    has_series: bool,
    /// What the samples of that group share.
    shared: Sample,
}

impl<'a> BatchWriter<'a> {
    pub(super) fn new(
        plan: &'a Plan<'a>,
        stream: usize,
        expected_samples: usize,
        expected_history: usize,
        path: CallPath,
    ) -> Self {
        Self {
            plan,
            stream,
            groups: Vec::new(),
            samples: Vec::with_capacity(if plan.lists_branches { 0 } else { expected_samples }),
            series: Vec::with_capacity(if plan.lists_branches { expected_samples } else { 0 }),
            ops: Vec::new(),
            history: Vec::with_capacity(expected_history),
            data: Vec::new(),
            summary: StackSummary { path: Arc::new(path), ..StackSummary::default() },
            position: 0,
            told: 0,
            run_start: (0, Address::NONE),
            keeps_steps: false,
            context: Context::default(),
            time: 0,
            is_open: false,
            has_series: false,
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
            self.flush_progress();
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
            (last.samples.end, last.ops.end) = (self.samples.len() as u32, self.ops.len() as u32);
            last.series.end = self.series.len() as u32;
        }
    }

    #[inline(never)]
    fn open_group(&mut self) {
        let order = self.order();
        self.close_group();
        let [samples, ops, series] =
            [self.samples.len(), self.ops.len(), self.series.len()].map(|at| at as u32..at as u32);
        (self.shared.time, self.shared.context) = (self.plan.trace.nanoseconds(self.time), self.context);
        self.groups.push(Group {
            order,
            time: self.shared.time,
            context: self.context,
            samples,
            ops,
            series,
        });
        (self.is_open, self.has_series) = (true, false);
    }

    #[inline]
    fn in_group(&mut self) {
        if !self.is_open || self.has_series {
            self.open_group();
        }
    }

    #[inline(always)]
    pub(super) fn sample(&mut self, kind: SampleKind, at: Branch) {
        self.in_group();
        let index = self.samples.len() as u32;
        self.samples.push(Sample { kind, ..self.shared }.at(at));
        if self.plan.attaches_stacks {
            self.ops.push(MergeOp::Sample(index));
        }
        if (index + 1).is_multiple_of(MOST_GROUP_SAMPLES) {
            self.is_open = false;
        }
    }

    /// Writes a sample for each branch that `fill` appends. They get no stacks.
    #[inline]
    pub(super) fn series(&mut self, fill: impl FnOnce(&mut Vec<Branch>)) {
        if !self.is_open {
            self.open_group();
        }
        self.has_series = true;
        fill(&mut self.series);
    }

    /// Says how far the stream has come, if that is wanted.
    #[inline]
    pub(super) fn offset(&mut self, offset: TraceOffset) {
        if self.plan.offsets {
            self.sample(SampleKind::Offset { stream: self.stream as u32, offset }, Branch::default());
        }
    }

    /// Says how many instructions have run since it last did, if that is wanted.
    #[inline]
    pub(super) fn progress(&mut self) {
        if self.plan.progress {
            let instructions = self.position - std::mem::replace(&mut self.told, self.position);
            self.sample(SampleKind::Progress { stream: self.stream as u32, instructions }, Branch::default());
        }
    }

    fn flush_progress(&mut self) {
        if self.told < self.position {
            self.progress();
        }
    }

    /// Adds to the last sample.
    pub(super) fn detail(&mut self, data: &[Datum], ipc: Option<Ipc>) {
        if self.plan.attaches_stacks && (ipc.is_some() || !data.is_empty()) {
            self.ops.push(MergeOp::Details { data: Span::store(data, &mut self.data), ipc });
        }
    }

    /// Gives the last sample a time of its own, and leaves it in its place.
    pub(super) fn redate(&mut self, time: Ticks) {
        let time = self.plan.trace.nanoseconds(time);
        if let Some(last) = self.samples.last_mut() {
            last.time = time;
        }
    }

    /// Writes an error at an estimated `time`. As in perf, it stays right after the sample before it.
    pub(super) fn error(&mut self, kind: SampleKind, ip: Address, time: Ticks, missed: Option<ImageId>) {
        self.in_group();
        let sample = self.samples.len() as u32;
        self.samples.push(Sample { kind, ip, time: self.plan.trace.nanoseconds(time), ..self.shared });
        match missed {
            Some(image) => self.ops.push(MergeOp::Missed { sample, image }),
            None => self.ops.extend(self.plan.attaches_stacks.then_some(MergeOp::Sample(sample))),
        }
    }

    #[inline]
    pub(super) fn op(&mut self, op: StackOp) {
        self.in_group();
        self.ops.push(MergeOp::Stack(op));
    }

    /// Whether the stacks are told of all that runs.
    #[inline]
    pub(super) fn wants_runs(&self) -> bool {
        self.keeps_steps || self.plan.replays || self.plan.progress
    }

    /// The next run starts at that address.
    #[inline]
    pub(super) fn begin_run(&mut self, start: impl FnOnce() -> Address) {
        if self.plan.replays {
            self.run_start = (self.position, start());
        }
    }

    /// Ends the run, of whose code the stacks may need `steps`. The next goes on from `end`.
    #[inline]
    pub(super) fn end_run(&mut self, end: impl FnOnce() -> Address, ends_in_branch: bool, steps: &[Step]) {
        let steps = if self.keeps_steps { steps } else { &[] };
        if !steps.is_empty() || (self.plan.replays && self.run_start.0 < self.position) {
            self.write_run(end(), ends_in_branch, steps);
        }
    }

    fn write_run(&mut self, end: Address, ends_in_branch: bool, steps: &[Step]) {
        let StackSummary { runs, path, steps: all, .. } = &mut self.summary;
        let ((first, start), known) =
            (std::mem::replace(&mut self.run_start, (self.position, end)), all.len() as u32);
        all.extend_from_slice(steps);
        runs.push(path.run(
            runs.last(),
            first..self.position,
            [start, end],
            ends_in_branch,
            known..all.len() as u32,
        ));
        self.op(StackOp::Run(self.summary.runs.len() as u32 - 1));
    }

    /// Lets `fill` append branches for the branch ring.
    #[inline]
    pub(super) fn history(&mut self, fill: impl FnOnce(&mut Vec<Branch>)) {
        let (start, is_same_group) = (self.history.len() as u32, self.is_open);
        fill(&mut self.history);
        let end = self.history.len() as u32;
        match self.ops.last_mut() {
            _ if start == end => {}
            Some(MergeOp::Stack(StackOp::History(last))) if is_same_group => last.end = end,
            _ => self.op(StackOp::History(start..end)),
        }
    }

    pub(super) fn finish(mut self, graph: &Arc<Graph>) -> SampleBatch {
        self.flush_progress();
        // Even without a sample, the merge learns how far the stream has come, and so keeps the streams level.
        self.in_group();
        self.close_group();
        let graph = (!self.summary.steps.is_empty()).then(|| Arc::clone(graph));
        let summary = StackSummary { history: History::new(self.history), graph, ..self.summary };
        SampleBatch {
            groups: self.groups,
            samples: Arc::new(self.samples),
            series: Arc::new(self.series),
            ops: self.ops,
            data: self.data,
            summary,
        }
    }
}
