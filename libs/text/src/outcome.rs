//! What a pass has to tell beside its output.

use std::collections::BTreeMap;

use rperf::flow::{MapId, Totals};
use rperf::machine::{ImageId, Machine, Missing};
use rperf::perf_data::RecordError;

use crate::losses::{self, Cause};
use crate::text::counted;

/// How a pass went.
#[derive(Debug, Default)]
pub struct Outcome {
    /// What was decoded, and what trace was lost.
    pub totals: Totals,
    /// Which of the recording's own records the output lacks, if any.
    pub damage: Option<String>,
    /// Whether samples fell in binaries that were not found. The warnings name them.
    pub lacks_symbols: bool,
    /// What else the user should know.
    pub warnings: Vec<String>,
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
    pub fn note(&mut self, machine: &Machine, map: Option<MapId>) {
        let Some(id) = map.map(|map| machine.map(map).image) else { return };
        let image = machine.image(id);
        // A debug file or a kallsyms may name the code of a missing file.
        if !image.has_symbols() && matches!(image.location(), Err(Missing::NotFound(_))) {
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

    /// It has one warning for each binary, unless that gets one for the trace that `totals` lost in it.
    pub fn outcome(self, machine: &Machine, totals: Totals) -> Outcome {
        let (losses, mut warnings) = (losses::by_cause(machine, &totals), Vec::new());
        for (&id, &samples) in &self.nameless {
            let (image, cause) = (machine.image(id), Cause::MissingFile(id));
            if losses.contains_key(&cause) || losses.contains_key(&Cause::KernelCode(id)) {
                continue;
            }
            let samples = counted(samples, "sample");
            let (title, searched) = (cause.title(machine), losses::search(image));
            let advice = match image.is_kernel() {
                true => {
                    "Supply the recorded kernel's symbols with --kallsyms FILE or --vmlinux FILE, and its modules with --symfs DIR."
                }
                false => cause.words().2,
            };
            warnings.push(format!("{title}: no symbols for {samples}\n  {searched}\n  {advice}"));
        }
        let damage = self.damaged.map(|(first, records)| {
            format!("{} could not be read; the first: {first}", counted(records, "record"))
        });
        Outcome { totals, damage, lacks_symbols: !self.nameless.is_empty(), warnings }
    }
}
