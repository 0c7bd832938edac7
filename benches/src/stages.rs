//! Times the hot parts on one thread, in bytes of trace a second.

use std::hint::black_box;
use std::num::NonZeroUsize;

use criterion::{Criterion, Throughput};
use rperf::{Options, Recording, Source};
use rperf_intel_pt::packet::Packets;

const PASSES: [(&str, &str); 4] = [
    ("branches", "b"),
    ("callchains", "i10000ig"),
    ("branch stacks", "i10000il64"),
    ("stacks for recorded samples", "GL"),
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (simulation, folder) = (rperf_benches::simulation(5_000_000), tempfile::tempdir()?);
    simulation.write(folder.path())?;
    let mut source = Source::new(folder.path().join("perf.data"));
    source.search.symfs = Some(folder.path().join("root"));
    let recording = Recording::open(&source)?;

    let mut criterion = Criterion::default().configure_from_args();
    let mut group = criterion.benchmark_group("intel-pt");
    group.throughput(Throughput::Bytes(simulation.trace.len() as u64));
    group
        .bench_function("packets", |timer| timer.iter(|| Packets::new(black_box(&simulation.trace)).count()));
    let mut options = Options::new("b".parse()?);
    options.jobs = NonZeroUsize::MIN;
    group.bench_function("decode", |timer| timer.iter(|| recording.totals(&options).unwrap()));
    for (name, letters) in PASSES {
        options.itrace = letters.parse()?;
        group.bench_function(name, |timer| {
            timer.iter(|| recording.for_each(&options, |item| _ = black_box(item)).unwrap());
        });
    }
    group.finish();
    criterion.final_summary();
    Ok(())
}
