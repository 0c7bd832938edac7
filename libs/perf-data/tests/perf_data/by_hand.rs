//! Builds recordings straight from the layouts of `perf_event.h` and perf's file format, without the writer.

use rperf_perf_data::{ByteOrder, PerfData, Record, RecordError};

pub const LE: Bytes = Bytes { order: ByteOrder::Little, bytes: Vec::new() };
pub const BE: Bytes = Bytes { order: ByteOrder::Big, bytes: Vec::new() };

pub const IP: u64 = 1;
pub const TID: u64 = 1 << 1;
pub const TIME: u64 = 1 << 2;
pub const IDENTIFIER: u64 = 1 << 16;
pub const SAMPLE_ID_ALL: u64 = 1 << 18;

#[derive(Clone)]
pub struct Bytes {
    order: ByteOrder,
    pub bytes: Vec<u8>,
}

impl Bytes {
    /// No bytes, in the same order.
    pub fn empty(&self) -> Self {
        Self { order: self.order, bytes: Vec::new() }
    }

    pub fn raw(&self, bytes: &[u8]) -> Self {
        Self { order: self.order, bytes: [&self.bytes, bytes].concat() }
    }

    pub fn then(&self, next: Self) -> Self {
        self.raw(&next.bytes)
    }

    fn numbers(&self, size: usize, values: &[u64]) -> Self {
        values.iter().fold(self.clone(), |out, value| match self.order {
            ByteOrder::Little => out.raw(&value.to_le_bytes()[..size]),
            ByteOrder::Big => out.raw(&value.to_be_bytes()[8 - size..]),
        })
    }

    pub fn u16s(&self, values: &[u64]) -> Self {
        self.numbers(2, values)
    }

    pub fn u32s(&self, values: &[u64]) -> Self {
        self.numbers(4, values)
    }

    pub fn u64s(&self, values: &[u64]) -> Self {
        self.numbers(8, values)
    }

    pub fn pad_to(mut self, size: usize) -> Self {
        self.bytes.resize(size, 0);
        self
    }

    pub fn size(&self) -> u64 {
        self.bytes.len() as u64
    }

    /// Appends a feature's string.
    pub fn string(&self, text: &str) -> Self {
        self.u32s(&[64]).then(self.empty().raw(text.as_bytes()).pad_to(64))
    }

    /// A record with these bytes as its body.
    pub fn record(&self, kind: u64, misc: u64) -> Self {
        self.empty().u32s(&[kind]).u16s(&[misc, 8 + self.size()]).raw(&self.bytes)
    }

    /// The attr of `cycles` with a period of 4000. `flags` must have no field of more than one bit.
    pub fn attr(&self, size: u64, sample_type: u64, flags: u64) -> Self {
        let flags = if self.order == ByteOrder::Big { flags.reverse_bits() } else { flags };
        self.empty().u32s(&[0, size]).u64s(&[0, 4000, sample_type, 0, flags]).pad_to(size as usize)
    }

    /// Overwrites the word at `offset`.
    pub fn set(mut self, offset: usize, word: u64) -> Self {
        let word = self.empty().u64s(&[word]);
        self.bytes[offset..offset + 8].copy_from_slice(&word.bytes);
        self
    }

    fn magic(&self) -> Self {
        self.empty().raw(if self.order == ByteOrder::Big { b"2ELIFREP" } else { b"PERFILE2" })
    }

    /// A pipe with these bytes as its records.
    pub fn pipe(&self) -> Self {
        self.magic().u64s(&[16]).raw(&self.bytes)
    }

    /// A file with these bytes as its records. The features must be in order.
    pub fn file(&self, events: &[(Self, &[u64])], features: &[(usize, Self)]) -> Self {
        let (mut ids, mut attrs) = (self.empty(), self.empty());
        for (attr, own_ids) in events {
            attrs = attrs.raw(&attr.bytes).u64s(&[104 + ids.size(), 8 * own_ids.len() as u64]);
            ids = ids.u64s(own_ids);
        }
        let attrs_at = 104 + ids.size();
        let data_at = attrs_at + attrs.size();
        let sections_at = data_at + self.size() + 16 * features.len() as u64;
        let (mut bitmap, mut table, mut sections) = ([0; 4], self.empty(), self.empty());
        for (bit, section) in features {
            bitmap[bit / 64] |= 1 << (bit % 64);
            table = table.u64s(&[sections_at + sections.size(), section.size()]);
            sections = sections.raw(&section.bytes);
        }
        let entry_size = attrs.size() / events.len() as u64;
        let header =
            self.magic().u64s(&[104, entry_size, attrs_at, attrs.size(), data_at, self.size(), 0, 0]);
        header.u64s(&bitmap).then(ids).then(attrs).raw(&self.bytes).then(table).then(sections)
    }

    /// A file with one event, whose kernel records all end with a time and have nothing else of a sample id.
    pub fn timed_file(&self, features: &[(usize, Self)]) -> Self {
        self.file(&[(self.attr(64, TIME, SAMPLE_ID_ALL), &[])], features)
    }

    pub fn open(&self) -> PerfData {
        PerfData::from_bytes("test.data", self.bytes.clone()).unwrap()
    }
}

/// Samples for [`Bytes::timed_file`].
pub fn samples_at(times: &[u64]) -> Bytes {
    times.iter().fold(LE, |out, &time| out.then(LE.u64s(&[time]).record(9, 2)))
}

pub fn last_record(file: &PerfData) -> Record<'_> {
    file.records().last().unwrap().unwrap()
}

/// The time of each record, and the error at the end.
pub fn times_and_error(file: &PerfData) -> (Vec<u64>, Option<RecordError>) {
    (
        file.records().flatten().filter_map(|record| record.time()).collect(),
        file.records().find_map(Result::err),
    )
}
