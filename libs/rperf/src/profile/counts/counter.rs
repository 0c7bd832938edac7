//! Counts a path on a worker: whole steps first, and what is in each distinct one only at the end.

use std::mem;
use std::ops::RangeInclusive;
use std::sync::Arc;

use rperf_flow::{Address, BlockRef, Branch, BranchFlags, Context, Event, Graph, PathEvent, Step};
use rustc_hash::FxHashMap;

use super::fragments::{Fragment, Leftovers, Run};
use super::locations::Maps;
use super::tally::Tally;
use super::{CodeLocation, Group};
use crate::recording::{Recording, StepRun};
use crate::synthesis::step_table::{HalfLine, Key, StepTable, Value};

/// Keeps the count of any one step inside 32 bits.
const MOST_STEPS: u64 = 1 << 31;

/// All that the counts of a step depend on, beside the step: whose it is, and how the run that it goes on began.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct State {
    tally: usize,
    /// The first instruction, and whether a return led there.
    run: (CodeLocation, bool),
}

impl State {
    fn run(self) -> Run {
        Run { first: self.run.0, follows_return: self.run.1, is_loose: false, last: None }
    }
}

#[derive(Clone, Copy, Default)]
struct Entry {
    count: u32,
    /// The number of the state after the step.
    next_state: u32,
}

impl Value for Entry {
    type Alignment = HalfLine;
    const MOST_BYTES: usize = 16 << 20;
}

pub(super) struct Counter<'r> {
    pub recording: &'r Recording,
    graph: Option<Arc<Graph>>,
    maps: Maps,
    table: StepTable<Entry>,
    /// What the table holds: each step with its state, and the place that it led to.
    distinct: Vec<(u32, Step, BlockRef)>,
    steps: u64,
    states: Vec<State>,
    state_numbers: FxHashMap<State, u32>,
    tallies: Vec<Tally>,
    tally_numbers: FxHashMap<Group<'r>, usize>,
    context: Context,
    tally: usize,
    run: Option<Run>,
    /// Where the flow stands.
    next: Option<CodeLocation>,
    leftovers: Leftovers,
}

impl<'r> Counter<'r> {
    pub(super) fn new(recording: &'r Recording) -> Self {
        Self {
            recording,
            graph: None,
            maps: Maps::default(),
            table: StepTable::default(),
            distinct: Vec::new(),
            steps: 0,
            states: Vec::new(),
            state_numbers: FxHashMap::default(),
            tallies: Vec::new(),
            tally_numbers: FxHashMap::default(),
            context: Context::default(),
            tally: 0,
            run: None,
            next: None,
            leftovers: Leftovers::default(),
        }
    }

    /// The tallies of all that ran anything.
    pub(super) fn finish(mut self) -> Vec<(Group<'r>, Tally)> {
        self.empty_table();
        let all = self
            .tally_numbers
            .into_iter()
            .map(move |(group, number)| (group, mem::take(&mut self.tallies[number])));
        all.filter(|(_, tally)| !tally.blocks.is_empty()).collect()
    }

    fn empty_table(&mut self) {
        let Some(graph) = self.graph.clone() else { return };
        let present = (self.tally, self.run, self.next);
        for (number, step, next) in mem::take(&mut self.distinct) {
            let times = self.table.view().get(Key::new(&step, next, number)).map_or(0, |entry| entry.count);
            let state = self.states[number as usize];
            (self.tally, self.run) = (state.tally, Some(state.run()));
            self.walk(&graph, &step, Some(self.site_of(&graph, next)), times.into());
        }
        ((self.tally, self.run, self.next), self.steps) = (present, 0);
        self.table.clear();
        self.states.clear();
        self.state_numbers.clear();
    }

    fn site_of(&self, graph: &Graph, place: BlockRef) -> CodeLocation {
        let base = CodeLocation::base(self.recording, place.map);
        base.at(graph.block(place.block).start(base.address))
    }

    fn find(&mut self, address: Address) -> Option<CodeLocation> {
        self.maps.site(self.recording, self.context, address)
    }

    fn number_of(&mut self, run: (CodeLocation, bool)) -> u32 {
        let state = State { tally: self.tally, run };
        *self.state_numbers.entry(state).or_insert_with(|| {
            self.states.push(state);
            self.states.len() as u32 - 1
        })
    }

    /// Counts all of `steps` but the last, which go on with `run`.
    fn count_whole(&mut self, graph: &Graph, steps: &[Step], run: Run) {
        let mut state = self.number_of((run.first, run.follows_return));
        let (mut rest, mut table) = (steps, self.table.view());
        while let [step, next, ..] = rest {
            table.look_ahead(rest);
            if let Some(entry) = table.get(Key::new(step, next.start, state)) {
                entry.count += 1;
                state = entry.next_state;
            } else {
                state = self.learn(graph, step, next.start, state);
                table = self.table.view();
            }
            rest = &rest[1..];
        }
        self.steps += steps.len() as u64;
        self.run = Some(self.states[state as usize].run());
    }

