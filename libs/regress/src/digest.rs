//! Sums up each thread's flow, a fixed number of branches at a time.

use std::collections::BTreeMap;

use rperf::{Sample, SampleKind};

use crate::branches::is_listed;
use crate::{Branch, Thread};

/// Stored fixtures depend on this function: `docs/fixtures.md` states it, and it must not change.
#[derive(Clone, Copy, Debug, Default)]
struct Digest(u64);

impl Digest {
    fn add(&mut self, words: impl IntoIterator<Item = u64>) {
        for word in words {
            self.0 = (self.0 ^ word).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
        }
    }

    fn finish(self) -> u32 {
        (self.0 ^ self.0 >> 32) as u32
    }
}

/// A thread, and how many of its branches come before a window.
pub(crate) type WindowId = (Thread, u64);

/// The digests of one window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DigestWindow {
    pub branches: u64,
    /// The sources and targets of its branches.
    pub flow: u32,
    /// What only a decoder can tell: all its branch samples and errors, and the times and CPUs of those.
    pub details: Option<[u32; 2]>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Open {
    branches: u64,
    flow: Digest,
    details: Option<[Digest; 2]>,
    /// The number of its last sample among those of all threads.
    end: u64,
}

/// Sums up the branches or samples of all threads.
#[derive(Debug)]
pub(crate) struct Digester {
    length: u64,
    samples: u64,
    threads: BTreeMap<Thread, Vec<Open>>,
}

impl Digester {
    /// For windows of `length` branches.
    pub fn new(length: u64) -> Self {
        Self { length, samples: 0, threads: BTreeMap::new() }
    }

    fn open(&mut self, thread: Thread) -> &mut Open {
        let windows = self.threads.entry(thread).or_default();
        if windows.last().is_none_or(|last| last.branches == self.length) {
            windows.push(Open::default());
        }
        self.samples += 1;
        let last = windows.len() - 1;
        windows[last].end = self.samples;
        &mut windows[last]
    }

    pub fn branch(&mut self, branch: Branch) {
        let open = self.open(branch.thread);
        open.branches += 1;
        open.flow.add([branch.from.0, branch.to.0]);
    }

    pub fn sample(&mut self, thread: Thread, sample: &Sample) {
        let kind = match sample.kind {
            SampleKind::Error(fault) => 1 << 32 | u64::from(fault.as_perf().0),
            _ => sample.flags.bits().into(),
        };
        let [events, times] = self.open(thread).details.get_or_insert_default();
        events.add([kind, sample.ip.0, sample.addr.0]);
        times.add([sample.time, sample.cpu.cast_unsigned().into()]);
        if is_listed(sample) {
            self.branch(Branch { thread, from: sample.ip, to: sample.addr });
        }
    }

    /// Each window, with a number that puts the windows in the order in which they end.
    pub fn finish(self) -> BTreeMap<WindowId, (DigestWindow, u64)> {
        let mut all = BTreeMap::new();
        for (thread, windows) in self.threads {
            for (Open { branches, flow, details, end }, index) in windows.into_iter().zip(0..) {
                let details = details.map(|digests| digests.map(Digest::finish));
                all.insert(
                    (thread, index * self.length),
                    (DigestWindow { branches, flow: flow.finish(), details }, end),
                );
            }
        }
        all
    }
}
