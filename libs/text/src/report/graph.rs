//! The stacks behind a table's call graphs, and how those are to be drawn.

use std::hash::{Hash, Hasher};
use std::str::FromStr;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::binaries::{Binaries, Binary};
use super::drawing::{Chain, Drawing};
use super::location::{Function, Location};
use super::options::Options;
use super::table::Weight;
use crate::text::Text;

/// A graph is drawn by recursion, and each of its stacks is held whole.
pub const MOST_FRAMES: usize = 1024;

/// How call graphs are drawn. It is parsed from the words of perf's `-g`.
#[derive(Clone, Copy, Debug, Default)]
pub struct CallGraph {
    /// Whether a chain goes from callers to what they call. By default it does if children are shown.
    pub callers_first: Option<bool>,
    pub(super) shape: Shape,
    pub(super) shows_lines: bool,
    by_address: bool,
    least_percent: Option<f64>,
    pub(super) most_branches: Option<usize>,
    pub(super) value: Value,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Shape {
    #[default]
    Graph,
    /// Each percentage is of the branch above.
    Fractal,
    Flat,
    Folded,
    None,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Value {
    #[default]
    Percent,
    Period,
    Count,
}

/// Parses a number from 0 to 100.
pub fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').parse().ok();
    number.filter(|number| (0.0..=100.0).contains(number)).ok_or("expected a percentage from 0 to 100")
}

impl FromStr for CallGraph {
    type Err = String;

    fn from_str(words: &str) -> Result<Self, String> {
        let mut graph = Self::default();
        for word in words.to_lowercase().split(',').map(str::trim).filter(|word| !word.is_empty()) {
            let unknown =
                |_| format!("'{word}' is no shape, order, key or value of a call graph, and no number");
            match word {
                "graph" => graph.shape = Shape::Graph,
                "fractal" => graph.shape = Shape::Fractal,
                "flat" => graph.shape = Shape::Flat,
                "folded" => graph.shape = Shape::Folded,
                "none" => graph.shape = Shape::None,
                "caller" | "callee" => graph.callers_first = Some(word == "caller"),
                "function" | "srcline" | "address" => {
                    (graph.shows_lines, graph.by_address) = (word != "function", word == "address")
                }
                "percent" => graph.value = Value::Percent,
                "period" => graph.value = Value::Period,
                "count" => graph.value = Value::Count,
                _ if graph.least_percent.is_none() => {
                    graph.least_percent = Some(percentage(word).map_err(drop).map_err(unknown)?)
                }
                _ => {
                    graph.most_branches =
                        word.parse().map(|most| (most > 0).then_some(most)).map_err(drop).map_err(unknown)?
                }
            }
        }
        Ok(graph)
    }
}

/// One function of a stack.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Link {
    /// Its number plus one, or zero.
    row: u32,
    pub label: u32,
}

impl Link {
    pub fn row(self) -> Option<usize> {
        (self.row as usize).checked_sub(1)
    }
}

impl Hash for Link {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(u64::from(self.row) << 32 | u64::from(self.label));
    }
}

/// The stacks of a table's events.
pub struct Stacks {
    graph: CallGraph,
    shows_children: bool,
    labels: Vec<String>,
    /// Two functions of one name have two labels.
    numbers: FxHashMap<(Arc<Binary>, Function, String, u64, bool), u32>,
    /// By the row of the event itself, and its links in the order of the graph.
    weights: FxHashMap<(Option<usize>, Box<[Link]>), Weight>,
}

impl Stacks {
    pub fn new(graph: CallGraph, shows_children: bool) -> Self {
        let (labels, numbers, weights) = Default::default();
        Self { graph, shows_children, labels, numbers, weights }
    }

    /// Without `stacks`, it serves only to tell its row.
    pub fn link(
        stacks: Option<&mut Self>,
        binaries: &Binaries<'_>,
        row: Option<usize>,
        location: &Location,
    ) -> Link {
        Link {
            row: row.map_or(0, |row| row as u32 + 1),
            label: stacks.map_or(0, |stacks| stacks.label(binaries, location)),
        }
    }

