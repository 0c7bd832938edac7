//! How long the calls of each function take, and why the slow ones do.

mod breakdown;
mod explain;
mod json;
mod names;
mod text;

use std::borrow::Cow;
use std::cmp::Reverse;
use std::io::Write;

use rperf::profile::{Call, Latencies, Latency};
use rperf::{Recording, Trace};

use crate::outcome::{nothing_ran, trace_of};
use crate::text::{printable, printable_path};
use crate::{Error, Outcome};

/// Fewer calls have no typical one.
const LEAST_CALLS: u64 = 10;

/// What puts a function at the top of the table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "the others are the table's columns")]
pub enum Order {
    /// The time by which its calls have exceeded its median.
    #[default]
    Excess,
    Calls,
    Total,
    Own,
    P50,
    P99,
    Max,
}

/// What is shown, and how.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The functions whose calls are explained, by name or glob. Without any, all are in the table.
    pub functions: Vec<String>,
    /// How many calls of each are listed.
    pub slowest: usize,
    /// The order of the functions.
    pub order: Order,
    /// The most functions in the table.
    pub top: Option<usize>,
    /// Let inlined functions count as their callers.
    pub hides_inlined: bool,
    /// Print one JSON object.
    pub json: bool,
    /// The start of a command line that exports this recording.
    pub export_command: String,
}

/// A line of the table.
struct Row<'r> {
    name: Cow<'r, str>,
    latency: Latency,
    p50: u64,
    p99: u64,
    excess: u64,
}

impl<'r> Row<'r> {
    fn new(recording: &'r Recording, latency: Latency) -> Self {
        let (name, p50) =
            (recording.function(latency.function).label(recording.machine()), latency.percentile(50));
        let over =
            |&(value, count): &(u64, u64)| value.min(latency.max).saturating_sub(p50).saturating_mul(count);
        let excess = latency.durations.buckets().iter().map(over).fold(0, u64::saturating_add);
        Self { name, p50, p99: latency.percentile(99), excess, latency }
    }

    fn rank(&self, order: Order) -> u64 {
        match order {
            Order::Excess => self.excess,
            Order::Calls => self.latency.calls,
            Order::Total => self.latency.total,
            Order::Own => self.latency.own,
            Order::P50 => self.p50,
            Order::P99 => self.p99,
            Order::Max => self.latency.max,
        }
    }
}

/// All that is printed.
struct Report<'a> {
    recording: &'a Recording,
    trace: &'a Trace,
    options: &'a Options,
    resolution: u64,
    rows: Vec<Row<'a>>,
    /// One for each row, if functions were chosen.
    explanations: Vec<explain::Explanation>,
}

/// Prints the table of all functions, or explains the chosen ones.
pub fn write(
    recording: &Recording,
    pass: &rperf::Options,
    options: &Options,
    mut out: impl Write,
) -> Result<Outcome, Error> {
    let trace = trace_of(recording)?;
    let (Latencies { functions, resolution, .. }, totals) =
        recording.latencies(pass, if options.json { options.slowest } else { 0 })?;
    let mut outcome = Outcome { totals, ..Outcome::default() };
    if functions.is_empty() || outcome.totals.instructions == 0 {
        outcome.warnings.push(format!("{}: {}", printable_path(recording.name()), nothing_ran(pass)));
    }
    let patterns = if functions.is_empty() { &[][..] } else { &options.functions };
    let mut rows: Vec<_> =
        choose(recording, functions, patterns)?.into_iter().map(|it| Row::new(recording, it)).collect();
    // The code without symbols is many functions, so it has no typical call.
    let is_typical = |row: &Row<'_>| {
        row.latency.calls >= LEAST_CALLS && recording.function(row.latency.function).name.is_some()
    };
    rows.sort_by_cached_key(|row| {
        Reverse((
            options.order == Order::Excess && is_typical(row),
            row.rank(options.order),
            row.latency.total,
        ))
    });
    let explanations = match patterns {
        [] => Vec::new(),
        _ => explain::all(recording, pass, options, &rows)?,
    };
    let report = Report { recording, trace, options, resolution, rows, explanations };
    out.write_all(&if options.json { json::of(&report) } else { text::of(&report) })?;
    Ok(outcome)
}

/// So many of the slowest calls of each function that `patterns` name.
pub fn slowest_calls(
    recording: &Recording,
    pass: &rperf::Options,
    patterns: &[String],
    count: usize,
) -> Result<Vec<Call>, Error> {
    trace_of(recording)?;
    let (latencies, _) = recording.latencies(pass, count)?;
    let calls: Vec<_> =
        choose(recording, latencies.functions, patterns)?.into_iter().flat_map(|it| it.slowest).collect();
    if calls.is_empty() {
        return Err(Error::Failed("the trace has no whole call of those functions".to_owned()));
    }
    Ok(calls)
}

/// Without `patterns`, all.
fn choose(
    recording: &Recording,
    functions: Vec<Latency>,
    patterns: &[String],
) -> Result<Vec<Latency>, Error> {
    let name = |latency: &Latency| recording.function(latency.function).label(recording.machine());
    let names: Vec<_> = functions.iter().filter(|_| !patterns.is_empty()).map(name).collect();
    let mut is_chosen = vec![patterns.is_empty(); functions.len()];
    for pattern in patterns {
        let meant = names::matching(pattern, &names);
        if meant.is_empty() {
            let advice = match &names::suggestions(pattern, &names)[..] {
                [] => {
                    "`rperf-decode latency` lists those that did, and an inlined one has no calls".to_owned()
                }
                like => format!("did you mean {}?", like.join(", or ")),
            };
            let (file, pattern) = (printable_path(recording.name()), printable(pattern.as_bytes()));
            return Err(Error::Failed(format!("{file}: no function '{pattern}' ran; {advice}")));
        }
        meant.into_iter().for_each(|index| is_chosen[index] = true);
    }
    Ok(functions.into_iter().zip(is_chosen).filter_map(|(latency, is)| is.then_some(latency)).collect())
}
