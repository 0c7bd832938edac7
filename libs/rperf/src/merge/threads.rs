//! Keeps each thread's stacks as the merge goes along, and attaches them to samples.

use std::collections::VecDeque;

use rperf_flow::{Address, BlockId, Context, Graph, MapId, Step, ThreadId, Transfer};
use rperf_machine::{Machine, Moment};
use rperf_perf_data::{Attr, Body, Record, SampleType, Switch};
use rperf_thread_stack::{Call, CallStack};
use rustc_hash::FxHashMap;

use super::batch::{Attachment, StackStore};
use super::ring::Ring;
use crate::synthesis::{Note, Plan, Slice};
use crate::{Options, Recording, SampleKind};

/// Whose stacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Owner {
    Thread(ThreadId),
    /// The idle thread, which runs on every CPU at once, or an unknown one, in the stream with this index.
    Stream(Option<usize>),
}

#[derive(Debug)]
struct Stacks {
    calls: CallStack,
    branches: Ring,
    /// How many of its thread's execs it has seen.
    execs: usize,
    /// The stream that it was last in, and how many restarts that had made by then.
    last_seen: Option<(usize, u64)>,
    /// The moments at which the kernel dropped trace, if the trace has no time and has not come so far yet.
    losses_ahead: VecDeque<u64>,
}

/// What a stream would show of a thread that ran there now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Sight {
    Clear,
    /// Its trace is lost, or it is a snapshot that has not begun.
    Lost,
    /// One trace has ended, and the next does not follow on from it.
    BetweenTraces,
}

#[derive(Clone, Copy, Debug)]
struct StreamState {
    restarts: u64,
    sight: Sight,
    /// The slot whose ring may hold on to a slice of the stream. There is one at most, so few slices are kept.
    holder: Option<usize>,
}

pub(super) struct Threads<'s> {
    plan: &'s Plan<'s>,
    options: &'s Options,
    slots: FxHashMap<Owner, usize>,
    stacks: Vec<Stacks>,
    /// The last stream and context that were asked for, and their slot.
    current: Option<(usize, Context, usize)>,
    streams: Vec<StreamState>,
    thunks: FxHashMap<(MapId, Address, Address), bool>,
}

impl<'s> Threads<'s> {
    pub(super) fn new(plan: &'s Plan<'s>, options: &'s Options) -> Self {
        // Each CPU's snapshot reaches back to another time.
        let sight = if plan.recording.side_band.is_streamed { Sight::Clear } else { Sight::Lost };
        Self {
            plan,
            options,
            slots: FxHashMap::default(),
            stacks: Vec::new(),
            current: None,
            streams: vec![StreamState { restarts: 0, sight, holder: None }; plan.trace.streams.len()],
            thunks: FxHashMap::default(),
        }
    }

    /// The slot of a thread, whatever has happened to it.
    fn slot(&mut self, stream: Option<usize>, thread: Option<ThreadId>) -> usize {
        let machine = self.plan.recording.machine();
        let thread = thread.filter(|&thread| machine.thread_info(thread).tid() != 0);
        *self.slots.entry(thread.map_or(Owner::Stream(stream), Owner::Thread)).or_insert_with(|| {
            self.stacks.push(Stacks {
                calls: CallStack::new(machine.kernel_start(), self.options.join_gaps),
                branches: Ring::new(self.plan.ring_capacity, self.options.join_gaps),
                execs: 0,
                last_seen: None,
                losses_ahead: VecDeque::new(),
            });
            self.stacks.len() - 1
        })
    }

    /// The slot of a thread that runs now, less what has ended since it last did.
    fn enter(&mut self, stream: Option<usize>, context: Context) -> usize {
        let (slot, machine) = (self.slot(stream, context.thread), self.plan.recording.machine());
        let stacks = &mut self.stacks[slot];
        let execs = context.thread.map_or(&[][..], |thread| machine.thread_info(thread).execs());
        let execs = execs.partition_point(|&exec| exec <= Moment(context.moment));
        if execs > stacks.execs {
            stacks.calls.leave_program();
            stacks.execs = execs;
        }
        while stacks.losses_ahead.pop_front_if(|loss| *loss < context.moment).is_some() {
            stacks.calls.lose(Address::NONE);
        }
        // If the stream that last showed the thread has begun another trace, the thread may have run unseen.
        if stacks.last_seen.is_some_and(|(last, restarts)| self.streams[last].restarts != restarts) {
            stacks.calls.clear();
            stacks.branches.clear();
        }
        stacks.last_seen = stream.map(|stream| (stream, self.streams[stream].restarts)).or(stacks.last_seen);
        self.current = stream.map(|stream| (stream, context, slot));
        slot
    }

