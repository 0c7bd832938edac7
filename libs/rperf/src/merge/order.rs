//! Puts the samples of all streams and the recording's own records in order of time.
//!
//! This is the one serial step, so it takes whole groups of samples and copies none.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use rperf_flow::{Fault, Ticks};
use rperf_machine::{ImageId, Moment};
use rperf_perf_data::{Aux, Body, OrderedRecords, Record, RecordType};
use rperf_thread_stack::OlderCallers;
use rustc_hash::FxHashMap;

use super::batch::Attachment;
use super::lane::Lane;
use super::operations::Operations;
use super::stacks::ThreadStacks;
use super::wanted::Wanted;
use crate::merge::Batch;
use crate::recording::Recording;
use crate::request::{Filter, Options};
use crate::sample::{Sample, SampleKind};
use crate::synthesis::{MergeOp, Plan};
use crate::trace::Paths;
use crate::workers::Workers;

/// Batches of items, in order.
pub(crate) struct Merge<'a, 's> {
    recording: &'s Recording,
    options: &'s Options,
    workers: Workers<'a, 's>,
    records: Option<OrderedRecords<'s, Wanted<'s>>>,
    /// The record that waits for the samples before it.
    next_record: Option<Record<'s>>,
    /// The moment of the latest record.
    now: Moment,
    /// `None` if the trace is not decoded.
    traced: Option<Traced<'a, 's>>,
    /// In its place for Arm SPE.
    operations: Option<Operations<'a, 's>>,
    /// How many more samples are to be left out.
    to_skip: u64,
}

struct Traced<'a, 's> {
    plan: &'s Plan<'s>,
    filter: &'s Filter,
    paths: Box<dyn Paths + 'a>,
    lanes: Vec<Lane<'s>>,
    /// The order and the index of each lane that has more.
    waiting: BinaryHeap<Reverse<(Ticks, usize)>>,
    threads: ThreadStacks<'s>,
    /// How many more errors each missing image may give.
    missed: FxHashMap<ImageId, u64>,
}

impl<'a, 's> Merge<'a, 's> {
    pub(crate) fn new(
        recording: &'s Recording,
        options: &'s Options,
        workers: Workers<'a, 's>,
        plan: Option<&'s Plan<'s>>,
    ) -> Self {
        let traced = plan.map(|plan| {
            let mut paths = recording.paths(plan.trace, options, Some(plan.inheritance()), workers);
            let count = plan.trace.streams.len();
            // Each lane holds its batches until their time has come, so many lanes get only one ahead.
            let least = if count > 64 { 1 } else { 2 };
            let window = workers.window().min(least.max(workers.window() / count.max(1)));
            let caches = Arc::new(workers.local());
            let mut lanes: Vec<_> =
                (0..count).map(|stream| Lane::new(stream, plan, Arc::clone(&caches), window)).collect();
            let first = |(index, lane): (usize, &mut Lane<'s>)| {
                Some(Reverse((lane.peek(paths.as_mut(), workers)?.order, index)))
            };
            let waiting = lanes.iter_mut().enumerate().filter_map(first).collect();
            Traced {
                plan,
                filter: &options.filter,
                paths,
                lanes,
                waiting,
                threads: ThreadStacks::new(plan),
                missed: FxHashMap::default(),
            }
        });
        let wanted = [RecordType::SWITCH, RecordType::SWITCH_CPU_WIDE, RecordType::FINISHED_ROUND];
        let keeps_switches = traced.is_none() || wanted.into_iter().any(options.records);
        let records =
            recording.perf_data().map(|data| data.in_order(Wanted::new(data.records(), keeps_switches)));
        Self {
            recording,
            options,
            workers,
            records,
            next_record: None,
            now: Moment::START,
            traced,
            operations: Operations::new(recording, options, workers),
            to_skip: options.itrace.skipped,
        }
    }

