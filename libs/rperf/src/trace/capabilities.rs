//! The events beside the flow that a trace was set up to hold.

use rperf_perf_data::{AttrFlags, Body, PerfData, RecordType};

/// The events beside the flow that a trace was set up to hold.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    /// The sleeping and waking of cores.
    pub power_events: bool,
    /// Interrupts and like events.
    pub control_flow_events: bool,
    /// Changes of the interrupt flag.
    pub interrupt_flag: bool,
    /// The indexes of the recording's events whose samples are in the trace, each with a bit for its counters.
    pub pebs_events: Vec<(usize, u64)>,
}

pub(super) fn pebs_events(data: &PerfData) -> Vec<(usize, u64)> {
    let is_traced = |&index: &usize| data.events()[index].attr.flags.contains(AttrFlags::AUX_OUTPUT);
    let mut events: Vec<_> = (0..data.events().len()).filter(is_traced).map(|index| (index, 0)).collect();
    if events.is_empty() {
        return events;
    }
    for record in data.records().flatten().filter(|record| record.kind() == RecordType::AUX_OUTPUT_HW_ID) {
        if let (Ok(Body::AuxOutputHwId { hw_id: counter @ 0..64 }), Ok(id)) =
            (record.parse(), record.sample_id())
            && let Some((_, counters)) = events.iter_mut().find(|(index, _)| *index == id.event)
        {
            *counters |= 1 << counter;
        }
    }
    events
}
