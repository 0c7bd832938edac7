//! Exact profiles, cut anywhere, against counts made from the ground truth one instruction at a time.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use rperf::flow::{Address, InstructionSet};
use rperf::machine::Symbol;
use rperf::profile::{CallTree, Change, Grouping};
use rperf::{Error, Options};
use rperf_fixture::random::{self, Simulation};
use rperf_fixture::{Branch, BranchKind, Flow};

use crate::{Cut, Opened, options, seeds};

fn cuts(seed: u64) -> impl Iterator<Item = Options> {
    Cut::several(seed).into_iter().chain([Cut::NONE]).map(|Cut(bytes, jobs)| {
        let mut options = options("");
        (options.chunk_bytes, options.jobs) = (NonZeroUsize::new(bytes), jobs.try_into().unwrap());
        options
    })
}

fn sums<K: Ord>(counts: impl IntoIterator<Item = (K, u64)>) -> BTreeMap<K, u64> {
    let mut sums = BTreeMap::new();
    counts
        .into_iter()
        .filter(|&(_, count)| count > 0)
        .for_each(|(key, count)| *sums.entry(key).or_default() += count);
    sums
}

fn is_ordinary(kind: BranchKind) -> bool {
    matches!(kind, BranchKind::Conditional | BranchKind::Jump | BranchKind::Call | BranchKind::Return)
}

/// Interrupts and system calls end no range.
fn true_ranges(truth: &Flow) -> BTreeMap<(Address, Address), u64> {
    let ends = truth
        .branches
        .iter()
        .filter(|branch| is_ordinary(branch.kind) || branch.kind == BranchKind::Overflow);
    let cuts: Vec<_> =
        [0].into_iter().chain(ends.map(|end| end.executed)).chain([truth.instructions.len()]).collect();
    let ranges = cuts.windows(2).filter(|pair| pair[0] < pair[1]);
    sums(ranges.map(|pair| ((truth.instructions[pair[0]], truth.instructions[pair[1] - 1]), 1)))
}

fn whole(seed: u64) -> Simulation {
    Simulation::with_options(seed, random::Options { overflows: false, ..random::Options::from_seed(seed) })
}

#[test]
fn instructions_branches_and_ranges_are_those_of_the_ground_truth() {
    for seed in seeds(8) {
        let simulation = Simulation::new(seed);
        let (opened, truth) = (Opened::new(&simulation), &simulation.truth);
        let instructions = sums(truth.instructions.iter().map(|&address| (address, 1)));
        let taken = truth.branches.iter().filter(|branch| is_ordinary(branch.kind));
        let branches = sums(taken.map(|branch| ((branch.from, branch.to), 1)));
        for options in cuts(seed) {
            let (counts, _) = opened.recording.counts(&options).unwrap();
            let found = counts.instructions.iter().map(|found| (found.site.address, found.count));
            assert_eq!(sums(found), instructions, "seed {seed}");
            let found = counts
                .branches
                .iter()
                .map(|found| ((found.from.address, found.to.unwrap().address), found.count));
            assert_eq!(sums(found), branches, "seed {seed}");
            let found =
                counts.ranges.iter().map(|found| ((found.first.address, found.last.address), found.count));
            assert_eq!(sums(found), true_ranges(truth), "seed {seed}");
            let mut grouping = Grouping::default();
            grouping.names = true;
            let (by_name, _) = opened.recording.counts_by(&options, grouping).unwrap();
            assert!(
                by_name.keys().all(|key| key.runner.thread.is_none()) && by_name.values().eq([&counts]),
                "seed {seed}"
            );
            grouping.threads = true;
            let (by_thread, _) = opened.recording.counts_by(&options, grouping).unwrap();
            assert_eq!(by_thread.into_values().collect::<Vec<_>>(), [counts], "seed {seed}");
        }
    }
}

fn stack_of<'r>(tree: &CallTree<'r>, node: usize) -> Vec<&'r str> {
    let nodes = std::iter::successors(Some(node), |&node| tree.nodes[node].parent);
    nodes.map(|node| tree.functions[tree.nodes[node].function].name.unwrap()).collect()
}

/// The functions on the stack at each instruction, newest first.
fn true_stacks<'r>(simulation: &Simulation, symbol: impl Fn(Address) -> Symbol<'r>) -> Vec<Vec<&'r str>> {
    let (truth, mut frames) = (&simulation.truth, Vec::new());
    let mut branches = truth.branches.iter().filter(|branch| is_ordinary(branch.kind)).peekable();
    let at_instruction = |(done, &ip)| {
        if let Some(&Branch { kind, from, to, .. }) = branches.next_if(|branch| branch.executed == done) {
            let code = simulation.images.iter().find_map(|image| image.code_from(from)).unwrap();
            let instruction = InstructionSet::X86Bits64.instructions(code).next().unwrap();
            frames.pop_if(|_| kind == BranchKind::Return);
            frames.extend(
                (kind == BranchKind::Call && to != from.plus(instruction.length.into()))
                    .then_some(symbol(from).name),
            );
        }
        [symbol(ip).name].into_iter().chain(frames.iter().rev().copied()).collect()
    };
    truth.instructions.iter().enumerate().map(at_instruction).collect()
}

