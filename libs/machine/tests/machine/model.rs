//! Compares `find_map` with a model that keeps each process's history as a plain list.

use std::collections::HashMap;
use std::ops::Range;

use rperf_flow::Address;
use rperf_machine::{CpuMode, Machine, MapCache, Moment, When};

use crate::maps::place;
use crate::{Random, builder, mapping};

const ADDRESSES: u64 = 48;

#[derive(Clone)]
struct Mapped {
    at: u64,
    range: Range<u64>,
    path: String,
    /// How many execs came before it.
    program: usize,
}

#[derive(Clone, Default)]
struct Process {
    born: u64,
    execs: Vec<u64>,
    maps: Vec<Mapped>,
}

impl Process {
    fn place(&self, address: u64, when: When) -> String {
        let (When::Exactly(Moment(at)) | When::Estimated(Moment(at))) = when;
        let program = self.execs.iter().filter(|&&exec| exec <= at).count();
        let here = || self.maps.iter().filter(|map| map.range.contains(&address));
        let (last, next) = (here().rfind(|map| map.at <= at), here().find(|map| map.at > at));
        let found = match when {
            When::Exactly(_) => last,
            When::Estimated(_) => {
                [last, next].into_iter().flatten().find(|map| map.program == program).or(last).or(next)
            }
        };
        found.map_or("[unknown]".into(), |map| format!("{}+{:#x}", map.path, address - map.range.start))
    }
}

/// Process `n` has pid `n + 1`, and a second thread with tid `n + 1001`.
fn random_history(random: &mut Random) -> (Machine, Vec<Process>, u64) {
    let (mut builder, mut processes, mut at) = (builder(), vec![Process::default()], 0);
    builder.thread(Moment(0), 1, 1);
    for step in 0..40 {
        at += random.below(2);
        let index = random.below(processes.len() as u64) as usize;
        let (pid, child) = (index as i32 + 1, processes.len() as i32 + 1);
        let tid = pid + 1000 * random.below(2) as i32;
        let process = &mut processes[index];
        match random.below(12) {
            0 => {
                let inherits = random.below(4) > 0;
                builder.fork(Moment(at), child, pid, child, tid, inherits);
                let copy = if inherits { process.clone() } else { Process::default() };
                processes.push(Process { born: at, ..copy });
            }
            1 => {
                builder.comm(Moment(at), pid, pid, b"program", true);
                process.execs.push(at);
            }
            _ => {
                let (start, length, path) = (random.below(ADDRESSES), random.below(14), format!("/{step}"));
                builder.map(Moment(at), pid, tid, CpuMode::User, &mapping(&path, start, length));
                process.maps.push(Mapped {
                    at,
                    range: start..start + length,
                    path,
                    program: process.execs.len(),
                });
            }
        }
    }
    (builder.finish(), processes, at)
}

#[test]
fn a_cache_agrees_with_a_plain_list() {
    for seed in 0..60 {
        let (mut random, mut cache) = (Random(seed), MapCache::default());
        let (machine, processes, end) = random_history(&mut random);
        for step in 0..40 * end {
            let (index, address) = (random.below(processes.len() as u64), Address(random.below(ADDRESSES)));
            let process = &processes[index as usize];
            // Time mostly rises.
            let when = When::Exactly(Moment((step / 40 + random.below(8) / 7).max(process.born)));
            let thread = machine.thread(index as i32 + 1, Moment::END);
            let found =
                cache.find(&machine, thread, CpuMode::User, address, when).map(|map| machine.map(map));
            let found = found.map_or("[unknown]".into(), |map| {
                format!("{}+{:#x}", machine.image(map.image).name(), map.file_offset(address).0)
            });
            assert_eq!(found, process.place(address.0, when), "seed {seed}, step {step}");
        }
    }
}

#[test]
fn find_map_agrees_with_a_plain_list() {
    for seed in 0..60 {
        let (machine, processes, end) = random_history(&mut Random(seed));
        let mut cache = HashMap::new();
        for (pid, process) in (1..).zip(&processes) {
            let thread = machine.thread(pid, Moment::END);
            for (at, address) in
                (process.born..=end).flat_map(|at| (0..ADDRESSES).map(move |a| (Moment(at), a)))
            {
                for when in [When::Exactly(at), When::Estimated(at)] {
                    let found = place(&machine, pid, CpuMode::User, address, when);
                    assert_eq!(
                        found,
                        process.place(address, when),
                        "seed {seed}, {pid}, {address}, {when:?}"
                    );
                }
                let (space, until) = machine.space(thread, at);
                assert_eq!(machine.space(thread, Moment(until.0 - 1)).0, space);
                let map = machine.find_map(thread, CpuMode::User, Address(address), When::Estimated(at));
                if let Some(whole) = thread.and_then(|it| machine.find_whole_map(it, Address(address), at)) {
                    let range = machine.map(whole).start.0..machine.map(whole).end.0;
                    let find = |it| machine.find_map(thread, CpuMode::User, Address(it), When::Estimated(at));
                    assert!(
                        range.contains(&address) && range.map(find).all(|it| it == Some(whole)),
                        "seed {seed}"
                    );
                }
                assert_eq!(*cache.entry((space, address)).or_insert(map), map, "seed {seed}");
            }
        }
    }
}
