//! The stacks of sparse samples, for which most of the path is skipped, against naive ones.

use rperf::SampleKind;
use rperf::flow::{Address, InstructionSet};
use rperf_fixture::random::Simulation;

use crate::{Cut, Opened, Seen, as_shown, assert_same, naive, options, seeds};

const HISTORY: usize = 12;

fn stacks_of(seen: &Seen) -> naive::Stacks {
    let frames: Vec<_> = seen.callchain[1..].iter().copied().map(Address).collect();
    let branches = seen.branches.iter().map(|branch| (branch.from, branch.to)).collect();
    naive::Stacks { ip: frames[0], callers: frames[1..].into(), branches }
}

/// The naive stacks at every instruction.
fn expected(simulation: &Simulation, opened: &Opened, joins_gaps: bool) -> Vec<naive::Stacks> {
    let after = |address: Address| {
        let code = simulation.images.iter().find_map(|image| image.code_from(address)).unwrap();
        address.plus(InstructionSet::X86Bits64.instructions(code).next().unwrap().length.into())
    };
    let starts = simulation.images.iter().flat_map(|image| image.function_starts());
    let starts: Vec<_> = starts.collect();
    let function = |address| starts[starts.partition_point(|&start| start <= address) - 1];
    let errors = opened.pass(options("e"), Cut::NONE).0;
    let gaps: Vec<_> = errors.iter().filter_map(|error| Some(error.sample?.ip)).collect();
    naive::stacks(&as_shown(&simulation.truth, simulation), HISTORY, joins_gaps, after, function, &gaps)
}

#[test]
fn sparse_samples_have_the_stacks_of_dense_ones_and_of_the_ground_truth() {
    for seed in seeds(30) {
        let simulation = Simulation::new(seed);
        let (opened, join_gaps) = (Opened::new(&simulation), seed % 2 == 1);
        let samples = |period: usize, cut| {
            let mut options = options(&format!("i{period}ig1024l{HISTORY}"));
            options.join_gaps = join_gaps;
            let (mut items, _) = opened.pass(options, cut);
            // The kind holds the period, which differs.
            items.retain_mut(|item| {
                item.sample.as_mut().map(|sample| sample.kind = SampleKind::Branch).is_some()
            });
            items
        };
        let dense = samples(1, Cut::NONE);
        let stacks: Vec<_> = dense.iter().map(stacks_of).collect();
        assert_same(&stacks, &expected(&simulation, &opened, join_gaps), format!("seed {seed}"));
        for (period, cut) in [(7, Cut::NONE), (97, Cut::NONE), (53, Cut::several(seed)[2]), (499, Cut::NONE)]
        {
            let matching: Vec<_> = dense.iter().skip(period - 1).step_by(period).cloned().collect();
            assert_same(&samples(period, cut), &matching, format!("seed {seed}, period {period}"));
        }
    }
}

#[test]
fn the_recordings_samples_get_the_stacks_of_the_ground_truth() {
    let mut checked = 0;
    for seed in seeds(30) {
        let simulation = Simulation::new(seed);
        if simulation.samples.is_empty() {
            continue;
        }
        let opened = Opened::new(&simulation);
        let all = expected(&simulation, &opened, true);
        let mut options = options(&format!("G1024L{HISTORY}"));
        options.join_gaps = true;
        let (items, _) = opened.pass(options, Cut::NONE);
        assert_eq!(items.len(), simulation.samples.len(), "seed {seed}");
        for (item, sample) in items.iter().zip(&simulation.samples) {
            let Some(expected) = all.get(sample.executed) else { continue };
            assert_eq!(&stacks_of(item), expected, "seed {seed}, {sample:?}");
            checked += 1;
        }
    }
    assert!(checked > 50, "{checked}");
}
