//! Makes samples from a decoded path, whatever its trace format.

mod expansions;
mod history;
mod ipc;
mod notices;
mod plan;
mod sampler;
mod search;
mod skipped;
mod slice;
mod steps;
mod stretch;

use std::sync::Arc;

use rperf_flow::{
    Address, Branch, BranchFlags, Context, Datum, Event, Fault, Graph, PathEvent, Piece, Ticks,
};
use rperf_thread_stack::CallStack;

use self::expansions::Expansions;
pub(crate) use self::history::History;
pub use self::ipc::Ipc;
use self::ipc::{IpcCounter, Reader};
pub(crate) use self::plan::{Plan, STACK_SWITCHERS};
use self::sampler::Sampler;
use self::skipped::Skipped;
use self::slice::SliceWriter;
pub(crate) use self::slice::{Group, Note, Slice};
use self::stretch::Stretch;
use crate::SampleKind;

/// What one slice of a stream hands to the next.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Carry {
    sampler: Sampler,
    meter: Option<IpcCounter>,
}

impl Carry {
    /// What it is after so many instructions, if their number alone decides that.
    pub(crate) fn after(self, instructions: u64) -> Option<Self> {
        Some(Self { sampler: self.sampler.after(instructions).filter(|_| self.meter.is_none())?, ..self })
    }
}

struct Synthesizer<'a> {
    plan: &'a Plan<'a>,
    out: SliceWriter<'a>,
    sampler: Sampler,
    meter: Option<IpcCounter>,
    /// The last reading of the clock.
    clock: Ticks,
    context: Context,
    flags: BranchFlags,
    skipped: Skipped,
    /// Room for the branches of a few steps.
    branches: Vec<Branch>,
    /// The times of the recording's samples that are still ahead.
    late_times: &'a [Ticks],
    plain_maps: &'a mut [bool],
}

/// What one worker keeps from slice to slice of one graph.
pub(crate) struct Caches {
    pub graph: Arc<Graph>,
    expansions: Expansions,
    /// For each map, whether it is known to hold no code that switches stacks.
    plain_maps: Vec<bool>,
}

impl Caches {
    pub(crate) fn new(plan: &Plan<'_>, graph: Arc<Graph>) -> Self {
        Self {
            graph,
            expansions: Expansions::default(),
            plain_maps: vec![false; plan.recording.machine().maps().len()],
        }
    }
}

/// The samples of consecutive `pieces` of a stream, and what they hand on.
///
/// It `tells_places` from its start if [earlier pieces](Plan::begins_to_tell_places) have begun to.
pub(crate) fn slice(
    plan: &Plan<'_>,
    stream: usize,
    caches: &mut Caches,
    pieces: &[Piece],
    Carry { sampler, meter }: Carry,
    tells_places: bool,
) -> (Slice, Carry) {
    let expected = |count: fn(&Plan<'_>, &Piece) -> u64| {
        pieces.iter().map(|piece| count(plan, piece)).sum::<u64>().min(1 << 16) as usize
    };
    let mut synthesizer = Synthesizer {
        plan,
        out: SliceWriter::new(
            plan,
            stream,
            expected(|plan, piece| plan.samples(piece)),
            expected(|plan, piece| plan.ring_entries(piece)),
        ),
        sampler,
        meter,
        clock: 0,
        context: Context::default(),
        flags: BranchFlags::empty(),
        skipped: Skipped::default(),
        branches: Vec::new(),
        late_times: plan.late_times(stream),
        plain_maps: &mut caches.plain_maps,
    };
    synthesizer.out.tells_places = tells_places;
    pieces.iter().for_each(|piece| synthesizer.take_piece(&caches.graph, piece, &mut caches.expansions));
    (synthesizer.out.finish(&caches.graph), Carry { sampler: synthesizer.sampler, meter: synthesizer.meter })
}

