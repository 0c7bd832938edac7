//! What decoding a fixture must give.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroUsize;
use std::path::Path;

use rperf::Recording;
use rperf_files::ini::{Entry, Ini};

use crate::digest::{DigestWindow, Digester, WindowId};
use crate::fixture::{self, EXPECTED, text};
use crate::{Error, Execution, Thread, branches};

pub(crate) const TOTALS: [&str; 3] = ["instructions", "taken branches", "errors"];
const ORIGINS: [(&str, bool); 2] = [("decoder", false), ("execution", true)];

/// Totals and digests. It prints as its file, in which a window is called a stretch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Results {
    /// Whether they are what really ran, and not what a decoder once said.
    pub is_execution: bool,
    /// The branches in a full window.
    pub length: u64,
    /// Those of [`TOTALS`] that are known.
    pub totals: [Option<u64>; 3],
    pub windows: BTreeMap<WindowId, DigestWindow>,
}

/// A length that keeps the file short.
pub(crate) fn window_length(branches: u64) -> u64 {
    const MOST_FULL_WINDOWS: u64 = 64;
    const SHORTEST: u64 = 16;
    branches.div_ceil(MOST_FULL_WINDOWS).next_power_of_two().max(SHORTEST)
}

impl Results {
    pub fn of_execution(execution: &Execution) -> Self {
        let count = execution.branches.len() as u64;
        let length = window_length(count);
        let mut digester = Digester::new(length);
        execution.branches.iter().for_each(|&branch| digester.branch(branch));
        let windows = digester.finish().into_iter().map(|(id, (window, _))| (id, window)).collect();
        let totals = [execution.instructions, Some(count), execution.errors];
        Self { is_execution: true, length, totals, windows }
    }

    /// Decodes a recording. Also gives numbers that put the windows in the order in which they end.
    pub fn decode(
        recording: &Recording,
        length: Option<u64>,
        jobs: NonZeroUsize,
    ) -> Result<(Self, BTreeMap<WindowId, u64>), Error> {
        let options = branches::options(jobs);
        let length = match length {
            Some(length) => length,
            None => window_length(recording.totals(&options)?.taken_branches),
        };
        let mut digester = Digester::new(length);
        let totals =
            branches::for_each(recording, &options, |thread, sample| digester.sample(thread, sample))?;
        recording.check_files()?;
        let totals = [totals.instructions, totals.taken_branches, recording.error_count(&totals)].map(Some);
        let (windows, ends) =
            digester.finish().into_iter().map(|(id, (window, end))| ((id, window), (id, end))).unzip();
        Ok((Self { is_execution: false, length, totals, windows }, ends))
    }

    pub fn read(folder: &Path) -> Result<Self, Error> {
        Ok(fixture::read_text(folder, EXPECTED, Self::parse)?)
    }

    fn parse(ini: &Ini) -> Result<Self, String> {
        let head = text::head(ini, "expected", &["totals", "stretches"], &[])?;
        head.allow(&["format", "origin", "stretch length"])?;
        let entry = head.need("stretch length")?;
        let length = Some(entry.number()?).filter(|&length| length > 0);
        let length = length.ok_or_else(|| entry.problem("a stretch cannot be empty"))?;
        let (given, mut totals) = (ini.need("totals")?, [None; 3]);
        given.allow(&TOTALS)?;
        for (total, key) in totals.iter_mut().zip(TOTALS) {
            *total = given.number(key)?;
        }
        let mut windows = BTreeMap::new();
        for entry in &ini.need("stretches")?.entries {
            let row =
                row(entry).filter(|((_, first), window)| first % length == 0 && window.branches <= length);
            let (id, window) = row
                .ok_or_else(|| entry.problem("expected `THREAD[@CPU] FIRST = COUNT FLOW [EVENTS TIMES]`"))?;
            if windows.insert(id, window).is_some() {
                return Err(entry.problem("this stretch is given twice"));
            }
        }
        Ok(Self { is_execution: head.need("origin")?.choice(&ORIGINS)?, length, totals, windows })
    }
}

fn row(entry: &Entry) -> Option<(WindowId, DigestWindow)> {
    let (thread, first) = entry.key.split_once(' ')?;
    let (tid, cpu) = thread.split_once('@').unwrap_or((thread, "-1"));
    let mut words = entry.value.split_whitespace();
    let branches = words.next()?.parse().ok()?;
    let digests: Option<Vec<_>> = words.map(|word| u32::from_str_radix(word, 16).ok()).collect();
    let window = match digests?[..] {
        [flow] => DigestWindow { branches, flow, details: None },
        [flow, events, times] => DigestWindow { branches, flow, details: Some([events, times]) },
        _ => return None,
    };
    Some(((Thread::new(tid.parse().ok()?, cpu.parse().ok()?), first.parse().ok()?), window))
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
        for ((Thread { tid, cpu }, first), DigestWindow { branches, flow, details }) in &self.windows {
            let cpu = if *cpu == -1 { String::new() } else { format!("@{cpu}") };
            write!(f, "{tid}{cpu} {first} = {branches} {flow:08x}")?;
            details.iter().flatten().try_for_each(|digest| write!(f, " {digest:08x}"))?;
            writeln!(f)?;
        }
        Ok(())
    }
}
