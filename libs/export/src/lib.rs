//! Writes a hardware trace as an exact profile, a timeline or coverage, each in the format of the tool that reads it.
//!
//! This gives the stacks of a small simulated program, for a flame graph:
//!
//! ```
//! use rperf_export::{Export, Outcome, Weight};
//!
//! let mut source = rperf::Source::new("demo/perf.data");
//! source.search.symfs = Some("demo/root".into());
//! let (recording, pass) = (rperf::Recording::open(&source)?, rperf::Options::new(Default::default()));
//! let (mut stacks, mut outcome) = (Vec::new(), Outcome::default());
//! Export::Folded(Weight::Instructions).write(&recording, &pass, &mut stacks, &mut outcome)?;
//! assert!(String::from_utf8(stacks)?.contains(";greet;strlen ") && outcome.totals.losses.is_empty());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod binary;
mod feedback;
mod folded;
mod lcov;
mod perfetto;
pub mod sqlite;
mod sum;

use std::io::{self, Write};
use std::path::PathBuf;

use rperf::{Recording, Trace};
pub use rperf_text::Outcome;
use rperf_text::nothing_ran;

pub use self::folded::Weight;
pub use self::sum::Sum;

/// What to write. A binary goes by its name, its recorded path, its build id or the path of a copy.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Export {
    /// A binary's branch and range counts for perf2bolt, as a pre-aggregated profile.
    Bolt(PathBuf),
    /// The same for llvm-profgen, as an unsymbolized profile.
    Profgen(PathBuf),
    /// The same for create_gcov, as text.
    Autofdo(PathBuf),
    /// A timeline for the Perfetto UI, of the calls that take at least this many nanoseconds.
    Perfetto(u64),
    /// Call stacks for a flame graph.
    Folded(Weight),
    /// Line, function and branch coverage for `genhtml`, of one binary or of all.
    Lcov(Option<PathBuf>),
}

/// Why nothing, or not all, was written.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The recording cannot be read.
    #[error(transparent)]
    Input(#[from] rperf::Error),
    /// The export cannot be written.
    #[error(transparent)]
    Output(#[from] io::Error),
    /// The recording does not have what the export needs.
    #[error("{0}")]
    Lacks(String),
    /// The binary that was named cannot be one that ran.
    #[error("{0}")]
    Unusable(String),
}

impl Export {
    /// `out` should have a buffer. `outcome` is filled in even if it fails, as what was lost is often the reason.
    pub fn write(
        &self,
        recording: &Recording,
        pass: &rperf::Options,
        out: &mut impl Write,
        outcome: &mut Outcome,
    ) -> Result<(), Error> {
        match *self {
            Self::Bolt(_) | Self::Profgen(_) | Self::Autofdo(_) | Self::Lcov(_) => {
                let mut sum = Sum::new(self, None);
                sum.add(recording, pass, outcome)?;
                Ok(sum.write(out)?)
            }
            Self::Perfetto(least) => {
                flow_of(recording)?;
                perfetto::write(recording, pass, least, out, outcome)
            }
            Self::Folded(weight) => {
                if !flow_of(recording)?.is_timed() && weight == Weight::Time {
                    return Err(Error::Lacks("its trace has no times; use --weight instructions".to_owned()));
                }
                let tree;
                let mut pass = pass.clone();
                pass.merges_threads = true;
                (tree, outcome.totals) = recording.call_tree(&pass, weight == Weight::Time)?;
                has_run(&pass, tree.nodes.iter().map(|node| node.instructions).sum())?;
                folded::write(recording.machine(), &tree, weight, out)
            }
        }
    }
}

/// Its trace of all branches.
fn flow_of(recording: &Recording) -> Result<&Trace, Error> {
    let lack =
        "it has no hardware trace to export in this format; samples serve only bolt, profgen and autofdo";
    recording.trace().filter(|trace| trace.has_flow()).ok_or_else(|| Error::Lacks(lack.to_owned()))
}

fn has_run(pass: &rperf::Options, instructions: u64) -> Result<(), Error> {
    match instructions {
        0 => Err(Error::Lacks(nothing_ran(pass).to_owned())),
        _ => Ok(()),
    }
}
