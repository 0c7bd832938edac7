//! Sums up the callchains and branch stacks at evenly spaced instructions, and finds the first that differs.

use std::collections::BTreeMap;
use std::num::{NonZeroU64, NonZeroUsize};

use rperf::flow::{Address, Totals};
use rperf::{Callchains, Item, Itrace, Options, Period, Recording, Sample, Stacks};

use crate::digest::{Digest, WindowId};
use crate::{Error, Line, Thread, location};

/// Stored fixtures depend on these three.
pub(crate) const WINDOW_LENGTH: usize = 64;
const FRAMES: usize = 127;
const BRANCHES: usize = 32;
/// About how many stacks a new fixture checks.
const MOST_STACKS: u64 = 4096;

/// The stacks of one recording.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct StackDigests {
    /// The instructions from one stack to the next.
    pub period: NonZeroU64,
    pub windows: BTreeMap<WindowId, StackWindow>,
}

/// Some stacks of one thread.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct StackWindow {
    pub callchains: u32,
    pub branch_stacks: u32,
    /// For each stack, a byte of the digests up to it. The first that differs is the stack to show.
    pub marks: Vec<u8>,
}

/// It is odd, so that it seldom keeps step with a loop.
pub(crate) fn period_for(totals: &Totals) -> NonZeroU64 {
    NonZeroU64::MIN | (totals.instructions / MOST_STACKS)
}

fn for_each(
    recording: &Recording,
    period: NonZeroU64,
    jobs: NonZeroUsize,
    mut visit: impl FnMut(Thread, &Sample, Stacks<'_>),
) -> Result<Totals, Error> {
    let mut options = Options::new(Itrace::default());
    options.itrace.instructions = Some(Period::Instructions(period.get()));
    (options.itrace.callchain, options.itrace.branch_stack) = (Some(FRAMES), Some(BRANCHES));
    (options.jobs, options.records) = (jobs, |_| false);
    Ok(recording.for_each(&options, |item| {
        if let Item::Sample(sample, stacks) = item {
            visit(Thread::of(recording, sample), sample, stacks);
        }
    })?)
}

impl StackDigests {
    pub fn decode(
        recording: &Recording,
        period: NonZeroU64,
        jobs: NonZeroUsize,
    ) -> Result<(Self, Totals), Error> {
        let (mut windows, mut open) =
            (BTreeMap::<_, StackWindow>::new(), BTreeMap::<_, (usize, [Digest; 2])>::new());
        let totals = for_each(recording, period, jobs, |thread, sample, stacks| {
            let (count, digests) = open.entry(thread).or_default();
            let window = windows.entry((thread, (*count - *count % WINDOW_LENGTH) as u64)).or_default();
            let [mut callchains, mut branches] =
                if window.marks.is_empty() { Default::default() } else { *digests };
            callchains.add([sample.ip.0].into_iter().chain(frames(stacks).map(|frame| frame.0)).chain([0]));
            branches.add(stacks.branches.iter().flat_map(|branch| [branch.from.0, branch.to.0]).chain([0]));
            (window.callchains, window.branch_stacks) = (callchains.finish(), branches.finish());
            window.marks.push((window.callchains ^ window.branch_stacks) as u8);
            (*count, *digests) = (*count + 1, [callchains, branches]);
        })?;
        Ok((Self { period, windows }, totals))
    }

    /// Shows the earliest stack of `recording` that is not the expected one.
    pub fn first_difference(&self, recording: &Recording, jobs: NonZeroUsize) -> Result<Vec<Line>, Error> {
        let (found, mut differing) = (Self::decode(recording, self.period, jobs)?.0, BTreeMap::new());
        for id @ &(thread, first) in self.windows.keys().chain(found.windows.keys()) {
            let [one, other] = [self, &found].map(|all| all.windows.get(id).cloned().unwrap_or_default());
            if one != other {
                // If only the digests differ, the last mark is the same by chance.
                let same = one.marks.iter().zip(&other.marks).take_while(|(one, other)| one == other).count();
                let index = same.min(one.marks.len().max(other.marks.len()).saturating_sub(1));
                differing.insert((thread, first + index as u64), one.callchains != other.callchains);
            }
        }
        let Some(&(thread, index)) = differing.keys().next() else { return Ok(Vec::new()) };
        let (mut counts, mut shown) = (BTreeMap::<_, u64>::new(), None);
        for_each(recording, self.period, jobs, |thread, sample, stacks| {
            let count = counts.entry(thread).or_default();
            if let Some(&in_callchain) = differing.get(&(thread, *count)).filter(|_| shown.is_none()) {
                shown = Some(self.describe(recording, (thread, *count), in_callchain, sample, stacks));
            }
            *count += 1;
        })?;
        Ok(shown.unwrap_or_else(|| vec![format!("{}: there is none", self.title((thread, index))).into()]))
    }

    fn title(&self, (thread, index): WindowId) -> String {
        format!("first stack that differs: {thread}, sample {index} of --itrace=i{}i", self.period)
    }

    fn describe(
        &self,
        recording: &Recording,
        id: WindowId,
        in_callchain: bool,
        sample: &Sample,
        stacks: Stacks<'_>,
    ) -> Vec<Line> {
        let name = |address| location::name(recording, Some(sample.context), address);
        let (part, entries): (_, Vec<_>) = match in_callchain {
            true => ("callchain", frames(stacks).map(name).collect()),
            false => {
                let branches = stacks.branches.iter();
                (
                    "branch stack",
                    branches.map(|branch| format!("{} => {}", name(branch.from), name(branch.to))).collect(),
                )
            }
        };
        let title = format!("{}, at {}: its {part} is now", self.title(id), location::time(sample.time));
        [title].into_iter().chain(entries.iter().map(|entry| format!("  {entry}"))).map(Line::from).collect()
    }
}

fn frames(stacks: Stacks<'_>) -> impl Iterator<Item = Address> {
    Callchains::frames(stacks.callchain).map(|(_, address)| address)
}
