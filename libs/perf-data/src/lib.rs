//! Reads and writes the recordings of Linux `perf`. Hardware traces are lent as bytes, not interpreted.
//!
//! ```
//! use std::io::Cursor;
//!
//! use rperf_perf_data::{Attr, Body, Event, Header, Misc, PerfData, Sample, SampleId, SampleType, Writer};
//!
//! let attr = Attr { sample_type: SampleType::IP | SampleType::TIME, ..Attr::default() };
//! let event = Event { name: "cycles".to_owned(), attr, ids: vec![1] };
//! let header = Header { events: vec![event], ..Header::default() };
//! let mut writer = Writer::file(Cursor::new(Vec::new()), &header)?;
//! let id = SampleId { time: Some(1_000), ..SampleId::default() };
//! writer.write(Misc::USER, &id, &Body::Sample(Sample { ip: 0x401000, ..Sample::default() }))?;
//! let bytes = writer.finish()?.into_inner();
//!
//! // `PerfData::open` does the same for a path.
//! let recording = PerfData::from_bytes("example", bytes)?;
//! let mut samples = Vec::new();
//! for record in recording.ordered_records() {
//!     let record = record?;
//!     if let Body::Sample(sample) = record.parse()? {
//!         let id = record.sample_id()?;
//!         samples.push((recording.events()[id.event].name.as_str(), id.time, sample.ip));
//!     }
//! }
//! assert_eq!(samples, [("cycles", Some(1_000), 0x401000)]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Damage
//!
//! A recording opens as long as its events can be read. [`PerfData::warnings`] says what opening found to be
//! lost. A bad record header is an error among the items of an iteration, which goes on at the next good
//! record. Text comes as it was recorded, so escape it before showing it.
//!
//! # Limits
//!
//! - A stream is copied to an unlinked file in the temporary folder, and so are the expanded records of
//!   `perf record -z`. They may expand to 4,096 times the size of the recording, or to 256 MiB if that is more.
//! - The records of a `perf record --threads` folder are joined in such a file too.
//! - A [`Tracepoint`] may have 512 fields. Its `print fmt` is not interpreted.
//! - The writer does not compress.

mod attr;
mod bytes;
mod codes;
mod error;
mod event;
mod event_name;
mod features;
mod flags;
mod read;
mod record;
mod time;
mod tracepoint;
mod write;

pub use attr::Attr;
pub use bytes::{ByteOrder, Cursor, Words};
pub use codes::{Feature, RecordType};
pub use error::{Damage, OpenCause, OpenError, RecordError, Warning, WriteError};
pub use event::Event;
pub use features::{CpuCount, Features, FileBuildId, Pmu};
pub use flags::{AttrFlags, BranchSampleType, ReadFormat, SampleType};
pub use read::ordered::OrderedRecords;
pub use read::records::Records;
pub use read::{Format, PerfData};
pub use record::body::Body;
pub use record::branch::{Branch, BranchStack};
pub use record::counters::{Counter, Counters};
pub use record::misc::{CpuMode, Misc};
pub use record::sample::{Registers, Sample};
pub use record::sample_id::SampleId;
pub use record::side_band::{
    Comm, FileIdentity, Ksymbol, Mmap, MmapDetails, Switch, Task, TextPoke, Throttle,
};
pub use record::trace::{Aux, Auxtrace, AuxtraceError, IdIndex, IdIndexEntry};
pub use record::{Record, RecordOffset};
pub use time::TimeConversion;
pub use tracepoint::{Tracepoint, TracepointArray, TracepointField, TracepointValue};
pub use write::Writer;
pub use write::encoder::Encoder;
pub use write::header::{Compression, Header};
