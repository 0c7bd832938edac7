//! One row's call graph, in perf's layouts.

use std::cmp::Reverse;

use super::graph::{CallGraph, Link, Shape, Value};
use super::options::{Options, SortKey};
use super::table::Weight;
use crate::text::Text;

const MARGIN: usize = 12;
/// The width of one level of a tree, after its bar.
const LEVEL: usize = 10;

/// What a stack has from a row on.
pub type Chain<'a> = (&'a [Link], Weight);

pub struct Drawing<'a> {
    pub graph: CallGraph,
    pub labels: &'a [String],
    pub options: &'a Options,
    /// A branch of a fractal needs this part of the branch above, and any other `least` events.
    pub share: f64,
    pub least: u64,
    pub total: u64,
}

/// Links that some chains share, up to where those part or one of them ends.
struct Branch<'a> {
    links: &'a [Link],
    weight: Weight,
    /// The chains that go on, and where.
    rest: &'a [Chain<'a>],
    end: usize,
}

fn labels(links: &[Link]) -> impl Iterator<Item = u32> {
    links.iter().map(|link| link.label)
}

fn sum(chains: &[Chain<'_>]) -> Weight {
    let mut sum = Weight::default();
    chains.iter().for_each(|chain| sum.add(chain.1));
    sum
}

impl<'a> Drawing<'a> {
    /// For the row with this number, which has so many `events`.
    pub fn of(&self, mut chains: Vec<Chain<'_>>, row: usize, events: u64) -> Text {
        chains.retain(|chain| !chain.0.is_empty());
        // Chains that begin alike are then neighbours, and the shortest of them comes first.
        chains.sort_unstable_by(|one, other| labels(one.0).cmp(labels(other.0)));
        let mut text = Text::default();
        match self.graph.shape {
            Shape::Flat | Shape::Folded => self.list(&mut text, &chains),
            _ => self.tree(&mut text, &chains, row, events),
        }
        text
    }

    fn names(&self, links: &[Link]) -> impl Iterator<Item = &'a str> {
        labels(links).map(|label| &*self.labels[label as usize])
    }

    fn value(&self, weight: Weight, total: u64) -> String {
        match self.graph.value {
            Value::Percent => format!("{:.2}%", 100.0 * weight.events as f64 / total.max(1) as f64),
            Value::Period => weight.events.to_string(),
            Value::Count => weight.samples.to_string(),
        }
    }

    fn list(&self, text: &mut Text, chains: &[Chain<'_>]) {
        let alike = chains.chunk_by(|one, next| labels(one.0).eq(labels(next.0)));
        let mut lines: Vec<_> = alike
            .map(|alike| (alike[0].0, sum(alike)))
            .filter(|(_, weight)| weight.events >= self.least)
            .collect();
        lines.sort_by_cached_key(|(links, weight)| {
            (Reverse(weight.events), self.names(links).collect::<Vec<_>>())
        });
        for (links, weight) in lines.into_iter().take(self.graph.most_branches.unwrap_or(usize::MAX)) {
            let (value, names) = (self.value(weight, self.total), self.names(links).collect::<Vec<_>>());
            match self.graph.shape {
                Shape::Flat => {
                    writeln!(text, "{:11}{value}\n{:16}{}\n", "", "", names.join(&format!("\n{:16}", "")))
                }
                _ => writeln!(
                    text,
                    "{value} {}",
                    names.join(self.options.field_separator.as_deref().unwrap_or(";"))
                ),
            }
        }
    }

    /// Those that are heavy enough among chains that agree before `start` and are longer. The heaviest comes first.
    fn branches<'c>(&self, chains: &'c [Chain<'c>], start: usize) -> Vec<Branch<'c>> {
        let is_fractal = self.graph.shape == Shape::Fractal;
        let least =
            if is_fractal { (sum(chains).events as f64 * self.share).ceil() as u64 } else { self.least };
        let branch = |alike: &'c [Chain<'c>]| {
            let (first, last) = (&alike[0].0[start..], &alike[alike.len() - 1].0[start..]);
            let shared = labels(first).zip(labels(last)).take_while(|(one, other)| one == other).count();
            let (end, weight) = (start + shared, sum(alike));
            Branch {
                links: &first[..shared],
                weight,
                rest: &alike[alike.partition_point(|chain| chain.0.len() == end)..],
                end,
            }
        };
        let alike = chains.chunk_by(|one, next| one.0[start].label == next.0[start].label);
        let mut branches: Vec<_> = alike.map(branch).filter(|branch| branch.weight.events >= least).collect();
        branches.sort_by_key(|branch| (Reverse(branch.weight.events), self.names(branch.links).next()));
        branches
    }

    fn tree(&self, text: &mut Text, chains: &[Chain<'_>], row: usize, events: u64) {
        let (mut margin, mut chains, mut start) = (" ".repeat(MARGIN), chains, 0);
        // What all of the row's events share needs no number.
        if let [trunk] = &*self.branches(chains, 0)
            && trunk.weight.events == events
        {
            // perf leaves out the first link under any row that starts with a symbol, even if that link is a caller.
            let repeats_row = self.options.sort.first() == Some(&SortKey::Sym)
                && chains.iter().all(|chain| chain.0[0].row() == Some(row));
            for (index, name) in self.names(trunk.links).skip(repeats_row.into()).enumerate() {
                if index == 0 {
                    writeln!(text, "{margin}|\n{margin}---{name}");
                    margin += "   ";
                } else {
                    writeln!(text, "{margin}{name}");
                }
            }
            (chains, start) = (trunk.rest, trunk.end);
        }
        let total = if self.graph.shape == Shape::Fractal { events } else { self.total };
        self.level(text, chains, start, total, &margin);
        if !text.is_empty() {
            text.put("\n");
        }
    }

    /// `margin` has the bars of the levels above.
    fn level(&self, text: &mut Text, chains: &[Chain<'_>], start: usize, total: u64, margin: &str) {
        let (branches, is_fractal) = (self.branches(chains, start), self.graph.shape == Shape::Fractal);
        let mut left = Weight { events: total, ..sum(chains) };
        for (index, branch) in
            branches.iter().enumerate().take(self.graph.most_branches.unwrap_or(usize::MAX))
        {
            left.events = left.events.saturating_sub(branch.weight.events);
            left.samples = left.samples.saturating_sub(branch.weight.samples);
            let bar = if index + 1 < branches.len() || (is_fractal && left.events > 0) { '|' } else { ' ' };
            let inner = format!("{margin}{bar}{:LEVEL$}", "");
            write!(text, "{margin}|{:LEVEL$}\n{margin}{bar}--{}--", "", self.value(branch.weight, total));
            for (index, name) in self.names(branch.links).enumerate() {
                writeln!(text, "{}{name}", if index == 0 { "" } else { &inner });
            }
            self.level(
                text,
                branch.rest,
                branch.end,
                if is_fractal { sum(branch.rest).events } else { total },
                &inner,
            );
        }
        let is_counted = matches!(self.graph.value, Value::Count);
        if is_fractal && (1..total).contains(&left.events) && !(is_counted && left.samples == 0) {
            writeln!(text, "{margin} --{}--[...]", self.value(left, total));
        }
    }
}
