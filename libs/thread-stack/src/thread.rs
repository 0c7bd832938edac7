//! One thread's stacks, and what a replay is told when they change.

use rperf_flow::{Address, BlockId, Branch, BranchFlags, Context, Fault, Graph, MapId, Step, Transfer};

use crate::call_stack::KERNEL_ENTRY;
use crate::mirror::{Mirror, ReplayWriter};
use crate::parked::ParkedStacks;
use crate::switch::{Scene, Switches};
use crate::{Begin, BranchRing, CallStack, Change, End, Fact, Run, StackSummary, TrackerConfig};

#[derive(Debug)]
pub(crate) struct Thread {
    track: usize,
    pub calls: CallStack,
    pub branches: BranchRing,
    pub switches: Switches,
    pub mirror: Mirror,
    /// Whether its next instruction follows the last without a break, so that the time between them is its own.
    is_running: bool,
    /// Whether it has lost its CPU while it was traced.
    is_switched_out: bool,
}

type Writer = Option<ReplayWriter>;

impl Thread {
    pub(crate) fn new(track: usize, context: Context, config: &TrackerConfig) -> Self {
        let (mirror, (switches, is_running, is_switched_out)) =
            (Mirror::new(context, config.has_window), Default::default());
        let (calls, branches) =
            (CallStack::new(config.kernel_start, false), BranchRing::new(config.ring_capacity));
        Self { track, calls, branches, switches, mirror, is_running, is_switched_out }
    }

    pub(crate) fn run(
        &mut self,
        writer: &mut Writer,
        summary: &StackSummary,
        run: &Run,
        kilohertz: u32,
        start_of: impl Fn(MapId) -> Address,
    ) {
        let is_waiting = !std::mem::replace(&mut self.is_running, true);
        let mut writer = writer.as_mut().map(|writer| writer.of(self.track, &mut self.mirror));
        let was_switched_out = std::mem::take(&mut self.is_switched_out);
        if let Some(writer) = writer.as_mut() {
            writer.set_clock_rate(kilohertz);
            if was_switched_out && writer.is_before(run.times.start) {
                writer.tell(Change::Pause(Address::NONE, BranchFlags::empty()));
                writer.wait(run.times.start);
                writer.tell(Change::Resume);
            } else if is_waiting {
                writer.wait(run.times.start);
            }
        }
        let steps = &summary.steps[run.steps.start as usize..run.steps.end as usize];
        let graph = summary.graph.as_ref().filter(|_| self.calls.awaits_a_place());
        let found = graph.and_then(|graph| find_place(&mut self.calls, steps, graph, start_of));
        let Some(writer) = &mut writer else { return };
        let Some((place, instructions)) = found else {
            writer.arrive(&mut self.calls, Some(run.start), End::TailCall, Begin::TailCall);
            return writer.run(&summary.path, run);
        };
        let (start, end) = (run.positions.start, run.positions.end);
        if instructions > 0 {
            // Up to that place, no frame was known.
            writer.arrive(&mut CallStack::default(), Some(run.start), End::Lost, Begin::Found);
            writer.run(
                &summary.path,
                &summary.path.run(None, start..start + instructions, [run.start, place], false, 0..0),
            );
        }
        let mut rest = summary.path.run(None, start + instructions..end, [place, run.end], false, 0..0);
        rest.events.end = run.events.end;
        writer.arrive(&mut self.calls, Some(place), End::Lost, Begin::Found);
        writer.run(&summary.path, &rest);
    }

    #[inline]
    pub(crate) fn open(&mut self, writer: &Writer, return_to: Address) {
        self.calls.open(return_to);
        writer.iter().for_each(|_| self.mirror.open(return_to));
    }

    /// Follows a branch that is no trace start.
    pub(crate) fn follow(
        &mut self,
        writer: &mut Writer,
        branch: &Branch,
        parked: &mut Option<ParkedStacks>,
        code: &dyn Fn(Address, Fact) -> bool,
    ) {
        let has_switched = if self.switches.has_a_say() {
            self.switches.follow(branch, &mut Scene { stack: &mut self.calls, parked, code })
        } else {
            self.calls.follow(branch, code);
            false
        };
        let Some(writer) = writer else { return };
        let Branch { from, to, flags, .. } = *branch;
        let (end, begin) = match flags {
            _ if has_switched => (End::Suspended, Begin::Resumed),
            _ if flags.contains(BranchFlags::TX_ABORT) => (End::Unwound, Begin::Found),
            _ if !flags.contains(BranchFlags::CALL) => (End::Return, Begin::TailCall),
            _ if flags.intersects(KERNEL_ENTRY) => (End::TailCall, Begin::Interrupt),
            _ => (End::TailCall, Begin::Call),
        };
        let mut writer = writer.of(self.track, &mut self.mirror);
        if !to.is_none() {
            writer.arrive(&mut self.calls, Some(to), end, begin);
        }
        if flags.contains(BranchFlags::TRACE_END) || to.is_none() {
            writer.tell(Change::Pause(from, flags));
            self.is_running = false;
        }
    }