impl Synthesizer<'_> {
    fn take_piece(&mut self, graph: &Graph, piece: &Piece, expansions: &mut Expansions) {
        (self.clock, self.flags) = (piece.start.clock, piece.start.flags);
        self.out.set_time(piece.start.time);
        self.set_context(piece.start.context);
        piece.offset.inspect(|&offset| self.out.offset(offset));
        let machine = self.plan.recording.machine();
        let (mut steps, mut ticks) = (0, 0);
        for mark in piece.events.iter().map(Some).chain([None]) {
            let (start, first_tick) = (steps, ticks);
            (steps, ticks) = mark.map_or((piece.steps.len(), piece.timestamps.len()), |mark| {
                (mark.steps as usize, mark.timestamps as usize)
            });
            let stretch = Stretch {
                graph,
                machine,
                steps: &piece.steps[..steps],
                start,
                ticks: &piece.timestamps[first_tick..ticks],
                reached: mark.map_or(piece.end, |mark| mark.reached),
                flags: self.flags,
            };
            self.take_stretch(stretch, expansions);
            mark.inspect(|mark| self.take_mark(mark, &piece.data));
        }
    }

    fn set_context(&mut self, context: Context) {
        self.context = context;
        self.out.set_context(context);
    }

    fn take_mark(&mut self, mark: &PathEvent, data: &[Datum]) {
        self.out.offset(mark.offset);
        if let Event::Gap { fault, address, has_instruction } = mark.kind {
            return self.take_gap(fault, address, has_instruction, mark.time);
        }
        if mark.kind != Event::Restart {
            self.out.set_time(mark.time);
        }
        match mark.kind {
            Event::Branch(branch) => self.take_told_branch(branch),
            Event::Context(context) => {
                self.set_context(context);
                self.out.offset(mark.offset);
            }
            Event::Transaction(is_inside) => self.flags.set(BranchFlags::IN_TX, is_inside),
            Event::Found(address) if self.plan.tracks_calls => self.out.note(Note::Found(address)),
            Event::InterruptsDisabled(are) => self.flags.set(BranchFlags::INTERRUPTS_DISABLED, are),
            Event::Instruction(at) => self.take_instruction(at),
            Event::Seen(at) if self.plan.itrace.instructions.is_some() => {
                self.out.sample(SampleKind::Instruction { period: 1 }, at);
            }
            Event::Cycles(cycles) => self.meter.iter_mut().for_each(|meter| meter.add_cycles(cycles)),
            Event::Notice { notice, data: span, shown } => {
                // One that comes with a branch leaves the count of cycles to that.
                if !shown.flags.contains(BranchFlags::BRANCH) {
                    self.meter_event(true);
                }
                self.take_notice(notice, span.of(data), shown);
            }
            Event::Restart => {
                self.sampler.pause();
                self.out.note(Note::Restart);
            }
            Event::Sync { offset, shown } => {
                self.sampler.end_walk();
                self.meter_event(true);
                if !shown.from.is_none() || !shown.to.is_none() {
                    self.meter.iter_mut().for_each(|meter| meter.keep_tracing(self.clock));
                }
                if self.plan.tracks_calls || self.plan.history > 0 {
                    self.out.note(Note::Found(shown.to));
                }
                if self.plan.itrace.power {
                    self.out
                        .sample(SampleKind::Psb { offset }, Branch { flags: BranchFlags::empty(), ..shown });
                }
            }
            Event::Frequency { ratio, shown } => {
                self.meter.iter_mut().for_each(|meter| meter.set_ratio(ratio, self.clock));
                let (nominal_ratio, step) = self.plan.trace.bus_clock;
                let kilohertz = step.wrapping_mul(ratio.into());
                if self.plan.itrace.power {
                    self.out.sample(SampleKind::Cbr { ratio, nominal_ratio, kilohertz }, shown);
                }
            }
            _ => {}
        }
    }

    fn take_told_branch(&mut self, branch: Branch) {
        if !branch.from.is_none() {
            self.out.pass(|| branch.from..branch.from.plus(branch.length.into()));
        }
        self.take_instruction(branch);
        if branch.flags.intersects(BranchFlags::TRACE_BEGIN | BranchFlags::TRACE_END) {
            let is_on = !branch.flags.contains(BranchFlags::TRACE_END);
            self.meter.iter_mut().for_each(|meter| meter.set_tracing(is_on, self.clock));
            if !is_on {
                self.sampler.pause();
            }
        }
        self.take_branch(branch);
        let is_jump = branch.flags - BranchFlags::PREDICTION - BranchFlags::STATE == BranchFlags::BRANCH;
        if self.plan.tracks_calls && is_jump && self.leaves_stack_switcher(branch) {
            self.out.note(Note::StackSwitch);
        }
    }

    fn leaves_stack_switcher(&self, jump: Branch) -> bool {
        let is_inside = |address| {
            self.plan
                .recording
                .find_map(self.context, address)
                .is_some_and(|map| self.is_in_stack_switcher(map, address))
        };
        is_inside(jump.from) && !is_inside(jump.to)
    }

    #[inline(always)]
    fn take_branch(&mut self, branch: Branch) {
        if self.plan.tracks_calls && CallStack::needs(branch.flags) {
            self.out.note(Note::Flow(branch));
        }
        if self.plan.history > 0 {
            self.out.history(|all| all.push(branch));
        }
        if branch.flags.intersects(self.plan.branch_filter) {
            self.out.sample(SampleKind::Branch, branch);
            self.show_ipc(Reader::Branches);
        }
    }

    fn take_gap(&mut self, fault: Fault, address: Address, has_instruction: bool, time: Ticks) {
        if has_instruction {
            self.sampler.run(1);
        }
        self.sampler.end_walk();
        self.meter_instructions(has_instruction.into());
        self.meter_event(true);
        if self.plan.tracks_calls {
            self.out.note(Note::Lost(address));
            self.out.tells_places |= plan::leaves_a_place(fault);
        }
        let missed = match fault {
            Fault::MissingImage(map) => Some(self.plan.recording.machine().map(map).image),
            _ => None,
        };
        if self.plan.shows(fault) {
            self.out.error(SampleKind::Error(fault), address, time, missed);
        }
        if missed.is_none() {
            self.out.set_time(time);
        }
    }
}
