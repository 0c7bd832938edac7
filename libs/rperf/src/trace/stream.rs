//! The trace of one CPU or thread, as one run of bytes.

use std::borrow::Cow;
use std::ops::Range;

use rperf_flow::TraceOffset;
use rperf_perf_data::{PerfData, RecordOffset};

use crate::input::{Input, Origin};

/// Bytes of the input that lie together.
#[derive(Clone, Debug)]
struct Extent {
    origin: Origin,
    /// Which of the origin's bytes.
    range: Range<usize>,
    /// Where they end in the stream.
    end: TraceOffset,
}

/// The trace of one CPU or thread.
#[derive(Clone, Debug)]
pub struct Stream {
    cpu: i32,
    tid: i32,
    extents: Vec<Extent>,
    /// How many of its bytes count for another stream, which has them too.
    pub(crate) shared: u64,
}

impl Stream {
    pub(crate) fn new(cpu: i32, tid: i32) -> Self {
        Self { cpu, tid, extents: Vec::new(), shared: 0 }
    }

    /// Its CPU, or -1.
    pub fn cpu(&self) -> i32 {
        self.cpu
    }

    /// The thread that its buffer was opened for, or -1. A CPU's stream also holds that thread's children.
    pub fn tid(&self) -> i32 {
        self.tid
    }

    /// Its length.
    pub fn bytes(&self) -> u64 {
        self.end().0
    }

    /// For each of its parts that an AUXTRACE record holds: where it lies in the stream, that record, and where
    /// it starts in the record's trace.
    pub fn records(&self) -> impl Iterator<Item = (Range<TraceOffset>, RecordOffset, usize)> {
        self.extents.iter().filter_map(|Extent { origin, range, end }| {
            let Origin::Record(record) = *origin else { return None };
            Some((TraceOffset(end.0 - range.len() as u64)..*end, record, range.start))
        })
    }

    pub(crate) fn end(&self) -> TraceOffset {
        self.extents.last().map_or(TraceOffset(0), |extent| extent.end)
    }

    pub(crate) fn append(&mut self, origin: Origin, range: Range<usize>) {
        let end = self.end().plus(range.len() as u64);
        self.extents.push(Extent { origin, range, end });
    }

    /// Its last bytes, up to `most`, while it is being joined from AUXTRACE records. A snapshot may repeat several
    /// earlier ones, as each has only what is new until the ring has wrapped.
    pub(crate) fn last_bytes(&self, data: &PerfData, most: usize) -> Vec<u8> {
        let start = TraceOffset(self.bytes().saturating_sub(most as u64));
        let mut bytes = Vec::new();
        for extent in &self.extents[self.extents.partition_point(|extent| extent.end <= start)..] {
            let Origin::Record(record) = extent.origin else { continue };
            let payload = data.record_at(record).map_or(&[][..], |record| record.payload());
            let length = extent.range.len().min(extent.end.since(start) as usize);
            bytes.extend_from_slice(&payload[extent.range.end - length..extent.range.end]);
            data.release(payload);
        }
        bytes
    }

    /// The parts of `range`, in place.
    fn parts<'a>(&self, input: &'a Input, range: Range<TraceOffset>) -> impl Iterator<Item = &'a [u8]> {
        let first = self.extents.partition_point(|extent| extent.end <= range.start);
        self.extents[first..].iter().map_while(move |extent| {
            let start = TraceOffset(extent.end.0 - extent.range.len() as u64);
            let index = |offset: TraceOffset| offset.clamp(start, extent.end).since(start) as usize;
            let bytes = input.bytes(extent.origin).get(extent.range.clone()).filter(|_| start < range.end)?;
            bytes.get(index(range.start)..index(range.end))
        })
    }

    /// The bytes of `range`, as far as there are any. They are copied only if they span two buffers.
    pub(crate) fn read<'a>(&self, input: &'a Input, range: Range<TraceOffset>) -> Cow<'a, [u8]> {
        let parts: Vec<_> = self.parts(input, range).collect();
        if let [only] = parts[..] { only.into() } else { parts.concat().into() }
    }

    /// Lets the pages of `range` go, as they count as resident memory.
    pub(crate) fn release(&self, input: &Input, range: Range<TraceOffset>) {
        self.parts(input, range.clone()).for_each(|part| input.release(part));
        // A read can map much of the next buffer in the file too, which is another stream's.
        let record = |offset| match self
            .extents
            .get(self.extents.partition_point(|extent| extent.end < offset))?
            .origin
        {
            Origin::Record(record) | Origin::Sample(record) => Some(record),
            Origin::File(_) => None,
        };
        if let (Some(data), Some(first), Some(last)) =
            (input.perf_data(), record(range.start), record(range.end))
        {
            data.release_range(first..last);
        }
    }
}
