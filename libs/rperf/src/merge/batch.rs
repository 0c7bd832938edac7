//! What a pass over a recording yields.

use std::ops::Range;
use std::sync::Arc;

use prefetch_index::prefetch_index;
use rperf_flow::{Branch, BranchFlags, Context, Datum, SpaceId, Span};
use rperf_machine::{CpuMode, Moment};
use rperf_perf_data::{Branch as Entry, PerfData, Record, RecordOffset, SampleId};
use rperf_thread_stack::{History, Replay};

use super::operations::OperationRun;
use crate::index;
use crate::recording::Recording;
use crate::sample::{Pebs, Sample, SampleKind, Spe};
use crate::synthesis::Ipc;

/// The stacks of a sample, and its other rare parts. Each part is empty unless the [options](crate::Options) ask for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stacks<'a> {
    /// How many calls are open. For a branch sample, that is after the branch.
    pub depth: usize,
    /// Addresses, innermost first, and perf's markers of the privilege level.
    pub callchain: &'a [u64],
    /// The last branches, newest first.
    pub branches: &'a [Branch],
    /// The instructions and cycles since the last sample of its kind that had them, where the trace tells that.
    pub ipc: Option<Ipc>,
    /// The data of a PEBS sample, of an [`Spe`] sample or of a [notice](crate::flow::Notice).
    pub data: &'a [Datum],
}

impl<'a> Stacks<'a> {
    /// The branches as a perf.data holds them.
    #[inline]
    pub fn branch_entries(
        &self,
    ) -> impl DoubleEndedIterator<Item = Entry> + ExactSizeIterator + Clone + use<'a> {
        let details = Spe(self.data).branch_details();
        self.branches.iter().map(move |branch| {
            let flag = |traced, recorded| if branch.flags.contains(traced) { recorded } else { 0 };
            let flags = flag(BranchFlags::IN_TX, Entry::IN_TRANSACTION)
                | flag(BranchFlags::TX_ABORT, Entry::ABORT)
                | flag(BranchFlags::PREDICTED, Entry::PREDICTED)
                | flag(BranchFlags::MISPREDICTED, Entry::MISPREDICTED)
                | flag(BranchFlags::BRANCH, details);
            Entry { from: branch.from.0, to: branch.to.0, flags }
        })
    }
}

/// One of the recording's own records.
#[derive(Clone, Copy, Debug)]
pub struct Recorded<'a> {
    /// The record.
    pub record: Record<'a>,
    /// Its event, thread, time and CPU.
    pub id: SampleId,
    /// Its thread. Its moment is exact, so look addresses up with [`When::Exactly`](crate::machine::When).
    pub context: Context,
    /// For a sample: what `G` and `L` add where its event has no such stack. If the user part of its callchain
    /// was deferred to a later record, `callchain` is the whole, to be used in place of the sample's own.
    pub stacks: Stacks<'a>,
}

impl Recorded<'_> {
    /// Whose addresses the record means.
    #[inline]
    pub fn mode(&self) -> CpuMode {
        index::cpu_mode(self.record.misc())
    }
}

/// One thing that happened.
#[derive(Clone, Copy, Debug)]
pub enum Item<'a> {
    /// A sample made from the trace.
    Sample(&'a Sample, Stacks<'a>),
    /// A record of the recording.
    Record(Recorded<'a>),
}

/// Turns batches into output. It is called on several threads at once, for batches in no set order.
pub trait Renderer: Sync {
    /// What one thread keeps from batch to batch, such as caches. It must not change the output.
    type Scratch: Send;
    /// What a batch becomes.
    type Output: Send;

    /// Makes one thread's scratch state.
    fn scratch(&self) -> Self::Scratch;

    /// If true, a few samples are also rendered early, so that their symbols are loaded side by side. That output is
    /// dropped, so [`Self::render`] must have no other effect.
    fn loads_symbols(&self) -> bool {
        false
    }

    /// Renders one batch.
    fn render(&self, scratch: &mut Self::Scratch, batch: &Batch<'_>) -> Self::Output;
}

/// Where one item's stacks lie in its batch.
#[derive(Clone, Debug, Default)]
pub(crate) struct Attachment {
    pub depth: u32,
    pub callchain: Range<u32>,
    pub branches: Range<u32>,
    /// The index of the history that `branches` are numbers in, unless they are the store's own.
    pub history: Option<u32>,
    pub ipc: Option<Ipc>,
    pub data: Span,
}

/// The stacks of a batch.
#[derive(Debug, Default)]
pub(crate) struct StackStore {
    /// One for each sample, or none if no sample has stacks.
    pub attachments: Vec<Attachment>,
    pub callchains: Vec<u64>,
    pub branches: Vec<Branch>,
    pub data: Vec<Datum>,
    histories: Vec<History>,
    /// How many branches the attachments have in those.
    borrowed: usize,
}

impl StackStore {
    /// Gives an attachment the branches with these `numbers` in a history, without a copy.
    pub(crate) fn borrow(&mut self, attachment: &mut Attachment, history: &History, numbers: Range<u32>) {
        if !self.histories.last().is_some_and(|last| last.is(history)) {
            self.histories.push(history.clone());
        }
        self.borrowed += numbers.len();
        (attachment.history, attachment.branches) = (Some(self.histories.len() as u32 - 1), numbers);
    }

