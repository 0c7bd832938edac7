//! The events that perf makes up for the samples of a trace, and the `synth` field.

use rperf::{Format, Itrace, Recording, SampleKind};
use rperf_perf_data::{Attr, AttrFlags, Event, SampleType};

use crate::text::Text;

/// The kind of the events that no PMU counts, such as `psb`.
pub const SYNTHESIZED_KIND: u32 = 1 << 31;
pub const BRANCH_INSTRUCTIONS: u64 = 4;
const INSTRUCTIONS: u64 = 1;

/// The events, and where each kind of sample finds its own.
#[derive(Default)]
pub struct Synthesized {
    pub events: Vec<Event>,
    branches: usize,
    instructions: usize,
    cbr: usize,
    psb: usize,
}

impl Synthesized {
    /// With `has_default_samples`, perf also has an event `transactions`, whose name widens the `event` column.
    pub fn new(recording: &Recording, itrace: Itrace, has_default_samples: bool) -> Self {
        let mut all = Self::default();
        let Some(trace) = recording.trace().filter(|_| itrace.decodes()) else { return all };
        let source = recording.perf_data().zip(trace.event()).map(|(data, event)| &data.events()[event].attr);
        let mut parts = SampleType::IP | SampleType::TID | SampleType::PERIOD;
        parts.set(SampleType::TIME, trace.is_timed());
        parts.set(SampleType::CPU, trace.is_per_cpu());
        let suffix = source.map(|attr| modifiers(attr.flags)).unwrap_or_default();
        let is_pt = trace.format() == Format::IntelPt;
        let mut add = |name: &str, kind, config, sample_type| {
            let attr = Attr { kind, config, sample_type, sample_period: 1, ..Attr::default() };
            all.events.push(Event { name: name.to_owned(), attr, ids: Vec::new() });
            all.events.len() - 1
        };
        if itrace.branches {
            let name = format!("branches{suffix}");
            all.branches = add(&name, Attr::HARDWARE, BRANCH_INSTRUCTIONS, parts | SampleType::ADDR);
        }
        parts.set(SampleType::CALLCHAIN, itrace.callchain.is_some());
        parts.set(SampleType::BRANCH_STACK, itrace.branch_stack.is_some());
        if itrace.instructions.is_some() {
            all.instructions = add(&format!("instructions{suffix}"), Attr::HARDWARE, INSTRUCTIONS, parts);
        }
        if has_default_samples && is_pt {
            add("transactions", Attr::HARDWARE, INSTRUCTIONS, parts);
        }
        if itrace.power && is_pt {
            all.cbr = add("cbr", SYNTHESIZED_KIND, 0, parts);
            all.psb = add("psb", SYNTHESIZED_KIND, 0, parts);
        }
        all
    }

    /// The index in `events`. An error has none.
    #[inline]
    pub fn event_of(&self, kind: SampleKind) -> Option<usize> {
        match kind {
            SampleKind::Branch => Some(self.branches),
            SampleKind::Instruction { .. } => Some(self.instructions),
            SampleKind::Cbr { .. } => Some(self.cbr),
            SampleKind::Psb { .. } => Some(self.psb),
            _ => None,
        }
    }
}

/// Such as `:u`. A group of letters is left out if nothing in it is excluded.
fn modifiers(flags: AttrFlags) -> String {
    use AttrFlags as F;
    let levels = [(F::EXCLUDE_KERNEL, 'k'), (F::EXCLUDE_USER, 'u'), (F::EXCLUDE_HV, 'h')];
    let machines = [(F::EXCLUDE_HOST, 'H'), (F::EXCLUDE_GUEST, 'G')];
    let groups = [&levels[..], &machines].into_iter();
    let shown = groups.filter(|group| group.iter().any(|&(flag, _)| flags.contains(flag))).flatten();
    let letters: String =
        shown.filter(|&&(flag, _)| !flags.contains(flag)).map(|&(_, letter)| letter).collect();
    if letters.is_empty() { letters } else { format!(":{letters}") }
}

/// The `synth` field.
pub fn details(text: &mut Text, kind: SampleKind) {
    let start = text.len();
    match kind {
        SampleKind::Psb { offset } => _ = text.put(" psb offs: ").c_hex(offset.0),
        SampleKind::Cbr { ratio, nominal_ratio, kilohertz } => {
            let megahertz = (u64::from(kilohertz) + 500) / 1000;
            text.put(" cbr: ").unsigned(ratio.into(), 2).put(" freq: ").unsigned(megahertz, 4).put(" MHz ");
            if let Some(per_mille) = (1000 * u64::from(ratio)).checked_div(nominal_ratio.into()) {
                text.put("(").unsigned((per_mille + 5) / 10, 3).put("%) ");
            }
        }
        _ => return,
    }
    text.pad_from(start, 34);
}
