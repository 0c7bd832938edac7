//! What a pass has to tell beside its output.

use std::collections::BTreeMap;

use rperf::flow::{MapId, Totals};
use rperf::machine::{Image, ImageId, Machine};
use rperf::perf_data::RecordError;
use rperf::{Recording, Trace};

use crate::Error;
use crate::losses::{self, Cause};
use crate::text::{counted, printable_path};

/// How a pass went.
#[derive(Debug, Default)]
pub struct Outcome {
    /// What was decoded, and what trace was lost.
    pub totals: Totals,
    /// Which of the recording's own records the output lacks, if any.
    pub damage: Option<String>,
    /// How many samples fell in each binary that is missing.
    pub nameless: BTreeMap<ImageId, u64>,
    /// What else the user should know.
    pub warnings: Vec<String>,
}

impl Outcome {
    /// A warning for each missing binary in which a name was wanted, unless it gets one for the trace lost in it.
    /// Many of them share one.
    pub fn missing_symbols(&self, machine: &Machine) -> Vec<String> {
        let losses = losses::by_cause(machine, &self.totals);
        let is_told =
            |id| losses.contains_key(&Cause::MissingFile(id)) || losses.contains_key(&Cause::KernelCode(id));
        let images = (0..).map(ImageId).zip(machine.images());
        let mut missed: Vec<_> =
            images.filter(|&(id, image)| image.has_missed_symbols() && !is_told(id)).collect();
        let places =
            |id| self.nameless.get(&id).map_or("some addresses".into(), |&count| counted(count, "sample"));
        let programs = missed.iter().filter(|(_, image)| !image.is_kernel());
        let rows = programs.map(|&(id, _)| (id, self.nameless.get(&id).copied().unwrap_or(0), places(id)));
        let table = losses::table(machine, "symbols are lacking", rows.collect());
        missed.retain(|(_, image)| table.is_none() || image.is_kernel());
        let warning = |(id, image): (ImageId, &Image)| {
            let (cause, places) = (Cause::MissingFile(id), places(id));
            let advice = match image.is_kernel() {
                true => {
                    "Supply the recorded kernel's symbols with --kallsyms FILE or --vmlinux FILE, and its modules with --symfs DIR."
                }
                false => cause.words().2,
            };
            format!(
                "{}: no symbols for {places}\n  {}\n  {advice}",
                cause.title(machine),
                losses::search(image)
            )
        };
        table.into_iter().chain(missed.into_iter().map(warning)).collect()
    }
}

/// The recorded samples that could not be shown in full.
#[derive(Default)]
pub(crate) struct Flaws {
    /// How many fell in each binary that is missing.
    nameless: BTreeMap<ImageId, u64>,
    /// The first record that could not be read, and how many there were.
    damaged: Option<(RecordError, u64)>,
}

impl Flaws {
    /// Takes note of a sample in `map`.
    #[inline]
    pub fn note(&mut self, machine: &Machine, map: Option<MapId>) {
        let Some(id) = map.map(|map| machine.map(map).image) else { return };
        let image = machine.image(id);
        if !image.has_symbols() && image.has_missed_symbols() {
            *self.nameless.entry(id).or_default() += 1;
        }
    }

    pub fn note_damage(&mut self, error: RecordError, records: u64) {
        self.damaged.get_or_insert((error, 0)).1 += records;
    }

    /// Leaves `later` empty.
    pub fn append(&mut self, later: &mut Self) {
        let Self { nameless, damaged } = std::mem::take(later);
        nameless.into_iter().for_each(|(image, samples)| *self.nameless.entry(image).or_default() += samples);
        damaged.into_iter().for_each(|(first, records)| self.note_damage(first, records));
    }

    pub fn outcome(self, totals: Totals) -> Outcome {
        let damage = self.damaged.map(|(first, records)| {
            format!("{} could not be read; the first: {first}", counted(records, "record"))
        });
        Outcome { totals, damage, nameless: self.nameless, warnings: Vec::new() }
    }
}

/// Why a profile has no function.
pub fn nothing_ran(pass: &rperf::Options) -> &'static str {
    match pass.filter.is_empty() {
        true => "no instruction of its trace could be decoded",
        false => "no decoded instruction is of the chosen times, threads and CPUs",
    }
}

pub(crate) fn trace_of(recording: &Recording) -> Result<&Trace, Error> {
    let lacks = || {
        Error::Failed(format!(
            "{}: it has no hardware trace of all branches",
            printable_path(recording.name())
        ))
    };
    recording.trace().filter(|trace| trace.has_flow()).ok_or_else(lacks)
}
