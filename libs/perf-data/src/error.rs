//! What can be wrong with a recording.

use std::io;
use std::path::PathBuf;

use thiserror::Error;

use crate::{Feature, RecordOffset, RecordType};

/// Why a recording cannot be opened at all.
#[derive(Debug, Error)]
#[error("{}: {cause}", name.display())]
pub struct OpenError {
    /// The path or name of the input.
    pub name: PathBuf,
    /// What is wrong with it.
    pub cause: OpenCause,
}

/// The cause of an [`OpenError`].
#[derive(Debug, Error)]
#[non_exhaustive]
pub enum OpenCause {
    /// The input cannot be read, or a temporary copy of it cannot be written.
    #[error("{0}")]
    Io(#[from] io::Error),
    /// The input has no bytes.
    #[error("the input is empty")]
    Empty,
    /// The input is something else.
    #[error("not a perf.data recording: it does not start with PERFILE2")]
    NotPerfData,
    /// Without this part, no record can be understood.
    #[error("bad {part} at offset {offset:#x}: {damage}")]
    Header {
        /// The part of the header.
        part: &'static str,
        /// Where the part starts.
        offset: u64,
        /// What is wrong with it.
        damage: Damage,
    },
    /// The compressed records hold more than any real recording of this size.
    #[error("the compressed records expand to more than the limit of {0} bytes")]
    ExpansionLimit(u64),
}

/// A record that cannot be read. [`PerfData::name`](crate::PerfData::name) names its file.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
#[error("bad record at offset {offset}: {damage}")]
pub struct RecordError {
    /// Where the record starts.
    pub offset: RecordOffset,
    /// What is wrong with it.
    pub damage: Damage,
}

/// What is wrong with a record or with a part of the header.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
#[non_exhaustive]
// With a smaller tag, each result that may hold one is copied in odd pieces, which slows all reading.
#[repr(u64)]
pub enum Damage {
    /// It reaches past the end of the data.
    #[error("it reaches past the end of the data")]
    CutShort,
    /// It ends before its fields do.
    #[error("it is too short for its fields")]
    TooShort,
    /// It lies inside the header or outside the file.
    #[error("it lies inside the header or outside the file")]
    OutOfPlace,
    /// A size field has an impossible value.
    #[error("{0} is not a possible size")]
    BadSize(u64),
    /// No record can have this type.
    #[error("{0} is not a possible type")]
    BadType(u32),
    /// A name lacks its closing zero byte.
    #[error("its text has no end")]
    UnterminatedText,
    /// Its id belongs to no event.
    #[error("no event has the id {0}")]
    UnknownId(u64),
    /// The recording has no events, or several and no ids in its records.
    #[error("the recording does not say which event it belongs to")]
    NoEvent,
    /// The compressed stream is invalid from here on.
    #[error("the compressed data is damaged")]
    BadCompression,
    /// A compressed record is in a file whose header says that there are none.
    #[error("it is compressed, but the header announces no compression")]
    UnannouncedCompression,
    /// The tracing data, or one of its format descriptions, is not what the kernel and perf write.
    #[error("it holds a tracepoint description that cannot be understood")]
    BadDescription,
}

/// A loss that does not stop a recording from being opened.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
#[non_exhaustive]
pub enum Warning {
    /// The header was never completed. Records are read up to the end of the file.
    #[error("the recording was not finished (was perf killed?), so it has no build ids or machine details")]
    Unfinished,
    /// The file ends among its records, before its features.
    #[error(
        "the file is cut short: {missing} bytes of records, the build ids and the machine details are missing"
    )]
    CutShort {
        /// How many bytes of records are missing.
        missing: u64,
    },
    /// The features are lost, from this one on.
    #[error("the table of header features is cut short at {0}")]
    FeatureTableCutShort(Feature),
    /// One feature is lost, wholly or in part.
    #[error("bad header feature {0}: {1}")]
    BadFeature(Feature, Damage),
    /// Opening a pipe or a compressed recording met a bad record.
    #[error("{0}")]
    BadRecord(RecordError),
    /// Of a `perf record --threads` folder, only the file `data` was given or is left.
    #[error(
        "the records in the data.N files of a `perf record --threads` folder are not read: give the whole folder"
    )]
    ThreadFiles,
    /// This is the first `data.N` file that a `perf record --threads` folder lacks, though it has a later one.
    #[error("the folder lacks the file data.{0}, and so the records of one CPU")]
    MissingThreadFile(u32),
    /// The first bad record of this `data.N` file. The offset is in that file.
    #[error("data.{0}: {1}")]
    BadThreadFile(u32, RecordError),
}

impl Warning {
    /// Whether the header's list of build ids is lost with it.
    pub fn loses_build_ids(&self) -> bool {
        match *self {
            Self::Unfinished | Self::CutShort { .. } => true,
            Self::FeatureTableCutShort(first) => first <= Feature::BUILD_ID,
            Self::BadFeature(feature, _) => feature == Feature::BUILD_ID,
            _ => false,
        }
    }
}

/// Why something cannot be written. Except after `Io`, the output is as it was before the call.
#[derive(Debug, Error)]
#[non_exhaustive]
pub enum WriteError {
    /// The output failed.
    #[error("{0}")]
    Io(#[from] io::Error),
    /// A record's size must fit in 16 bits.
    #[error("a {0} record of {1} bytes is over the limit of 65535")]
    TooLarge(RecordType, usize),
    /// The attr size that was asked for is not a multiple of 8, or would drop a field that is set.
    #[error("an attr size of {0} bytes cannot hold the events")]
    AttrSize(u16),
    /// A [`SampleId`](crate::SampleId) names an event that the header lacks.
    #[error("there is no event with the index {0}")]
    NoSuchEvent(usize),
    /// A field cannot be written so that it reads back the same.
    #[error("cannot write {0}")]
    BadField(&'static str),
    /// What was given as encoded records is not a whole number of them.
    #[error("cannot write encoded records: {0}")]
    BadRecords(RecordError),
}
