//! The one pass over all records. It picks those that tell of the machine, and puts them in order.
//!
//! They are read again once the trace's clock is known. Samples are most of the records, and few of them tell
//! anything: of a run of samples, only the first of each thread, which may be new, and the last, which moves time on.

use rperf_flow::DirectMapped;
use rperf_perf_data::{PerfData, Record, RecordError, RecordOffset, RecordType, Records};

use super::side_band::switch_tracepoint;

/// The records that could not be read.
#[derive(Debug, Default)]
pub(crate) struct Damaged {
    first: Option<RecordError>,
    records: u64,
    /// The bytes that belong to no good record.
    bytes: u64,
}

impl Damaged {
    pub(super) fn note(&mut self, error: RecordError, bytes: u64) {
        self.append(Self { first: Some(error), records: 1, bytes });
    }

    pub(super) fn append(&mut self, later: Self) {
        self.first = self.first.or(later.first);
        (self.records, self.bytes) = (self.records + later.records, self.bytes + later.bytes);
    }

    pub(super) fn warning(&self) -> Option<String> {
        self.first.map(|first| match (self.records - 1, self.bytes) {
            (0, 0) => first.to_string(),
            (0, bytes) => format!("{first}; {bytes} bytes are skipped"),
            (more, bytes) => format!("{first}; {bytes} bytes are skipped, there and at {more} more"),
        })
    }
}

/// What a [`SideBand`](super::SideBand) is read from.
#[derive(Debug, Default)]
pub(crate) struct Scan {
    /// In perf's order. A record whose fields are damaged is among them.
    pub(super) records: Vec<RecordOffset>,
    /// What lies between the records.
    pub(super) damaged: Damaged,
}

impl Scan {
    /// `visit` sees all records in file order, but of the samples only those that hold trace.
    pub(crate) fn new(data: &PerfData, visit: impl FnMut(&Record<'_>)) -> Self {
        let (mut scan, range) = (Self::default(), data.record_range());
        let mut sieve = Sieve {
            records: data.records(),
            visit,
            bytes: 0,
            switch_event: switch_tracepoint(data).map(|(event, _)| event),
            run: 1,
            time: None,
            threads: DirectMapped::default(),
            last: None,
            after_last: None,
            data,
        };
        let telling = sieve.by_ref().filter(|record| !record.as_ref().is_ok_and(tells_nothing));
        for offset in data.in_order(telling).offsets() {
            match offset {
                Ok(offset) => scan.records.push(offset),
                Err(error) => scan.damaged.note(error, 0),
            }
        }
        scan.damaged.bytes = range.end.0 - range.start.0 - sieve.bytes;
        scan
    }
}

/// Whether it is one of perf's own, and whole. Each buffer of trace has one, on a page that need not be read again.
#[inline(always)]
fn tells_nothing(record: &Record<'_>) -> bool {
    let is_needed = matches!(record.kind(), RecordType::TIME_CONV | RecordType::FINISHED_ROUND);
    record.kind().is_user() && !is_needed && record.parse().is_ok()
}

/// The records in file order, without the samples that tell nothing. A run is samples in a row whose time never falls.
struct Sieve<'a, F> {
    data: &'a PerfData,
    records: Records<'a>,
    visit: F,
    /// Of all records so far.
    bytes: u64,
    /// The event whose samples stand for switch records.
    switch_event: Option<usize>,
    /// The number of the present run, and its latest time.
    run: u64,
    time: Option<u64>,
    /// Pids and tids, each with the last run that had it.
    threads: DirectMapped<[u64; 2], { 1 << 8 }>,
    /// The latest sample, if it was left out, and the record that has ended its run.
    last: Option<RecordOffset>,
    after_last: Option<Record<'a>>,
}

impl<F: FnMut(&Record<'_>)> Sieve<'_, F> {
    /// Whether a record tells more than the time. If it ends a run, it does.
    #[inline(always)]
    fn tells(&mut self, record: &Record<'_>) -> bool {
        if record.kind() != RecordType::SAMPLE {
            (self.visit)(record);
            self.run += 1;
            return true;
        }
        let Ok(id) = record.sample_id() else { return true };
        let Ok(sample) = &record.sample() else { return true };
        if !sample.aux.is_empty() {
            (self.visit)(record);
        }
        self.run += u64::from(id.time < std::mem::replace(&mut self.time, id.time));
        let thread = (id.pid.unwrap_or(-1) as u64) << 32 | u64::from(id.tid.unwrap_or(-1) as u32);
        std::mem::replace(self.threads.slot_mut(thread), [thread, self.run]) != [thread, self.run]
            || !sample.counters.words.is_empty()
            || self.switch_event == Some(id.event)
    }
}

impl<'a, F: FnMut(&Record<'_>)> Iterator for Sieve<'a, F> {
    type Item = Result<Record<'a>, RecordError>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.after_last.is_some() {
            return self.after_last.take().map(Ok);
        }
        loop {
            let record = match self.records.next() {
                Some(Ok(record)) => record,
                Some(error) => return Some(error),
                None => return self.last.take().map(|last| self.data.record_at(last)),
            };
            self.bytes += (record.bytes().len() + record.payload().len()) as u64;
            if self.tells(&record) {
                let Some(last) = self.last.take() else { return Some(Ok(record)) };
                self.after_last = Some(record);
                return Some(self.data.record_at(last));
            }
            self.last = Some(record.offset());
        }
    }
}