#[test]
fn the_call_tree_has_the_stacks_of_the_ground_truth() {
    for seed in seeds(8) {
        let simulation = whole(seed);
        let opened = Opened::new(&simulation);
        let context =
            opened.pass(options("b"), Cut::NONE).0.iter().rev().find_map(|seen| seen.sample).unwrap().context;
        let stacks = true_stacks(&simulation, |address| opened.recording.symbol(context, address).unwrap());
        let expected = sums(stacks.into_iter().map(|stack| (stack, 1)));
        for mut options in cuts(seed) {
            // The true stacks begin with the trace.
            options.older_callers = false;
            let (tree, _) = opened.recording.call_tree(&options, true).unwrap();
            assert_eq!(
                tree.nodes.iter().any(|node| node.nanoseconds > 0),
                simulation.options.timed,
                "seed {seed}"
            );
            let found = tree
                .nodes
                .iter()
                .enumerate()
                .map(|(index, node)| (stack_of(&tree, index), node.instructions));
            assert!(sums(found) == expected, "seed {seed}");
        }
    }
}

#[test]
fn the_timeline_and_the_tree_have_the_same_calls_and_miss_no_gap_or_instruction() {
    for seed in seeds(8) {
        let simulation = Simulation::new(seed);
        let (opened, truth) = (Opened::new(&simulation), &simulation.truth);
        for options in cuts(seed) {
            let (tree, _) = opened.recording.call_tree(&options, false).unwrap();
            let instructions: u64 = tree.nodes.iter().map(|node| node.instructions).sum();
            assert_eq!(instructions, truth.instructions.len() as u64, "seed {seed}");
            let (mut stack, mut calls, mut gaps, mut time) = (Vec::new(), Vec::new(), 0, 0);
            let told = opened.recording.timeline(&options, |event| {
                assert!(std::mem::replace(&mut time, event.at.time) <= event.at.time, "seed {seed}");
                match event.change {
                    Change::Enter { function, begin, .. } => {
                        stack.insert(0, opened.recording.function(function).name.unwrap());
                        calls.push((stack.clone(), u64::from(begin.is_call())));
                    }
                    Change::Leave(_) => _ = stack.remove(0),
                    Change::Gap(..) => gaps += 1,
                    _ => {}
                }
                Ok::<_, Error>(())
            });
            told.unwrap();
            let counted =
                tree.nodes.iter().enumerate().map(|(index, node)| (stack_of(&tree, index), node.calls));
            assert_eq!(sums(calls), sums(counted), "seed {seed}");
            assert!(stack.is_empty());
            assert_eq!(
                gaps,
                truth.branches.iter().filter(|branch| branch.kind == BranchKind::Overflow).count()
            );
        }
    }
}

#[test]
fn the_iterators_give_the_blocks_calls_and_samples_of_the_ground_truth() {
    for seed in seeds(8) {
        let simulation = whole(seed);
        let (opened, truth) = (Opened::new(&simulation), &simulation.truth);
        let mut options = cuts(seed).nth(1).unwrap();
        options.older_callers = false;
        let (mut blocks, mut done, mut taken) = (opened.recording.blocks(&options), 0, Vec::new());
        for block in blocks.by_ref().map(Result::unwrap) {
            assert_eq!(block.start, truth.instructions[done], "seed {seed}");
            done += block.instructions as usize;
            taken.extend(
                block
                    .taken
                    .filter(|branch| branch.flags.is_ordinary())
                    .map(|branch| (done, branch.from, branch.to)),
            );
        }
        let branches = truth.branches.iter().filter(|branch| is_ordinary(branch.kind));
        assert_eq!(
            taken,
            Vec::from_iter(branches.clone().map(|branch| (branch.executed, branch.from, branch.to))),
            "seed {seed}"
        );
        assert_eq!(
            [done as u64, blocks.totals().unwrap().instructions],
            [truth.instructions.len() as u64; 2]
        );

        let (mut open, mut expected) = (Vec::new(), Vec::new());
        for branch in branches {
            match branch.kind {
                BranchKind::Call if branch.to != branch.from.plus(5) => open.push(branch.executed as u64),
                BranchKind::Return => {
                    expected.extend(open.pop().map(|start| (start, branch.executed as u64)))
                }
                _ => {}
            }
        }
        let calls = opened.recording.calls(&options).map(Result::unwrap).filter(|call| call.is_whole());
        assert_eq!(
            Vec::from_iter(calls.map(|call| (call.start.instructions, call.end.instructions))),
            expected,
            "seed {seed}"
        );

        options.itrace = "i1i".parse().unwrap();
        let samples = opened.recording.samples(&options).take(500).map(|found| found.unwrap().sample.ip);
        assert_eq!(Vec::from_iter(samples), truth.instructions[..500], "seed {seed}");
    }
}

/// The time between two readings is spread evenly over their instructions, also across a cut.
#[test]
fn cuts_leave_the_calls_at_their_times() {
    for seed in seeds(8) {
        let shape = random::Options { timed: true, overflows: false, ..random::Options::from_seed(seed) };
        let opened = Opened::new(&Simulation::with_options(seed, shape));
        let [cut, uncut] = [300, 1 << 30].map(|bytes| {
            let mut options = options("");
            options.chunk_bytes = NonZeroUsize::new(bytes);
            Vec::from_iter(opened.recording.calls(&options).map(|call| call.unwrap().end.time))
        });
        assert_eq!(cut.len(), uncut.len(), "seed {seed}");
        // Of two readings at one instruction the later counts, unless a cut parts them.
        let moved = cut.iter().zip(&uncut).filter(|(one, other)| one.abs_diff(**other) > 2).count();
        assert!(moved <= cut.len() / 50, "seed {seed}: {moved} of {}", cut.len());
    }
}
