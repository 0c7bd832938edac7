//! What decoding a fixture must give.

use std::collections::BTreeMap;
use std::fmt;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::Path;

use rperf::flow::Totals;
use rperf::{Recording, Sample};
use rperf_files::ini::{Ini, Section};

use crate::digest::{DigestWindow, Digester, WindowId};
use crate::fixture::{self, EXPECTED, text};
use crate::recorded::RecordedBranches;
use crate::stacks::{self, StackDigests, StackWindow};
use crate::{Error, Execution, Thread, branches};

pub(crate) const TOTALS: [&str; 3] = ["instructions", "taken branches", "errors"];
pub(crate) const RECORDED: &str = "recorded branches";
/// The format that brought stacks, recorded branches, and PTWRITE and power events.
const STACKS_FORMAT: u64 = 3;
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
    /// Where there are none, PTWRITE and power events are not checked either.
    pub stacks: Option<StackDigests>,
    pub recorded: Option<RecordedBranches>,
}

/// A length that keeps the file short.
fn window_length(branches: u64) -> u64 {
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
        Self { is_execution: true, length, totals, windows, stacks: None, recorded: None }
    }

    /// All that a decoder gives for a recording with these totals. `visit` sees its branches, errors and events.
    pub fn decode(
        recording: &Recording,
        totals: &Totals,
        jobs: NonZeroUsize,
        visit: impl FnMut(&Sample),
    ) -> Result<Self, Error> {
        let (stacks, _) = StackDigests::decode(recording, stacks::period_for(totals), jobs)?;
        let (flow, _) =
            Self::decode_flow(recording, window_length(totals.taken_branches), true, jobs, visit)?;
        Ok(Self { stacks: Some(stacks), recorded: RecordedBranches::read(recording, jobs)?, ..flow })
    }

    /// All but the stacks. Also gives numbers that put the windows in the order in which they end.
    pub fn decode_flow(
        recording: &Recording,
        length: u64,
        with_notices: bool,
        jobs: NonZeroUsize,
        mut visit: impl FnMut(&Sample),
    ) -> Result<(Self, BTreeMap<WindowId, u64>), Error> {
        let (mut options, mut digester) = (branches::options(jobs), Digester::new(length));
        (options.itrace.writes, options.itrace.power) = (with_notices, with_notices);
        let totals = branches::for_each(recording, &options, |thread, sample| {
            digester.sample(thread, sample);
            visit(sample);
        })?;
        let totals = [totals.instructions, totals.taken_branches, recording.error_count(&totals)].map(Some);
        let (windows, ends) =
            digester.finish().into_iter().map(|(id, (window, end))| ((id, window), (id, end))).unzip();
        Ok((Self { is_execution: false, length, totals, windows, stacks: None, recorded: None }, ends))
    }

    pub fn read(folder: &Path) -> Result<Self, Error> {
        Ok(fixture::read_text(folder, EXPECTED, Self::parse)?)
    }

    fn parse(ini: &Ini) -> Result<Self, String> {
        let has_stacks = ini.need("expected")?.need("format")?.number::<u64>()? >= STACKS_FORMAT;
        let newer = usize::from(has_stacks);
        let head = text::head(ini, "expected", &["totals", "stretches", "stacks"][..2 + newer], &[])?;
        head.allow(&["format", "origin", "stretch length", "stack period"][..3 + newer])?;
        let positive = |key| {
            let entry = head.need(key)?;
            NonZeroU64::new(entry.number()?)
                .ok_or_else(|| entry.problem(format_args!("the {key} cannot be 0")))
        };
        let length = positive("stretch length")?.get();
        let (given, mut totals) = (ini.need("totals")?, [None; 3]);
        given.allow(&[&TOTALS[..], &[RECORDED][..newer]].concat())?;
        let recorded = given.get(RECORDED).map(|entry| {
            let (count, digits) = entry.value.split_once(char::is_whitespace).unwrap_or_default();
            let both = count.parse().ok().zip(digest(digits.trim()));
            both.map(|(count, digest)| RecordedBranches { count, digest })
                .ok_or_else(|| entry.problem("expected `COUNT DIGEST`"))
        });
        for (total, key) in totals.iter_mut().zip(TOTALS) {
            *total = given.number(key)?;
        }
        let windows = rows(ini.need("stretches")?, length, "COUNT FLOW [EVENTS TIMES [NOTICES]]", |words| {
            let digests: Option<Vec<_>> = words.get(1..)?.iter().map(|word| digest(word)).collect();
            let (flow, details, notices) = match digests?[..] {
                [flow] => (flow, None, None),
                [flow, events, times] => (flow, Some([events, times]), None),
                [flow, events, times, notices] if has_stacks => (flow, Some([events, times]), Some(notices)),
                _ => return None,
            };
            Some(DigestWindow {
                branches: words[0].parse().ok().filter(|&count| count <= length)?,
                flow,
                details,
                notices,
            })
        })?;
        let stacks = has_stacks.then(|| {
            let windows = rows(
                ini.need("stacks")?,
                stacks::WINDOW_LENGTH as u64,
                "CALLCHAINS BRANCHES MARKS",
                stack_window,
            )?;
            Ok::<_, String>(StackDigests { period: positive("stack period")?, windows })
        });
        Ok(Self {
            is_execution: head.need("origin")?.choice(&ORIGINS)?,
            length,
            totals,
            windows,
            stacks: stacks.transpose()?,
            recorded: recorded.transpose()?,
        })
    }
}

