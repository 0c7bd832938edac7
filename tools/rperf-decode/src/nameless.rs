//! Explains samples that have no symbol because their binary is missing.

use std::collections::BTreeMap;

use rperf_flow::{MapId, Totals};
use rperf_machine::{ImageId, Machine, Missing};

use crate::failure::warn;
use crate::losses::{self, Cause};
use crate::text::counted;

/// How many samples fell in each such binary.
#[derive(Default)]
pub struct Nameless(BTreeMap<ImageId, u64>);

impl Nameless {
    /// Takes note of a sample in `map`.
    pub fn note(&mut self, machine: &Machine, map: Option<MapId>) {
        let Some(id) = map.map(|map| machine.map(map).image) else { return };
        let image = machine.image(id);
        // A debug file or a kallsyms may name the code of a missing file.
        if !image.has_symbols() && matches!(image.location(), Err(Missing::NotFound(_))) {
            *self.0.entry(id).or_default() += 1;
        }
    }

    pub fn take_from(&mut self, other: &mut Self) {
        for (image, samples) in std::mem::take(&mut other.0) {
            *self.0.entry(image).or_default() += samples;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// One warning for each binary, unless it gets one for the trace that `totals` lost in it.
    pub fn warn(&self, machine: &Machine, totals: &Totals) {
        let losses = losses::by_cause(machine, totals);
        for (&id, &samples) in &self.0 {
            let (image, cause) = (machine.image(id), Cause::MissingFile(id));
            if losses.contains_key(&cause) || losses.contains_key(&Cause::KernelCode(id)) {
                continue;
            }
            let samples = counted(samples, "sample");
            let mut lines =
                vec![format!("{}: no symbols for {samples}", cause.title(machine)), losses::build_id(image)];
            if let Err(Missing::NotFound(places)) = image.location() {
                lines.extend(places.iter().map(|place| format!("searched {place}")));
            }
            let advice = match image.is_kernel() {
                true => {
                    "Supply the recorded kernel's symbols with --kallsyms FILE or --vmlinux FILE, and its modules with --symfs DIR."
                }
                false => cause.words().2,
            };
            warn(format_args!("{}\n  {advice}", lines.join("\n  ")));
        }
    }
}
