//! Where the time of single calls goes: to which callees, inlined functions and gaps.

use std::cmp::Reverse;
use std::ops::RangeInclusive;

use rperf::Recording;
use rperf::flow::{Address, Context};
use rperf::profile::{Call, CallRecorder, Change, FunctionId, TimelineEvent};
use rustc_hash::FxHashMap;

use super::Row;
use crate::gaps::{GapCause, Gaps};

/// So many of a function's slowest calls are sorted into kinds.
pub const MOST_SLOW_CALLS: usize = 1000;
/// Of each, so many of the longest parts and of the nearest callers are kept.
const MOST_PARTS: usize = 256;
const MOST_CALLERS: usize = 32;
/// The typical call is the mean of about so many.
const TYPICAL_CALLS: u64 = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Label<'r> {
    Function(FunctionId),
    Gap(GapCause<'r>),
}

/// The paths from the chosen functions to all that their calls did. A parent comes before its children.
#[derive(Default)]
pub struct Paths<'r> {
    pub nodes: Vec<(Option<usize>, Label<'r>)>,
    indexes: FxHashMap<(Option<usize>, Label<'r>), usize>,
}

impl<'r> Paths<'r> {
    fn child(&mut self, parent: Option<usize>, label: Label<'r>) -> usize {
        *self.indexes.entry((parent, label)).or_insert_with(|| {
            self.nodes.push((parent, label));
            self.nodes.len() - 1
        })
    }

    /// From each node's own time to that with its children, in the order of the nodes.
    fn add_up(&self, own: &FxHashMap<usize, u64>) -> Vec<(usize, u64)> {
        let mut times = own.clone();
        let mut nodes: Vec<_> = times.keys().copied().collect();
        nodes.sort_unstable();
        for node in nodes.iter().rev() {
            let own = times[node];
            self.nodes[*node].0.into_iter().for_each(|parent| *times.entry(parent).or_default() += own);
        }
        nodes.into_iter().map(|node| (node, times[&node])).collect()
    }
}

/// The parts of a call's time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Split {
    /// Traced in user space.
    pub traced: u64,
    /// Traced or not.
    pub kernel: u64,
    pub off_cpu: u64,
    /// Outside an address filter.
    pub not_traced: u64,
}

pub struct SlowCall {
    pub call: Call,
    /// The nearest first.
    pub call_sites: Vec<Address>,
    pub split: Split,
    /// Nodes, each with its time and its children's. The first is the call itself.
    pub parts: Vec<(usize, u64)>,
}

/// What is gathered of one function.
pub struct Breakdown {
    /// The middle half of the durations, and how many such calls there were.
    middle: (RangeInclusive<u64>, u64),
    stride: u64,
    /// How many of those are in `typical`, which has each node's time in them, and in how many it is.
    pub typical_calls: u64,
    pub typical: FxHashMap<usize, (u64, u64)>,
    /// The slowest first, once it is [finished](Follower::finish).
    pub slow: Vec<SlowCall>,
    most: usize,
    threshold: u64,
}

impl Breakdown {
    fn new(row: &Row<'_>, slowest: usize) -> Self {
        let [low, high] = [25, 75].map(|percent| row.latency.percentile(percent));
        Self {
            middle: (low - low / 64..=high.saturating_add(high / 64), 0),
            stride: row.latency.calls / 2 / TYPICAL_CALLS + 1,
            typical_calls: 0,
            typical: FxHashMap::default(),
            slow: Vec::new(),
            most: slowest.max(MOST_SLOW_CALLS),
            threshold: 0,
        }
    }

    fn add(&mut self, paths: &Paths<'_>, call: Call, open: &OpenCall, callers: &[Level]) {
        let (duration, is_middling) = (call.duration(), self.middle.0.contains(&call.duration()));
        let is_typical = is_middling && self.middle.1.is_multiple_of(self.stride);
        self.middle.1 += u64::from(is_middling);
        let is_slow = duration >= self.threshold;
        let mut parts = if is_typical || is_slow { paths.add_up(&open.times) } else { Vec::new() };
        if is_typical {
            self.typical_calls += 1;
            for &(node, time) in &parts {
                let sums = self.typical.entry(node).or_default();
                *sums = (sums.0.saturating_add(time), sums.1 + 1);
            }
        }
        if is_slow {
            parts.sort_by_key(|&(_, time)| Reverse(time));
            parts = parts[..parts.len().min(MOST_PARTS)].to_vec();
            let sites = callers.iter().rev().map(|level| level.call_site);
            let sites = std::iter::once(call.call_site).chain(sites).filter(|site| !site.is_none());
            self.slow.push(SlowCall {
                call,
                call_sites: sites.take(MOST_CALLERS).collect(),
                split: open.split,
                parts,
            });
            if self.slow.len() / 2 >= self.most {
                self.keep_slowest();
            }
        }
    }

    fn keep_slowest(&mut self) {
        self.slow
            .sort_by_key(|SlowCall { call, .. }| (Reverse(call.duration()), call.start.time, call.track));
        self.slow.truncate(self.most);
        self.threshold = self.slow.last().map_or(0, |slow| slow.call.duration().saturating_add(1));
    }
}

/// A call of a chosen function.
struct OpenCall {
    row: usize,
    /// Whether it lies in another call of that function.
    is_nested: bool,
    /// The node that its thread is at.
    node: usize,
    /// The own time of each node that it has been at.
    times: FxHashMap<usize, u64>,
    split: Split,
}