/// The windows of a section, each `length` long, whose values have this `form`.
fn rows<T>(
    section: &Section,
    length: u64,
    form: &str,
    parse: impl Fn(&[&str]) -> Option<T>,
) -> Result<BTreeMap<WindowId, T>, String> {
    let mut windows = BTreeMap::new();
    for entry in &section.entries {
        let row = || {
            let (thread, first) = entry.key.split_once(' ')?;
            let (tid, cpu) = thread.split_once('@').unwrap_or((thread, "-1"));
            let first = first.parse().ok().filter(|first| first % length == 0)?;
            let window = parse(&entry.value.split_whitespace().collect::<Vec<_>>())?;
            Some(((Thread::new(tid.parse().ok()?, cpu.parse().ok()?), first), window))
        };
        let (id, window) =
            row().ok_or_else(|| entry.problem(format_args!("expected `THREAD[@CPU] FIRST = {form}`")))?;
        if windows.insert(id, window).is_some() {
            return Err(entry.problem("this thread and number are given twice"));
        }
    }
    Ok(windows)
}

fn digest(word: &str) -> Option<u32> {
    u32::from_str_radix(word, 16).ok()
}

fn stack_window(words: &[&str]) -> Option<StackWindow> {
    let [callchains, branch_stacks, marks] = words else { return None };
    let marks = (0..marks.len()).step_by(2).map(|at| u8::from_str_radix(marks.get(at..at + 2)?, 16).ok());
    let marks = marks.collect::<Option<Vec<_>>>().filter(|marks| marks.len() <= stacks::WINDOW_LENGTH)?;
    Some(StackWindow { callchains: digest(callchains)?, branch_stacks: digest(branch_stacks)?, marks })
}

fn key((Thread { tid, cpu }, first): &WindowId) -> String {
    if *cpu == -1 { format!("{tid} {first}") } else { format!("{tid}@{cpu} {first}") }
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (origin, _) = ORIGINS[usize::from(self.is_execution)];
        let format = if self.stacks.is_some() { STACKS_FORMAT } else { 1 };
        writeln!(f, "[expected]\nformat = {format}\norigin = {origin}\nstretch length = {}", self.length)?;
        self.stacks.iter().try_for_each(|stacks| writeln!(f, "stack period = {}", stacks.period))?;
        writeln!(f, "\n[totals]")?;
        for (key, total) in TOTALS.iter().zip(self.totals) {
            total.iter().try_for_each(|total| writeln!(f, "{key} = {total}"))?;
        }
        self.recorded.iter().try_for_each(|recorded| writeln!(f, "{RECORDED} = {recorded}"))?;
        let digests =
            if self.is_execution { "digest of flow" } else { "digests of flow, events, times and notices" };
        writeln!(f, "\n[stretches]\n# thread, first branch = branches, {digests}")?;
        for (id, DigestWindow { branches, flow, details, notices }) in &self.windows {
            write!(f, "{} = {branches} {flow:08x}", key(id))?;
            details.iter().flatten().chain(notices).try_for_each(|digest| write!(f, " {digest:08x}"))?;
            writeln!(f)?;
        }
        let Some(stacks) = &self.stacks else { return Ok(()) };
        writeln!(
            f,
            "\n[stacks]\n# thread, first stack = digests of callchains and branch stacks, a mark for each stack"
        )?;
        for (id, StackWindow { callchains, branch_stacks, marks }) in &stacks.windows {
            write!(f, "{} = {callchains:08x} {branch_stacks:08x} ", key(id))?;
            marks.iter().try_for_each(|mark| write!(f, "{mark:02x}"))?;
            writeln!(f)?;
        }
        Ok(())
    }
}
