//! Callchains, the call tree of `folded` and the timeline have the same stack at each instruction.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use rperf::flow::{Context, ThreadId};
use rperf::profile::{Change, Function};
use rperf::{Callchains, Error, Item, Options, Recording, Sample, SampleKind, Source};
use rperf_fixture::Scenario;

use crate::fixtures;
use crate::scenarios::scenarios_under;

/// How many of the newest functions are compared.
const DEPTH: usize = 24;

/// The instructions of each thread with each stack, newest function first.
type Weights<'r> = HashMap<(Option<ThreadId>, Vec<Function<'r>>), u64>;

fn add<'r>(
    all: &mut Weights<'r>,
    thread: Option<ThreadId>,
    stack: impl Iterator<Item = Function<'r>>,
    weight: u64,
) {
    if weight > 0 {
        *all.entry((thread, stack.take(DEPTH).collect())).or_default() += weight;
    }
}

fn of_callchains<'r>(recording: &'r Recording, options: &Options) -> Result<Weights<'r>, Error> {
    let (mut chains, mut all) = (HashMap::<_, (Context, u64)>::new(), Weights::new());
    recording.for_each(options, |item| {
        if let Item::Sample(&Sample { kind: SampleKind::Instruction { .. }, context, .. }, stacks) = item {
            chains
                .entry((context.thread, context.space, stacks.callchain.to_vec()))
                .or_insert((context, 0))
                .1 += 1;
        }
    })?;
    for ((thread, _, chain), (context, weight)) in chains {
        let function = |(index, (_, address))| {
            let map = recording.find_map(context, address).filter(|_| index > 0);
            let site = map.map_or(address, |map| recording.call_site(map, address));
            recording.function(recording.function_at(context, site))
        };
        add(&mut all, thread, Callchains::frames(&chain).enumerate().map(function), weight);
    }
    Ok(all)
}

fn of_tree<'r>(recording: &'r Recording, options: &Options) -> Weights<'r> {
    let ((tree, _), mut all) = (recording.call_tree(options, false).unwrap(), Weights::new());
    for node in &tree.nodes {
        let stack = std::iter::successors(Some(node), |node| Some(&tree.nodes[node.parent?]));
        add(
            &mut all,
            tree.threads[node.thread].thread,
            stack.map(|node| tree.functions[node.function]),
            node.instructions,
        );
    }
    all
}

fn of_timeline<'r>(recording: &'r Recording, options: &Options) -> Weights<'r> {
    let (mut all, mut tracks) = (Weights::new(), HashMap::<usize, (Vec<Function<'_>>, u64)>::new());
    let followed = recording.timeline(options, |event| {
        let ((stack, done), Context { thread, .. }) = (tracks.entry(event.track).or_default(), event.context);
        add(&mut all, thread, stack.iter().rev().copied(), event.at.instructions - *done);
        *done = event.at.instructions;
        match event.change {
            Change::Enter { function, .. } => stack.push(recording.function(function)),
            Change::Leave(_) => _ = stack.pop().unwrap(),
            _ => {}
        }
        Ok::<_, Error>(())
    });
    assert!(followed.is_ok() && tracks.values().all(|(stack, _)| stack.is_empty()));
    all
}

/// Returns how many instructions were compared.
fn assert_agreement(recording: &Recording, name: &impl std::fmt::Debug) -> u64 {
    let mut options = Options::new(format!("i1ig{}", DEPTH + 2).parse().unwrap());
    (options.older_callers, options.jobs) = (false, NonZeroUsize::MIN);
    if recording.trace().is_some_and(|trace| trace.format() == rperf::Format::ArmSpe) {
        return 0;
    }
    let Ok(mut chains) = of_callchains(recording, &options) else { return 0 };
    let tree = of_tree(recording, &options);
    assert_eq!(tree, of_timeline(recording, &options), "{name:?}");
    // Only a callchain shows a thunk. Elsewhere its instructions count for the function that it serves.
    let in_thunks: u64 =
        chains.extract_if(|(_, stack), _| stack[0].name == Some("thunk")).map(|(_, weight)| weight).sum();
    for (stack, &weight) in &chains {
        assert!(
            tree.get(stack).is_some_and(|other| (weight..=weight + in_thunks).contains(other)),
            "{name:?}: {stack:?}"
        );
    }
    let total = tree.values().sum();
    assert_eq!(chains.values().sum::<u64>() + in_thunks, total, "{name:?}");
    total
}

#[test]
fn the_stacks_agree_on_every_scenario() {
    let mut compared = 0;
    // This one replaces the code of a caller, which a callchain's address then no longer names.
    let is_possible = |path: &PathBuf| !path.ends_with("intel-bts/mappings-over-time.scenario");
    for path in scenarios_under(&fixtures().join("scenarios")).into_iter().filter(is_possible) {
        let folder = tempfile::tempdir().unwrap();
        Scenario::load(&path).unwrap().build(folder.path()).unwrap();
        let mut source = Source::new(folder.path().join("perf.data"));
        source.search.symfs = Some(folder.path().join("root"));
        // Some are damaged on purpose, and in some the CPU traces no branches.
        let has_flow = |recording: &Recording| {
            recording.totals(&Options::new(Default::default())).is_ok_and(|all| all.instructions > 0)
        };
        if let Some(recording) = Recording::open(&source).ok().filter(has_flow) {
            compared += usize::from(assert_agreement(&recording, &path) > 0);
        }
    }
    assert!(compared > 150, "{compared}");
}

#[test]
fn the_stacks_agree_on_every_recorded_fixture() {
    for folder in std::fs::read_dir(fixtures().join("recorded")).unwrap().map(|entry| entry.unwrap().path()) {
        let recording = rperf_regress::open(&folder).unwrap();
        assert!(!recording.trace().unwrap().has_flow() || assert_agreement(&recording, &folder) > 0);
    }
}
