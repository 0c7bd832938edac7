//! `latency`, `tail` and inlined functions on real programs, against what the simulator saw and what binutils say.
//!
//! These need qemu-user, and GCC for x86-64 and AArch64: `cargo test --workspace --test true_calls -- --ignored`.

mod programs;

use std::collections::BTreeMap;
use std::fs;
use std::ops::RangeInclusive;
use std::path::Path;
use std::process::Command;

use programs::{ARM, STATIC, X86, record};
use rperf::profile::{Begin, End};
use rperf::{Item, Options, Recording, Source};
use serde_json::{Value, json};

const SERVER: &str = "../../../examples/latency/server.cpp";

fn open(folder: &Path) -> Recording {
    let mut source = Source::new(folder.join("perf.data"));
    source.search.symfs = Some(folder.join("root"));
    Recording::open(&source).unwrap()
}

fn json_of(folder: &Path, arguments: &str) -> Value {
    let mut decoder = Command::new(env!("CARGO_BIN_EXE_rperf-decode"));
    decoder.args(arguments.split(' ')).args(["--symfs=root", "--json"]).current_dir(folder);
    serde_json::from_slice(&decoder.output().unwrap().stdout).unwrap()
}

/// Instructions that ran one after another with one stack.
struct Run {
    instructions: u64,
    addresses: RangeInclusive<u64>,
    /// Return addresses, the oldest first.
    stack: Vec<u64>,
}

fn true_runs(folder: &Path) -> Vec<Run> {
    let (mut stacks, mut runs) = (vec![Vec::new()], Vec::new());
    for line in fs::read_to_string(folder.join("stacks.txt")).unwrap().lines() {
        let numbers: Vec<_> =
            line.split(' ').skip(1).map(|word| u64::from_str_radix(word, 16).unwrap()).collect();
        let stack = stacks[numbers[numbers.len() - 1] as usize].clone();
        match numbers[..] {
            [_, instructions, lowest, highest, _] => {
                runs.push(Run { instructions, addresses: lowest..=highest, stack })
            }
            _ => stacks.push([stack, vec![numbers[0]]].concat()),
        }
    }
    runs
}

/// The instructions of each call that has ended, by its return address. The program has one thread, and one CPU.
fn true_calls(folder: &Path) -> BTreeMap<u64, Vec<u64>> {
    let (mut open, mut done, mut calls) = (Vec::<(u64, u64)>::new(), 0, BTreeMap::<_, Vec<_>>::new());
    for Run { instructions, stack, .. } in true_runs(folder) {
        let kept = open.iter().zip(&stack).take_while(|(old, new)| old.0 == **new).count();
        open.drain(kept..).for_each(|(frame, start)| calls.entry(frame).or_default().push(done - start));
        open.extend(stack[kept..].iter().map(|&frame| (frame, done)));
        done += instructions;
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
        let printed = json_of(&folder, "latency -S handle_request");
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

#[test]
#[ignore = "needs qemu-user and cross compilers"]
fn a_crash_shows_the_faulting_line_and_its_callers() {
    let source = include_str!("../../../fixtures/programs/stacks/crash.c");
    let line =
        format!("crash.c:{}", 1 + source.lines().position(|line| line.contains("faulting line")).unwrap());
    for (crash, ending) in [
        ("CALL=0", "null_jump"),
        ("CALL=0x414141414140", "unmapped_jump"),
        ("WRITE=0", "interrupt"),
        ("WRITE=0x414141414140", "interrupt"),
    ] {
        for (target, is_snapshot) in [(X86, false), (X86, true), (ARM, false), (ARM, true)] {
            let (folder, options) =
                (tempfile::tempdir().unwrap(), format!("-O2 -g -pthread -D{crash} {STATIC}"));
            let how = ["--stacks", "--cpus=1", "--sync-period=256", "--snapshot=1000"];
            let (folder, _) =
                record(folder.path(), "crash.c", target, &options, &how[..3 + usize::from(is_snapshot)]);
            let threads = json_of(&folder, "tail -n 500")["threads"].take();
            let thread = threads.as_array().unwrap().iter().find(|it| it["tid"] != it["pid"]).unwrap();
            let case = format!(
                "{crash} {target:?} {is_snapshot}: {:#}",
                json!([thread["description"], thread["frames"]])
            );
            let (names, frames) = (thread["stack"].as_array().unwrap(), thread["frames"].as_array().unwrap());
            assert!(thread["ending"] == ending && names[..3] == ["finish", "handle", "serve"], "{case}");
            assert!(frames[0]["line"].as_str().unwrap().ends_with(&line), "{case}");

            let ip = |it: &Value| u64::from_str_radix(&it["ip"].as_str().unwrap()[2..], 16).unwrap();
            // The main thread may come to its wait at any time.
            let mut runs = true_runs(&folder);
            let callers: Vec<_> = frames[1..].iter().rev().map(ip).collect();
            let last = runs.iter().rfind(|run| run.stack.ends_with(&callers)).expect(&case).stack.clone();
            // A snapshot lacks the calls from before its start.
            assert_eq!(callers.len(), if is_snapshot { 2 } else { last.len() }, "{case}");
            runs.retain(|run| run.stack.first() == last.first());
            assert_eq!(runs[runs.len() - 1].stack, last, "{case}");
            let truth = runs.iter().rev().flat_map(|run| (0..run.instructions).map(|_| &run.addresses));
            let shown = thread["instructions"].as_array().unwrap().iter().rev().map(ip);
            assert_eq!(shown.zip(truth).filter(|(ip, bounds)| bounds.contains(ip)).count(), 500, "{case}");
        }
    }
}