    #[cold]
    fn learn(&mut self, graph: &Graph, step: &Step, next: BlockRef, state: u32) -> u32 {
        let next_state = step.visits(graph).filter(|visit| visit.is_taken).last().map_or(state, |last| {
            let base = CodeLocation::base(self.recording, step.start.map);
            let target =
                last.next.map_or(self.site_of(graph, next), |block| base.at(block.start(base.address)));
            self.number_of((target, last.block.flags.contains(BranchFlags::RETURN)))
        });
        self.table.insert(Key::new(step, next, state), Entry { count: 1, next_state });
        self.distinct.push((state, *step, next));
        next_state
    }

    /// Counts what is in a step that led to `end`.
    fn walk(&mut self, graph: &Graph, step: &Step, end: Option<CodeLocation>, times: u64) {
        let base = CodeLocation::base(self.recording, step.start.map);
        for visit in step.visits(graph) {
            let first = base.at(visit.block.start(base.address));
            let last = base.at(visit.block.instruction(base.address, visit.count - 1));
            let lengths =
                (0..visit.count).rfold(0, |later, index| later << 4 | u64::from(visit.block.length(index)));
            self.pass(first..=last, lengths, times);
            if visit.is_taken {
                let target = visit.next.map(|next| base.at(next.start(base.address))).or(end);
                self.branch(last, target, visit.block.flags, times);
            }
        }
        self.next = end;
    }

    fn pass(&mut self, code: RangeInclusive<CodeLocation>, lengths: u64, times: u64) {
        let (first, last) = code.into_inner();
        *self.tallies[self.tally].blocks.entry((first, lengths)).or_default() += times;
        self.run.get_or_insert(Run { first, follows_return: false, is_loose: true, last: None }).last =
            Some(last);
    }

    fn branch(&mut self, from: CodeLocation, to: Option<CodeLocation>, flags: BranchFlags, times: u64) {
        let (tally, kind) =
            (&mut self.tallies[self.tally], flags - BranchFlags::STATE - BranchFlags::PREDICTED);
        *tally.branches.entry((from, to, kind.bits())).or_default() += times;
        match self.run {
            Some(run) if !run.is_loose => run.count(tally, times),
            _ => self.cut(None),
        }
        let follows_return = flags.contains(BranchFlags::RETURN);
        self.run = to.map(|first| Run { first, follows_return, is_loose: false, last: None });
    }

    /// Leaves the present run to be joined with one that starts at `next`.
    fn cut(&mut self, next: Option<CodeLocation>) {
        self.leftovers.fragments.extend(self.run.take().map(|run| Fragment { run, next }));
    }

    fn follow_explicit(&mut self, at: Branch, is_branch: bool) {
        let from = self.find(at.from);
        if let Some(from) = from.filter(|_| at.length > 0) {
            self.pass(from..=from, at.length.into(), 1);
        }
        self.next = from.map(|from| from.at(from.address.plus(at.length.into())));
        match from {
            _ if !is_branch => {}
            Some(from) if at.length > 0 && at.flags.is_ordinary() => {
                self.next = self.find(at.to);
                self.branch(from, self.next, at.flags, 1);
            }
            _ => self.cut(self.next.filter(|_| !at.flags.contains(BranchFlags::RETURN))),
        }
    }
}

impl<'r> Counter<'r> {
    /// The graph of the steps that follow.
    pub(super) fn use_graph(&mut self, graph: &Arc<Graph>) {
        if !self.graph.as_ref().is_some_and(|known| Arc::ptr_eq(known, graph)) {
            self.empty_table();
            self.graph = Some(Arc::clone(graph));
        }
    }

    /// A time slice begins.
    pub(super) fn start(&mut self, context: Context, group: Group<'r>) {
        self.context = context;
        self.tally = *self.tally_numbers.entry(group).or_insert_with(|| {
            self.tallies.push(Tally::default());
            self.tallies.len() - 1
        });
    }

    pub(super) fn count_steps(&mut self, all: &StepRun<'_>) {
        if self.table.is_full() || self.steps > MOST_STEPS {
            self.empty_table();
        }
        let (graph, mut steps) = (all.graph, &all.steps[all.start..]);
        while let [step, next, ..] = steps {
            if let Some(run) = self.run.filter(|run| !run.is_loose) {
                self.count_whole(graph, steps, run);
                break;
            }
            self.walk(graph, step, Some(self.site_of(graph, next.start)), 1);
            steps = &steps[1..];
        }
        if let Some(last) = steps.last() {
            let end = self.find(all.reached);
            self.walk(graph, last, end, 1);
        }
    }

    pub(super) fn count_event(&mut self, event: &PathEvent) {
        match event.kind {
            Event::Branch(branch) => self.follow_explicit(branch, true),
            Event::Instruction(instruction) => self.follow_explicit(instruction, false),
            Event::Gap { .. } | Event::Restart => self.leftovers.is_lost = true,
            _ => {}
        }
    }

    /// What runs next is not counted, so no run goes on.
    pub(super) fn leave_window(&mut self) {
        self.cut(None);
    }

    /// The time slice ends.
    pub(super) fn end(&mut self) -> Option<Leftovers> {
        self.cut(self.next);
        Some(mem::take(&mut self.leftovers)).filter(|left| left.is_lost || !left.fragments.is_empty())
    }
}