    fn label(&mut self, binaries: &Binaries<'_>, location: &Location) -> u32 {
        let CallGraph { shows_lines, by_address, .. } = self.graph;
        let line = if shows_lines { location.line.clone() } else { String::new() };
        let key = (
            binaries.of(location.image),
            location.function.clone(),
            line,
            if by_address { location.shown_address } else { 0 },
            location.is_loop,
        );
        *self.numbers.entry(key).or_insert_with_key(|(_, function, line, ..)| {
            let label = match function {
                Function::Named { name, is_inlined, .. } => {
                    let (space, line) = (
                        if shows_lines { " " } else { "" },
                        line.strip_prefix(&format!("{name}+"))
                            .map_or(line.clone(), |offset| format!("+{offset}")),
                    );
                    format!("{name}{space}{line}{}", if *is_inlined { " (inlined)" } else { "" })
                }
                Function::Unknown if by_address => format!("{:#x}", location.address),
                Function::Unknown => "[unknown]".into(),
            };
            self.labels.push(label + if location.is_loop { " (loop)" } else { "" });
            self.labels.len() as u32 - 1
        })
    }

    /// `links` come innermost first.
    pub fn add(&mut self, own: Option<usize>, links: impl Iterator<Item = Link>, weight: Weight) {
        let mut links: Box<[_]> = links.take(MOST_FRAMES).collect();
        if self.callers_first() {
            links.reverse();
        }
        self.weights.entry((own, links)).or_default().add(weight);
    }

    /// For each row, by its number, the fewest callers that it has in any stack.
    pub fn depths(&self) -> Vec<usize> {
        let (mut depths, callers_first) = (Vec::new(), self.callers_first());
        for (_, links) in self.weights.keys() {
            for (at, row) in links.iter().enumerate().filter_map(|(at, link)| Some((at, link.row()?))) {
                depths.resize(depths.len().max(row + 1), usize::MAX);
                depths[row] = depths[row].min(if callers_first { at } else { links.len() - 1 - at });
            }
        }
        depths
    }

    fn callers_first(&self) -> bool {
        self.graph.callers_first.unwrap_or(self.shows_children)
    }

    /// The text under each of the rows, which are given by number with their events, in a table of `total` events.
    pub fn draw(&self, rows: &[(usize, u64)], total: u64, options: &Options) -> Vec<Text> {
        let share = self.graph.least_percent.or(options.percent_limit).unwrap_or(0.5) / 100.0;
        let least = if self.graph.shape == Shape::Fractal { 0 } else { (total as f64 * share) as u64 };
        let stacks: Vec<_> = self.weights.iter().collect();
        // For each row that can have a graph, the stacks that it is in, and where.
        let mut starts: FxHashMap<_, Vec<(u32, u32)>> =
            rows.iter().filter(|&&(_, events)| events >= least).map(|&(row, _)| (row, Vec::new())).collect();
        for (stack, ((own, links), _)) in (0..).zip(&stacks) {
            // As in perf, a row gets all of its own stacks, and of the others what begins at its first link.
            let others = (0..).zip(links).filter(|_| self.shows_children).map(|(at, link)| (link.row(), at));
            for (row, at) in [(*own, 0)].into_iter().chain(others) {
                if let Some(starts) = row.and_then(|row| starts.get_mut(&row))
                    && starts.last().is_none_or(|&(last, _)| last != stack)
                {
                    starts.push((stack, at));
                }
            }
        }
        let draw = |&(row, events): &(usize, u64)| {
            let chain = |(stack, at): (u32, u32)| {
                let ((_, links), &weight) = stacks[stack as usize];
                (&links[at as usize..], weight)
            };
            let chains: Vec<Chain<'_>> = starts.remove(&row).into_iter().flatten().map(chain).collect();
            Drawing { graph: self.graph, labels: &self.labels, options, share, least, total }
                .of(chains, row, events)
        };
        rows.iter().map(draw).collect()
    }
}
