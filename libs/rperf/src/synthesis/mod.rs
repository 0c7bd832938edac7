//! Makes samples and stack ops from a decoded path, whatever its trace format.
//!
//! A batch depends on its pieces and on a small carry alone, so batches are made on any thread. No stack is known here.

mod branch_cache;
mod call_event_cache;
mod call_extractor;
mod cut_time;
mod ipc;
mod notices;
mod plan;
mod sample_batch;
mod sampler;
mod search;
mod stack_ops;
pub(crate) mod step_table;
mod steps;
mod tail;

use std::borrow::Cow;
use std::sync::Arc;

use rperf_flow::{
    Address, Branch, BranchFlags, Context, Datum, Event, Fault, Graph, Notice, PathEvent, Piece, Ticks,
};
use rperf_thread_stack::{OpenCalls, StackOp};

use self::branch_cache::BranchCache;
use self::call_extractor::CallExtractor;
pub(crate) use self::cut_time::cut_time;
pub use self::ipc::Ipc;
use self::ipc::{IpcCounter, Reader};
pub(crate) use self::plan::Plan;
use self::sample_batch::BatchWriter;
pub(crate) use self::sample_batch::{Group, MergeOp, SampleBatch};
use self::sampler::Sampler;
use self::stack_ops::StepKinds;
pub(crate) use self::tail::TailPlan;
use crate::recording::{Facts, StepRun};
use crate::sample::SampleKind;

/// What one batch of a stream hands to the next.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Carry {
    sampler: Sampler,
    ipc_counter: Option<IpcCounter>,
}

impl Carry {
    /// What it is after so many instructions, if their number alone decides that.
    pub(crate) fn after(self, instructions: u64) -> Option<Self> {
        Some(Self {
            sampler: self.sampler.after(instructions).filter(|_| self.ipc_counter.is_none())?,
            ..self
        })
    }
}

struct Synthesizer<'a> {
    plan: &'a Plan<'a>,
    out: BatchWriter<'a>,
    sampler: Sampler,
    ipc_counter: Option<IpcCounter>,
    /// The last reading of the clock.
    clock: Ticks,
    context: Context,
    flags: BranchFlags,
    /// The first of the steps that were skipped since the stacks were last told anything, and their calls.
    first_skipped: usize,
    open_calls: OpenCalls,
    /// Within so many instructions, the next call, return or indirect jump is told to the stack, whatever it is.
    landing_within: u32,
    /// The times of the recording's samples that are still ahead.
    late_times: &'a [Ticks],
    facts: &'a Facts<'a>,
    step_kinds: &'a mut StepKinds,
    /// For a tail: how to sample each stay of a thread that is still ahead.
    stays: std::vec::IntoIter<Sampler>,
}

/// What one worker keeps from batch to batch of one graph.
pub(crate) struct Caches<'r> {
    pub graph: Arc<Graph>,
    branches: BranchCache,
    step_kinds: StepKinds,
    facts: Facts<'r>,
    extractor: Option<CallExtractor<'r>>,
}

impl<'r> Caches<'r> {
    pub(crate) fn new(plan: &Plan<'r>, graph: Arc<Graph>) -> Self {
        let extractor = plan
            .tracker
            .replays
            .map(|_| CallExtractor::new(plan.recording, plan.replay_clock(), plan.tracker.shows_inlined));
        Self {
            graph,
            branches: BranchCache::default(),
            step_kinds: StepKinds::default(),
            facts: Facts::new(plan.recording),
            extractor,
        }
    }
}

