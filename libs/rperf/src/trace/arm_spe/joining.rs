//! Joins the buffers of one ring into a stream.

use rperf_arm_spe::find_new_record;
use rperf_flow::TraceOffset;
use rperf_perf_data::{Aux, PerfData};

use crate::input::Origin;
use crate::trace::Stream;
use crate::trace::records::{Buffer, TraceRecords};

/// perf pads each buffer to a multiple of eight bytes.
const MOST_PADDING: u64 = 7;

/// Unlike other formats, SPE has no word for it in its AUXTRACE_INFO record.
pub(super) fn is_snapshot(records: &TraceRecords) -> bool {
    records.ranges.iter().all(|range| range.aux.flags & Aux::OVERWRITE != 0)
}

/// Also tells where each buffer starts in the stream.
pub(super) fn join(
    data: &PerfData,
    ring: &[Buffer],
    is_snapshot: bool,
) -> (Stream, Vec<(TraceOffset, Buffer)>) {
    let (mut stream, mut starts, mut end) = (Stream::new(ring[0].cpu, ring[0].tid), Vec::new(), None::<u64>);
    for &buffer in ring {
        let bytes = data.record_at(buffer.record).map_or(&[][..], |record| record.payload());
        // Until the ring has wrapped, a snapshot has only what is new.
        let follows_on = end.is_some_and(|end| end.wrapping_sub(buffer.ring_offset) <= MOST_PADDING);
        let mut skipped = 0;
        if is_snapshot && !follows_on {
            // The same records take more room in the stream if it has the padding of several buffers.
            skipped = find_new_record(&stream.last_bytes(data, 2 * bytes.len()), bytes);
            data.release(bytes);
        }
        end = buffer.ring_offset.checked_add(bytes.len() as u64);
        starts.push((stream.end(), buffer));
        stream.append(Origin::Record(buffer.record), skipped..bytes.len());
    }
    (stream, starts)
}
