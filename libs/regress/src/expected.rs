//! What decoding a fixture must give.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroUsize;
use std::path::Path;

use rperf::Recording;
use rperf::fixture::{self, Document, Entry};

use crate::digest::{Digester, Stretch, StretchId};
use crate::{Error, Execution, Thread, branches};

/// The file in a fixture's folder that holds its expected results.
pub const EXPECTED: &str = "expected.ini";
pub(crate) const TOTALS: [&str; 3] = ["instructions", "taken branches", "errors"];
const ORIGINS: [(&str, bool); 2] = [("decoder", false), ("execution", true)];

/// Totals and digests. It prints as its file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Results {
    /// Whether they are what really ran, and not what a decoder once said.
    pub is_execution: bool,
    /// The branches in a full stretch.
    pub length: u64,
    /// Those of [`TOTALS`] that are known.
    pub totals: [Option<u64>; 3],
    pub stretches: BTreeMap<StretchId, Stretch>,
}

/// A length that keeps the file short.
pub(crate) fn stretch_length(branches: u64) -> u64 {
    const MOST_FULL_STRETCHES: u64 = 64;
    const SHORTEST: u64 = 16;
    branches.div_ceil(MOST_FULL_STRETCHES).next_power_of_two().max(SHORTEST)
}

impl Results {
    pub fn of_execution(execution: &Execution) -> Self {
        let count = execution.branches.len() as u64;
        let length = stretch_length(count);
        let mut digester = Digester::new(length);
        execution.branches.iter().for_each(|&branch| digester.branch(branch));
        let stretches = digester.finish().into_iter().map(|(id, (stretch, _))| (id, stretch)).collect();
        let totals = [execution.instructions, Some(count), execution.errors];
        Self { is_execution: true, length, totals, stretches }
    }

    /// Decodes a recording. Also gives numbers that put the stretches in the order in which they end.
    pub fn decode(
        recording: &Recording,
        length: Option<u64>,
        jobs: NonZeroUsize,
    ) -> Result<(Self, BTreeMap<StretchId, u64>), Error> {
        let options = branches::options(jobs);
        let length = match length {
            Some(length) => length,
            None => stretch_length(recording.totals(&options)?.taken_branches),
        };
        let mut digester = Digester::new(length);
        let totals =
            branches::for_each(recording, &options, |thread, sample| digester.sample(thread, sample))?;
        let totals = [totals.instructions, totals.taken_branches, recording.error_count(&totals)].map(Some);
        let (stretches, ends) =
            digester.finish().into_iter().map(|(id, (stretch, end))| ((id, stretch), (id, end))).unzip();
        Ok((Self { is_execution: false, length, totals, stretches }, ends))
    }

    pub fn read(folder: &Path) -> Result<Self, Error> {
        Ok(fixture::read_document(folder, EXPECTED, Self::parse)?)
    }

    fn parse(document: &Document) -> Result<Self, String> {
        let head = document.check("expected", &["totals", "stretches"], &[])?;
        head.allow(&["format", "origin", "stretch length"])?;
        let entry = head.need("stretch length")?;
        let length = Some(entry.number()?).filter(|&length| length > 0);
        let length = length.ok_or_else(|| entry.problem("a stretch cannot be empty"))?;
        let (given, mut totals) = (document.need("totals")?, [None; 3]);
        given.allow(&TOTALS)?;
        for (total, key) in totals.iter_mut().zip(TOTALS) {
            *total = given.get(key).map(Entry::number).transpose()?;
        }
        let mut stretches = BTreeMap::new();
        for entry in &document.need("stretches")?.entries {
            let row =
                row(entry).filter(|((_, first), stretch)| first % length == 0 && stretch.branches <= length);
            let (id, stretch) = row
                .ok_or_else(|| entry.problem("expected `THREAD[@CPU] FIRST = COUNT FLOW [EVENTS TIMES]`"))?;
            if stretches.insert(id, stretch).is_some() {
                return Err(entry.problem("this stretch is given twice"));
            }
        }
        Ok(Self { is_execution: head.need("origin")?.choice(&ORIGINS)?, length, totals, stretches })
    }
}

fn row(entry: &Entry) -> Option<(StretchId, Stretch)> {
    let (thread, first) = entry.key.split_once(' ')?;
    let (tid, cpu) = thread.split_once('@').unwrap_or((thread, "-1"));
    let mut words = entry.value.split_whitespace();
    let branches = words.next()?.parse().ok()?;
    let digests: Option<Vec<_>> = words.map(|word| u32::from_str_radix(word, 16).ok()).collect();
    let stretch = match digests?[..] {
        [flow] => Stretch { branches, flow, details: None },
        [flow, events, times] => Stretch { branches, flow, details: Some([events, times]) },
        _ => return None,
    };
    Some(((Thread::new(tid.parse().ok()?, cpu.parse().ok()?), first.parse().ok()?), stretch))
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (origin, _) = ORIGINS[usize::from(self.is_execution)];
        writeln!(f, "[expected]\nformat = 1\norigin = {origin}")?;
        writeln!(f, "stretch length = {}\n\n[totals]", self.length)?;
        for (key, total) in TOTALS.iter().zip(self.totals) {
            total.iter().try_for_each(|total| writeln!(f, "{key} = {total}"))?;
        }
        let digests = if self.is_execution { "digest of flow" } else { "digests of flow, events and times" };
        writeln!(f, "\n[stretches]\n# thread, first branch = branches, {digests}")?;
        for ((Thread { tid, cpu }, first), Stretch { branches, flow, details }) in &self.stretches {
            let cpu = if *cpu == -1 { String::new() } else { format!("@{cpu}") };
            write!(f, "{tid}{cpu} {first} = {branches} {flow:08x}")?;
            details.iter().flatten().try_for_each(|digest| write!(f, " {digest:08x}"))?;
            writeln!(f)?;
        }
        Ok(())
    }
}
