//! Tells the stack tracker what the records say, and attaches its stacks to samples.

use rperf_flow::{Address, Context};
use rperf_machine::Moment;
use rperf_perf_data::{Attr, Body, Record, SampleType, Switch};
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
}

impl<'s> ThreadStacks<'s> {
    pub(super) fn new(plan: &'s Plan<'s>) -> Self {
        let streams =
            plan.trace.streams.iter().enumerate().rev().map(|(index, stream)| (stream.cpu(), index));
        Self {
            plan,
            tracker: StackTracker::new(Facts::new(plan.recording), plan.tracker.clone()),
            streams: streams.collect(),
            windowed: None,
        }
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
    pub(super) fn lose(&mut self, context: Context, cpu: Option<i32>) {
        self.tracker.lose(self.stream_of(cpu), context);
    }

    pub(super) fn follow_switch(&mut self, record: &Record<'_>, moment: Moment) {
        if (self.plan.tracks_calls || self.plan.history > 0)
            && let (Ok(Body::Switch(Switch { is_out: false, .. })), Ok(id)) =
                (record.parse(), record.sample_id())
            && let Some(stream) = self.stream_of(id.cpu)
        {
            self.tracker.switch_in(stream, || self.plan.recording.context(id.tid, moment));
        }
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
