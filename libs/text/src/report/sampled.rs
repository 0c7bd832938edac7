//! The tables of samples: the recording's own, and those that are made from its trace.
//!
//! Workers unwind stacks, find mappings and add up equal samples. Symbols are looked up where the rows are, once
//! for each address.

use std::borrow::Cow;

use rperf::flow::{Address, Context, Totals};
use rperf::machine::{CpuMode, Moment, When};
use rperf::perf_data::{self as data, Body, Branch, Event, PerfData, RecordType, SampleType};
use rperf::profile::has_branch_profile;
use rperf::{
    Batch, Callchains, Item, Period, Recorded, Recording, Renderer, Sample, SampleKind, SyntheticEvents,
};
use rustc_hash::FxHashMap;

use super::branches::{self, BranchView};
use super::graph::{Link, MOST_FRAMES, Stacks};
use super::location::{Frame, Location};
use super::options::SortKey;
use super::table::{Origin, Rules, Table, Tables, Weight};
use super::traced;
use crate::Error;
use crate::outcome::Flaws;
use crate::script::unwinding_omission;

pub struct Profile {
    pub totals: Totals,
    /// How many samples the kernel could not store.
    pub lost: u64,
    /// No binary is missed unless the tables show symbols or source.
    pub flaws: Flaws,
    pub omission: Option<String>,
}

/// Adds a table for each event to `sums`.
///
/// If the trace `is_stepped`, each of its instructions and calls is a sample for the [exact tables](traced::tables).
pub fn profile(
    recording: &Recording,
    mut pass: rperf::Options,
    rules: Rules<'_>,
    is_stepped: bool,
    sums: &mut Tables,
) -> Result<Profile, Error> {
    let (options, synthetic) = (rules.options, SyntheticEvents::new(recording, &pass.itrace));
    let recorded = recording.perf_data().map(PerfData::events).unwrap_or_default();
    let events = recorded.iter().chain(synthetic.events());
    let has_callchains = (recording.trace().is_some() && pass.itrace.late_callchain.is_some())
        || events.clone().any(|event| event.attr.sample_type.contains(SampleType::CALLCHAIN));
    let has_callchains = options.branches.map_or(has_callchains, |view| view == BranchView::History);
    let shows_children = has_callchains && options.children.unwrap_or(options.branches.is_none());
    let graph = options.graph(true).filter(|_| has_callchains);
    let max_frames = (shows_children || graph.is_some()).then_some(options.max_stack);
    let mut tables: Vec<_> =
        events.map(|event: &Event| Table::new(&event.name, false, shows_children, graph)).collect();
    if is_stepped {
        tables.extend(traced::tables(options));
        (pass.itrace.instructions, pass.itrace.branches) = (Some(Period::Instructions(1)), true);
        pass.itrace.callchain = traced::needs_stacks(options).then_some(MOST_FRAMES);
    }
    pass.records = |kind| kind == RecordType::SAMPLE || kind == RecordType::LOST_SAMPLES;
    rules.narrow(&mut pass.filter);

    let mut tallies: Vec<_> = sums.join(tables).into_iter().map(Tally::new).collect();
    let (mut lost, mut flaws) = (0u64, Flaws::default());
    let locator = Locator { recording, rules, recorded, synthetic, is_stepped, max_frames };
    let totals = recording.render(&pass, &locator, |mut located| {
        flaws.append(&mut located.flaws);
        let mut hits: Vec<_> = located.hits.into_iter().collect();
        hits.sort_unstable_by_key(|&(_, (order, _))| order);
        hits.iter().for_each(|(hit, (_, weight))| tallies[hit.event].add(sums, rules, hit, *weight));
        for (event, count) in located.branch_stacks {
            *sums.0[tallies[event].table].branch_stacks.get_or_insert(0) += count;
        }
        lost = lost.saturating_add(located.lost);
        Ok::<_, Error>(())
    })?;
    let omission = max_frames.and_then(|_| unwinding_omission(recording));
    Ok(Profile { totals, lost, flaws, omission })
}

/// What samples share that fall in the same rows.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Hit<'r> {
    event: usize,
    comm: Cow<'r, str>,
    /// Only as far as it is needed, so that fewer rows are looked up.
    origin: Origin,
    /// Where it fell, and then its callchain.
    frames: Vec<Frame>,
}

#[derive(Default)]
struct Located<'r> {
    /// With the order in which they first came.
    hits: FxHashMap<Hit<'r>, (usize, Weight)>,
    /// By event.
    branch_stacks: FxHashMap<usize, u64>,
    lost: u64,
    flaws: Flaws,
}

impl<'r> Located<'r> {
    fn add(&mut self, hit: &Hit<'r>, period: u64) {
        let (order, weight) = (self.hits.len(), Weight { samples: 1, events: period });
        match self.hits.get_mut(hit) {
            Some((_, sum)) => sum.add(weight),
            None => _ = self.hits.insert(hit.clone(), (order, weight)),
        }
    }
}

