//! The fast decoder, cut anywhere, against the plain one and the ground truth.

use rperf::flow::{Address, BranchFlags as F, Fault};
use rperf::{Sample, SampleKind};
use rperf_fixture::random::Simulation;
use rperf_fixture::{Branch, BranchKind, Flow, reference};

use crate::{Cut, Opened, as_shown, assert_same, options, seeds};

fn kind_of(flags: F) -> BranchKind {
    let kinds = [
        (F::TRACE_BEGIN, BranchKind::Start),
        (F::TRACE_END | F::ASYNC, BranchKind::AsyncEnd),
        (F::TRACE_END, BranchKind::End),
        (F::CALL, BranchKind::Call),
        (F::RETURN, BranchKind::Return),
        (F::CONDITIONAL, BranchKind::Conditional),
    ];
    kinds.into_iter().find(|&(needed, _)| flags.contains(needed)).map_or(BranchKind::Jump, |(_, kind)| kind)
}

fn flow_of(samples: impl Iterator<Item = Sample>) -> Flow {
    let mut flow = Flow::default();
    for Sample { kind, ip, addr, flags, .. } in samples {
        let executed = flow.instructions.len();
        let (kind, from, to) = match kind {
            SampleKind::Instruction { period: 1 } => {
                flow.instructions.push(ip);
                continue;
            }
            SampleKind::Branch => (kind_of(flags), ip, addr),
            SampleKind::Error(Fault::Overflow) => (BranchKind::Overflow, Address::NONE, Address::NONE),
            other => panic!("unexpected {other:?} at {ip:x?}"),
        };
        flow.branches.push(Branch { kind, from, to, executed });
    }
    flow
}

#[test]
fn any_cut_gives_the_flow_of_the_plain_decoder_and_of_the_ground_truth() {
    for seed in seeds(30) {
        let simulation = Simulation::new(seed);
        let plain = reference::decode(&simulation.trace, &simulation.images).unwrap();
        assert!(plain == simulation.truth, "seed {seed}");
        let (opened, plain) = (Opened::new(&simulation), as_shown(&plain, &simulation));
        for cut in Cut::several(seed).into_iter().chain([Cut::NONE]) {
            let (items, totals) = opened.pass(options("i1ibe"), cut);
            let (flow, case) =
                (flow_of(items.iter().filter_map(|item| item.sample)), format!("seed {seed}, {cut:?}"));
            assert_same(&flow.branches, &plain.branches, &case);
            assert_same(&flow.instructions, &plain.instructions, &case);
            assert_eq!(totals.instructions, plain.instructions.len() as u64, "{case}");
            assert_eq!(opened.recording.totals(&options("")).unwrap(), totals, "{case}, only counting");
        }
    }
}
