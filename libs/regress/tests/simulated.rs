//! Fixtures of simulated runs, whose true branches are known.

use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use rperf::flow::Address;
use rperf::{Item, Options, Recording, Source};
use rperf_fixture::BranchKind;
use rperf_fixture::random::{self, Simulation};
use rperf_regress::{Branch, Bundle, Cut, Execution, Line, Mode, Thread, Verdict};
use tempfile::TempDir;

const TID: i32 = 100;

struct Run {
    simulation: Simulation,
    folder: TempDir,
}

impl Run {
    fn new(seed: u64) -> Self {
        let usual = random::Options::from_seed(seed);
        let options =
            random::Options { instructions: 3000, psb_period: 100, timed: true, overflows: false, ..usual };
        let (simulation, folder) = (Simulation::with_options(seed, options), tempfile::tempdir().unwrap());
        simulation.write(folder.path()).unwrap();
        Self { simulation, folder }
    }

    fn bundle(&self) -> Bundle {
        let mut source = Source::new(self.folder.path().join("perf.data"));
        source.search.symfs = Some(self.folder.path().join("root"));
        Bundle::new(source)
    }

    fn execution(&self) -> Execution {
        use BranchKind::{Call, Conditional, Jump, Return};
        let truth = &self.simulation.truth;
        let listed =
            truth.branches.iter().filter(|branch| matches!(branch.kind, Conditional | Jump | Call | Return));
        let branches =
            listed.map(|branch| Branch { thread: Thread::new(TID, 0), from: branch.from, to: branch.to });
        Execution {
            branches: branches.collect(),
            instructions: Some(truth.instructions.len() as u64),
            errors: Some(0),
        }
    }

    fn write(&self, execution: Option<Execution>) -> PathBuf {
        let (mut bundle, fixture) = (self.bundle(), self.folder.path().join("fixture"));
        bundle.execution = execution;
        bundle.write(&fixture).unwrap();
        fixture
    }
}

fn verdict(fixture: &Path, mode: &Mode, jobs: usize) -> Verdict {
    rperf_regress::run(&[fixture.into()], mode, NonZeroUsize::new(jobs).unwrap()).remove(0).verdict
}

fn difference(fixture: &Path, mode: &Mode) -> Vec<Line> {
    match verdict(fixture, mode, 1) {
        Verdict::Differs(lines) => lines,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_fixture_gives_what_ran_without_the_binaries() {
    for seed in 0..8 {
        let run = Run::new(seed);
        let fixture = run.write(Some(run.execution()));
        fs::remove_dir_all(run.folder.path().join("root")).unwrap();
        assert_eq!(rperf_regress::assert_all(run.folder.path()), 1);
        assert!(matches!(verdict(&fixture, &Mode::Check, 3), Verdict::Passed), "seed {seed}");
    }
}

#[test]
fn a_wrong_branch_is_found_in_its_stretch_and_is_not_blessed() {
    let run = Run::new(1);
    let mut execution = run.execution();
    execution.branches[100].to = Address(1);
    let fixture = run.write(Some(execution));
    for mode in [Mode::Check, Mode::Bless, Mode::Check] {
        let title = "first stretch that differs: thread 100, branches 96 to 127: it takes other branches";
        assert_eq!(difference(&fixture, &mode)[0], title.into());
    }
}

#[test]
fn a_changed_trace_byte_lies_in_the_packets_that_are_named() {
    use rperf_intel_pt::packet::{Packet, Packets};
    let run = Run::new(2);
    let (fixture, trace) = (run.write(None), &run.simulation.trace);
    let file = fs::read(fixture.join("perf.data")).unwrap();
    let start = file.windows(trace.len()).position(|window| window == trace).unwrap();
    let tnts = Packets::new(trace).filter(|(_, packet)| matches!(packet, Ok(Packet::ShortTnt(_))));
    let offsets: Vec<_> = tnts.map(|(offset, _)| offset).step_by(9).collect();
    assert!(offsets.len() > 3);
    for offset in offsets {
        let mut changed = file.clone();
        changed[start + offset.0 as usize] ^= 2;
        fs::write(fixture.join("perf.data"), changed).unwrap();
        let lines = difference(&fixture, &Mode::Check);
        let is_named = |line: &Line| matches!(line, Line::Packets(span) if span.offsets.contains(&offset));
        assert!(lines.iter().any(is_named), "{offset:?}: {lines:#?}");
    }
}

#[test]
fn a_cut_keeps_all_that_ran_in_its_time_and_little_else() {
    let samples = |source: &Source| {
        let (recording, mut found) =
            (Recording::open(&rperf_regress::resolve(source).unwrap()).unwrap(), Vec::new());
        let options = Options::new("be".parse().unwrap());
        let totals = recording.for_each(&options, |item| {
            if let Item::Sample(sample, _) = item {
                found.push((
                    sample.time,
                    sample.ip,
                    sample.addr,
                    recording.comm(sample.context).map(String::from),
                ));
            }
        });
        assert!(totals.unwrap().losses.is_empty());
        found
    };
    for seed in 0..8 {
        let run = Run::new(seed);
        let (mut bundle, fixture) = (run.bundle(), run.folder.path().join("cut"));
        let mut all = samples(&bundle.source);
        let (count, time) = (all.len(), all[all.len() / 2].0..=all[all.len() * 5 / 9].0);
        bundle.cut = Cut { time: Some(time.clone()), cpus: Vec::new() };
        bundle.write(&fixture).unwrap();
        let mut kept = samples(&Source::new(&fixture));
        assert!(kept.len() < count * 3 / 4, "seed {seed}: {} of {count}", kept.len());
        [&mut all, &mut kept]
            .into_iter()
            .for_each(|samples| samples.retain(|sample| time.contains(&sample.0)));
        assert_eq!(kept, all, "seed {seed}");
    }
}
