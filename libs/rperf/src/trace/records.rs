//! The records of a perf.data that tell of its trace.

use std::collections::BTreeMap;

use rperf_flow::{Fault, Loss, Totals};
use rperf_perf_data::{
    Aux, Body, IdIndexEntry, PerfData, Record, RecordOffset, RecordType, SampleId, SampleType, TimeConversion,
};

use crate::index::Scan;

/// An AUXTRACE record: bytes that perf copied out of one of the kernel's ring buffers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Buffer {
    pub record: RecordOffset,
    /// The place of its first byte among all that the ring buffer ever held.
    pub ring_offset: u64,
    /// The trace's clock when it was copied, for the formats that note that.
    pub reference: u64,
    pub tid: i32,
    pub cpu: i32,
}

/// An AUX record: the kernel has added a stretch of trace to a ring buffer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AuxRange {
    pub record: RecordOffset,
    pub id: SampleId,
    pub aux: Aux,
}

/// Whom a ring buffer may belong to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Ring {
    Cpu(i32),
    Thread(i32),
}

#[derive(Debug, Default)]
pub(crate) struct TraceRecords {
    /// The format's number and settings, from AUXTRACE_INFO.
    pub kind: Option<u32>,
    pub info: Vec<u64>,
    pub time_conversion: Option<TimeConversion>,
    /// The buffers of each ring, in order.
    pub buffers: BTreeMap<u32, Vec<Buffer>>,
    pub ranges: Vec<AuxRange>,
    /// Indexes into `ranges`.
    ranges_by_ring: BTreeMap<Ring, Vec<usize>>,
    /// The samples that hold the newest trace of a ring, by ring. Their `reference` is their time.
    pub samples: BTreeMap<u32, Vec<Buffer>>,
    /// The ring of each event id.
    rings: BTreeMap<u64, IdIndexEntry>,
    lost_records: u64,
    lost_samples: u64,
    /// The AUXTRACE_ERROR records.
    earlier_errors: u64,
    /// The words of the AUX_OUTPUT_HW_ID records.
    pub hardware_ids: Vec<(SampleId, u64)>,
}

impl TraceRecords {
    /// Makes the one pass over the records. Damaged ones are passed over here; the side band reports them.
    pub(crate) fn read(data: &PerfData) -> (Self, Scan) {
        let mut found = Self::default();
        let is_sampled = data.events().iter().any(|event| event.attr.sample_type.contains(SampleType::AUX));
        let scan = Scan::new(data, |record| match record.kind() {
            RecordType::SWITCH | RecordType::SWITCH_CPU_WIDE | RecordType::MMAP2 => {}
            _ => found.add(record, is_sampled),
        });
        for (index, AuxRange { id, .. }) in found.ranges.iter().enumerate() {
            let rings = [id.cpu.map(Ring::Cpu), id.tid.map(Ring::Thread)];
            rings
                .into_iter()
                .flatten()
                .for_each(|ring| found.ranges_by_ring.entry(ring).or_default().push(index));
        }
        (found, scan)
    }

    fn add(&mut self, record: &Record<'_>, is_sampled: bool) {
        match record.parse() {
            Ok(Body::AuxtraceInfo { kind, words }) => {
                (self.kind, self.info) = (Some(kind), words.iter().collect())
            }
            Ok(Body::IdIndex(index)) if is_sampled => {
                self.rings.extend(index.iter().map(|ring| (ring.id, ring)))
            }
            Ok(Body::Sample(_)) => self.add_sample(record),
            Ok(Body::Lost { .. }) => self.lost_records += 1,
            Ok(Body::LostSamples { count }) if !record.misc().is_filtered() => {
                self.lost_samples = self.lost_samples.saturating_add(count);
            }
            Ok(Body::AuxtraceError(_)) => self.earlier_errors += 1,
            Ok(Body::TimeConv(conversion)) => self.time_conversion = Some(conversion),
            Ok(Body::Auxtrace(copy)) if !copy.trace.is_empty() => {
                self.buffers.entry(copy.buffer).or_default().push(Buffer {
                    record: record.offset(),
                    ring_offset: copy.offset,
                    reference: copy.reference,
                    tid: copy.tid,
                    cpu: copy.cpu,
                });
            }
            Ok(Body::AuxOutputHwId { hw_id }) => {
                self.hardware_ids.extend(record.sample_id().map(|id| (id, hw_id)));
            }
            Ok(Body::Aux(aux)) => {
                self.ranges.extend(record.sample_id().map(|id| AuxRange {
                    record: record.offset(),
                    id,
                    aux,
                }));
            }
            _ => {}
        }
    }

    fn add_sample(&mut self, record: &Record<'_>) {
        let id = record.sample_id().unwrap_or_default();
        let (cpu, tid) = (id.cpu.unwrap_or(-1), id.tid.unwrap_or(-1));
        let ring = id.id.and_then(|id| self.rings.get(&id));
        let (index, cpu) = ring.map_or((if cpu < 0 { tid } else { cpu } as u32, cpu), |ring| {
            (ring.buffer as u32, ring.cpu as i32)
        });
        let buffer =
            Buffer { record: record.offset(), ring_offset: 0, reference: id.time.unwrap_or(0), tid, cpu };
        self.samples.entry(index).or_default().push(buffer);
    }

    /// The ranges in the ring that `buffer` was copied from.
    pub(crate) fn ranges_of(&self, buffer: Buffer) -> impl Iterator<Item = &AuxRange> {
        let ring = if buffer.cpu == -1 { Ring::Thread(buffer.tid) } else { Ring::Cpu(buffer.cpu) };
        self.ranges_by_ring.get(&ring).into_iter().flatten().map(|&index| &self.ranges[index])
    }

    /// What the records say was lost, where they do not say at which place in the trace.
    pub(crate) fn warnings(&self) -> impl Iterator<Item = String> {
        let flagged = |flag| self.ranges.iter().filter(|range| range.aux.flags & flag != 0).count() as u64;
        [
            (flagged(Aux::PARTIAL), "AUX records whose trace has gaps, as when a guest ran"),
            (flagged(Aux::COLLISION), "AUX records that lack trace or samples, as the hardware fell behind"),
            (
                self.lost_samples,
                "samples that the kernel dropped; record fewer, or with a larger buffer (-m)",
            ),
            (self.earlier_errors, "errors of the decoding that made it; `rperf-decode script` lists them"),
        ]
        .into_iter()
        .filter(|&(count, _)| count > 0)
        .map(|(count, what)| format!("it tells of {count} {what}"))
    }

    /// The gaps that the kernel has reported.
    pub(crate) fn dropped(&self) -> Totals {
        let mut totals = Totals::default();
        for range in self.ranges.iter().filter(|range| range.aux.flags & Aux::TRUNCATED != 0) {
            let first_offset = rperf_flow::TraceOffset(range.aux.offset).plus(range.aux.size);
            totals.lose(Fault::LostData, Loss { gaps: 1, first_offset, ..Loss::default() });
        }
        if self.lost_records > 0 {
            totals.lose(Fault::LostRecords, Loss { gaps: self.lost_records, ..Loss::default() });
        }
        totals
    }
}
