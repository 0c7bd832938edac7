//! `--time`, `--tid`, `--pid`, `--comms` and `-C` in every command.

use std::collections::HashMap;

use rperf::profile::Function;
use rperf::{Options, Recording};

use crate::latency::{json_of, recorded_fixtures};
use crate::{assert_holds, build, command_in, printed, run};

#[test]
fn every_command_keeps_the_same_window() {
    // Thread 100 runs 2 instructions on CPU 0 and then 3 on CPU 1, which thread 101 has used for 2.
    let folder = build(
        "[image /bin/app]
         main:   call outer
         .last:  syscall
         outer:  syscall
         .back:  nop; ret
         worker: nop; syscall
         [events]
         10 fork thread=100/101
         20 comm other thread=100/101
         1500 switch-out cpu=0
         3500 switch-out cpu=1 thread=100/101
         4000 switch-in cpu=1
         [intel-pt cpu=0]
         psb; tsc 1000; psbend; mode.exec 64; pge main; pgd
         [intel-pt cpu=1 thread=100/101]
         psb; tsc 3000; psbend; mode.exec 64; pge worker; pgd
         psb; tsc 5000; psbend; mode.exec 64; pge outer.back; tip main.last; pgd",
    );
    let (late, other) = ("app;main 1\napp;main;outer 2\n", "other;worker 2\n");
    for (window, count, stacks) in [
        ("--time 0.0000045,", 3, late.to_owned()),
        ("--time 0.000002,0.0000035", 2, other.to_owned()),
        ("--tid 101", 2, other.to_owned()),
        ("--comms other --pid 100", 2, other.to_owned()),
        ("-C 1", 5, [late, other].concat()),
        ("-C 1 --tid 100", 3, late.to_owned()),
    ] {
        let text =
            |command| printed(&mut command_in(folder.path(), &format!("{command} --symfs root {window}")));
        assert_eq!(text("script --itrace=i1i -F ip").lines().count(), count, "{window}");
        assert_eq!(text("export --format folded"), stacks, "{window}");
        // Its percentages are of all threads, but its rows are not.
        let report = text("report -q -n -t , --sort tid");
        let rows = report.lines().take_while(|row| !row.is_empty());
        assert_eq!(
            rows.map(|row| row.split(',').nth(1).unwrap().parse::<usize>().unwrap()).sum::<usize>(),
            count
        );
        text("export --format sqlite --itrace=i1i -o window.db");
        let database = rusqlite::Connection::open(folder.path().join("window.db")).unwrap();
        for query in ["count(*) FROM samples WHERE id > 0", "sum(insn_count) FROM calls WHERE parent_id = 0"]
        {
            assert_eq!(
                crate::sqlite::rows(&database, &format!("SELECT {query}")),
                [count.to_string()],
                "{window}"
            );
        }
        let json = |command| json_of(&folder, &format!("{command} {window}"));
        assert_eq!(json("stats")["instructions"], count, "{window}");
        let threads = json("tail")["threads"].as_array().unwrap().clone();
        assert_eq!(
            threads.iter().map(|it| it["instructions"].as_array().unwrap().len()).sum::<usize>(),
            count,
            "{window}"
        );
        let functions = json("latency")["functions"].as_array().unwrap().clone();
        // A thread that waits has its functions on the stack too.
        let waiting = if window.ends_with("35") { 2 } else { 0 };
        assert_eq!(functions.len(), stacks.lines().count() + waiting, "{window}");
    }
    let switches = |window| {
        let command = format!("script --symfs root --no-itrace --show-switch-events {window}");
        printed(&mut command_in(folder.path(), &command)).matches("PERF_RECORD_SWITCH").count()
    };
    assert_eq!(
        ["", "--tid 101", "--comms app", "--time 0.000003,", "--pid 7"].map(switches),
        [3, 1, 2, 2, 0]
    );
    let empty = run(&mut command_in(folder.path(), "export --symfs root --format perfetto --tid 7"));
    assert_eq!((empty.status, empty.stdout.as_str()), (1, ""));
    assert_holds(&empty.stderr, &["no decoded instruction is of the chosen times, threads and CPUs"]);
}

/// The instructions of each stack, the newest function first.
fn stacks<'r>(recording: &'r Recording, options: &Options) -> HashMap<Vec<Function<'r>>, u64> {
    let (tree, mut all) = (recording.call_tree(options, false).unwrap().0, HashMap::new());
    for node in tree.nodes.iter().filter(|node| node.instructions > 0) {
        let stack = std::iter::successors(Some(node), |node| Some(&tree.nodes[node.parent?]));
        *all.entry(stack.map(|node| tree.functions[node.function]).collect()).or_default() +=
            node.instructions;
    }
    all
}

#[test]
fn windows_that_follow_one_another_add_up_to_the_whole() {
    for recording in recorded_fixtures() {
        let mut options = Options::new(Default::default());
        let (whole, mut sums, mut counted) = (stacks(&recording, &options), HashMap::new(), 0);
        let mut times: Vec<_> = recording.calls(&options).map(|call| call.unwrap().end.time).collect();
        times.sort_unstable();
        let edges = [0, times[times.len() / 3], times[times.len() * 2 / 3] + 1, u64::MAX];
        let is_timed = recording.trace().unwrap().is_timed();
        for pair in edges.windows(2) {
            options.filter.times = Vec::from([pair[0]..=pair[1] - 1]);
            let part = stacks(&recording, &options);
            assert!(!part.is_empty() && part != whole, "{:?}", recording.name());
            part.into_iter().for_each(|(stack, count)| *sums.entry(stack).or_default() += count);
            counted += recording.totals_in_window(&options).map_or(0, |totals| totals.instructions);
        }
        assert_eq!(sums, whole, "{:?}", recording.name());
        assert_eq!(counted, if is_timed { whole.values().sum() } else { 0 }, "{:?}", recording.name());
    }
}
