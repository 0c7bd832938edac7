//! Tells the stack tracker what the records say, and attaches its stacks to samples.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rperf_flow::{Address, Context, gallop};
use rperf_machine::Moment;
use rperf_perf_data::{Attr, Body, Record, SampleType};
use rperf_thread_stack::StackTracker;
use rustc_hash::FxHashMap;

use super::batch::{Attachment, StackStore};
use crate::recording::{Facts, Window};
use crate::request::Filter;
use crate::sample::{Sample, SampleKind};
use crate::synthesis::Plan;

pub(super) struct ThreadStacks<'s> {
    plan: &'s Plan<'s>,
    pub tracker: StackTracker<Facts<'s>>,
    /// The first stream of each CPU.
    streams: FxHashMap<i32, usize>,
    /// The stream and the context that last got their window.
    windowed: Option<(usize, Context)>,
    /// By stream: the switches of its CPU that may be ahead. They matter only where its trace does not show them.
    switches: Vec<&'s [(Moment, Option<i32>)]>,
    /// The next of those, for each stream that is watched.
    watched: BinaryHeap<Reverse<(Moment, usize)>>,
    is_watched: Vec<bool>,
}

impl<'s> ThreadStacks<'s> {
    pub(super) fn new(plan: &'s Plan<'s>) -> Self {
        let streams =
            plan.trace.streams.iter().enumerate().rev().map(|(index, stream)| (stream.cpu(), index));
        let streams: FxHashMap<_, _> = streams.collect();
        let mut switches = vec![&[][..]; plan.trace.streams.len()];
        for (cpu, own) in &plan.recording.side_band.switches {
            let stream = streams.get(cpu).filter(|_| *cpu >= 0 && (plan.tracks_calls || plan.history > 0));
            stream.inspect(|&&stream| switches[stream] = own);
        }
        let mut all = Self {
            plan,
            tracker: StackTracker::new(Facts::new(plan.recording), plan.tracker.clone()),
            streams,
            windowed: None,
            switches,
            watched: BinaryHeap::new(),
            is_watched: vec![false; plan.trace.streams.len()],
        };
        (0..plan.trace.streams.len()).for_each(|stream| all.watch(stream, Moment::START));
        all
    }

    /// The stream that shows what a record's CPU did.
    fn stream_of(&self, cpu: Option<i32>) -> Option<usize> {
        self.streams.get(&cpu?).copied()
    }

    /// A thread is about to run in a stream.
    pub(super) fn set_window(&mut self, filter: &Filter, stream: usize, context: Context) {
        if self.windowed.replace((stream, context)) != Some((stream, context)) {
            let cpu = self.plan.trace.streams[stream].cpu();
            self.tracker.set_window(
                stream,
                context,
                &Window::of(self.plan.recording, filter, cpu, context).0,
            );
        }
    }

    /// Gives a sample of a stream the stacks as they are now.
    #[inline]
    pub(super) fn attach(&mut self, stream: usize, sample: &Sample, store: &mut StackStore) {
        let ((calls, branches), itrace) =
            (self.tracker.stacks(Some(stream), sample.context), &self.plan.itrace);
        let has_stacks = !matches!(sample.kind, SampleKind::Branch | SampleKind::Error(_));
        let count = itrace.branch_stack.filter(|_| has_stacks);
        let copied = count.filter(|&count| branches.lend(count).is_none());
        let mut attachment = store.store(calls.depth(), |chain, stack| {
            itrace
                .callchain
                .filter(|_| has_stacks)
                .inspect(|&limit| calls.callchain(sample.ip, limit, chain));
            copied.inspect(|&count| branches.newest(count, stack));
        });
        if let Some((history, numbers)) = count.and_then(|count| branches.lend(count)) {
            store.borrow(&mut attachment, history, numbers);
        }
        store.attachments.push(attachment);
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
        let (recording, itrace) = (self.plan.recording, &self.plan.itrace);
        let (Ok(Body::Sample(sample)), Ok(id), Some(data)) =
            (record.parse(), record.sample_id(), recording.perf_data())
        else {
            return Attachment::default();
        };
        let (calls, branches) =
            self.tracker.stacks(self.stream_of(id.cpu), recording.context(id.tid, moment));
        let (attr, ip) = (&data.events()[id.event].attr, Address(sample.ip));
        let lacks = |field| !attr.sample_type.contains(field);
        store.store(calls.depth(), |chain, stack| {
            if let Some(limit) = itrace.late_callchain.filter(|_| lacks(SampleType::CALLCHAIN)) {
                match attr.kind {
                    Attr::TRACEPOINT => calls.tracepoint_callchain(ip, limit, chain),
                    _ => calls.late_callchain(ip, limit, chain),
                }
            }
            if let Some(count) = itrace.late_branch_stack.filter(|_| lacks(SampleType::BRANCH_STACK)) {
                branches.newest_before(ip, recording.machine().kernel_start(), count, stack);
            }
        })
    }

    /// The kernel's buffer is full, and what follows is dropped.
    pub(super) fn lose(&mut self, context: Context, cpu: Option<i32>, moment: Moment) {
        self.tracker.lose(self.stream_of(cpu), context);
        self.stream_of(cpu).inspect(|&stream| self.watch(stream, moment));
    }

    /// If a stream shows no trace now, waits for the next switch of its CPU.
    #[inline]
    pub(super) fn watch(&mut self, stream: usize, now: Moment) {
        if self.tracker.is_blind(stream) && !std::mem::replace(&mut self.is_watched[stream], true) {
            let ahead = &mut self.switches[stream];
            *ahead = &ahead[gallop(ahead, |&(moment, _)| moment < now)..];
            self.watched.extend(ahead.first().map(|&(moment, _)| Reverse((moment, stream))));
        }
    }

    /// Tells the tracker who has got a watched CPU by `now`.
    #[inline]
    pub(super) fn follow_switches(&mut self, now: Moment) {
        while let Some(&Reverse((moment, stream))) = self.watched.peek().filter(|next| next.0.0 <= now) {
            self.watched.pop();
            if let Some(&(_, tid)) = self.switches[stream].split_off_first() {
                self.tracker.switch_in(stream, || self.plan.recording.context(tid, moment));
            }
            self.is_watched[stream] = false;
            self.watch(stream, moment);
        }
    }

    /// The trace has ended.
    pub(super) fn finish(&mut self) {
        self.follow_switches(Moment::END);
        self.tracker.finish();
    }

    pub(super) fn follow_fork(&mut self, record: &Record<'_>, moment: Moment) {
        if let Ok(Body::Fork(task)) = record.parse()
            && self.plan.tracks_calls
            && task.pid != task.parent_pid
            && let Some(parent) = self.plan.recording.machine().thread(task.parent_tid, moment)
        {
            self.tracker.fork(parent, self.plan.recording.context(Some(task.tid), moment));
        }
    }

    pub(super) fn follow_exit(&mut self, record: &Record<'_>, moment: Moment) {
        if let Ok(Body::Exit(task)) = record.parse()
            && let Some(thread) = self.plan.recording.machine().thread(task.tid, moment)
        {
            self.tracker.exit(thread, task.pid == task.tid);
        }
    }
}
