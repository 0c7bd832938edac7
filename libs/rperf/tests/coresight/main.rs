//! CoreSight inputs: perf.data files, snapshot folders and raw traces, all written here.

mod recorded;
mod recorder;
mod snapshot;

use rperf::cs_etm::{Encoder, Etm4Registers};
use rperf::flow::{Address, BranchFlags};
use rperf::{Item, Options, Recording, SampleKind};

/// nop; b.ne back to the nop; ret
const LOOP: [u32; 3] = [0xd503_201f, 0x54ff_ffe1, 0xd65f_03c0];

fn bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// Goes back in a [`LOOP`] at `address` so many times, and then leaves it.
fn looping(address: u64, level: u8, tid: u32, times: usize, time: u64) -> Vec<u8> {
    let mut trace = Encoder::new(Etm4Registers::ETE);
    trace.sync().trace_on().context(level, Some(tid), Some(tid)).address(Address(address)).timestamp(time);
    trace.atoms(&vec![true; times]).atoms(&[false]).bytes().to_vec()
}

/// The CPU, thread id and source of each branch that the program took.
fn branches(recording: &Recording) -> Vec<(i32, i32, u64)> {
    let mut found = Vec::new();
    let visit = |item: Item<'_>| {
        if let Item::Sample(sample, _) = item
            && sample.kind == SampleKind::Branch
            && !sample.flags.intersects(BranchFlags::TRACE_BEGIN | BranchFlags::TRACE_END)
        {
            let tid =
                sample.context.thread.map_or(-1, |thread| recording.machine().thread_info(thread).tid());
            found.push((sample.cpu, tid, sample.ip.0));
        }
    };
    recording.for_each(&Options::new("b".parse().unwrap()), visit).unwrap();
    found
}
