//! Adds up recordings. What it keeps is by a binary's own addresses or by names, so it outlives each of them.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use rperf::Recording;
use rperf::machine::BuildId;
use rperf::profile::{Counts, has_branch_profile};

use crate::binary::{self, Choice};
use crate::feedback::Feedback;
use crate::lcov::Coverage;
use crate::{Error, Export, Outcome};

/// One export of any number of recordings, each of which can be closed once it is added.
///
/// A binary is told by its build id, whatever its path and its address on each host.
pub struct Sum<'e> {
    export: &'e Export,
    build: Option<BuildId>,
    feedback: Option<Feedback>,
    coverage: Coverage,
    /// The weight of each folded stack.
    stacks: BTreeMap<String, u64>,
}

impl<'e> Sum<'e> {
    /// An empty one. A recording that has this `build` need not know it by the export's name for its binary.
    pub fn new(export: &'e Export, build: Option<BuildId>) -> Self {
        Self { export, build, feedback: None, coverage: Coverage::default(), stacks: BTreeMap::new() }
    }

    /// Adds all of a recording or, if it fails, nothing. `outcome` is filled in either way.
    ///
    /// # Errors
    /// As for [`Export::write`]; for another build of the binary; and for a timeline, which has no sum.
    pub fn add(
        &mut self,
        recording: &Recording,
        pass: &rperf::Options,
        outcome: &mut Outcome,
    ) -> Result<(), Error> {
        let machine = recording.machine();
        let build =
            self.build.filter(|&id| machine.images().iter().any(|image| image.build_id() == Some(id)));
        let build = build.map(|id| id.to_string());
        let mut count = |name: Option<&Path>| {
            let name = name.map(|name| build.as_ref().map_or(name, Path::new));
            let choice = name.map(|name| Choice::new(machine, name, &mut outcome.warnings)).transpose()?;
            let counts = counts(recording, pass, outcome)?;
            Ok::<_, Error>((choice.map(|choice| choice.that_ran(&counts)).transpose()?, counts))
        };
        match self.export {
            Export::Bolt(name) | Export::Profgen(name) | Export::Autofdo(name) => {
                let (binary, counts) = count(Some(name))?;
                for binary in binary.iter() {
                    let more = Feedback::new(binary, &counts, matches!(self.export, Export::Autofdo(_)))?;
                    match &mut self.feedback {
                        Some(feedback) => feedback.add(more)?,
                        empty => *empty = Some(more),
                    }
                }
                Ok(())
            }
            Export::Lcov(name) => {
                crate::flow_of(recording)?;
                let (binary, counts) = count(name.as_deref())?;
                crate::has_run(pass, counts.instructions.len() as u64)?;
                self.coverage.add(
                    &binary.map_or_else(|| binary::all_that_ran(machine, &counts), |one| vec![one]),
                    &counts,
                )
            }
            Export::Folded(_) => {
                let mut text = Vec::new();
                self.export.write(recording, pass, &mut text, outcome)?;
                for (stack, weight) in
                    String::from_utf8_lossy(&text).lines().filter_map(|line| line.rsplit_once(' '))
                {
                    *self.stacks.entry(stack.to_owned()).or_default() += weight.parse().unwrap_or(0);
                }
                Ok(())
            }
            Export::Perfetto(_) => Err(Error::Unusable("a timeline is of one recording".to_owned())),
        }
    }

    /// `out` should have a buffer.
    ///
    /// # Errors
    /// If it cannot be written.
    pub fn write(self, out: &mut impl Write) -> io::Result<()> {
        match (self.export, self.feedback) {
            (Export::Bolt(_), Some(feedback)) => feedback.write_bolt(out),
            (Export::Profgen(_), Some(feedback)) => feedback.write_profgen(out),
            (Export::Autofdo(_), Some(feedback)) => feedback.write_autofdo(out),
            (Export::Lcov(_), _) => self.coverage.write(out),
            _ => self.stacks.iter().try_for_each(|(stack, weight)| writeln!(out, "{stack} {weight}")),
        }
    }
}

/// Those of the trace or, where there is none of all branches, of the samples.
fn counts(recording: &Recording, pass: &rperf::Options, outcome: &mut Outcome) -> Result<Counts, Error> {
    let events = recording.perf_data().map(|data| data.events()).unwrap_or_default();
    let counts;
    let has_stacks = events.iter().any(|event| has_branch_profile(&event.attr));
    (counts, outcome.totals) = match recording.trace() {
        Some(trace) if trace.has_flow() && (trace.bytes() > 0 || !has_stacks) => recording.counts(pass)?,
        None if !has_stacks => {
            let remedy = "record with `perf record -b`; the stacks of `--call-graph lbr` hold only calls";
            return Err(Error::Lacks(format!(
                "it has no hardware trace to export, and no branch stacks: {remedy}"
            )));
        }
        _ => recording.sampled_counts(pass)?,
    };
    Ok(counts)
}