/// The samples of consecutive `pieces` of a stream, and what they hand on.
///
/// It `keeps_steps` from its start if [earlier pieces](Plan::begins_to_keep_steps) have begun to. `cuts` are the
/// [times](cut_time) of its start and its end, or zero.
pub(crate) fn synthesize(
    plan: &Plan<'_>,
    stream: usize,
    caches: &mut Caches<'_>,
    pieces: &[Piece],
    Carry { sampler, ipc_counter }: Carry,
    keeps_steps: bool,
    cuts: [Ticks; 2],
) -> (SampleBatch, Carry) {
    let Caches { graph, branches, step_kinds, facts, extractor } = caches;
    let pieces =
        &*plan.tail.map_or(Cow::Borrowed(pieces), |tail| tail.cut(pieces, graph, plan.recording.machine()));
    let mut stays = plan.tail.map(|tail| tail.samplers(pieces)).unwrap_or_default().into_iter();
    let expected = |count: fn(&Plan<'_>, &Piece) -> u64| {
        pieces.iter().map(|piece| count(plan, piece)).sum::<u64>().min(1 << 16) as usize
    };
    let path =
        extractor.as_mut().map(|extractor| extractor.extract(graph, pieces, cuts, facts)).unwrap_or_default();
    let (samples, history) =
        (expected(|plan, piece| plan.samples(piece)), expected(|plan, piece| plan.ring_entries(piece)));
    let mut synthesizer = Synthesizer {
        plan,
        out: BatchWriter::new(plan, stream, samples, history, path),
        sampler: stays.next().unwrap_or(sampler),
        stays,
        ipc_counter,
        clock: 0,
        context: Context::default(),
        flags: BranchFlags::empty(),
        first_skipped: 0,
        open_calls: OpenCalls::default(),
        landing_within: 0,
        late_times: plan.late_times(stream),
        facts,
        step_kinds,
    };
    synthesizer.out.keeps_steps = keeps_steps;
    synthesizer.watch_for_landing(Address::NONE);
    pieces.iter().for_each(|piece| synthesizer.follow_piece(graph, piece, branches));
    (
        synthesizer.out.finish(graph),
        Carry { sampler: synthesizer.sampler, ipc_counter: synthesizer.ipc_counter },
    )
}

