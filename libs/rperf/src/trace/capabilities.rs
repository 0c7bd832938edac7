//! The events beside the flow that a trace was set up to hold.

use rperf_perf_data::{AttrFlags, PerfData};

use super::records::TraceRecords;

/// The events beside the flow that a trace was set up to hold.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    /// The sleeping and waking of cores.
    pub power_events: bool,
    /// Interrupts and like events.
    pub control_flow_events: bool,
    /// The cycles up to each conditional or indirect branch.
    pub cycles: bool,
    /// Changes of the interrupt flag.
    pub interrupt_flag: bool,
    /// The indexes of the recording's events whose samples are in the trace, each with a bit for its counters.
    pub pebs_events: Vec<(usize, u64)>,
}

pub(super) fn pebs_events(data: &PerfData, records: &TraceRecords) -> Vec<(usize, u64)> {
    let is_traced = |&index: &usize| data.events()[index].attr.flags.contains(AttrFlags::AUX_OUTPUT);
    let mut events: Vec<_> = (0..data.events().len()).filter(is_traced).map(|index| (index, 0)).collect();
    for &(id, counter) in records.hardware_ids.iter().filter(|(_, counter)| *counter < 64) {
        events
            .iter_mut()
            .filter(|(index, _)| *index == id.event)
            .for_each(|(_, counters)| *counters |= 1 << counter);
    }
    events
}