impl OpenCall {
    /// What a nested call did counts as if this one had done it, so a recursion makes no ever longer paths.
    fn absorb(&mut self, Self { mut times, split, .. }: Self) {
        if times.len() > self.times.len() {
            std::mem::swap(&mut times, &mut self.times);
        }
        times.into_iter().for_each(|(node, time)| *self.times.entry(node).or_default() += time);
        self.split.traced += split.traced;
        self.split.kernel += split.kernel;
        self.split.off_cpu += split.off_cpu;
        self.split.not_traced += split.not_traced;
    }
}

#[derive(Clone, Copy)]
struct Level {
    call_site: Address,
    is_kernel: bool,
}

#[derive(Default)]
struct Track {
    stack: Vec<Level>,
    /// The innermost of each function, and the others in the order in which a nested one began.
    open: Vec<OpenCall>,
    outer: Vec<OpenCall>,
    time: u64,
    gap: Option<(Context, Change)>,
}

impl Track {
    /// Gives the time since its last event to its open calls.
    fn pass_time<'r>(&mut self, now: u64, gaps: &Gaps<'r>, paths: &mut Paths<'r>) {
        let (times, gap) = (std::mem::replace(&mut self.time, now)..now, self.gap.take());
        let is_kernel = self.stack.last().is_some_and(|level| level.is_kernel);
        for OpenCall { node, times: own, split, .. } in self.open.iter_mut().filter(|_| !times.is_empty()) {
            let (mut node, mut rest) = (*node, times.end - times.start);
            let mut part = if is_kernel { &mut split.kernel } else { &mut split.traced };
            if let Some((context, change)) = gap {
                let cause = gaps.cause(context, change, times.clone());
                node = paths.child(Some(node), Label::Gap(cause));
                for (off, cause) in gaps.off_cpu(context, times.clone()) {
                    *own.entry(paths.child(Some(node), Label::Gap(cause))).or_default() +=
                        off.end - off.start;
                    (split.off_cpu, rest) =
                        (split.off_cpu + (off.end - off.start), rest - (off.end - off.start));
                }
                part = match cause {
                    GapCause::NotTraced if !is_kernel => &mut split.not_traced,
                    // No record tells of it, as for the idle thread.
                    GapCause::SwitchedOut if rest == times.end - times.start => &mut split.off_cpu,
                    _ => &mut split.kernel,
                };
            }
            *part += rest;
            *own.entry(node).or_default() += rest;
        }
    }
}

/// Follows a timeline.
pub struct Follower<'a, 'r> {
    recording: &'r Recording,
    gaps: &'a Gaps<'r>,
    /// The row of each function, and whether it is the kernel's.
    functions: FxHashMap<FunctionId, (Option<usize>, bool)>,
    recorder: CallRecorder,
    tracks: Vec<Track>,
    paths: Paths<'r>,
    breakdowns: Vec<Breakdown>,
}

impl<'a, 'r> Follower<'a, 'r> {
    pub fn new(recording: &'r Recording, gaps: &'a Gaps<'r>, rows: &[Row<'_>], slowest: usize) -> Self {
        let ids = rows.iter().map(|row| row.latency.function).enumerate();
        let functions = ids.map(|(row, id)| (id, (Some(row), is_kernel(recording, id)))).collect();
        let (recorder, tracks, paths) = Default::default();
        let breakdowns = rows.iter().map(|row| Breakdown::new(row, slowest)).collect();
        Self { recording, gaps, functions, recorder, tracks, paths, breakdowns }
    }

    pub fn follow(&mut self, event: &TimelineEvent) {
        if self.tracks.len() <= event.track {
            self.tracks.resize_with(event.track + 1, Track::default);
        }
        let Self { recording, gaps, functions, recorder, tracks, paths, breakdowns } = self;
        let (track, call) = (&mut tracks[event.track], recorder.record(event));
        track.pass_time(event.at.time, gaps, paths);
        match event.change {
            Change::Enter { function, begin, call_site } => {
                let (row, is_kernel) =
                    *functions.entry(function).or_insert_with(|| (None, is_kernel(recording, function)));
                track.stack.push(Level { call_site, is_kernel });
                let row = row.filter(|_| begin.is_call());
                let outer = track.open.iter().position(|open| Some(open.row) == row);
                track.outer.extend(outer.map(|index| track.open.swap_remove(index)));
                for open in &mut track.open {
                    open.node = paths.child(Some(open.node), Label::Function(function));
                    open.times.entry(open.node).or_default();
                }
                if let Some(row) = row {
                    let node = paths.child(None, Label::Function(function));
                    let (times, split) = ([(node, 0)].into_iter().collect(), Split::default());
                    track.open.push(OpenCall { row, is_nested: outer.is_some(), node, times, split });
                }
            }
            Change::Leave(_) => {
                track.stack.pop();
                let ended = track.open.iter().position(|open| paths.nodes[open.node].0.is_none());
                let ended = ended.map(|index| track.open.swap_remove(index));
                track
                    .open
                    .iter_mut()
                    .for_each(|open| open.node = paths.nodes[open.node].0.unwrap_or(open.node));
                let Some(ended) = ended else { return };
                if let Some(call) = call.filter(Call::is_whole) {
                    breakdowns[ended.row].add(paths, call, &ended, &track.stack);
                }
                if let Some(mut outer) = track.outer.pop_if(|_| ended.is_nested) {
                    outer.absorb(ended);
                    track.open.push(outer);
                }
            }
            Change::Pause(..) | Change::Gap(..) => track.gap = Some((event.context, event.change)),
            _ => {}
        }
    }

    pub fn finish(mut self) -> (Paths<'r>, Vec<Breakdown>) {
        self.breakdowns.iter_mut().for_each(Breakdown::keep_slowest);
        (self.paths, self.breakdowns)
    }
}

fn is_kernel(recording: &Recording, function: FunctionId) -> bool {
    recording.function(function).image.is_some_and(|image| recording.machine().image(image).is_kernel())
}