    /// Stores the stacks that `fill` appends.
    pub(crate) fn store(
        &mut self,
        depth: usize,
        fill: impl FnOnce(&mut Vec<u64>, &mut Vec<Branch>),
    ) -> Attachment {
        let (callchain, branches) = (self.callchains.len() as u32, self.branches.len() as u32);
        fill(&mut self.callchains, &mut self.branches);
        Attachment {
            depth: depth as u32,
            callchain: callchain..self.callchains.len() as u32,
            branches: branches..self.branches.len() as u32,
            ..Attachment::default()
        }
    }

    /// Adds to the last attachment. The branches of a PEBS record take the place of those from the trace.
    pub(crate) fn add_details(&mut self, data: &[Datum], ipc: Option<Ipc>) {
        let start = self.branches.len() as u32;
        self.branches.extend(Pebs(data).branches());
        if let Some(last) = self.attachments.last_mut() {
            (last.ipc, last.data) = (ipc, Span::store(data, &mut self.data));
            if self.branches.len() as u32 > start {
                (last.history, last.branches) = (None, start..self.branches.len() as u32);
            }
        }
    }

    /// Asks for a branch stack. A history runs backward, so the CPU cannot guess where the next one starts.
    #[inline]
    fn prefetch(&self, attachment: &Attachment) {
        let branches = self.stacks(attachment).branches;
        (0..branches.len().min(64)).step_by(2).for_each(|index| prefetch_index(branches, index));
    }

    fn stacks(&self, attachment: &Attachment) -> Stacks<'_> {
        let span = |range: &Range<u32>| range.start as usize..range.end as usize;
        Stacks {
            depth: attachment.depth as usize,
            callchain: &self.callchains[span(&attachment.callchain)],
            branches: match attachment.history {
                Some(index) => self.histories[index as usize].newest_first(attachment.branches.clone()),
                None => &self.branches[span(&attachment.branches)],
            },
            ipc: attachment.ipc,
            data: attachment.data.of(&self.data),
        }
    }
}

/// Items that follow one another in a batch.
#[derive(Debug)]
enum Run<'a> {
    Samples(Arc<Vec<Sample>>, Range<usize>),
    /// Branch samples that are alike but for their branches. They have no stacks.
    Series(Sample, Arc<Vec<Branch>>, Range<usize>),
    Operations(OperationRun<'a>),
    /// Some of the batch's records. One that has stacks is a run of its own.
    Records(Range<usize>, Option<Attachment>),
}

/// An error must be seen, and a clock rate and progress hold for the samples that follow.
fn can_be_skipped(sample: &Sample) -> bool {
    !matches!(sample.kind, SampleKind::Error(_) | SampleKind::Cbr { .. } | SampleKind::Progress { .. })
}

/// Some items, in order of time.
#[derive(Debug)]
pub struct Batch<'a> {
    recording: &'a Recording,
    runs: Vec<Run<'a>>,
    records: Vec<(RecordOffset, Moment)>,
    pub(crate) stacks: StackStore,
    pub(crate) replay: Replay,
    items: usize,
    /// How many of its first samples are left out.
    skipped: u64,
}

impl<'a> Batch<'a> {
    /// Keeps a batch's text near a megabyte.
    const FULL_WEIGHT: usize = 1 << 13;
    /// An operation of Arm SPE makes about so many samples.
    const OPERATION_WEIGHT: usize = 3;

