//! The tables of samples: the recording's own, and those that are made from its trace.
//!
//! Workers unwind stacks, find the [site](super::sites) of each frame and add up equal samples. The calling thread
//! looks up the rows.

use rperf::flow::{Address, Context, DirectMapped, Totals};
use rperf::machine::{CpuMode, MapCache, Moment, When};
use rperf::perf_data::{self as data, Body, Branch, Event, PerfData, RecordType, SampleType};
use rperf::profile::has_branch_profile;
use rperf::{
    Batch, Callchains, Item, Period, Recorded, Recording, Renderer, Sample, SampleKind, SyntheticEvents,
};
use rustc_hash::FxHashMap;

use super::branches::{self, BranchView};
use super::graph::MOST_FRAMES;
use super::hits::{Group, Hits};
use super::location::Frame;
use super::options::SortKey;
use super::sites::{Detail, Site, SiteCache, Sites};
use super::table::{Origin, Rules, Table, Tables};
use super::tally::Tally;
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
pub fn profile<'r>(
    recording: &'r Recording,
    mut pass: rperf::Options,
    rules: Rules<'r>,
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

    let (own, links) =
        (Detail::of_own(rules), tables.iter().map(|table| Detail::of_links(rules, table)).collect());
    let (indices, sites) = (sums.join(tables), &Sites::new(rules));
    let (mut tally, mut lost, mut flaws) = (Tally::new(rules, sites), 0u64, Flaws::default());
    let locator = Locator {
        recording,
        rules,
        recorded,
        synthetic,
        is_stepped,
        max_frames,
        sites,
        own,
        links,
        by_thread: options.tells_threads_apart(),
        by_cpu: options.sorts_by(&[SortKey::Cpu]),
        by_time: options.sorts_by(&[SortKey::Time]),
        by_code: options.sorts_by(SortKey::OF_CODE),
    };
    let totals = recording.render(&pass, &locator, |mut located| {
        flaws.append(&mut located.flaws);
        tally.add(sums, &indices, &located.hits);
        for (event, count) in located.branch_stacks {
            *sums.0[indices[event]].branch_stacks.get_or_insert(0) += count;
        }
        lost = lost.saturating_add(located.lost);
        Ok::<_, Error>(())
    })?;
    let omission = max_frames.and_then(|_| unwinding_omission(recording));
    Ok(Profile { totals, lost, flaws, omission })
}

#[derive(Default)]
struct Located<'r> {
    hits: Hits<'r>,
    /// By event.
    branch_stacks: FxHashMap<usize, u64>,
    lost: u64,
    flaws: Flaws,
}

/// A sample's batch, event, CPU, context and address.
type FlatKey = (u64, usize, i32, Context, Address);

/// What a worker keeps.
struct Scratch<'r> {
    callchains: Callchains<'r>,
    maps: MapCache,
    known: SiteCache,
    /// How many batches it has begun.
    batch: u64,
    /// The numbers of some hits.
    repeats: DirectMapped<(FlatKey, usize), { 1 << 12 }>,
    /// Those of the sample at hand.
    group: Group<'r>,
    sites: Vec<Site>,
}

struct Locator<'a, 'r> {
    recording: &'r Recording,
    rules: Rules<'r>,
    recorded: &'r [Event],
    synthetic: SyntheticEvents,
    is_stepped: bool,
    /// `None` if callchains are of no use.
    max_frames: Option<usize>,
    sites: &'a Sites<'r>,
    own: Detail,
    /// For each event.
    links: Vec<Detail>,
    // What the rows tell apart.
    by_thread: bool,
    by_cpu: bool,
    by_time: bool,
    by_code: bool,
}

