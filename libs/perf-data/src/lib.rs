//! Reads and writes the recordings of Linux `perf`. Hardware traces are lent as bytes, not interpreted.
//!
//! ```no_run
//! use rperf_perf_data::{Body, PerfData};
//!
//! let recording = PerfData::open("perf.data")?;
//! for record in recording.ordered_records() {
//!     let record = record?;
//!     if let Body::Sample(sample) = record.parse()? {
//!         let id = record.sample_id()?;
//!         println!("{} {:?} {:#x}", recording.events()[id.event].name, id.time, sample.ip);
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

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

pub use attr::Attr;
pub use bytes::{ByteOrder, Words};
pub use codes::{Feature, RecordType};
pub use error::{Damage, OpenCause, OpenError, RecordError, Warning};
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
