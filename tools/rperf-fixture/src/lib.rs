//! Builds test recordings, so that no test needs trace hardware, an assembler or perf.
//!
//! - A [`Scenario`] is one readable text with code, packets and expected output. [`check`] runs a decoder on it.
//!   `fixtures/README.md` describes the format.
//! - [`random`] makes random programs with simulated traces and their ground truth.
//! - [`Record`] runs a real program under qemu-user, and simulates its trace. [`StackScore`] holds a decoder's
//!   callchains against the true stacks of such a run.
//! - [`mod@reference`] is a plain decoder to compare a fast one with.
//!
//! ```
//! let text = "
//!     [image /bin/app]
//!     main: syscall
//!
//!     [intel-pt]
//!     psb; tsc 1000; psbend; mode.exec 64; pge main; pgd
//! ";
//! let folder = tempfile::tempdir()?;
//! rperf_fixture::Scenario::parse("example", text)?.build(folder.path())?;
//! assert!(folder.path().join("perf.data").exists() && folder.path().join("root/bin/app").exists());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod arm_spe;
mod check;
mod coresight;
mod error;
mod flow;
mod intel_bts;
mod intel_pt;
pub mod random;
mod record;
mod recording;
pub mod reference;
mod scenario;
mod true_stacks;

pub use check::{Program, bless, check};
pub use error::Error;
pub use flow::{Branch, BranchKind, Flow};
pub use record::Record;
pub use recording::Image;
pub use scenario::Scenario;
pub use true_stacks::StackScore;