    pub(crate) fn older_callers(self) -> OlderCallers {
        self.traced.map(|traced| traced.threads.tracker.into_older_callers()).unwrap_or_default()
    }

    pub(super) fn totals(self) -> rperf_flow::Totals {
        self.traced
            .map(|mut traced| traced.paths.finish())
            .or(self.operations.map(Operations::totals))
            .unwrap_or_default()
    }

    /// Gives the next good record, and moves time on to it.
    #[inline(always)]
    fn read_record(&mut self) -> Option<Record<'s>> {
        loop {
            if let Ok(record) = self.records.as_mut()?.next()? {
                // Like the machine, this takes a record that comes too late as if it came on time.
                self.now = self.recording.timebase.moment_of(&record).max(self.now);
                return Some(record);
            }
        }
    }

    #[inline(always)]
    fn merge_record(&mut self, record: &Record<'s>, batch: &mut Batch<'s>) {
        let (moment, mut stacks) = (self.now, None);
        self.traced.iter_mut().for_each(|traced| traced.threads.follow_switches(moment));
        match (record.kind(), &mut self.traced) {
            (RecordType::AUX, Some(traced)) => traced.follow_aux(record, moment, batch),
            (RecordType::FORK, Some(traced)) => traced.threads.follow_fork(record, moment),
            (RecordType::EXIT, Some(traced)) => traced.threads.follow_exit(record, moment),
            (RecordType::SAMPLE, Some(traced)) if self.options.itrace.adds_late_stacks() => {
                stacks = Some(traced.threads.late_stacks(record, moment, &mut batch.stacks));
            }
            _ => {}
        }
        if (self.options.records)(record.kind()) {
            if !self.recording.side_band.deferred_callchains.is_empty()
                && let Some(joined) = self.join_deferred_callchain(record, batch)
            {
                stacks.get_or_insert_default().callchain = joined.callchain;
            }
            batch.push_record(record, moment, stacks);
        }
    }

    fn join_deferred_callchain(&self, record: &Record<'_>, batch: &mut Batch<'_>) -> Option<Attachment> {
        let deferred = &self.recording.side_band.deferred_callchains;
        let Body::Sample(sample) = record.parse().ok()? else { return None };
        let later = deferred.get(&(record.sample_id().ok()?.tid.unwrap_or(-1), sample.deferred_cookie()?))?;
        let later = self.recording.perf_data()?.record_at(*later).ok()?;
        let Body::CallchainDeferred { callchain: user, .. } = later.parse().ok()? else { return None };
        let own = sample.callchain.iter().take(sample.callchain.len() - 2);
        let marker = Some(rperf_thread_stack::CONTEXT_USER).filter(|&marker| user.get(0) != Some(marker));
        Some(batch.stacks.store(0, |chain, _| chain.extend(own.chain(marker).chain(user.iter()))))
    }
}

impl<'s> Iterator for Merge<'_, 's> {
    type Item = Batch<'s>;

    fn next(&mut self) -> Option<Batch<'s>> {
        let mut batch = Batch::new(self.recording);
        while !batch.is_full(self.traced.as_ref().map_or(0, |traced| traced.threads.tracker.replay_weight()))
        {
            let record = self.next_record.take().or_else(|| self.read_record());
            let next_record = record.is_some().then_some(self.now);
            if self
                .traced
                .as_mut()
                .is_some_and(|traced| traced.merge_before(next_record, self.workers, &mut batch))
                || self.operations.as_mut().is_some_and(|all| all.merge_before(next_record, &mut batch))
            {
                self.next_record = record;
                continue;
            }
            let Some(record) = &record else {
                self.traced.iter_mut().for_each(|traced| traced.threads.finish());
                break;
            };
            self.merge_record(record, &mut batch);
        }
        if let Some(traced) = &mut self.traced {
            batch.replay = traced.threads.tracker.cut_replay();
        }
        if self.to_skip > 0 {
            self.to_skip -= batch.skip(self.to_skip);
        }
        (!batch.is_empty()).then_some(batch)
    }
}