    pub(crate) fn new(recording: &'a Recording) -> Self {
        Self {
            recording,
            runs: Vec::new(),
            records: Vec::new(),
            stacks: StackStore::default(),
            replay: Replay::default(),
            items: 0,
            skipped: 0,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.items == 0 && self.replay.weight() == 0
    }

    #[inline]
    pub(crate) fn is_full(&self, replay_weight: usize) -> bool {
        let StackStore { callchains, branches, borrowed, .. } = &self.stacks;
        self.items + (callchains.len() + branches.len() + borrowed + replay_weight) / 4 >= Self::FULL_WEIGHT
    }

    /// Whether it is many times as large as a full one, to pay for restoring deep stacks.
    pub(super) fn is_huge(&self) -> bool {
        self.replay.weight() > 16 * Self::FULL_WEIGHT
    }

    pub(crate) fn push_samples(&mut self, samples: &Arc<Vec<Sample>>, range: Range<usize>) {
        self.items += range.len();
        match self.runs.last_mut() {
            _ if range.is_empty() => {}
            Some(Run::Samples(same, last)) if Arc::ptr_eq(same, samples) && last.end == range.start => {
                last.end = range.end;
            }
            _ => self.runs.push(Run::Samples(Arc::clone(samples), range)),
        }
    }

    pub(super) fn push_series(&mut self, shared: Sample, branches: &Arc<Vec<Branch>>, range: Range<usize>) {
        self.items += range.len();
        self.runs.push(Run::Series(shared, Arc::clone(branches), range));
    }

    /// How many more operations of Arm SPE fill it.
    pub(super) fn room_for_operations(&self) -> usize {
        Self::FULL_WEIGHT.saturating_sub(self.items).div_ceil(Self::OPERATION_WEIGHT).max(1)
    }

    pub(super) fn push_operations(&mut self, run: OperationRun<'a>) {
        self.items += Self::OPERATION_WEIGHT * run.operations.len();
        self.runs.push(Run::Operations(run));
    }

    #[inline]
    pub(crate) fn push_record(&mut self, record: &Record<'_>, moment: Moment, stacks: Option<Attachment>) {
        self.items += 1 + (record.bytes().len() + record.payload().len()) / 32;
        self.records.push((record.offset(), moment));
        let end = self.records.len();
        match self.runs.last_mut() {
            Some(Run::Records(last, None)) if stacks.is_none() => last.end = end,
            _ => self.runs.push(Run::Records(end - 1..end, stacks)),
        }
    }

    /// Leaves out up to `count` samples at its start, and tells how many.
    pub(crate) fn skip(&mut self, count: u64) -> u64 {
        let samples = self.runs.iter().map(|run| match run {
            Run::Samples(samples, range) => {
                samples[range.clone()].iter().filter(|it| can_be_skipped(it)).count()
            }
            Run::Series(.., range) => range.len(),
            Run::Operations(_) | Run::Records(..) => 0,
        });
        self.skipped = count.min(samples.sum::<usize>() as u64);
        self.skipped
    }

    /// Calls `visit` for each item, in order.
    #[inline]
    pub fn for_each(&self, mut visit: impl FnMut(Item<'_>)) {
        self.for_each_with_next(|item, _| {
            visit(item);
            0
        });
    }

    /// Like [`Self::for_each`]. With a sample, it may also show `visit` the branches of the next ones, which are
    /// this one [at](Sample::at) those. `visit` tells how many of them it has dealt with, and is not called for them.
    #[inline]
    pub fn for_each_with_next(&self, mut visit: impl FnMut(Item<'_>, &[Branch]) -> usize) {
        let (mut attachments, mut skipped) = (self.stacks.attachments.iter(), self.skipped);
        for run in &self.runs {
            match run {
                Run::Samples(samples, range) => {
                    for sample in &samples[range.clone()] {
                        let stacks = attachments.next().map(|attachment| self.stacks.stacks(attachment));
                        attachments.as_slice().first().inspect(|next| self.stacks.prefetch(next));
                        if skipped > 0 && can_be_skipped(sample) {
                            skipped -= 1;
                        } else {
                            visit(Item::Sample(sample, stacks.unwrap_or_default()), &[]);
                        }
                    }
                }
                Run::Series(shared, branches, range) => {
                    let left_out = skipped.min(range.len() as u64);
                    let mut rest = &branches[range.start + left_out as usize..range.end];
                    skipped -= left_out;
                    while let Some(&branch) = rest.split_off_first() {
                        let done = visit(Item::Sample(&shared.at(branch), Stacks::default()), rest);
                        rest = &rest[done.min(rest.len())..];
                    }
                }
                Run::Operations(run) => run.for_each(&mut |item| _ = visit(item, &[])),
                Run::Records(range, attachment) => {
                    let stacks = attachment.as_ref().map(|it| self.stacks.stacks(it)).unwrap_or_default();
                    self.visit_records(&self.records[range.clone()], stacks, &mut |item| {
                        _ = visit(item, &[])
                    });
                }
            }
        }
    }

    /// Calls `visit` for its records alone, without their stacks.
    pub(super) fn for_each_record(&self, mut visit: impl FnMut(Item<'_>)) {
        self.visit_records(&self.records, Stacks::default(), &mut visit);
    }

    #[inline]
    fn visit_records(
        &self,
        records: &[(RecordOffset, Moment)],
        stacks: Stacks<'_>,
        visit: &mut impl FnMut(Item<'_>),
    ) {
        let (machine, Some(data)) = (self.recording.machine(), self.recording.perf_data()) else { return };
        // The spaces of some threads, each with the moment at which it ends.
        let mut spaces = [(None, (SpaceId::default(), Moment::START)); 32];
        for (index, &(offset, at)) in records.iter().enumerate() {
            records.get(index + PerfData::PREFETCH_LEAD).inspect(|&&(later, _)| data.prefetch(later));
            let Ok(record) = data.record_at(offset) else { continue };
            let id = record.sample_id().unwrap_or_default();
            let thread = id.tid.and_then(|tid| machine.thread(tid, at));
            let (known, space) = &mut spaces[thread.map_or(0, |thread| thread.0 as usize % 32)];
            if *known != thread || at >= space.1 {
                (*known, *space) = (thread, machine.space(thread, at));
            }
            let mut context = Context { thread, space: space.0, moment: at.0 };
            if matches!(index::cpu_mode(record.misc()), CpuMode::GuestKernel | CpuMode::GuestUser) {
                context = self.recording.code.guest(context);
            }
            visit(Item::Record(Recorded { record, id, context, stacks }));
        }
    }
}
