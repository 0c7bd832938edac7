//! No item depends on the size of chunks or the number of jobs.

use rperf::Options;
use rperf_fixture::random::Simulation;

use crate::{Cut, Opened, assert_same, options, seeds};

fn all_options(is_timed: bool) -> Vec<(&'static str, Options)> {
    let timed = ["G", "L4", "i64tgl4", "i50nsbep", "i97ig4l8GL"].into_iter().filter(|_| is_timed);
    let names = ["bep", "cre", "i1ig4l2", "i37igl8ep", "i500ig64l", "i16t"].into_iter().chain(timed);
    let vary = |(index, name)| {
        let mut options = options(name);
        (options.call_depth, options.join_gaps) = (name == "cre", index % 2 == 1);
        (name, options)
    };
    names.enumerate().map(vary).collect()
}

fn check(simulation: &Simulation, seed: u64) {
    let opened = Opened::new(simulation);
    for (number, (name, options)) in all_options(simulation.options.timed).into_iter().enumerate() {
        let (whole, totals) = opened.pass(options.clone(), Cut::NONE);
        let cut = Cut::several(seed)[(seed as usize + number) % 3];
        let (found, case) = (opened.pass(options, cut), format!("seed {seed}, --itrace={name}, {cut:?}"));
        assert_same(&found.0, &whole, &case);
        assert_eq!(found.1, totals, "{case}");
    }
}

#[test]
fn cuts_change_nothing() {
    seeds(12).for_each(|seed| check(&Simulation::new(seed), seed));
}

#[test]
fn cuts_change_nothing_in_a_damaged_trace() {
    for seed in seeds(12) {
        let mut simulation = Simulation::new(seed);
        simulation.damage(seed);
        check(&simulation, seed);
    }
}
