//! Joins the buffers of one ring into a stream, and divides that by who ran and by where trace is missing.

use std::ops::Range;

use rperf_flow::TraceOffset;
use rperf_intel_bts::RecordFormat;
use rperf_machine::Moment;
use rperf_perf_data::{Aux, PerfData};

use crate::index::Timebase;
use crate::input::Origin;
use crate::trace::Stream;
use crate::trace::records::{Buffer, TraceRecords};

const FORMAT: RecordFormat = RecordFormat::Bits64;
const RECORD: u64 = FORMAT.size() as u64;

/// Records that one thread made without a break. It starts with a whole record.
#[derive(Clone, Debug)]
pub(super) struct Part {
    pub range: Range<TraceOffset>,
    /// The thread, or -1.
    pub tid: i32,
    /// When the kernel announced it, which tells the mappings that it ran in.
    pub moment: Moment,
    pub seam: Seam,
}

/// What lies between a part and the one before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Seam {
    Nothing,
    /// The CPU may have switched threads, and the thread may have run on another CPU.
    Switch,
    /// Any amount of flow.
    Restart,
}

impl Part {
    pub(super) fn whole(stream: &Stream) -> Self {
        Self {
            range: TraceOffset(0)..stream.end(),
            tid: stream.tid(),
            moment: Moment::END,
            seam: Seam::Nothing,
        }
    }
}

/// What an AUX record says of the trace that ends at a place in the ring.
struct Announcement {
    end: u64,
    tid: Option<i32>,
    moment: Moment,
    /// What follows it.
    seam: Seam,
}

pub(super) fn join(
    data: &PerfData,
    records: &TraceRecords,
    ring: &[Buffer],
    is_snapshot: bool,
) -> (Stream, Vec<Part>) {
    // The offsets of a snapshot's AUX records wrap with its ring.
    let announcements = if is_snapshot { Vec::new() } else { announcements(data, records, ring[0]) };
    let mut announcements = announcements.iter().peekable();
    let (mut stream, mut parts) = (Stream::new(ring[0].cpu, ring[0].tid), Vec::new());
    let mut seam = Seam::Nothing;
    for buffer in ring {
        let bytes = data.record_at(buffer.record).map_or(&[][..], |record| record.payload());
        let mut repeated = 0;
        if is_snapshot && stream.bytes() > 0 {
            let earlier = stream.last_bytes(data, bytes.len().next_multiple_of(FORMAT.size()));
            repeated = FORMAT.overlap(&earlier, bytes);
            seam = if repeated == 0 { Seam::Restart } else { seam };
            data.release(bytes);
        }

        let (start, length, mut done) = (stream.end(), (bytes.len() - repeated) as u64, 0);
        stream.append(Origin::Record(buffer.record), repeated..bytes.len());
        loop {
            // Where the ring wraps, perf leaves out the few bytes that hold no whole record.
            let end_of = |next: &Announcement| next.end.saturating_sub(buffer.ring_offset) / RECORD * RECORD;
            while let Some(passed) = announcements.next_if(|next| end_of(next) <= done) {
                seam = seam.max(passed.seam);
            }
            if done == length {
                break;
            }
            let next = announcements.peek();
            let end = next.map_or(length, |next| end_of(next).min(length));
            let tid = next.and_then(|next| next.tid).filter(|_| stream.cpu() != -1).unwrap_or(stream.tid());
            parts.push(Part {
                range: start.plus(done)..start.plus(end),
                tid,
                moment: next.map_or(Moment::END, |next| next.moment),
                seam: std::mem::replace(&mut seam, Seam::Nothing),
            });
            done = end;
        }
    }
    (stream, parts)
}

fn announcements(data: &PerfData, records: &TraceRecords, buffer: Buffer) -> Vec<Announcement> {
    let timebase = Timebase::of_records(data);
    let usual = if buffer.cpu == -1 { Seam::Nothing } else { Seam::Switch };
    let all = records.ranges_of(buffer).map(|range| Announcement {
        end: range.aux.offset.saturating_add(range.aux.size),
        tid: range.id.tid,
        moment: timebase.moment(range.record, range.id.time),
        seam: if range.aux.flags & Aux::TRUNCATED == 0 { usual } else { Seam::Restart },
    });
    let mut all: Vec<_> = all.collect();
    all.sort_by_key(|announcement| announcement.end);
    all
}
