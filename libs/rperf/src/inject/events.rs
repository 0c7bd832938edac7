//! The events of the output: the recorded ones, and then one for each kind of sample made from the trace.

use rperf_perf_data::{Attr, AttrFlags, Event, PerfData, SampleType};
use rustc_hash::FxHashSet;

use crate::recording::Recording;
use crate::request::Itrace;
use crate::sample::synthetic::add_branch_stack;
use crate::sample::{SampleKind, SyntheticEvents};
use crate::trace::Trace;

const SOFTWARE_DUMMY: u64 = 9;
/// Where perf starts to number the events that it makes up.
const FIRST_NEW_ID: u64 = 1_000_000_000;

#[derive(Default)]
pub(super) struct Events {
    pub all: Vec<Event>,
    /// Whether `L` gives any recorded event a branch stack.
    pub adds_branch_stacks: bool,
    synthetic: SyntheticEvents,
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
            events.synthetic = SyntheticEvents::new(recording, &itrace);
            events.all.extend_from_slice(events.synthetic.events());
            events.identify();
        }
        events
    }

    /// The index of a sample's event. An error has none.
    #[inline]
    pub fn of(&self, kind: SampleKind) -> Option<usize> {
        self.synthetic.index_of(kind, self.all.len() - self.synthetic.events().len())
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
