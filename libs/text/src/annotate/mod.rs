//! Functions' instructions beside their source, each with how often it ran.

mod listing;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::Write;

use rperf::flow::{Address, FileOffset, MapId};
use rperf::machine::{ImageId, Machine, Moment, When};
use rperf::perf_data::{Body, PerfData, RecordType};
use rperf::{Item, Period, Recording, Trace};

use self::listing::Listing;
use crate::filter::Filter;
use crate::outcome::Flaws;
use crate::script::instruction::Isa;
use crate::text::{Text, printable_path};
use crate::{Error, FilterOptions, Outcome};

/// What is annotated, and how.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Only these functions, if there are any.
    pub symbols: Vec<String>,
    /// Only those of these binaries, if there are any.
    pub dsos: Vec<String>,
    /// Leave out the functions under this percentage of their event.
    pub percent_limit: f64,
    /// Show no source lines.
    pub hides_source: bool,
    /// Show each instruction's bytes.
    pub shows_bytes: bool,
    /// Show the folders of source files and binaries.
    pub shows_folders: bool,
    /// Annotate the recording's own samples, even if it has a trace.
    pub no_itrace: bool,
}

/// What one instruction has of an event.
#[derive(Clone, Copy)]
struct Count {
    /// A map that shows it.
    map: MapId,
    /// The runs or the samples.
    times: u64,
    /// The runs, or the sum of the samples' periods.
    weight: u64,
    taken: u64,
}

impl Count {
    fn add(&mut self, times: u64, weight: u64) {
        (self.times, self.weight) = (self.times + times, self.weight.saturating_add(weight));
    }
}

/// The counts of one event, in the order of the code.
#[derive(Default)]
struct Counts(BTreeMap<(ImageId, FileOffset), Count>);

impl Counts {
    fn at(&mut self, machine: &Machine, map: MapId, address: Address) -> &mut Count {
        let key = (machine.map(map).image, machine.map(map).file_offset(address));
        self.0.entry(key).or_insert(Count { map, times: 0, weight: 0, taken: 0 })
    }
}

/// Prints each function that ran, the busiest first: exactly for a trace, and else for each event that has samples.
pub fn write(
    recording: &Recording,
    pass: &rperf::Options,
    options: &Options,
    mut out: impl Write,
) -> Result<Outcome, Error> {
    let isa = Isa::of(recording)
        .ok_or_else(|| Error::Failed("annotate is implemented for x86 and Arm only".to_owned()))?;
    let chosen = FilterOptions {
        dsos: options.dsos.clone(),
        symbols: options.symbols.clone(),
        ..FilterOptions::default()
    };
    let (machine, filter) = (recording.machine(), Filter::new(&chosen, recording)?);
    let trace = recording.trace().filter(|_| !options.no_itrace);
    let is_exact = trace.is_some_and(Trace::has_flow);
    let (events, mut outcome) =
        if is_exact { traced(recording, pass)? } else { sampled(recording, pass.clone(), trace.is_some())? };
    let mut is_empty = true;
    for (event, Counts(counts)) in &events {
        // The code of an image that has no symbol is one function.
        let mut functions = BTreeMap::<_, Vec<_>>::new();
        for (&(image, offset), &count) in counts {
            let map = machine.map(count.map);
            let address = map.start.plus(offset.since(map.offset));
            let symbol = machine.symbol(count.map, address);
            if filter.keeps_image(Some(machine.image(image)))
                && filter.keeps_function(symbol.map(|symbol| symbol.name))
            {
                functions
                    .entry((image, symbol.map(|symbol| map.file_offset(symbol.start))))
                    .or_default()
                    .push((offset, count));
            }
        }
        let sum = |counts: &mut dyn Iterator<Item = &Count>| {
            counts.fold(0u64, |sum, count| sum.saturating_add(count.weight))
        };
        let total = sum(&mut counts.values());
        let mut functions: Vec<_> =
            functions.into_values().map(|it| (sum(&mut it.iter().map(|(_, count)| count)), it)).collect();
        functions.retain(|&(weight, _)| 100.0 * weight as f64 >= options.percent_limit * total as f64);
        functions.sort_by_key(|&(weight, _)| Reverse(weight));
        for (weight, counts) in &functions {
            let mut text = Text::default();
            Listing { machine, options, isa, event, is_exact, weight: *weight, total }
                .write(&mut text, counts);
            out.write_all(&text)?;
            is_empty = false;
        }
    }
    if is_empty {
        outcome.warnings.push(format!(
            "{}: no such function ran; `rperf-decode report` lists those that did",
            printable_path(recording.name())
        ));
    }
    out.flush()?;
    Ok(outcome)
}

fn traced(recording: &Recording, pass: &rperf::Options) -> Result<(Vec<(String, Counts)>, Outcome), Error> {
    let (machine, (traced, totals), mut counts) =
        (recording.machine(), recording.counts(pass)?, Counts::default());
    for instruction in &traced.instructions {
        counts
            .at(machine, instruction.site.map, instruction.site.address)
            .add(instruction.count, instruction.count);
    }
    traced
        .branches
        .iter()
        .for_each(|branch| counts.at(machine, branch.from.map, branch.from.address).taken += branch.count);
    Ok((vec![("instructions".to_owned(), counts)], Outcome { totals, ..Outcome::default() }))
}

/// The operations of Arm SPE are one more event.
fn sampled(
    recording: &Recording,
    mut pass: rperf::Options,
    has_operations: bool,
) -> Result<(Vec<(String, Counts)>, Outcome), Error> {
    let (machine, events) =
        (recording.machine(), recording.perf_data().map(PerfData::events).unwrap_or_default());
    let mut events: Vec<_> = events.iter().map(|event| (event.name.clone(), Counts::default())).collect();
    let (mut flaws, mut operations) = (Flaws::default(), Counts::default());
    pass.itrace.instructions = has_operations.then_some(Period::Instructions(1));
    pass.records = |kind| kind == RecordType::SAMPLE;
    let totals = recording.for_each(&pass, |item| {
        let recorded = match item {
            Item::Record(recorded) => recorded,
            Item::Sample(sample, _) => {
                let Some(map) = recording.find_map(sample.context, sample.ip) else { return };
                flaws.note(machine, Some(map));
                return operations.at(machine, map, sample.ip).add(1, 1);
            }
        };
        match recorded.record.parse() {
            Ok(Body::Sample(sample)) => {
                let (ip, when) = (Address(sample.ip), When::Exactly(Moment(recorded.context.moment)));
                let Some(map) = machine.find_map(recorded.context.thread, recorded.mode(), ip, when) else {
                    return;
                };
                flaws.note(machine, Some(map));
                for (event, period) in recording.periods(&recorded, &sample) {
                    events[event].1.at(machine, map, ip).add(1, period);
                }
            }
            Ok(_) => {}
            Err(error) => flaws.note_damage(error, 1),
        }
    })?;
    events.push(("instructions".to_owned(), operations));
    Ok((events, flaws.outcome(totals)))
}
