//! Compares what a fixture gives with what it expects.

use std::collections::BTreeMap;
use std::io::Write;
use std::num::NonZeroUsize;
use std::path::Path;

use rperf::Recording;
use rperf_files::{Inputs, Replacement};

use crate::digest::{DigestWindow, WindowId};
use crate::expected::{RECORDED, Results, TOTALS};
use crate::fixture::{self, EXPECTED, open};
use crate::location::TraceLocation;
use crate::recorded::RecordedBranches;
use crate::{Error, Line, Verdict, branches};

/// What differs in a window. The gravest comes first, as it may have caused the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Aspect {
    Flow,
    Events,
    Times,
    Notices,
}

pub(crate) fn check(folder: &Path, jobs: NonZeroUsize) -> Result<Verdict, Error> {
    let (recording, expected) = (open(folder)?, Results::read(folder)?);
    let (found, ends) =
        Results::decode_flow(&recording, expected.length, expected.stacks.is_some(), jobs, |_| {})?;
    let mut lines = first_difference(&recording, &expected, &found, &ends)?;
    // Other flow is the cause of other stacks.
    if let Some(stacks) = expected.stacks.as_ref().filter(|_| lines.is_empty()) {
        lines = stacks.first_difference(&recording, jobs)?;
    }
    for ((name, expected), found) in TOTALS.iter().zip(expected.totals).zip(found.totals) {
        if let Some((expected, found)) = expected.zip(found).filter(|(expected, found)| expected != found) {
            lines.push(format!("{name}: expected {expected}, found {found}").into());
        }
    }
    if let Some(expected) = expected.recorded {
        let found = RecordedBranches::read(&recording, jobs)?.unwrap_or_default();
        lines.extend(
            (expected != found).then(|| format!("{RECORDED}: expected {expected}, found {found}").into()),
        );
    }
    recording.check_files()?;
    Ok(if lines.is_empty() { Verdict::Passed } else { Verdict::Differs(lines) })
}

pub(crate) fn bless(folder: &Path, jobs: NonZeroUsize) -> Result<Verdict, Error> {
    // A file that cannot be read may hold an execution, or be of a newer format.
    let path = folder.join(EXPECTED);
    let old = path.exists().then(|| Results::read(folder)).transpose()?;
    if old.as_ref().is_some_and(|old| old.is_execution) {
        let mut verdict = check(folder, jobs)?;
        if let Verdict::Differs(lines) = &mut verdict {
            lines.push(format!("not blessed: {EXPECTED} is what really ran; delete it to replace it").into());
        }
        return Ok(verdict);
    }
    let recording = open(folder)?;
    let found = Results::decode(&recording, &recording.totals(&branches::options(jobs))?, jobs, |_| {})?;
    recording.check_files()?;
    if old.as_ref() == Some(&found) {
        return Ok(Verdict::Passed);
    }
    let replace = || {
        let (new, inputs) = (Replacement::new(&path)?, Inputs::default());
        fixture::files(folder).iter().filter(|file| **file != path).for_each(|file| inputs.note_path(file));
        new.file().write_all(found.to_string().as_bytes()).and_then(|()| new.publish(&inputs))
    };
    replace().map(|()| Verdict::Blessed).map_err(Error::at(&path))
}

fn first_difference(
    recording: &Recording,
    expected: &Results,
    found: &Results,
    ends: &BTreeMap<WindowId, u64>,
) -> Result<Vec<Line>, Error> {
    // A window that is missing ends with what there is of its thread.
    let end = |id: &WindowId| {
        ends.range(..=id).next_back().filter(|(before, _)| before.0 == id.0).map_or(u64::MAX, |(_, end)| *end)
    };
    let differing = expected.windows.keys().chain(found.windows.keys()).filter_map(|id| {
        let aspect = differs(expected.windows.get(id), found.windows.get(id), expected.is_execution)?;
        Some((aspect >= Aspect::Times, end(id), *id, aspect))
    });
    let Some((_, _, id @ (thread, first), aspect)) = differing.min() else { return Ok(Vec::new()) };
    let [wanted, got] =
        [expected, found].map(|results| results.windows.get(&id).map_or(0, |window| window.branches));
    let what = match aspect {
        Aspect::Flow if wanted != got => format!("it has {got} branches, not {wanted}"),
        Aspect::Flow => "it takes other branches".to_owned(),
        Aspect::Events => {
            "it has the same branches, but other flags, trace starts and ends, interrupts or errors".into()
        }
        Aspect::Notices => "it has the same flow, but other PTWRITE or power events".into(),
        Aspect::Times => "it has the same flow, but other times or CPUs".into(),
    };
    let range = first..first.saturating_add(expected.length);
    let title =
        format!("first stretch that differs: {thread}, branches {first} to {}: {what}", range.end - 1);
    Ok([title.into()]
        .into_iter()
        .chain(TraceLocation::find(recording, thread, range)?.describe(recording))
        .collect())
}

fn differs(
    expected: Option<&DigestWindow>,
    found: Option<&DigestWindow>,
    is_execution: bool,
) -> Option<Aspect> {
    let flow = |window: Option<&DigestWindow>| window.map_or((0, 0), |window| (window.branches, window.flow));
    if flow(expected) != flow(found) {
        return Some(Aspect::Flow);
    }
    match (expected, found) {
        (Some(expected), Some(found)) => match expected.details.zip(found.details)? {
            ([events, _], [others, _]) if events != others => Some(Aspect::Events),
            (times, others) if times != others => Some(Aspect::Times),
            _ => (expected.notices != found.notices).then_some(Aspect::Notices),
        },
        // It has events alone, of which an execution does not tell.
        _ => (!is_execution).then_some(Aspect::Events),
    }
}