impl Synthesizer<'_> {
    fn follow_piece(&mut self, graph: &Graph, piece: &Piece, cache: &mut BranchCache) {
        (self.clock, self.flags) = (piece.start.clock, piece.start.flags);
        self.out.set_time(piece.start.time);
        self.set_context(piece.start.context);
        piece.offset.inspect(|&offset| self.out.offset(offset));
        for (run, event) in StepRun::all(piece, graph, self.plan.recording.machine()) {
            self.follow_steps(StepRun { flags: self.flags, ..run }, cache);
            event.inspect(|event| self.follow_event(&run, event, &piece.data));
        }
    }

    fn set_context(&mut self, context: Context) {
        if std::mem::replace(&mut self.context, context).thread != context.thread {
            self.sampler = self.stays.next().unwrap_or(self.sampler);
        }
        self.out.set_context(context);
    }

    fn follow_event(&mut self, run: &StepRun<'_>, event: &PathEvent, data: &[Datum]) {
        self.out.offset(event.offset);
        if let Event::Gap { fault, address, has_instruction } = event.kind {
            return self.follow_gap(fault, address, has_instruction, event.time);
        }
        if event.kind != Event::Restart {
            self.out.set_time(event.time);
        }
        match event.kind {
            Event::Branch(branch) => self.follow_explicit_branch(run, branch),
            Event::Context(context) => {
                self.set_context(context);
                self.out.offset(event.offset);
            }
            Event::Transaction(is_inside) => {
                if is_inside && self.plan.tracks_calls && !self.flags.contains(BranchFlags::IN_TX) {
                    self.out.op(StackOp::Transaction);
                }
                self.flags.set(BranchFlags::IN_TX, is_inside);
            }
            Event::Found(address) if self.plan.tracks_calls => self.out.op(StackOp::Found(address)),
            Event::InterruptsDisabled(are) => self.flags.set(BranchFlags::INTERRUPTS_DISABLED, are),
            Event::Instruction(at) => {
                self.pass_explicit(run, at);
                self.follow_instruction(at);
            }
            Event::Seen(at) if self.plan.itrace.instructions.is_some() => {
                self.out.sample(SampleKind::Instruction { period: 1 }, at);
            }
            Event::Cycles(cycles) => {
                self.ipc_counter.iter_mut().for_each(|ipc_counter| ipc_counter.add_cycles(cycles))
            }
            Event::Notice { notice, data: span, shown } => {
                // One that comes with a branch leaves the count of cycles to that.
                if !shown.flags.contains(BranchFlags::BRANCH) {
                    self.count_event(true);
                }
                if let Notice::Write { payload, .. } = notice
                    && self.plan.tracker.replays.is_some()
                {
                    self.out.op(StackOp::Write(payload));
                }
                self.sample_notice(notice, span.of(data), shown);
            }
            Event::Restart => {
                self.sampler.pause();
                self.out.op(StackOp::Restart);
            }
            Event::Sync { offset, shown } => {
                self.sampler.end_walk();
                self.count_event(true);
                if !shown.from.is_none() || !shown.to.is_none() {
                    self.ipc_counter.iter_mut().for_each(|ipc_counter| ipc_counter.keep_tracing(self.clock));
                }
                if self.plan.tracks_calls || self.plan.history > 0 {
                    self.out.op(StackOp::Found(shown.to));
                }
                if self.plan.itrace.power {
                    self.out
                        .sample(SampleKind::Psb { offset }, Branch { flags: BranchFlags::empty(), ..shown });
                }
            }
            Event::Frequency { ratio, shown } => {
                self.ipc_counter.iter_mut().for_each(|ipc_counter| ipc_counter.set_ratio(ratio, self.clock));
                let (nominal_ratio, step) = self.plan.trace.bus_clock;
                let kilohertz = step.wrapping_mul(ratio.into());
                if self.plan.tracker.replays.is_some() {
                    self.out.op(StackOp::Frequency(kilohertz));
                }
                if self.plan.itrace.power {
                    self.out.sample(SampleKind::Cbr { ratio, nominal_ratio, kilohertz }, shown);
                }
            }
            _ => {}
        }
    }

    fn follow_explicit_branch(&mut self, run: &StepRun<'_>, branch: Branch) {
        let (transfer, hints) = self.pass_explicit(run, branch);
        self.follow_instruction(branch);
        if self.plan.tail.is_some() && tail::is_stop(&branch) {
            self.out.sample(SampleKind::Instruction { period: 0 }, branch);
        }
        if branch.flags.intersects(BranchFlags::TRACE_BEGIN | BranchFlags::TRACE_END) {
            let is_on = !branch.flags.contains(BranchFlags::TRACE_END);
            self.ipc_counter.iter_mut().for_each(|ipc_counter| ipc_counter.set_tracing(is_on, self.clock));
            if !is_on {
                self.sampler.pause();
            }
        }
        let op = self.op_for(branch, transfer, hints);
        self.follow_branch(branch, op);
        if !branch.flags.is_ordinary() && !branch.to.is_none() {
            self.watch_for_landing(branch.to);
        }
    }

    #[inline(always)]
    fn follow_branch(&mut self, branch: Branch, op: Option<StackOp>) {
        op.into_iter().for_each(|op| self.out.op(op));
        if self.plan.history > 0 {
            if self.plan.joins_gaps && branch.from.is_none() {
                self.out.op(StackOp::Join(branch));
            } else {
                self.out.history(|all| all.push(branch));
            }
        }
        if branch.flags.intersects(self.plan.branch_filter) {
            if self.plan.lists_branches {
                return self.out.series(|all| all.push(branch));
            }
            self.out.progress();
            self.out.sample(SampleKind::Branch, branch);
            self.show_ipc(Reader::Branches);
        }
    }

    fn follow_gap(&mut self, fault: Fault, address: Address, has_instruction: bool, time: Ticks) {
        if has_instruction {
            self.sampler.run(1);
        }
        self.sampler.end_walk();
        self.count_instructions(has_instruction.into());
        self.count_event(true);
        if self.plan.tracks_calls {
            self.out.op(StackOp::Lost(fault, address));
            self.out.keeps_steps |= !fault.is_missing_code();
        }
        let missed = match fault {
            Fault::MissingImage(map) => Some(self.plan.recording.machine().map(map).image),
            _ => None,
        };
        if self.plan.shows(fault) {
            self.out.error(
                SampleKind::Error(fault),
                address,
                time,
                missed.filter(|_| self.plan.tail.is_none()),
            );
        }
        if missed.is_none() {
            self.out.set_time(time);
        }
    }
}
