//! Code that the kernel writes over, against a plain array of bytes.

use std::collections::HashSet;

use rperf_flow::Address;
use rperf_machine::{CpuMode, MapCache, Moment, When};
use rperf_test_elf::{Binary, GLOBAL, TEXT, X86_64};

use crate::{KERNEL, Random, Root, kernel, seen};

const LONGEST_INSTRUCTION: usize = 15;

fn root() -> Root {
    let (root, symbols) = (Root::new(), [("_text", TEXT, 0, GLOBAL)]);
    root.write(
        "vmlinux",
        &Binary::new(X86_64, 0x100_0000).build_id(&[7]).symbols(".symtab", &symbols).bytes(),
    );
    root
}

#[test]
fn each_moment_has_its_own_code() {
    let (root, mut random) = (root(), Random(1));
    let mut builder = kernel(root.search());
    let mut states = vec![vec![0x90; 0x1000]];
    for at in 1..60 {
        let (start, length) =
            (random.below(400) as usize, random.below(if at % 9 == 0 { 150 } else { 6 }) as usize);
        let new: Vec<_> = (0..length).map(|_| random.below(256) as u8).collect();
        let mut state = states[states.len() - 1].clone();
        builder.poke_text(Moment(at), Address(KERNEL + start as u64), &state[start..][..length], &new);
        state[start..][..length].copy_from_slice(&new);
        states.push(state);
    }
    let (machine, mut cache) = (builder.finish(), MapCache::default());
    for (at, state) in (0..).zip(&states) {
        for offset in 0..700 {
            let (name, code) = seen(&machine, CpuMode::Kernel, KERNEL + offset as u64, at);
            assert_eq!(
                code[..LONGEST_INSTRUCTION],
                state[offset..][..LONGEST_INSTRUCTION],
                "{offset} at {at}"
            );
            assert_eq!(name, format!("_text+{offset:#x} [kernel.kallsyms]"));
            let (address, when) = (Address(KERNEL + random.below(700)), When::Exactly(Moment(at)));
            let cached = cache.find(&machine, None, CpuMode::Kernel, address, when);
            assert_eq!(cached, machine.find_map(None, CpuMode::Kernel, address, when));
        }
    }
}

#[test]
fn a_poke_leaves_other_code_its_map_and_a_state_that_returns_its_version() {
    let (root, states) = (root(), [[0xcc], [0xe9]]);
    let mut builder = kernel(root.search());
    (1..1000).for_each(|at| {
        builder.poke_text(Moment(at as u64), Address(KERNEL + 0x820), &states[1 - at % 2], &states[at % 2])
    });
    let machine = builder.finish();
    let maps = |offset| {
        let find = |at| {
            machine.find_map(None, CpuMode::Kernel, Address(KERNEL + offset), When::Estimated(Moment(at)))
        };
        (0..1000).map(|at| find(at).unwrap()).collect::<HashSet<_>>()
    };
    let around = Vec::from_iter(&maps(0x7ff) | &maps(0x840));
    assert_eq!(around.len(), 1);
    assert_eq!(
        machine.holes(around[0]),
        std::slice::from_ref(&(Address(KERNEL + 0x800)..Address(KERNEL + 0x840)))
    );
    assert_eq!(maps(0x820).into_iter().map(|map| machine.map(map).version).collect::<HashSet<_>>().len(), 2);
    // The file lacks what was there before the first poke.
    assert_eq!(seen(&machine, CpuMode::Kernel, KERNEL + 0x820, 0).1[0], 0xcc);
}