impl<'r> Renderer for Locator<'_, 'r> {
    type Scratch = Scratch<'r>;
    type Output = Located<'r>;

    fn scratch(&self) -> Scratch<'r> {
        let (maps, known, batch, repeats, group, sites) = Default::default();
        Scratch { callchains: Callchains::new(self.recording), maps, known, batch, repeats, group, sites }
    }

    fn loads_symbols(&self) -> bool {
        true
    }

    fn render(&self, scratch: &mut Scratch<'r>, batch: &Batch<'_>) -> Located<'r> {
        let mut located = Located::default();
        let is_flat = !(self.is_stepped || self.by_time)
            && self.max_frames.is_none()
            && self.rules.options.branches.is_none();
        scratch.batch += 1;
        batch.for_each(|item| match item {
            Item::Sample(sample, stacks) if is_flat => _ = self.flat(&mut located, scratch, sample, stacks),
            Item::Sample(sample, stacks) => _ = self.traced(&mut located, scratch, sample, stacks),
            Item::Record(ref recorded) if recorded.record.kind() == RecordType::SAMPLE => {
                match &recorded.record.sample() {
                    Ok(sample) => self.recorded(&mut located, scratch, recorded, sample),
                    Err(error) => located.flaws.note_damage(*error, 1),
                }
            }
            Item::Record(Recorded { record, .. }) => match record.parse() {
                Ok(Body::LostSamples { count }) if !record.misc().is_filtered() => {
                    located.lost = located.lost.saturating_add(count);
                }
                Ok(_) => {}
                Err(error) => located.flaws.note_damage(error, 1),
            },
        });
        located
    }
}