    /// The stream that shows what a record's CPU did.
    fn stream_of(&self, cpu: Option<i32>) -> Option<usize> {
        self.plan.trace.streams.iter().position(|stream| Some(stream.cpu()) == cpu)
    }

    pub(super) fn take_note(
        &mut self,
        stream: usize,
        context: Context,
        note: &Note,
        slice: &Slice,
        store: &mut StackStore,
    ) {
        let state = &mut self.streams[stream];
        match note {
            Note::Restart => {
                (state.restarts, state.sight, self.current) =
                    (state.restarts + 1, Sight::BetweenTraces, None);
                return;
            }
            Note::Lost(_) => state.sight = Sight::Lost,
            Note::Flow(_) | Note::Found(_) => state.sight = Sight::Clear,
            _ => {}
        }
        if matches!(note, Note::Found(Address::NONE)) {
            return;
        }
        let slot = match self.current {
            Some((same_stream, same, slot)) if (same_stream, same) == (stream, context) => slot,
            _ => self.enter(Some(stream), context),
        };
        if let Some(earlier) = self.streams[stream].holder.replace(slot).filter(|&earlier| earlier != slot) {
            self.stacks[earlier].branches.settle();
        }
        let Stacks { calls, branches, .. } = &mut self.stacks[slot];
        match note {
            Note::Flow(branch) => calls.take(branch, |call, from| {
                let recording = self.plan.recording;
                recording.find_map(context, from).is_some_and(|map| {
                    let key = (map, call.return_to, from);
                    *self.thunks.entry(key).or_insert_with(|| is_retpoline(recording, map, call, from))
                })
            }),
            Note::History(range) => branches.extend(&slice.history, range.clone()),
            Note::Lost(address) => calls.lose(*address),
            Note::Found(address) => calls.resume(*address),
            Note::Passed(code) => calls.reach(code.clone()),
            Note::Skipped(range) => {
                if let Some(graph) = slice.graph.as_ref().filter(|_| calls.awaits_a_place()) {
                    let steps = &slice.steps[range.start as usize..range.end as usize];
                    look_for_place(calls, steps, graph, self.plan.recording.machine());
                }
            }
            Note::StackSwitch => calls.clear(),
            Note::Sample(index) => {
                let (sample, itrace) = (&slice.samples[*index as usize], &self.options.itrace);
                let has_stacks = !matches!(sample.kind, SampleKind::Branch | SampleKind::Error(_));
                let count = itrace.branch_stack.filter(|_| has_stacks);
                let copied = count.filter(|&count| branches.lend(count).is_none());
                let mut attachment = store.store(calls.depth(), |chain, stack| {
                    itrace
                        .callchain
                        .filter(|_| has_stacks)
                        .inspect(|&limit| calls.callchain(sample.ip, limit, chain));
                    copied.inspect(|&count| branches.settle().newest(count, stack));
                });
                if let Some((history, numbers)) = count.and_then(|count| branches.lend(count)) {
                    store.borrow(&mut attachment, history, numbers);
                }
                store.attachments.push(attachment);
            }
            Note::Restart | Note::Missed { .. } | Note::Details { .. } => {}
        }
    }

    /// Keeps the attachments in step with the samples, for one that has no stacks.
    pub(super) fn attach_nothing(&self, store: &mut StackStore) {
        store.attachments.extend(self.plan.attaches_stacks.then(Attachment::default));
    }

