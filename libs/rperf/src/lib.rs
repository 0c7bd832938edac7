//! Opens a perf recording, decodes its hardware trace and yields samples.
//!
//! ```
//! use rperf::{Item, Options, Recording, SampleKind, Source};
//!
//! let mut source = Source::new("../../fixtures/demo/perf.data");
//! source.search.symfs = Some("../../fixtures/demo/root".into());
//! let recording = Recording::open(&source)?;
//! let mut called = Vec::new();
//! recording.for_each(&Options::new("c".parse()?), |item| {
//!     if let Item::Sample(sample, _) = item && sample.kind == SampleKind::Branch {
//!         called.extend(recording.symbol(sample.context, sample.addr).map(|symbol| symbol.name));
//!     }
//! })?;
//! assert!(!called.is_empty());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`Recording::render`] does the same on all cores, and [`Recording::totals`] only counts.

mod batch;
mod callchains;
mod code;
mod error;
pub mod fixture;
mod focus;
pub mod inject;
mod input;
mod itrace;
mod options;
mod pebs;
mod pipeline;
pub mod profile;
mod raw_data;
mod recording;
mod sample;
mod side_band;
mod synthesis;
mod synthetic;
mod trace;

pub use batch::{Batch, Item, Recorded, Renderer, Stacks};
pub use callchains::Callchains;
pub use error::Error;
pub use focus::Focus;
pub use input::{RawFormat, Source};
pub use itrace::{Itrace, ItraceError, Period};
pub use options::Options;
pub use pebs::Pebs;
pub use recording::Recording;
pub use rperf_cs_etm as cs_etm;
pub use rperf_flow as flow;
pub use rperf_intel_bts::RecordFormat;
pub use rperf_machine as machine;
pub use rperf_perf_data as perf_data;
pub use sample::{Sample, SampleKind};
pub use synthesis::Ipc;
pub use synthetic::SyntheticEvents;
pub use trace::{Abilities, Format, Stream, Trace};
