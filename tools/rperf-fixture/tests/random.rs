//! The simulated CPU and the reference decoder were written apart, and must agree.

use rperf_fixture::random::{Options, Simulation};
use rperf_fixture::{BranchKind, reference};
use rperf_intel_pt::packet::{Packet, Packets};

#[test]
fn the_reference_decoder_finds_the_ground_truth() {
    for seed in 0..300 {
        let simulation = Simulation::new(seed);
        let flow = reference::decode(&simulation.trace, &simulation.images);
        let flow = flow.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        assert!(flow == simulation.truth, "seed {seed}: {:?}", simulation.options);
    }
}

#[test]
fn simulations_hold_every_kind_of_packet_and_branch() {
    let simulations: Vec<_> = (0..30).map(Simulation::new).collect();
    let packets = simulations.iter().flat_map(|simulation| Packets::new(&simulation.trace));
    let packets: String = packets.map(|(_, packet)| format!("{:?} ", packet.unwrap())).collect();
    let names = "Pad ShortTnt LongTnt Tip( TipPge TipPgd Fup ModeExec Cbr Tsc Tma Mtc Cyc Ovf PsbEnd Update16 Update32";
    for name in names.split(' ') {
        assert!(packets.contains(name), "no {name}");
    }
    use BranchKind::*;
    for kind in [Conditional, Jump, Call, Return, Start, End, AsyncEnd, Overflow] {
        let mut branches = simulations.iter().flat_map(|simulation| &simulation.truth.branches);
        assert!(branches.any(|branch| branch.kind == kind), "no {kind:?}");
    }
}

#[test]
fn recursion_outgrows_the_return_stack() {
    let longest_run_of_returns = |seed| {
        let branches = Simulation::new(seed).truth.branches;
        branches.split(|branch| branch.kind != BranchKind::Return).map(<[_]>::len).max()
    };
    assert!((0..30).filter_map(longest_run_of_returns).any(|returns| returns > 64));
}

#[test]
fn deferring_tips_moves_them_but_keeps_the_flow() {
    let simulate = |deferred_tips| {
        let options = Options { deferred_tips, psb_period: usize::MAX / 2, ..Options::from_seed(1) };
        Simulation::with_options(1, options)
    };
    let tnts = |simulation: &Simulation| {
        let packets = Packets::new(&simulation.trace);
        packets.filter(|(_, packet)| matches!(packet, Ok(Packet::ShortTnt(_) | Packet::LongTnt(_)))).count()
    };
    let (prompt, deferred) = (simulate(false), simulate(true));
    assert_eq!(prompt.truth, deferred.truth);
    assert!(tnts(&deferred) < tnts(&prompt));
}

#[test]
fn the_reference_decoder_refuses_other_code() {
    let simulation = Simulation::new(1);
    let error = reference::decode(&simulation.trace, &[]).unwrap_err();
    assert!(error.cause.starts_with("no code at"), "{error}");
}
