//! The events of the output: the recorded ones, and then one for each kind of sample made from the trace.

use rperf_perf_data::{Attr, AttrFlags, BranchSampleType, Event, PerfData, SampleType};
use rustc_hash::FxHashSet;

use super::synthetic;
use crate::{Format, Itrace, Period, Recording, SampleKind, Trace};

// Values of `config`.
const HARDWARE_INSTRUCTIONS: u64 = 1;
const HARDWARE_BRANCHES: u64 = 4;
const SOFTWARE_DUMMY: u64 = 9;
/// Where perf starts to number the events that it makes up.
const FIRST_NEW_ID: u64 = 1_000_000_000;
/// What the new events take over from the one that recorded the trace.
const INHERITED_FLAGS: AttrFlags = AttrFlags::EXCLUDE_USER
    .union(AttrFlags::EXCLUDE_KERNEL)
    .union(AttrFlags::EXCLUDE_HV)
    .union(AttrFlags::EXCLUDE_HOST)
    .union(AttrFlags::EXCLUDE_GUEST)
    .union(AttrFlags::SAMPLE_ID_ALL);

#[derive(Default)]
pub(super) struct Events {
    pub all: Vec<Event>,
    /// Whether `L` gives any recorded event a branch stack.
    pub adds_branch_stacks: bool,
    branches: usize,
    instructions: usize,
    cbr: usize,
    psb: usize,
}

impl Events {
    pub fn unchanged(data: &PerfData) -> Self {
        Self { all: data.events().to_vec(), ..Self::default() }
    }

    pub fn decoded(recording: &Recording, itrace: Itrace) -> Self {
        let mut events = recording.perf_data().map_or_else(Self::stand_in, Self::unchanged);
        for Event { attr, .. } in &mut events.all {
            // Deferred callchains are joined, which spares the reader from knowing of them.
            attr.flags -= AttrFlags::DEFER_CALLCHAIN | AttrFlags::DEFER_OUTPUT;
            attr.sample_type -= SampleType::AUX;
            attr.aux_sample_size = 0;
        }
        if let Some(trace) = recording.trace() {
            events.add_late_stacks(trace, itrace);
            events.add_synthesized(trace, itrace);
            events.identify();
        }
        events
    }

    /// The index of a sample's event. An error has none.
    #[inline]
    pub fn of(&self, kind: SampleKind) -> Option<usize> {
        match kind {
            SampleKind::Branch => Some(self.branches),
            SampleKind::Instruction { .. } => Some(self.instructions),
            SampleKind::Cbr { .. } => Some(self.cbr),
            SampleKind::Psb { .. } => Some(self.psb),
            SampleKind::Error(_) => None,
        }
    }

    /// An event to own the records that describe a trace without a perf.data.
    fn stand_in() -> Self {
        let attr = Attr {
            kind: Attr::SOFTWARE,
            config: SOFTWARE_DUMMY,
            sample_period: 1,
            sample_type: SampleType::IP | SampleType::TID,
            flags: AttrFlags::SAMPLE_ID_ALL | AttrFlags::MMAP | AttrFlags::MMAP2 | AttrFlags::COMM,
            ..Attr::default()
        };
        Self { all: vec![Event { name: attr.default_name(&[]), attr, ids: Vec::new() }], ..Self::default() }
    }

    fn add_late_stacks(&mut self, trace: &Trace, itrace: Itrace) {
        for (index, Event { attr, .. }) in self.all.iter_mut().enumerate() {
            if Some(index) == trace.event() || (attr.kind, attr.config) == (Attr::SOFTWARE, SOFTWARE_DUMMY) {
                continue;
            }
            if itrace.late_callchain.is_some() {
                attr.sample_type |= SampleType::CALLCHAIN;
            }
            if itrace.late_branch_stack.is_some() && !attr.sample_type.contains(SampleType::BRANCH_STACK) {
                add_branch_stack(attr);
                self.adds_branch_stacks = true;
            }
        }
    }

    fn add_synthesized(&mut self, trace: &Trace, itrace: Itrace) {
        let source =
            self.all.get(trace.event().unwrap_or(0)).map(|event| event.attr.clone()).unwrap_or_default();
        let mut attr = Attr {
            sample_period: 1,
            sample_type: SampleType::IP | SampleType::TID | SampleType::PERIOD,
            // perf wants it to be the same for all events.
            read_format: source.read_format,
            flags: source.flags & INHERITED_FLAGS,
            ..Attr::default()
        };
        attr.sample_type.set(SampleType::TIME, trace.is_timed());
        attr.sample_type.set(SampleType::CPU, trace.is_per_cpu());
        if itrace.branches {
            let sample_type = attr.sample_type | SampleType::ADDR;
            self.branches = self.push(None, Attr { config: HARDWARE_BRANCHES, sample_type, ..attr.clone() });
        }
        attr.sample_type.set(SampleType::CALLCHAIN, itrace.callchain.is_some());
        if itrace.branch_stack.is_some() {
            add_branch_stack(&mut attr);
        }
        if let Some(period) = itrace.instructions {
            let sample_period = match period {
                Period::Instructions(count) | Period::Ticks(count) => count,
                Period::Nanoseconds(time) => trace.ticks_in(time).unwrap_or(0),
            };
            self.instructions =
                self.push(None, Attr { config: HARDWARE_INSTRUCTIONS, sample_period, ..attr.clone() });
        }
        if itrace.power && trace.format() == Format::IntelPt {
            attr.kind = synthetic::EVENT_KIND;
            attr.sample_type = (attr.sample_type - SampleType::PERIOD) | SampleType::RAW;
            self.cbr = self.push(Some("cbr"), Attr { config: synthetic::CBR, ..attr.clone() });
            self.psb = self.push(Some("psb"), Attr { config: synthetic::PSB, ..attr });
        }
    }

    fn push(&mut self, name: Option<&str>, attr: Attr) -> usize {
        let name = name.map_or_else(|| attr.default_name(&[]), str::to_owned);
        self.all.push(Event { name, attr, ids: Vec::new() });
        self.all.len() - 1
    }

    /// Gives each event an id, at the one place in its records that does not depend on their other fields.
    fn identify(&mut self) {
        let taken: FxHashSet<_> = self.all.iter().flat_map(|event| event.ids.iter().copied()).collect();
        let mut unused = (FIRST_NEW_ID..).filter(|id| !taken.contains(id));
        for event in &mut self.all {
            event.attr.sample_type |= SampleType::IDENTIFIER;
            if event.ids.is_empty() {
                event.ids.extend(unused.next());
            }
        }
    }
}

/// There is no `HW_INDEX`: a trace has none to give, and AutoFDO cannot read samples that hold one.
fn add_branch_stack(attr: &mut Attr) {
    attr.sample_type |= SampleType::BRANCH_STACK;
    attr.branch_sample_type = BranchSampleType::ANY;
}
