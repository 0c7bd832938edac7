//! The tables of the recording's own samples.
//!
//! Workers unwind stacks and find mappings. Symbols are looked up where the rows are, once for each address.

use std::borrow::Cow;

use rperf::flow::Address;
use rperf::machine::{CpuMode, Machine, Moment, When};
use rperf::perf_data::{Body, Event, PerfData, RecordType, Sample, SampleType};
use rperf::{Batch, Callchains, Item, Recorded, Recording, Renderer};
use rustc_hash::FxHashMap;

use super::location::{Frame, Location};
use super::options::{Options, SortKey};
use super::table::{Origin, Table, Weight};
use crate::Error;
use crate::outcome::Flaws;
use crate::script::unwinding_omission;

pub struct Profile {
    /// One for each event.
    pub tables: Vec<Table>,
    /// How many samples the kernel could not store.
    pub lost: u64,
    /// No binary is missed unless the tables show symbols or source.
    pub flaws: Flaws,
    pub omission: Option<String>,
}

pub fn profile(recording: &Recording, mut pass: rperf::Options, options: &Options) -> Result<Profile, Error> {
    let events = recording.perf_data().map(PerfData::events).unwrap_or_default();
    let has_callchains = events.iter().any(|event| event.attr.sample_type.contains(SampleType::CALLCHAIN));
    let shows_children = has_callchains && options.children != Some(false);
    let omission = shows_children.then(|| unwinding_omission(recording)).flatten();
    pass.records = |kind| kind == RecordType::SAMPLE || kind == RecordType::LOST_SAMPLES;

    let new_tally = |event: &Event| Tally::new(Table::new(&event.name, false, shows_children));
    let mut tallies: Vec<_> = events.iter().map(new_tally).collect();
    let (mut lost, mut flaws) = (0u64, Flaws::default());
    let locator = Locator { recording, options, max_frames: shows_children.then_some(options.max_stack) };
    recording.render(&pass, &locator, |mut located| {
        flaws.append(&mut located.flaws);
        for hit in &located.hits {
            for &(event, period) in &hit.periods {
                tallies[event].add(recording.machine(), options, hit, period);
            }
        }
        lost = lost.saturating_add(located.lost);
        Ok::<_, Error>(())
    })?;
    Ok(Profile { tables: tallies.into_iter().map(|tally| tally.table).collect(), lost, flaws, omission })
}

/// One sample.
struct Hit<'r> {
    comm: Cow<'r, str>,
    /// Only as far as it is sorted by, so that fewer rows are looked up.
    origin: Origin,
    /// For each event that it counts for.
    periods: Vec<(usize, u64)>,
    frame: Frame,
    frames: Vec<Frame>,
}

#[derive(Default)]
struct Located<'r> {
    hits: Vec<Hit<'r>>,
    lost: u64,
    flaws: Flaws,
}

struct Locator<'r> {
    recording: &'r Recording,
    options: &'r Options,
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
        let mut located = Located::default();
        batch.for_each(|item| {
            let Item::Record(recorded) = item else { return };
            match recorded.record.parse() {
                Ok(Body::Sample(sample)) => located.hits.extend(self.hit(callchains, &recorded, &sample)),
                Ok(Body::LostSamples { count }) if !recorded.record.misc().is_filtered() => {
                    located.lost = located.lost.saturating_add(count);
                }
                Ok(_) => {}
                Err(error) => located.flaws.note_damage(error, 1),
            }
        });
        if self.options.sorts_by(SortKey::OF_CODE) {
            located.hits.iter().for_each(|hit| located.flaws.note(self.recording.machine(), hit.frame.map));
        }
        located
    }
}

impl<'r> Locator<'r> {
    fn hit(
        &self,
        callchains: &mut Callchains<'r>,
        recorded: &Recorded<'_>,
        sample: &Sample<'_>,
    ) -> Option<Hit<'r>> {
        let (machine, context, mode) = (self.recording.machine(), recorded.context, recorded.mode());
        let at = Moment(context.moment);
        if matches!(mode, CpuMode::GuestUser | CpuMode::GuestKernel) && !machine.search().has_guests() {
            return None;
        }
        let comm = match context.thread {
            Some(thread) => {
                machine.guest_comm(thread, context.space).unwrap_or(machine.comm(thread, at).0).into()
            }
            None => format!(":{}", recorded.id.tid.unwrap_or(-1)).into(),
        };
        let frame = |(mode, address), at| Frame {
            map: machine.find_map(context.thread, mode, address, When::Exactly(at)),
            address,
            mode,
        };
        let chain_at = callchains.moment(recorded, sample);
        let words = self.max_frames.map_or(&[][..], |most| callchains.of(recorded, sample, most));
        let frames = Callchains::frames(words).map(|caller| frame(caller, chain_at)).collect();
        Some(Hit {
            comm,
            origin: Origin {
                thread: context.thread.filter(|_| self.options.sorts_by(&[SortKey::Pid])),
                cpu: recorded.id.cpu.filter(|_| self.options.sorts_by(&[SortKey::Cpu])),
            },
            periods: self.recording.periods(recorded, sample).collect(),
            frame: frame((mode, Address(sample.ip)), at),
            frames,
        })
    }
}

/// A table, with the rows that each address is known to have under each thread's name.
struct Tally {
    table: Table,
    by_comm: FxHashMap<Box<str>, Known>,
    /// The rows of the sample at hand.
    rows: Vec<usize>,
}

#[derive(Default)]
struct Known {
    own: FxHashMap<(Origin, Frame), usize>,
    as_frame: FxHashMap<(Origin, Frame), Vec<usize>>,
}

impl Tally {
    fn new(table: Table) -> Self {
        Self { table, by_comm: FxHashMap::default(), rows: Vec::new() }
    }

    fn add(&mut self, machine: &Machine, options: &Options, hit: &Hit<'_>, period: u64) {
        let Self { table, by_comm, rows } = self;
        let known = match by_comm.get_mut(&*hit.comm) {
            Some(known) => known,
            None => by_comm.entry((*hit.comm).into()).or_default(),
        };
        let mut row = |location: &Location| table.row(machine, options, &hit.comm, hit.origin, location);
        let own = *known
            .own
            .entry((hit.origin, hit.frame))
            .or_insert_with(|| row(&Location::at(machine, hit.frame, options)));
        rows.clear();
        rows.push(own);
        for &frame in &hit.frames {
            let look_up = || Location::of_frame(machine, frame, options).iter().map(&mut row).collect();
            rows.extend_from_slice(known.as_frame.entry((hit.origin, frame)).or_insert_with(look_up));
        }
        rows.sort_unstable();
        rows.dedup();
        rows.iter().for_each(|&row| table.add_with_children(row, period));
        table.add_own(own, Weight { samples: 1, events: period });
    }
}
