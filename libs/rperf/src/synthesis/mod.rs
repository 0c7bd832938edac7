//! Makes samples from a decoded path, whatever its trace format.

mod expansions;
mod plan;
mod sampler;
mod skipped;
mod slice;
mod steps;
mod stretch;

use std::sync::Arc;

use rperf_flow::{Address, Branch, BranchFlags, Context, Event, Fault, Graph, Mark, Piece, Ticks};
use rperf_thread_stack::CallStack;

use self::expansions::Expansions;
pub(crate) use self::plan::Plan;
pub(crate) use self::sampler::Sampler;
use self::skipped::Skipped;
use self::slice::SliceWriter;
pub(crate) use self::slice::{Group, Note, Slice};
use self::stretch::Stretch;
use crate::SampleKind;

struct Synthesizer<'a> {
    plan: &'a Plan<'a>,
    out: SliceWriter<'a>,
    sampler: Sampler,
    /// The last reading of the clock.
    clock: Ticks,
    context: Context,
    flags: BranchFlags,
    skipped: Skipped,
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

/// The samples of consecutive `pieces` of a stream, and the sampler after them.
///
/// It `tells_places` from its start if [earlier pieces](Plan::begins_to_tell_places) have begun to.
pub(crate) fn slice(
    plan: &Plan<'_>,
    stream: usize,
    caches: &mut Caches,
    pieces: &[Piece],
    sampler: Sampler,
    tells_places: bool,
) -> (Slice, Sampler) {
    let expected = pieces.iter().map(|piece| plan.weight(piece)).sum::<u64>().min(1 << 16);
    let mut synthesizer = Synthesizer {
        plan,
        out: SliceWriter::new(plan, stream, expected as usize),
        sampler,
        clock: 0,
        context: Context::default(),
        flags: BranchFlags::empty(),
        skipped: Skipped::default(),
        late_times: plan.late_times(stream),
        plain_maps: &mut caches.plain_maps,
    };
    synthesizer.out.tells_places = tells_places;
    pieces.iter().for_each(|piece| synthesizer.take_piece(&caches.graph, piece, &mut caches.expansions));
    (synthesizer.out.finish(&caches.graph), synthesizer.sampler)
}

impl Synthesizer<'_> {
    fn take_piece(&mut self, graph: &Graph, piece: &Piece, expansions: &mut Expansions) {
        (self.clock, self.flags) = (piece.head.clock, piece.head.flags);
        self.out.set_time(piece.head.time);
        self.set_context(piece.head.context);
        piece.offset.inspect(|&offset| self.out.offset(offset));
        let machine = self.plan.recording.machine();
        let (mut steps, mut ticks) = (0, 0);
        for mark in piece.marks.iter().map(Some).chain([None]) {
            let (start, first_tick) = (steps, ticks);
            (steps, ticks) = mark.map_or((piece.steps.len(), piece.ticks.len()), |mark| {
                (mark.steps as usize, mark.ticks as usize)
            });
            let stretch = Stretch {
                graph,
                machine,
                steps: &piece.steps[..steps],
                start,
                ticks: &piece.ticks[first_tick..ticks],
                reached: mark.map_or(piece.end, |mark| mark.reached),
                flags: self.flags,
            };
            self.take_stretch(stretch, expansions);
            mark.inspect(|mark| self.take_mark(mark));
        }
    }

    fn set_context(&mut self, context: Context) {
        self.context = context;
        self.out.set_context(context);
    }

    fn take_mark(&mut self, mark: &Mark) {
        self.out.offset(mark.offset);
        if let Event::Gap { fault, address, has_instruction } = mark.event {
            return self.take_gap(fault, address, has_instruction, mark.time);
        }
        if mark.event != Event::Restart {
            self.out.set_time(mark.time);
        }
        match mark.event {
            Event::Branch(branch) => self.take_told_branch(branch),
            Event::Context(context) => {
                self.set_context(context);
                self.out.offset(mark.offset);
            }
            Event::Transaction(is_inside) => self.flags.set(BranchFlags::IN_TX, is_inside),
            Event::Found(address) if self.plan.tracks_calls => self.out.note(Note::Found(address)),
            Event::Restart => {
                self.sampler.pause();
                self.out.note(Note::Restart);
            }
            Event::Sync { offset, shown } => {
                self.sampler.end_walk();
                if self.plan.tracks_calls || self.plan.history > 0 {
                    self.out.note(Note::Found(shown.to));
                }
                if self.plan.power {
                    self.out
                        .sample(SampleKind::Psb { offset }, Branch { flags: BranchFlags::empty(), ..shown });
                }
            }
            Event::Frequency { ratio, shown } if self.plan.power => {
                let (nominal_ratio, step) = self.plan.trace.bus_clock;
                let kilohertz = step.wrapping_mul(ratio.into());
                self.out.sample(SampleKind::Cbr { ratio, nominal_ratio, kilohertz }, shown);
            }
            _ => {}
        }
    }

    fn take_told_branch(&mut self, branch: Branch) {
        if !branch.from.is_none() {
            self.out.pass(|| branch.from..branch.from.plus(branch.length.into()));
            if let Some((_, period)) = self.sampler.run((branch.length > 0).into()) {
                self.out.sample(SampleKind::Instruction { period }, branch);
            }
            self.sampler.end_walk();
        }
        if branch.flags.contains(BranchFlags::TRACE_END) {
            self.sampler.pause();
        }
        self.take_branch(branch);
        let is_jump = branch.flags - BranchFlags::PREDICTION == BranchFlags::BRANCH;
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
        }
    }

    fn take_gap(&mut self, fault: Fault, address: Address, has_instruction: bool, time: Ticks) {
        if has_instruction {
            self.sampler.run(1);
        }
        self.sampler.end_walk();
        if self.plan.tracks_calls {
            self.out.note(Note::Lost(address));
            self.out.tells_places |= plan::leaves_a_place(fault);
        }
        let missed = match fault {
            Fault::MissingImage(map) => Some(self.plan.recording.machine().map(map).image),
            _ => None,
        };
        if self.plan.errors {
            self.out.error(SampleKind::Error(fault), address, time, missed);
        }
        if missed.is_none() {
            self.out.set_time(time);
        }
    }
}