impl<'s> Traced<'_, 's> {
    /// Takes from the earliest lane what comes before the other lanes and before a record. False if nothing does.
    fn merge_before(
        &mut self,
        record: Option<Moment>,
        workers: Workers<'_, 's>,
        batch: &mut Batch<'s>,
    ) -> bool {
        let is_before_record = |order| record.is_none_or(|record| order < record.0);
        let Some(&Reverse((_, index))) = self.waiting.peek().filter(|first| is_before_record(first.0.0))
        else {
            return false;
        };
        self.waiting.pop();
        let others = self.waiting.peek().map(|next| next.0);
        loop {
            self.merge_group(index, batch);
            let Some(next) = self.lanes[index].peek(self.paths.as_mut(), workers) else { return true };
            let place = (next.order, index);
            if batch.is_full(self.threads.tracker.replay_weight())
                || !is_before_record(next.order)
                || others.is_some_and(|others| others < place)
            {
                self.waiting.push(Reverse(place));
                return true;
            }
        }
    }

    fn merge_group(&mut self, index: usize, batch: &mut Batch<'s>) {
        let lane = &mut self.lanes[index];
        let (made, group) = (&lane.batch, &lane.batch.groups[lane.next_group]);
        lane.next_group += 1;
        self.threads.follow_switches(Moment(group.order));
        if self.plan.tracker.has_window && self.plan.tracker.replays.is_some() {
            self.threads.set_window(self.filter, index, group.context);
        }
        let mut samples = group.samples.start as usize..group.samples.end as usize;
        for op in &made.ops[group.ops.start as usize..group.ops.end as usize] {
            match *op {
                MergeOp::Stack(ref op) => {
                    self.threads.tracker.apply(index, group.context, group.time, op, &made.summary)
                }
                MergeOp::Sample(sample) => {
                    self.threads.attach(index, &made.samples[sample as usize], &mut batch.stacks)
                }
                MergeOp::Details { data, ipc } => batch.stacks.add_details(data.of(&made.data), ipc),
                MergeOp::Missed { sample, image } => {
                    let left = self
                        .missed
                        .entry(image)
                        .or_insert_with(|| self.plan.recording.errors_for_missing(image));
                    if left.checked_sub(1).map(|fewer| *left = fewer).is_none() {
                        batch.push_samples(&made.samples, samples.start..sample as usize);
                        samples.start = sample as usize + 1;
                    } else {
                        self.threads.attach_nothing(&mut batch.stacks);
                    }
                }
            }
        }
        batch.push_samples(&made.samples, samples);
        if !group.series.is_empty() {
            let blank = Sample::blank(self.plan.trace.streams[index].cpu());
            let shared = Sample { time: group.time, context: group.context, ..blank };
            batch.push_series(shared, &made.series, group.series.start as usize..group.series.end as usize);
        }
        self.threads.watch(index, Moment(group.order));
    }

    /// The kernel says that it has dropped trace.
    fn follow_aux(&mut self, record: &Record<'_>, moment: Moment, batch: &mut Batch<'s>) {
        let (Ok(Body::Aux(aux)), Ok(id)) = (record.parse(), record.sample_id()) else { return };
        if aux.flags & Aux::TRUNCATED == 0 {
            return;
        }
        let context = self.plan.recording.context(id.tid, moment);
        self.threads.lose(context, id.cpu, moment);
        if self.plan.shows(Fault::LostData) {
            let (kind, time) = (SampleKind::Error(Fault::LostData), id.time.unwrap_or(0));
            let sample = Sample { kind, time, context, ..Sample::blank(id.cpu.unwrap_or(-1)) };
            batch.push_samples(&Arc::new(vec![sample]), 0..1);
            self.threads.attach_nothing(&mut batch.stacks);
        }
    }
}