    /// The stack has been told that the trace goes on at `address`.
    pub(crate) fn resume(&mut self, writer: &mut Writer, address: Address, time: u64, is_signal: bool) {
        self.is_switched_out = false;
        // The calls of a program that is gone end where its trace did.
        if self.mirror.ended == Some(End::Unfinished) {
            self.finish(writer);
        }
        let Some(writer) = writer else { return };
        let mut writer = writer.of(self.track, &mut self.mirror);
        writer.wait(time);
        writer.tell(Change::Resume);
        if !address.is_none() {
            writer.arrive(
                &mut self.calls,
                Some(address),
                End::Return,
                if is_signal { Begin::Interrupt } else { Begin::Found },
            );
        }
    }

    pub(crate) fn switch_out(&mut self) {
        self.branches.release();
        self.is_switched_out |= std::mem::take(&mut self.is_running);
    }

    pub(crate) fn write(&mut self, writer: &mut Writer, value: u64, time: u64) {
        if let Some(writer) = writer {
            let (has_flow, mut writer) = (!self.mirror.is_empty(), writer.of(self.track, &mut self.mirror));
            // Else the instructions before it have brought the time there.
            if !has_flow {
                writer.wait(time);
            }
            writer.tell(Change::Write(value));
        }
    }

    pub(crate) fn lose(&mut self, writer: &mut Writer, fault: Option<Fault>, address: Address) {
        self.calls.lose(address);
        self.is_switched_out = false;
        if fault.is_none_or(|fault| !fault.is_missing_code()) {
            self.switches = Switches::default();
        }
        (self.mirror.ended, self.is_running) = (self.mirror.ended.or(Some(End::Lost)), false);
        if let Some((writer, fault)) =
            writer.as_mut().zip(fault.or((!self.mirror.is_empty()).then_some(Fault::LostData)))
        {
            writer.of(self.track, &mut self.mirror).tell(Change::Gap(fault, address));
        }
    }

    pub(crate) fn leave_program(&mut self) {
        self.calls.leave_program();
        self.branches.is_cut = true;
        (self.switches, self.mirror.ended) = (Switches::default(), Some(End::Unfinished));
    }

    /// What follows is another trace.
    pub(crate) fn clear(&mut self) {
        self.calls.clear();
        self.branches.clear();
        self.is_switched_out = false;
        (self.switches, self.mirror.ended, self.is_running) =
            (Switches::default(), Some(End::Unfinished), false);
    }

    /// Ends all of its calls in the replay.
    pub(crate) fn finish(&mut self, writer: &mut Writer) {
        if let Some(writer) = writer.as_mut().filter(|_| !self.mirror.is_empty()) {
            self.mirror.ended = Some(End::Unfinished);
            writer.of(self.track, &mut self.mirror).arrive(
                &mut self.calls,
                None,
                End::Unfinished,
                Begin::Found,
            );
        }
    }
}

/// Shows `calls` the code that `steps` run outside of the calls that they make. Tells the place that has
/// revalidated it, and how many instructions ran before that.
fn find_place(
    calls: &mut CallStack,
    steps: &[Step],
    graph: &Graph,
    start_of: impl Fn(MapId) -> Address,
) -> Option<(Address, u32)> {
    let (mut depth, mut done) = (0, 0);
    for step in steps {
        if depth == 0 {
            let (base, mut is_in_call, mut before) = (start_of(step.start.map), false, done);
            for visit in step.visits(graph) {
                if let Some(place) = (!is_in_call).then(|| calls.reach(visit.code(base))).flatten() {
                    return Some((place, before + u32::from(visit.block.index_of(base, place).unwrap_or(0))));
                }
                is_in_call ^=
                    visit.is_taken && matches!(visit.block.transfer, Transfer::Call | Transfer::Return);
                before += u32::from(visit.count);
            }
        }
        depth += isize::from(step.open_call != BlockId::NONE) - isize::from(step.summary.returns());
        done += u32::from(step.instructions);
    }
    None
}
