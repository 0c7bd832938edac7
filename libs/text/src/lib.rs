//! Prints a recording as perf does: the lines of [`script`], and the tables of [`report`], [`annotate`] and [`lock`].
//! [`latency`] and [`tail`] say why a call was slow, and what ran last.
//!
//! This lists the calls of a small simulated program, as `perf script --itrace=c -F addr,sym` would:
//!
//! ```
//! use rperf_text::script::{Options, Script};
//!
//! let mut source = rperf::Source::new("demo/perf.data");
//! source.search.symfs = Some("demo/root".into());
//! let recording = rperf::Recording::open(&source)?;
//! let (mut options, mut text) = (Options::default(), Vec::new());
//! options.fields.apply("addr,sym")?;
//! let outcome = Script::new(&recording, rperf::Options::new("c".parse()?), &options)?.write(&mut text)?;
//! assert!(text.starts_with(b" =>           401012 greet\n") && outcome.warnings.is_empty());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Nothing here prints a warning: each pass returns them in its [`Outcome`], and [`losses`] words what was lost.

pub mod annotate;
mod filter;
pub mod frames;
pub mod gaps;
mod header;
mod kernel;
pub mod latency;
pub mod lock;
pub mod losses;
mod outcome;
pub mod record_text;
pub mod report;
pub mod script;
pub mod tail;
mod text;
mod time_of_day;
mod time_ranges;

pub use filter::FilterOptions;
pub use header::header;
pub use outcome::{Outcome, nothing_ran};
pub use text::{Text, counted, grouped, printable, printable_path};
pub use time_ranges::TimeRanges;

/// Why nothing, or not all, was printed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The recording cannot be read.
    #[error(transparent)]
    Input(#[from] rperf::Error),
    /// The text cannot be written.
    #[error(transparent)]
    Output(#[from] std::io::Error),
    /// The recording or a filter cannot give what the options ask for.
    #[error("{0}")]
    Failed(String),
    /// The options contradict each other.
    #[error("{0}")]
    Usage(String),
}