impl<'r> Locator<'_, 'r> {
    /// The origin of a sample, if that counts at all.
    #[inline]
    fn origin(&self, context: Context, mode: CpuMode, cpu: Option<i32>, time: u64) -> Option<Origin> {
        let Rules { machine, options, filter, .. } = self.rules;
        let is_hidden =
            matches!(mode, CpuMode::GuestUser | CpuMode::GuestKernel) && !machine.search().has_guests();
        (!is_hidden && filter.keeps_cpu(cpu.unwrap_or(-1)) && filter.keeps_time(time)).then(|| Origin {
            thread: context.thread.filter(|_| self.by_thread),
            cpu: cpu.filter(|_| self.by_cpu),
            time: if self.by_time { time - time % options.time_quantum.max(1) } else { 0 },
            end: None,
        })
    }

    #[inline(always)]
    fn frame(
        &self,
        maps: &mut MapCache,
        (context, when): (Context, When),
        (mode, address, is_caller): (CpuMode, Address, bool),
    ) -> Frame {
        Frame {
            map: maps.find(self.rules.machine, context.thread, mode, address, when),
            address,
            mode,
            is_caller,
            is_loop: false,
        }
    }

    /// That of an address which comes without its privilege level.
    fn bare_frame(&self, maps: &mut MapCache, (context, when): (Context, When), address: Address) -> Frame {
        self.frame(maps, (context, when), (self.rules.machine.mode(context.space, address), address, false))
    }

    fn recorded(
        &self,
        located: &mut Located<'r>,
        scratch: &mut Scratch<'r>,
        recorded: &Recorded<'_>,
        sample: &data::Sample<'_>,
    ) {
        let (machine, Recorded { id, context, .. }, mode) = (self.rules.machine, recorded, recorded.mode());
        let Some(origin) = self.origin(*context, mode, id.cpu, id.time.unwrap_or(0)) else { return };
        let Scratch { callchains, maps, known, group, sites, .. } = scratch;
        let at = Moment(context.moment);
        group.origin = origin;
        group.comm = match context.thread {
            Some(thread) => {
                machine.guest_comm(thread, context.space).unwrap_or(machine.comm(thread, at).0).into()
            }
            None => format!(":{}", id.tid.unwrap_or(-1)).into(),
        };
        let own = self.frame(maps, (*context, When::Exactly(at)), (mode, Address(sample.ip), false));
        if self.rules.options.branches.is_some() {
            let is_profile = self.recorded.get(id.event).is_some_and(|event| has_branch_profile(&event.attr));
            let stack =
                sample.branch_stack.iter().filter(|_| is_profile).chain(recorded.stacks.branch_entries());
            let has_stack = is_profile || !recorded.stacks.branches.is_empty();
            if let Some((event, period)) =
                self.recording.periods(recorded, sample).next().filter(|_| has_stack)
            {
                group.event = event;
                self.branches(located, scratch, own, (*context, When::Exactly(at)), stack, period);
            }
            return;
        }
        let view = (*context, When::Exactly(callchains.moment(recorded, sample)));
        let words = self.max_frames.map_or(&[][..], |most| callchains.of(recorded, sample, most));
        let attr = self.recorded.get(id.event).map(|event| &event.attr);
        sites.clear();
        sites.push(self.sites.find(known, own, self.own));
        Callchains::frames_of(words, attr).for_each(|frame| {
            sites.push(self.sites.find(known, self.frame(maps, view, frame), self.links[id.event]))
        });
        if self.by_code {
            located.flaws.note(machine, own.map);
        }
        for (event, period) in self.recording.periods(recorded, sample) {
            group.event = event;
            located.hits.add(group, sites, period);
        }
    }

    /// Adds a traced sample whose row depends only on its event, its CPU, its context and its address.
    #[inline]
    fn flat(
        &self,
        located: &mut Located<'r>,
        scratch: &mut Scratch<'r>,
        sample: &Sample,
        stacks: rperf::Stacks<'_>,
    ) -> Option<()> {
        let event = self.synthetic.index_of(sample.kind, self.recorded.len())?;
        let key = (scratch.batch, event, sample.cpu, sample.context, sample.ip);
        let hash = sample.ip.0 ^ (event as u64) << 32 ^ (sample.cpu as u64) << 40;
        match (scratch.repeats.slot(hash), sample.period()) {
            _ if !self.rules.filter.keeps_time(sample.time) => {}
            (&(known, number), Some(period)) if known == key => located.hits.repeat(number, period),
            _ => *scratch.repeats.slot_mut(hash) = (key, self.traced(located, scratch, sample, stacks)?),
        }
        Some(())
    }

    /// Returns its number among the hits, if it has one of its own.
    fn traced(
        &self,
        located: &mut Located<'r>,
        scratch: &mut Scratch<'r>,
        sample: &Sample,
        stacks: rperf::Stacks<'_>,
    ) -> Option<usize> {
        let (Sample { context, ip, addr, flags, .. }, Scratch { maps, known, group, sites, .. }) =
            (*sample, &mut *scratch);
        let view = (context, When::Estimated(Moment(context.moment)));
        let mut frame = |address| self.bare_frame(maps, view, address);
        let (mut own, first_exact) = (frame(ip), self.recorded.len() + self.synthetic.events().len());
        group.event = match sample.kind {
            SampleKind::Instruction { .. } if self.is_stepped => first_exact,
            SampleKind::Branch if self.is_stepped => {
                let from = std::mem::replace(&mut own, frame(addr));
                let is_call =
                    flags.is_ordinary() && self.recording.is_call(flags, (from.map?, ip), (own.map?, addr));
                is_call.then_some(first_exact + 1)?
            }
            kind => self.synthetic.index_of(kind, self.recorded.len())?,
        };
        group.origin =
            self.origin(context, own.mode, Some(sample.cpu).filter(|&cpu| cpu >= 0), sample.time)?;
        group.comm = self.recording.comm(context).unwrap_or(":-1").into();
        let period = sample.period().unwrap_or_else(|| self.recorded[group.event].attr.fixed_period());
        if self.rules.options.branches.is_some() {
            if !stacks.branches.is_empty() {
                self.branches(located, scratch, own, view, stacks.branch_entries(), period);
            }
            return None;
        }
        sites.clear();
        sites.push(self.sites.find(known, own, self.own));
        let most = if self.is_stepped { MOST_FRAMES } else { self.max_frames.unwrap_or(0) };
        for (_, address, is_caller) in Callchains::frames_of(stacks.callchain, None).take(most) {
            sites.push(self.sites.find(
                known,
                Frame { is_caller, ..frame(address) },
                self.links[group.event],
            ));
        }
        Some(located.hits.add(group, sites, period))
    }

    /// Adds what the view makes of the branch stack of a sample at `own`.
    fn branches(
        &self,
        located: &mut Located<'r>,
        Scratch { maps, known, group, sites, .. }: &mut Scratch<'r>,
        own: Frame,
        view: (Context, When),
        stack: impl Iterator<Item = Branch>,
        period: u64,
    ) {
        let Rules { machine, options, .. } = self.rules;
        let mut frame = |address| self.bare_frame(maps, view, address);
        if self.by_code {
            located.flaws.note(machine, own.map);
        }
        if options.branches != Some(BranchView::History) {
            *located.branch_stacks.entry(group.event).or_default() += 1;
            return branches::for_each(stack, options, frame, |start, end, events| {
                group.origin.end = Some(end);
                located.hits.add(group, &[self.sites.find(known, start, self.own)], events);
            });
        }
        sites.clear();
        sites.push(self.sites.find(known, own, self.own));
        for (address, is_loop) in branches::history(stack).take(self.max_frames.unwrap_or(0)) {
            sites.push(self.sites.find(known, Frame { is_loop, ..frame(address) }, self.links[group.event]));
        }
        located.hits.add(group, sites, period);
    }
}
