//! Opens a perf recording, decodes its hardware trace and yields samples.
//!
//! This lists the functions that a small simulated program called:
//!
//! ```
//! let mut source = rperf::Source::new("demo/perf.data");
//! source.search.symfs = Some("demo/root".into());
//! let recording = rperf::Recording::open(&source)?;
//! let mut called = Vec::new();
//! recording.for_each(&rperf::Options::new("c".parse()?), |item| {
//!     if let rperf::Item::Sample(call, _) = item {
//!         called.extend(recording.symbol(call.context, call.addr).map(|symbol| symbol.name));
//!     }
//! })?;
//! assert_eq!(called, ["greet", "strlen", "write", "greet", "strlen", "write", "exit"]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`Source`] says where the recording and its binaries are. [`Options`] say which samples to make, with the
//! letters of perf's `--itrace`: `c` is calls, `b` is all branches, and `i1000ig` is each 1,000th instruction with
//! its callchain. Items come in order of time, for Intel PT, Arm CoreSight and Intel BTS alike.
//!
//! | To | Use |
//! | --- | --- |
//! | Iterate over samples, basic blocks or calls | [`Recording::samples`], [`Recording::blocks`], [`Recording::calls`] |
//! | See each sample without a copy, or stop early | [`Recording::for_each`], [`Recording::try_for_each`] |
//! | Work on samples on all cores | [`Recording::render`] |
//! | Get exact counts, call trees and timelines | [`profile`] |
//! | Only count instructions and branches | [`Recording::totals`] |
//! | Get from an address to its symbol or code | [`Recording::symbol`], [`Recording::code`] |
//! | Get to its file or source line | [`Recording::find_map`], then [`Recording::machine`] |
//! | Write a perf.data with the samples | [`inject`] |
//!
//! A call has its function, its thread, its depth, and its start and end in time and in instructions:
//!
//! ```
//! # let mut source = rperf::Source::new("demo/perf.data");
//! # source.search.symfs = Some("demo/root".into());
//! # let recording = rperf::Recording::open(&source)?;
//! let mut depths = Vec::new();
//! for call in recording.calls(&rperf::Options::new(Default::default())) {
//!     let call = call?;
//!     if recording.function(call.function).name == Some("strlen") {
//!         depths.push(call.depth);
//!     }
//! }
//! assert_eq!(depths, [2, 2]);
//! # Ok::<(), rperf::Error>(())
//! ```
//!
//! The crate's `examples` folder has two whole programs: the slowest calls of a function, and a histogram of branch targets.
//!
//! # Lost trace
//!
//! A missing binary or a damaged packet is no [`Error`]: decoding goes on after it. Each pass returns
//! [`Totals`](flow::Totals), whose `losses` say what was passed over and why. With the letter `e`, losses are also
//! samples of the kind [`SampleKind::Error`].
//!
//! ```
//! let mut source = rperf::Source::new("demo/perf.data");
//! source.search.symfs = Some("elsewhere".into());
//! let totals = rperf::Recording::open(&source)?.totals(&rperf::Options::new(Default::default()))?;
//! assert_eq!((totals.instructions, totals.losses.len()), (0, 1));
//! # Ok::<(), rperf::Error>(())
//! ```
//!
//! # Without a perf.data
//!
//! [`Source::raw`] opens a bare trace. The crates `rperf-intel-pt`, `rperf-cs-etm` and `rperf-intel-bts` also work
//! alone, on bytes of trace and code, and open no file.

// The stages, in order. Each imports only from those above it.
mod error;
mod request;
mod workers;

mod input;

mod index;
mod trace;

mod recording;
mod sample;
mod synthesis;

mod merge;
pub mod profile;

pub mod inject;

pub use error::Error;
pub use input::{RawFormat, Source};
pub use merge::{Batch, Callchains, Item, Recorded, Renderer, SampleWithStacks, Stacks};
pub use recording::{ExecutedBlock, Items, Recording};
pub use request::{Filter, Itrace, ItraceError, MemorySamples, Options, Period};
pub use rperf_arm_spe as arm_spe;
pub use rperf_cs_etm as cs_etm;
pub use rperf_flow as flow;
pub use rperf_intel_bts::RecordFormat;
pub use rperf_machine as machine;
pub use rperf_perf_data as perf_data;
pub use sample::{MemoryEvent, Pebs, Sample, SampleKind, Spe, SyntheticEvents};
pub use synthesis::Ipc;
pub use trace::{Capabilities, Format, Stream, Trace};
