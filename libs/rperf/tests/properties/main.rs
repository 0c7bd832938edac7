//! Seeded properties of whole passes over simulated recordings of random programs.
//!
//! `RPERF_SEEDS=1000..5000` tries other seeds.

mod cuts;
mod flow;
mod naive;
mod profile;
mod stacks;

use std::num::NonZeroUsize;
use std::ops::Range;

use rperf::flow::{Branch, Totals};
use rperf::{Item, Options, Recording, Sample, Source, Stacks};
use rperf_fixture::Flow;
use rperf_fixture::random::Simulation;

fn seeds(count: u64) -> Range<u64> {
    let Ok(chosen) = std::env::var("RPERF_SEEDS") else { return 0..count };
    let (start, end) = chosen.split_once("..").expect("RPERF_SEEDS is START..END");
    start.parse().unwrap()..end.parse().unwrap()
}

/// How the work is shared out: the bytes of a chunk, and the number of jobs.
#[derive(Clone, Copy, Debug)]
struct Cut(usize, usize);

impl Cut {
    const NONE: Self = Self(1 << 30, 1);

    /// Chunks smaller than any PSB+, so that the trace is cut at each and inside each, and larger ones.
    fn several(seed: u64) -> [Self; 3] {
        let seed = seed as usize;
        [Self(3 + seed % 13, 1), Self(17 + seed * 7 % 90, 3), Self(150 + seed * 31 % 500, 1 + seed % 2 * 2)]
    }
}

/// An item with its stacks.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Seen {
    /// `None` for one of the recording's own samples.
    sample: Option<Sample>,
    depth: usize,
    callchain: Vec<u64>,
    branches: Vec<Branch>,
}

/// A simulation's files, opened.
struct Opened {
    recording: Recording,
    _folder: tempfile::TempDir,
}

impl Opened {
    fn new(simulation: &Simulation) -> Self {
        let folder = tempfile::tempdir().unwrap();
        simulation.write(folder.path()).unwrap();
        let mut source = Source::new(folder.path().join("perf.data"));
        source.search.symfs = Some(folder.path().join("root"));
        Self { recording: Recording::open(&source).unwrap(), _folder: folder }
    }

    fn pass(&self, mut options: Options, cut: Cut) -> (Vec<Seen>, Totals) {
        (options.chunk_bytes, options.jobs) = (NonZeroUsize::new(cut.0), cut.1.try_into().unwrap());
        let mut items = Vec::new();
        let totals = self.recording.for_each(&options, |item| {
            let (sample, Stacks { depth, callchain, branches, .. }) = match item {
                Item::Sample(sample, stacks) => (Some(*sample), stacks),
                Item::Record(record) => (None, record.stacks),
            };
            items.push(Seen { sample, depth, callchain: callchain.into(), branches: branches.into() });
        });
        (items, totals.unwrap())
    }
}

/// As in perf, a trace that begins in the midst of the flow shows no trace start there.
fn as_shown(flow: &Flow, simulation: &Simulation) -> Flow {
    let branches = flow.branches[usize::from(simulation.begins_in_midst)..].into();
    Flow { instructions: flow.instructions.clone(), branches }
}

fn options(itrace: &str) -> Options {
    Options::new(itrace.parse().unwrap())
}

/// Like `assert_eq!`, but shows only the first difference.
#[track_caller]
fn assert_same<T: PartialEq + std::fmt::Debug>(found: &[T], expected: &[T], case: impl std::fmt::Display) {
    for index in 0..found.len().max(expected.len()) {
        let (found, expected) = (found.get(index), expected.get(index));
        assert!(found == expected, "{case}, item {index}:\n   found {found:x?}\nexpected {expected:x?}");
    }
}
