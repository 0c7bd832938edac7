//! Records in file order.

use std::iter::FusedIterator;

use super::storage::Sweep;
use crate::record::frame::Frames;
use crate::{Damage, PerfData, Record, RecordError, RecordOffset};

/// The records of a recording in file order, from [`PerfData::records`].
///
/// An error stands for all bytes up to the next good record. An AUXTRACE record that is cut short is yielded with
/// the trace that is left, and then comes the error.
#[derive(Clone)]
pub struct Records<'a> {
    pub(super) file: &'a PerfData,
    pub(super) frames: Frames<'a>,
    pub(super) sweep: Sweep,
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, RecordError>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let (at, frame) = self.frames.next()?;
        self.sweep.reach(&self.file.storage, at);
        let offset = RecordOffset(at as u64);
        let damage = match frame {
            Ok(frame) if frame.header.kind().is_compressed() => Damage::UnannouncedCompression,
            Ok(frame) => return Some(Ok(Record { file: self.file, offset, frame })),
            Err(damage) => damage,
        };
        Some(Err(RecordError { offset, damage }))
    }
}

impl FusedIterator for Records<'_> {}