    /// The stacks that the trace adds to one of the recording's own samples.
    pub(super) fn late_stacks(
        &mut self,
        record: &Record<'_>,
        moment: Moment,
        store: &mut StackStore,
    ) -> Attachment {
        let recording = self.plan.recording;
        let (Ok(Body::Sample(sample)), Ok(id), Some(data)) =
            (record.parse(), record.sample_id(), recording.perf_data())
        else {
            return Attachment::default();
        };
        let slot = self.enter(self.stream_of(id.cpu), recording.context(id.tid, moment));
        let (Stacks { calls, branches, .. }, ip) = (&mut self.stacks[slot], Address(sample.ip));
        let lacks = |field| !data.events()[id.event].attr.sample_type.contains(field);
        store.store(calls.depth(), |chain, stack| {
            if let Some(limit) = self.options.itrace.late_callchain.filter(|_| lacks(SampleType::CALLCHAIN)) {
                match data.events()[id.event].attr.kind {
                    Attr::TRACEPOINT => calls.tracepoint_callchain(ip, limit, chain),
                    _ => calls.late_callchain(ip, limit, chain),
                }
            }
            if let Some(count) =
                self.options.itrace.late_branch_stack.filter(|_| lacks(SampleType::BRANCH_STACK))
            {
                branches.settle().newest_before(ip, recording.machine().kernel_start(), count, stack);
            }
        })
    }

    /// The kernel's buffer is full, and what follows is dropped.
    pub(super) fn lose(&mut self, context: Context, cpu: Option<i32>) {
        let stream = self.stream_of(cpu);
        let slot = self.slot(stream, context.thread);
        if !self.plan.trace.is_timed() {
            // The record comes before the trace that it ends.
            return self.stacks[slot].losses_ahead.push_back(context.moment);
        }
        self.stacks[slot].calls.lose(Address::NONE);
        stream.inspect(|&stream| self.streams[stream].sight = Sight::Lost);
    }

    /// A thread that gets a CPU whose trace is lost may do anything there.
    pub(super) fn take_switch(&mut self, record: &Record<'_>, moment: Moment) {
        if (self.plan.tracks_calls || self.plan.history > 0)
            && self.plan.trace.is_timed()
            && let (Ok(Body::Switch(Switch { is_out: false, .. })), Ok(id)) =
                (record.parse(), record.sample_id())
            && let Some(stream) =
                self.stream_of(id.cpu).filter(|&stream| self.streams[stream].sight != Sight::Clear)
        {
            let slot = self.slot(Some(stream), self.plan.recording.context(id.tid, moment).thread);
            let stacks = &mut self.stacks[slot];
            stacks.calls.lose(Address::NONE);
            if self.streams[stream].sight == Sight::BetweenTraces {
                stacks.calls.clear();
                stacks.branches.clear();
            }
        }
    }

    pub(super) fn take_exit(&mut self, record: &Record<'_>, moment: Moment) {
        let Ok(Body::Exit(task)) = record.parse() else { return };
        let thread = self.plan.recording.machine().thread(task.tid, moment);
        if let Some(&slot) = thread.and_then(|thread| self.slots.get(&Owner::Thread(thread))) {
            self.stacks[slot].calls.leave_program();
            // The kernel goes on for a while in the name of a thread that has exited.
            if !self.plan.trace.has_kernel {
                self.stacks[slot].branches.clear();
            }
        }
    }
}

/// Shows `calls` the code that `steps` run outside of the calls that they make, until it finds its place.
fn look_for_place(calls: &mut CallStack, steps: &[Step], graph: &Graph, machine: &Machine) {
    let mut depth = 0;
    for step in steps {
        if depth == 0 {
            let (base, mut is_in_call) = (machine.map(step.start.map).start, false);
            for visit in step.visits(graph) {
                if !is_in_call {
                    calls.reach(visit.code(base));
                }
                match visit.block.transfer {
                    Transfer::Call | Transfer::Return if visit.is_taken => is_in_call = !is_in_call,
                    _ => {}
                }
            }
            if !calls.awaits_a_place() {
                return;
            }
        }
        depth += isize::from(step.open_call != BlockId::NONE) - isize::from(step.summary.returns());
    }
}

/// Whether `call` went just a few bytes ahead, to code that overwrites its return address and returns at `from`.
pub(crate) fn is_retpoline(recording: &Recording, map: MapId, call: Call, from: Address) -> bool {
    const REACH: u64 = 32;
    /// `pause` and `int3`, with which a thunk traps the CPU's guess at the return.
    const TRAPS: [&[u8]; 2] = [&[0xf3, 0x90], &[0xcc]];
    let is_trapped = || TRAPS.iter().any(|trap| recording.code(map, call.return_to).starts_with(trap));
    let calls_into_itself =
        || recording.machine().symbol(map, from).is_some_and(|own| own.start < call.return_to);
    call.target.since(call.return_to) < REACH
        && from.since(call.target) < REACH
        && (is_trapped() || calls_into_itself())
}
