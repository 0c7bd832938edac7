//! Which header features stay.

use rperf_perf_data::{CpuCount, Feature, Format, Header, Warning};

use super::events::Events;
use super::{Injection, Mode};
use crate::recording::Recording;
use crate::trace::{Stream, Trace};

/// What a FEATURE record can hold: its size has 16 bits, and counts its header and its number.
const PIPE_FEATURE_LIMIT: usize = (1 << 16) - 24;

/// The header without build ids, which [`BuildIdTable`](super::build_ids::BuildIdTable) adds.
pub(super) fn build(injection: &Injection, recording: &Recording, events: &Events, format: Format) -> Header {
    let mut header = Header { events: events.all.clone(), ..Header::default() };
    let Some(data) = recording.perf_data() else {
        // perf warns if it is not told.
        let streams = recording.trace().into_iter().flat_map(Trace::streams);
        let cpus = streams.map(Stream::cpu).fold(0, i32::max).cast_unsigned() + 1;
        header.features.cpu_count = Some(CpuCount { available: cpus, online: cpus });
        return header;
    };
    let is_damaged = |feature| {
        data.warnings()
            .iter()
            .any(|warning| matches!(*warning, Warning::BadFeature(bad, _) if bad == feature))
    };
    let stays = |&(feature, bytes): &(Feature, &[u8])| match feature {
        Feature::BUILD_ID => false,
        // It does not cover the new samples.
        Feature::SAMPLE_TIME if injection.mode != Mode::Copy => false,
        // A pipe has a record without a limit for it.
        Feature::TRACING_DATA => true,
        // `perf report` 6.1 passes over a newer feature in a file, but stops at one in a pipe.
        _ if format == Format::Pipe && feature > Feature::PMU_CAPS => false,
        _ => !is_damaged(feature) && (format == Format::File || bytes.len() <= PIPE_FEATURE_LIMIT),
    };
    header.byte_order = data.byte_order();
    header.raw_features =
        data.raw_features().filter(stays).map(|(feature, bytes)| (feature, bytes.into())).collect();
    if events.adds_branch_stacks {
        header.raw_features.insert(Feature::BRANCH_STACK, Vec::new());
    }
    header
}
