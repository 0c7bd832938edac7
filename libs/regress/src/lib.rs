//! Keeps recordings as self-contained fixtures, and tests decoders against them.
//!
//! ```
//! let mut source = rperf::Source::new("demo/perf.data");
//! source.search.symfs = Some("demo/root".into());
//! let fixtures = tempfile::tempdir()?;
//! rperf_regress::Bundle::new(source).write(&fixtures.path().join("demo"))?;
//!
//! // In a test, this one line checks all fixtures below a folder.
//! rperf_regress::assert_all(fixtures.path());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! If it is known what really ran, [`Bundle::execution`] makes that the expected result. [`open`] gives a fixture's
//! [`Recording`](rperf::Recording).

mod against;
mod branches;
mod bundle;
mod check;
mod digest;
mod error;
mod expected;
mod fixture;
mod location;
mod recorded;
mod stacks;
mod suite;

pub use against::{Decoder, end_decoders};
pub use branches::{Branch, Thread};
pub use bundle::{Bundle, Bundled, Cut, Execution};
pub use error::Error;
pub use fixture::{files, is_at as is_fixture, open, resolve};
pub use location::TraceSpan;
pub use suite::{Line, Mode, Outcome, Verdict, assert_all, find, run, run_within};
