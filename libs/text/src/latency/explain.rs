//! Holds slow calls against a typical one, and sorts them into kinds.

use std::cmp::Reverse;

use rperf::Recording;
use rperf::profile::Call;

use super::breakdown::{Breakdown, Follower, Label, MOST_SLOW_CALLS, Paths, SlowCall, Split};
use super::{Options, Row, names};
use crate::frames::Frame;
use crate::gaps::{GapCause, Gaps};

/// A call is slow if it takes more than so many times the median.
pub const SLOW_FACTOR: u64 = 2;
/// A part is shown if it has one in so many of the extra time.
const LEAST_SHARE: u64 = 10;
/// A path is rare if fewer than one in so many typical calls have it.
const RARE: u64 = 20;

/// A path of callees, inlined functions and gaps.
pub struct Part {
    /// How many of the parts above it lead to it.
    pub depth: usize,
    pub names: Vec<String>,
    /// Those of the first name.
    pub time: u64,
    pub typical: u64,
}

pub struct ExplainedCall {
    pub call: Call,
    /// The nearest first.
    pub callers: Vec<Frame>,
    pub split: Split,
    pub parts: Vec<Part>,
}

/// The slow calls that have one cause.
pub struct Kind {
    /// From where the slowest parts from typical calls, down to where its extra time is.
    pub cause: Vec<String>,
    pub calls: u64,
    pub slowest: Call,
}

pub struct Explanation {
    /// The kind with the slowest call first.
    pub kinds: Vec<Kind>,
    /// Whether there were more slow calls than they have.
    pub is_partial: bool,
    pub slowest: Vec<ExplainedCall>,
}

/// One for each row. It goes through the trace again.
pub fn all(
    recording: &Recording,
    pass: &rperf::Options,
    options: &Options,
    rows: &[Row<'_>],
) -> Result<Vec<Explanation>, rperf::Error> {
    let (gaps, mut pass) = (Gaps::new(recording), pass.clone());
    pass.inlined = !options.hides_inlined;
    let mut follower = Follower::new(recording, &gaps, rows, options.slowest);
    recording.timeline(&pass, |event| {
        follower.follow(&event);
        Ok::<_, rperf::Error>(())
    })?;
    let (paths, breakdowns) = follower.finish();
    let explain = |(breakdown, row): (&Breakdown, &Row<'_>)| {
        let compare = |slow| Comparison { recording, paths: &paths, breakdown, slow };
        let is_slow = |slow: &&SlowCall| slow.call.duration() > row.p50.saturating_mul(SLOW_FACTOR);
        let (mut kinds, count) = (Vec::<(_, Kind)>::new(), breakdown.slow.iter().filter(is_slow).count());
        for slow in breakdown.slow.iter().filter(is_slow).take(MOST_SLOW_CALLS) {
            let (key, cause) = compare(slow).cause();
            match kinds.iter_mut().find(|kind| kind.0 == key) {
                Some((_, kind)) => kind.calls += 1,
                None => kinds.push((key, Kind { cause, calls: 1, slowest: slow.call })),
            }
        }
        let slowest =
            breakdown.slow.iter().take(options.slowest).map(|slow| compare(slow).explain()).collect();
        Explanation {
            kinds: kinds.into_iter().map(|it| it.1).collect(),
            is_partial: count >= MOST_SLOW_CALLS,
            slowest,
        }
    };
    Ok(breakdowns.iter().zip(rows).map(explain).collect())
}

struct Comparison<'a, 'r> {
    recording: &'r Recording,
    paths: &'a Paths<'r>,
    breakdown: &'a Breakdown,
    slow: &'a SlowCall,
}

/// A node, and its time in the slow call.
type Timed = (usize, u64);

impl<'r> Comparison<'_, 'r> {
    fn typical(&self, node: usize) -> u64 {
        self.breakdown.typical.get(&node).map_or(0, |sums| sums.0 / self.breakdown.typical_calls)
    }

    fn is_rare(&self, node: usize) -> bool {
        self.breakdown.typical.get(&node).is_none_or(|sums| sums.1 * RARE < self.breakdown.typical_calls)
    }

    /// A call that is hardly slower than others has no extra time, so all of its time is explained.
    fn extra(&self, (node, time): Timed) -> u64 {
        let (root, all) = self.slow.parts[0];
        if all - all / LEAST_SHARE > self.typical(root) {
            time.saturating_sub(self.typical(node))
        } else {
            time
        }
    }

    /// Those with at least one in `share` of the call's extra time, the greatest first.
    fn children(&self, parent: usize, share: u64) -> Vec<Timed> {
        let (least, parts) =
            ((self.extra(self.slow.parts[0]) / share).max(1), self.slow.parts.iter().copied());
        let mut children: Vec<_> = parts
            .filter(|&part| self.paths.nodes[part.0].0 == Some(parent) && self.extra(part) >= least)
            .collect();
        children.sort_by_key(|&part| Reverse(self.extra(part)));
        children
    }

    fn name(&self, label: Label<'_>) -> String {
        match label {
            Label::Gap(cause) => cause.label(self.recording),
            Label::Function(id) => {
                let function = self.recording.function(id);
                let name = names::abridged(function.label(self.recording.machine()));
                format!("{name}{}", if function.is_inlined { " (inlined)" } else { "" })
            }
        }
    }

    /// What tells its kind, and the names that say so.
    fn cause(&self) -> (Label<'r>, Vec<String>) {
        let heaviest = |&node: &usize| self.children(node, 3).first().map(|part| part.0);
        let path: Vec<_> = std::iter::successors(Some(self.slow.parts[0].0), heaviest).collect();
        let label = |node: usize| match self.paths.nodes[node].1 {
            Label::Gap(cause) => Label::Gap(cause.in_general()),
            function => function,
        };
        // An interrupt can come anywhere.
        let interrupt =
            path.iter().position(|&node| matches!(label(node), Label::Gap(GapCause::Interrupt(_))));
        let rare = || path.iter().skip(1).position(|&node| self.is_rare(node)).map(|index| index + 1);
        let first = interrupt.or_else(rare).unwrap_or(path.len() - 1);
        let mut names: Vec<_> = path[first..].iter().map(|&node| self.name(label(node))).collect();
        if first == 0 {
            names[0] = "its own code, or many small parts".to_owned();
        }
        (label(path[first]), names)
    }

    fn explain(&self) -> ExplainedCall {
        let SlowCall { call, split, ref call_sites, .. } = *self.slow;
        let below =
            |node, depth| self.children(node, LEAST_SHARE).into_iter().rev().map(move |part| (part, depth));
        let (mut parts, mut pending) = (Vec::new(), vec![(self.slow.parts[0], 0)]);
        while let Some(((mut node, time), depth)) = pending.pop() {
            let (typical, mut names) = (self.typical(node), vec![self.name(self.paths.nodes[node].1)]);
            // What has nearly all of its caller's time shares its line.
            while let [(only, rest)] = self.children(node, LEAST_SHARE)[..]
                && depth > 0
                && rest >= time - time / 5
            {
                node = only;
                names.push(self.name(self.paths.nodes[only].1));
            }
            parts.push(Part { depth, names, time, typical });
            pending.extend(below(node, depth + 1));
        }
        let callers = call_sites.iter().flat_map(|&site| Frame::all_at(self.recording, call.context, site));
        ExplainedCall { call, callers: callers.collect(), split, parts }
    }
}
