//! Keeps each thread's stacks as the merge goes along, and attaches them to samples.

use rperf_flow::{Address, Context, MapId, ThreadId};
use rperf_machine::Moment;
use rperf_perf_data::{Body, Record, SampleType};
use rperf_thread_stack::{BranchRing, Call, CallStack};
use rustc_hash::FxHashMap;

use crate::batch::{Attachment, StackStore};
use crate::synthesis::{Note, Plan, Slice};
use crate::{Options, Recording, SampleKind};

/// Whose stacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Owner {
    Thread(ThreadId),
    /// The idle thread, which runs on every CPU at once, or an unknown one, in the stream with this index.
    Stream(usize),
}

#[derive(Debug)]
struct Stacks {
    calls: CallStack,
    branches: BranchRing,
    /// How many of its thread's execs it has seen.
    execs: usize,
}

pub(super) struct Threads<'s> {
    plan: &'s Plan<'s>,
    options: &'s Options,
    slots: FxHashMap<Owner, usize>,
    stacks: Vec<Stacks>,
    /// The last stream and context that were asked for, and their slot.
    current: Option<(usize, Context, usize)>,
    /// For each slot, how many restarts its last stream had made, and that stream.
    seen_restarts: Vec<(u64, usize)>,
    restarts: Vec<u64>,
    thunks: FxHashMap<(MapId, Address, Address), bool>,
}

impl<'s> Threads<'s> {
    pub(super) fn new(plan: &'s Plan<'s>, options: &'s Options) -> Self {
        Self {
            plan,
            options,
            slots: FxHashMap::default(),
            stacks: Vec::new(),
            current: None,
            seen_restarts: Vec::new(),
            restarts: vec![0; plan.trace.streams.len()],
            thunks: FxHashMap::default(),
        }
    }

    fn slot(&mut self, stream: usize, context: Context) -> usize {
        if let Some((_, _, slot)) = self.current.filter(|current| (current.0, current.1) == (stream, context))
        {
            return slot;
        }
        let machine = self.plan.recording.machine();
        let thread = context.thread.filter(|&thread| machine.thread_info(thread).tid() != 0);
        let slot =
            *self.slots.entry(thread.map_or(Owner::Stream(stream), Owner::Thread)).or_insert_with(|| {
                let branches = BranchRing::new(self.plan.ring_capacity, self.options.join_gaps);
                self.stacks.push(Stacks {
                    calls: CallStack::new(machine.kernel_start()),
                    branches,
                    execs: 0,
                });
                self.seen_restarts.push((0, usize::MAX));
                self.stacks.len() - 1
            });
        let stacks = &mut self.stacks[slot];
        let execs = thread.map_or(&[][..], |thread| machine.thread_info(thread).execs());
        let execs = execs.partition_point(|&exec| exec <= Moment(context.moment));
        if execs > stacks.execs {
            stacks.calls.leave_program();
            stacks.execs = execs;
        }
        // If the stream that last showed the thread has begun another trace, the thread may have run unseen.
        let (seen, last_stream) = self.seen_restarts[slot];
        if self.restarts.get(last_stream).is_some_and(|&restarts| restarts != seen) {
            stacks.calls.clear();
            stacks.branches.clear();
        }
        if let Some(&restarts) = self.restarts.get(stream) {
            self.seen_restarts[slot] = (restarts, stream);
        }
        self.current = Some((stream, context, slot));
        slot
    }

    /// The slot of a record's thread.
    fn slot_of_record(&mut self, context: Context, cpu: Option<i32>) -> usize {
        let streams = &self.plan.trace.streams;
        self.slot(streams.iter().position(|stream| Some(stream.cpu()) == cpu).unwrap_or(usize::MAX), context)
    }

    pub(super) fn take_note(
        &mut self,
        stream: usize,
        context: Context,
        note: &Note,
        slice: &Slice,
        store: &mut StackStore,
    ) {
        if matches!(note, Note::Restart) {
            (self.restarts[stream], self.current) = (self.restarts[stream] + 1, None);
            return;
        }
        let slot = self.slot(stream, context);
        let Stacks { calls, branches, .. } = &mut self.stacks[slot];
        match note {
            Note::Flow(branch) => calls.take(branch, |call, from| {
                let recording = self.plan.recording;
                recording.find_map(context, from).is_some_and(|map| {
                    let key = (map, call.return_to, from);
                    *self.thunks.entry(key).or_insert_with(|| is_retpoline(recording, map, call, from))
                })
            }),
            Note::History(range) => branches.extend(&slice.history[range.start as usize..range.end as usize]),
            Note::Lost(address) => calls.lose(*address),
            Note::Found(address) => calls.resume(*address),
            Note::StackSwitch => calls.clear(),
            Note::Sample(index) => {
                let (sample, itrace) = (&slice.samples[*index as usize], &self.options.itrace);
                let attachment = store.store(calls.depth(), |chain, stack| {
                    if !matches!(sample.kind, SampleKind::Branch | SampleKind::Error(_)) {
                        itrace.callchain.inspect(|&limit| calls.callchain(sample.ip, limit, chain));
                        itrace.branch_stack.inspect(|&count| branches.newest(count, stack));
                    }
                });
                store.attachments.push(attachment);
            }
            Note::Restart | Note::Missed { .. } => {}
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
        let slot = self.slot_of_record(recording.context(id.tid, moment), id.cpu);
        let (Stacks { calls, branches, .. }, ip) = (&self.stacks[slot], Address(sample.ip));
        let lacks = |field| !data.events()[id.event].attr.sample_type.contains(field);
        store.store(calls.depth(), |chain, stack| {
            if let Some(limit) = self.options.itrace.late_callchain.filter(|_| lacks(SampleType::CALLCHAIN)) {
                calls.late_callchain(ip, limit, chain);
            }
            if let Some(count) =
                self.options.itrace.late_branch_stack.filter(|_| lacks(SampleType::BRANCH_STACK))
            {
                branches.newest_before(ip, recording.machine().kernel_start(), count, stack);
            }
        })
    }

    pub(super) fn lose(&mut self, context: Context, cpu: Option<i32>) {
        if self.plan.tracks_calls {
            let slot = self.slot_of_record(context, cpu);
            self.stacks[slot].calls.lose(Address::NONE);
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

/// Whether `call` went just a few bytes ahead, to code that overwrites its return address and returns at `from`.
fn is_retpoline(recording: &Recording, map: MapId, call: Call, from: Address) -> bool {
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
