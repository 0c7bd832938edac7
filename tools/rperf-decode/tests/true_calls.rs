//! `latency` and inlined functions on real programs, against what the simulator saw and what binutils say.
//!
//! These need qemu-user, and GCC for x86-64 and AArch64: `cargo test --workspace --test true_calls -- --ignored`.

mod programs;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use programs::{ARM, STATIC, X86, record};
use rperf::profile::{Begin, End};
use rperf::{Item, Options, Recording, Source};

const SERVER: &str = "../../../examples/latency/server.cpp";

fn open(folder: &Path) -> Recording {
    let mut source = Source::new(folder.join("perf.data"));
    source.search.symfs = Some(folder.join("root"));
    Recording::open(&source).unwrap()
}

/// The instructions of each call that has ended, by its return address. The program has one thread, and one CPU.
fn true_calls(folder: &Path) -> BTreeMap<u64, Vec<u64>> {
    let (mut frames, mut open, mut done) = (vec![(0, 0)], Vec::<(usize, u64)>::new(), 0);
    let mut calls = BTreeMap::<_, Vec<_>>::new();
    for line in fs::read_to_string(folder.join("stacks.txt")).unwrap().lines() {
        let numbers: Vec<_> =
            line.split(' ').skip(1).map(|word| u64::from_str_radix(word, 16).unwrap()).collect();
        let [_, count, _, _, top] = numbers[..] else {
            frames.push((numbers[0], numbers[1] as usize));
            continue;
        };
        let callers = std::iter::successors(Some(top as usize), |&frame| Some(frames[frame].1));
        let mut stack: Vec<_> = callers.take_while(|&frame| frame > 0).collect();
        stack.reverse();
        let kept = open.iter().zip(&stack).take_while(|(old, new)| old.0 == **new).count();
        open.drain(kept..)
            .for_each(|(frame, start)| calls.entry(frames[frame].0).or_default().push(done - start));
        open.extend(stack[kept..].iter().map(|&frame| (frame, done)));
        done += count;
    }
    calls
}

#[test]
#[ignore = "needs qemu-user and cross compilers"]
fn each_call_has_its_true_instructions() {
    for (target, source) in [X86, ARM].into_iter().flat_map(|it| [(it, "exceptions.cpp"), (it, "jumps.c")]) {
        let folder = tempfile::tempdir().unwrap();
        let (folder, _) =
            record(folder.path(), source, target, &format!("-O2 {STATIC}"), &["--stacks", "--cpus=1"]);
        let (recording, options) = (open(&folder), Options::new(Default::default()));
        let functions = recording.latencies(&options, usize::MAX).unwrap().0.functions;
        assert!(functions.iter().all(|function| function.calls == function.slowest.len() as u64));
        // A tail call keeps the frame, and a jump into the middle of another function cuts a call.
        let cut = recording.calls(&options).map(Result::unwrap).filter(|call| !call.is_whole());
        let mut calls: Vec<_> =
            functions.into_iter().flat_map(|function| function.slowest).chain(cut).collect();
        calls.sort_by_key(|call| (call.depth, call.start.instructions, call.end.instructions));
        let mut found = BTreeMap::<_, Vec<_>>::new();
        for frame in calls.chunk_by(|call, next| call.ended == End::TailCall && next.began != Begin::Call) {
            if frame[0].depth > 0 && frame[frame.len() - 1].ended != End::Unfinished {
                found
                    .entry(frame[0].call_site.0 + u64::from(frame[0].began != Begin::Interrupt))
                    .or_default()
                    .push(frame.iter().map(|call| call.instructions()).sum());
            }
        }
        let mut truth = true_calls(&folder);
        found.values_mut().chain(truth.values_mut()).for_each(|all| all.sort_unstable());
        let wrong: Vec<_> = truth
            .iter()
            .filter(|(site, all)| found.get(site) != Some(all))
            .map(|it| (it, found.get(it.0)))
            .collect();
        assert!(
            wrong.is_empty() && found.len() == truth.len() && truth.len() > 50,
            "{source} {target:?}: {wrong:x?}"
        );
    }
}

#[test]
#[ignore = "needs qemu-user and cross compilers"]
fn one_command_names_each_kind_of_slow_request() {
    for target in [X86, ARM] {
        let folder = tempfile::tempdir().unwrap();
        let (folder, program) =
            record(folder.path(), SERVER, target, &format!("-O2 -g -pthread {STATIC}"), &["--slice=100000"]);
        let mut latency = Command::new(env!("CARGO_BIN_EXE_rperf-decode"));
        let latency =
            latency.args("latency --symfs root -S handle_request --json".split(' ')).current_dir(&folder);
        let printed: serde_json::Value = serde_json::from_slice(&latency.output().unwrap().stdout).unwrap();
        let function = &printed["functions"][0];
        assert_eq!(function["calls"], 4000);
        // Each of two threads has the keys up to 1,999.
        for (cause, calls) in [
            ("Server::reject", 4..=4),
            ("Server::audit", 8..=8),
            ("system call write", 4..=4),
            ("rehash", 8..=20),
        ] {
            let kinds = function["kinds"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|kind| kind["cause"].to_string().contains(cause));
            assert!(
                calls.contains(&kinds.map(|kind| kind["calls"].as_u64().unwrap()).sum::<u64>()),
                "{cause}: {:#}",
                function["kinds"]
            );
        }
        assert_inlined_as_by_addr2line(&open(&folder), &program, target.prefix);
    }
}

/// The instructions of `handle_request`, by how many inlined functions lie on it.
fn assert_inlined_as_by_addr2line(recording: &Recording, program: &Path, prefix: &str) {
    let is_meant = |name: Option<&str>| name == Some("Server::handle_request(Request const&)");
    let (mut options, mut counts, machine) =
        (Options::new("i1i".parse().unwrap()), BTreeMap::<_, u64>::new(), recording.machine());
    let count = |item: Item<'_>| match item {
        Item::Sample(sample, _)
            if is_meant(recording.function(recording.function_at(sample.context, sample.ip)).name) =>
        {
            let address =
                machine.elf_address(recording.find_map(sample.context, sample.ip).unwrap(), sample.ip);
            *counts.entry(format!("{:#x}", address.0)).or_default() += 1;
        }
        _ => {}
    };
    recording.for_each(&options, count).unwrap();
    let lines = Command::new(format!("{prefix}addr2line"))
        .arg("-aie")
        .arg(program)
        .args(counts.keys())
        .output()
        .unwrap();
    let (mut expected, mut found) = (BTreeMap::<_, u64>::new(), BTreeMap::new());
    for (lines, count) in
        String::from_utf8(lines.stdout).unwrap().split("0x0000").skip(1).zip(counts.values())
    {
        *expected.entry(lines.lines().count() - 2).or_default() += count;
    }
    options.inlined = true;
    let tree = recording.call_tree(&options, false).unwrap().0;
    for node in tree.nodes.iter().filter(|node| node.instructions > 0) {
        let stack = std::iter::successors(Some(node), |node| Some(&tree.nodes[node.parent?]));
        let (depth, holder) =
            stack.map(|node| tree.functions[node.function]).enumerate().find(|it| !it.1.is_inlined).unwrap();
        if is_meant(holder.name) {
            *found.entry(depth).or_default() += node.instructions;
        }
    }
    assert!(found == expected && found.len() >= 3, "{found:?} {expected:?}");
}
