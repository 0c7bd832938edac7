//! The simulated recording that the benchmarks decode.

use rperf_fixture::random::{Options, Simulation};

/// A random program's run of `instructions`, traced as `perf record -e intel_pt//u` does.
pub fn simulation(instructions: usize) -> Simulation {
    let options = Options {
        instructions,
        psb_period: 16 << 10,
        return_compression: true,
        deferred_tips: false,
        long_tnt: false,
        timed: true,
        cycle_accurate: false,
        interrupts: true,
        overflows: false,
    };
    Simulation::with_options(1, options)
}