struct Locator<'r> {
    recording: &'r Recording,
    rules: Rules<'r>,
    recorded: &'r [Event],
    synthetic: SyntheticEvents,
    is_stepped: bool,
    /// `None` if callchains are of no use.
    max_frames: Option<usize>,
}

impl<'r> Renderer for Locator<'r> {
    type Scratch = Callchains<'r>;
    type Output = Located<'r>;

    fn scratch(&self) -> Callchains<'r> {
        Callchains::new(self.recording)
    }

    fn render(&self, callchains: &mut Callchains<'r>, batch: &Batch<'_>) -> Located<'r> {
        let (mut located, mut hit) = (Located::default(), Hit::default());
        batch.for_each(|item| match item {
            Item::Sample(sample, stacks) => _ = self.traced(&mut located, &mut hit, sample, stacks),
            Item::Record(recorded) => match recorded.record.parse() {
                Ok(Body::Sample(sample)) => {
                    self.recorded(&mut located, &mut hit, callchains, &recorded, &sample)
                }
                Ok(Body::LostSamples { count }) if !recorded.record.misc().is_filtered() => {
                    located.lost = located.lost.saturating_add(count);
                }
                Ok(_) => {}
                Err(error) => located.flaws.note_damage(error, 1),
            },
        });
        located
    }
}

impl<'r> Locator<'r> {
    /// Empties `hit` for a sample, and tells whether that counts at all.
    fn start(&self, hit: &mut Hit<'r>, context: Context, mode: CpuMode, cpu: Option<i32>, time: u64) -> bool {
        let Rules { machine, options, filter, .. } = self.rules;
        hit.frames.clear();
        hit.origin = Origin {
            thread: context.thread.filter(|_| options.tells_threads_apart()),
            cpu: cpu.filter(|_| options.sorts_by(&[SortKey::Cpu])),
            time: if options.sorts_by(&[SortKey::Time]) {
                time - time % options.time_quantum.max(1)
            } else {
                0
            },
            end: None,
        };
        let is_hidden =
            matches!(mode, CpuMode::GuestUser | CpuMode::GuestKernel) && !machine.search().has_guests();
        !is_hidden && filter.keeps_cpu(cpu.unwrap_or(-1)) && filter.keeps_time(time)
    }

    fn frame(
        &self,
        context: Context,
        when: When,
        (mode, address, is_caller): (CpuMode, Address, bool),
    ) -> Frame {
        Frame {
            map: self.rules.machine.find_map(context.thread, mode, address, when),
            address,
            mode,
            is_caller,
            is_loop: false,
        }
    }

    fn recorded(
        &self,
        located: &mut Located<'r>,
        hit: &mut Hit<'r>,
        callchains: &mut Callchains<'r>,
        recorded: &Recorded<'_>,
        sample: &data::Sample<'_>,
    ) {
        let (machine, Recorded { id, context, .. }, mode) = (self.rules.machine, *recorded, recorded.mode());
        if !self.start(hit, context, mode, id.cpu, id.time.unwrap_or(0)) {
            return;
        }
        let at = Moment(context.moment);
        hit.comm = match context.thread {
            Some(thread) => {
                machine.guest_comm(thread, context.space).unwrap_or(machine.comm(thread, at).0).into()
            }
            None => format!(":{}", id.tid.unwrap_or(-1)).into(),
        };
        hit.frames.push(self.frame(context, When::Exactly(at), (mode, Address(sample.ip), false)));
        let when = When::Exactly(callchains.moment(recorded, sample));
        if self.rules.options.branches.is_some() {
            let is_profile = self.recorded.get(id.event).is_some_and(|event| has_branch_profile(&event.attr));
            let stack =
                sample.branch_stack.iter().filter(|_| is_profile).chain(recorded.stacks.branch_entries());
            let has_stack = is_profile || !recorded.stacks.branches.is_empty();
            if let Some((event, period)) =
                self.recording.periods(recorded, sample).next().filter(|_| has_stack)
            {
                hit.event = event;
                self.branches(located, hit, context, When::Exactly(at), stack, period);
            }
            return;
        }
        let words = self.max_frames.map_or(&[][..], |most| callchains.of(recorded, sample, most));
        let attr = self.recorded.get(id.event).map(|event| &event.attr);
        hit.frames.extend(Callchains::frames_of(words, attr).map(|frame| self.frame(context, when, frame)));
        if self.rules.options.sorts_by(SortKey::OF_CODE) {
            located.flaws.note(machine, hit.frames[0].map);
        }
        for (event, period) in self.recording.periods(recorded, sample) {
            hit.event = event;
            located.add(hit, period);
        }
    }

