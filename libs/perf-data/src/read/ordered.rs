//! Records in the order in which perf handles them.
//!
//! `perf record` empties each CPU's buffer in turn and writes FINISHED_ROUND after each pass, so the file is
//! only roughly in time order. A record of one pass can be older than one of the pass before, but no older
//! than those of the pass before that. The end of a round therefore releases the records up to the newest
//! time that was known at the end of the round before.

use std::collections::VecDeque;
use std::iter::FusedIterator;

use crate::{PerfData, Record, RecordError, RecordOffset, RecordType, Records};

/// The records of a recording in the order in which perf handles them, from
/// [`PerfData::ordered_records`](crate::PerfData::ordered_records).
///
/// Kernel records are sorted by time, and keep their file order at equal times. User records, and records
/// whose time is missing or 0, are not sorted: they come as soon as they are read, ahead of those that wait
/// for their round. FINISHED_ROUND comes after the records that it releases. Errors are the last items.
///
/// Each waiting record takes 16 bytes. In a recording without rounds, all records wait.
#[derive(Clone)]
pub struct OrderedRecords<'a, I = Records<'a>> {
    file: &'a PerfData,
    records: I,
    sorts: bool,
    waiting: VecDeque<(u64, RecordOffset)>,
    /// How many records at the front of `waiting` have been released.
    released: usize,
    /// What caused the release, to be yielded after it.
    after_release: Option<Record<'a>>,
    /// They wait, so that a reader that stops at one has had all good records.
    errors: VecDeque<RecordError>,
    /// The newest time that waits.
    newest: Option<u64>,
    /// The newest time that the next round releases.
    horizon: u64,
}

impl<'a, I: Iterator<Item = Result<Record<'a>, RecordError>>> OrderedRecords<'a, I> {
    pub(super) fn new(file: &'a PerfData, records: I, sorts: bool) -> Self {
        let waiting = VecDeque::new();
        Self {
            file,
            records,
            sorts,
            waiting,
            released: 0,
            after_release: None,
            errors: VecDeque::new(),
            newest: None,
            horizon: 0,
        }
    }

    /// The offsets of its records, for which none is read a second time.
    pub fn offsets(mut self) -> impl Iterator<Item = Result<RecordOffset, RecordError>> {
        std::iter::from_fn(move || {
            if self.released == 0
                && let Some(due) = self.read()
            {
                return Some(due.map(|record| record.offset()));
            }
            self.next_released().map(Ok)
        })
    }

    #[inline(always)]
    fn next_released(&mut self) -> Option<RecordOffset> {
        self.released = self.released.checked_sub(1)?;
        Some(self.waiting.pop_front()?.1)
    }

    fn release_up_to(&mut self, time: u64) {
        let waiting = self.waiting.make_contiguous();
        waiting.sort_by_key(|&(time, _)| time);
        self.released = waiting.partition_point(|&(waiting, _)| waiting <= time);
    }

    fn finish_round(&mut self) {
        let Some(newest) = self.newest else { return };
        self.release_up_to(self.horizon);
        self.newest = (newest > self.horizon).then_some(newest);
        self.horizon = newest;
    }

    /// Reads on until waiting records are released, or up to one that is due at once.
    fn read(&mut self) -> Option<Result<Record<'a>, RecordError>> {
        if self.after_release.is_some() {
            return self.after_release.take().map(Ok);
        }
        loop {
            match self.records.next() {
                Some(Ok(record)) if record.kind() == RecordType::FINISHED_ROUND => {
                    self.finish_round();
                    if self.released == 0 {
                        return Some(Ok(record));
                    }
                    self.after_release = Some(record);
                    return None;
                }
                Some(Ok(record)) => {
                    let Some(time) =
                        record.time().filter(|&time| self.sorts && time != 0 && time != u64::MAX)
                    else {
                        return Some(Ok(record));
                    };
                    self.newest = self.newest.max(Some(time));
                    self.waiting.push_back((time, record.offset()));
                }
                Some(Err(error)) => self.errors.push_back(error),
                None if self.waiting.is_empty() => return self.errors.pop_front().map(Err),
                None => {
                    self.release_up_to(u64::MAX);
                    return None;
                }
            }
        }
    }
}

impl<'a, I: Iterator<Item = Result<Record<'a>, RecordError>>> Iterator for OrderedRecords<'a, I> {
    type Item = I::Item;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.released == 0
            && let Some(due) = self.read()
        {
            return Some(due);
        }
        self.waiting.get(PerfData::PREFETCH_LEAD).inspect(|&&(_, later)| self.file.prefetch(later));
        Some(self.file.record_at(self.next_released()?))
    }
}

impl FusedIterator for OrderedRecords<'_> {}