    fn traced(
        &self,
        located: &mut Located<'r>,
        hit: &mut Hit<'r>,
        sample: &Sample,
        stacks: rperf::Stacks<'_>,
    ) -> Option<()> {
        let (machine, Sample { context, ip, addr, flags, .. }) = (self.rules.machine, *sample);
        let when = When::Estimated(Moment(context.moment));
        let frame =
            |address| self.frame(context, when, (machine.mode(context.space, address), address, false));
        let (mut own, first_exact) = (frame(ip), self.recorded.len() + self.synthetic.events().len());
        hit.event = match sample.kind {
            SampleKind::Instruction { .. } if self.is_stepped => first_exact,
            SampleKind::Branch if self.is_stepped => {
                let from = std::mem::replace(&mut own, frame(addr));
                let is_call =
                    flags.is_ordinary() && self.recording.is_call(flags, (from.map?, ip), (own.map?, addr));
                is_call.then_some(first_exact + 1)?
            }
            kind => self.synthetic.index_of(kind, self.recorded.len())?,
        };
        self.start(hit, context, own.mode, Some(sample.cpu).filter(|&cpu| cpu >= 0), sample.time)
            .then_some(())?;
        hit.comm = self.recording.comm(context).unwrap_or(":-1").into();
        hit.frames.push(own);
        let period = sample.period().unwrap_or_else(|| self.recorded[hit.event].attr.fixed_period());
        if self.rules.options.branches.is_some() {
            if !stacks.branches.is_empty() {
                self.branches(located, hit, context, when, stacks.branch_entries(), period);
            }
            return Some(());
        }
        let most = if self.is_stepped { MOST_FRAMES } else { self.max_frames.unwrap_or(0) };
        for (_, address, is_caller) in Callchains::frames_of(stacks.callchain, None).take(most) {
            hit.frames.push(Frame { is_caller, ..frame(address) });
        }
        located.add(hit, period);
        Some(())
    }

    /// Adds what the view makes of the branch stack of `hit`.
    fn branches(
        &self,
        located: &mut Located<'r>,
        hit: &mut Hit<'r>,
        context: Context,
        when: When,
        stack: impl Iterator<Item = Branch>,
        period: u64,
    ) {
        let Rules { machine, options, .. } = self.rules;
        let frame =
            |address| self.frame(context, when, (machine.mode(context.space, address), address, false));
        if options.sorts_by(SortKey::OF_CODE) {
            located.flaws.note(machine, hit.frames[0].map);
        }
        if options.branches != Some(BranchView::History) {
            *located.branch_stacks.entry(hit.event).or_default() += 1;
            return branches::for_each(stack, options, frame, |start, end, events| {
                (hit.frames[0], hit.origin.end) = (start, Some(end));
                located.add(hit, events);
            });
        }
        let history = branches::history(stack).take(self.max_frames.unwrap_or(0));
        hit.frames.extend(history.map(|(address, is_loop)| Frame { is_loop, ..frame(address) }));
        located.add(hit, period);
    }
}

/// The index of a table, with the rows that each address is known to have under each thread's name.
struct Tally {
    table: usize,
    by_comm: FxHashMap<Box<str>, Known>,
    /// Those of the hit at hand.
    links: Vec<Link>,
    rows: Vec<usize>,
}

#[derive(Default)]
struct Known {
    own: FxHashMap<(Origin, Frame), Option<usize>>,
    as_frame: FxHashMap<(Origin, Frame), Vec<Link>>,
}

impl Tally {
    fn new(table: usize) -> Self {
        Self { table, by_comm: FxHashMap::default(), links: Vec::new(), rows: Vec::new() }
    }

    fn add(
        &mut self,
        tables: &mut Tables,
        rules: Rules<'_>,
        Hit { comm, origin, frames, .. }: &Hit<'_>,
        weight: Weight,
    ) {
        let (Self { table, by_comm, links, rows }, Rules { machine, .. }) = (self, rules);
        let table = &mut tables.0[*table];
        let known = match by_comm.get_mut(&**comm) {
            Some(known) => known,
            None => by_comm.entry((**comm).into()).or_default(),
        };
        let look_up = || table.row(rules, comm, *origin, &Location::at(rules, frames[0], false));
        let own = *known.own.entry((*origin, frames[0])).or_insert_with(look_up);
        links.clear();
        for &frame in &frames[1..] {
            let look_up = || {
                let locations = Location::of_frame(rules, frame, table);
                let link = |location: &Location| {
                    let row = table.row(rules, comm, *origin, location);
                    Stacks::link(table.stacks.as_mut(), machine, row, location)
                };
                locations.iter().map(link).collect()
            };
            links.extend_from_slice(known.as_frame.entry((*origin, frame)).or_insert_with(look_up));
        }
        rows.clear();
        rows.extend(links.iter().filter_map(|link| link.row()).chain(own));
        rows.sort_unstable();
        rows.dedup();
        rows.iter().for_each(|&row| table.add_with_children(row, weight.events));
        table.add_own(own, weight);
        if let Some(stacks) = &mut table.stacks {
            let most = if table.is_exact { rules.options.max_stack } else { usize::MAX };
            stacks.add(own, links.iter().copied().take(most), weight);
        }
    }
}
