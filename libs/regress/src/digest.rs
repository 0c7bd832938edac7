//! Sums up each thread's flow, a fixed number of branches at a time.

use std::collections::BTreeMap;

use rperf::flow::Notice;
use rperf::{Sample, SampleKind};

use crate::branches::is_listed;
use crate::{Branch, Thread};

/// Stored fixtures depend on this function: `FORMAT.md` states it, and it must not change.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Digest(u64);

impl Digest {
    #[inline]
    pub fn add(&mut self, words: impl IntoIterator<Item = u64>) {
        for word in words {
            self.0 = (self.0 ^ word).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
        }
    }

    pub fn finish(self) -> u32 {
        (self.0 ^ self.0 >> 32) as u32
    }
}

/// A thread, and how many of its branches or stacks come before a window.
pub(crate) type WindowId = (Thread, u64);

/// The digests of one window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DigestWindow {
    pub branches: u64,
    /// The sources and targets of its branches.
    pub flow: u32,
    /// What only a decoder can tell: all its branch samples and errors, and the times and CPUs of those.
    pub details: Option<[u32; 2]>,
    /// Its PTWRITE and power events, if it has any.
    pub notices: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default)]
struct OpenWindow {
    branches: u64,
    flow: Digest,
    details: Option<[Digest; 2]>,
    notices: Option<Digest>,
    /// The number of its last sample among those of all threads.
    end: u64,
}

/// Sums up the branches or samples of all threads.
#[derive(Debug)]
pub(crate) struct Digester {
    length: u64,
    samples: u64,
    /// The thread of the latest sample, and its window. They will most often have the next sample too.
    thread: Thread,
    open: OpenWindow,
    others: BTreeMap<Thread, Vec<OpenWindow>>,
}

impl Digester {
    /// For windows of `length` branches.
    pub fn new(length: u64) -> Self {
        Self {
            length,
            samples: 0,
            thread: Thread::new(-1, -1),
            open: OpenWindow::default(),
            others: BTreeMap::new(),
        }
    }

    #[inline(always)]
    fn open(&mut self, thread: Thread) -> &mut OpenWindow {
        if thread != self.thread || self.open.branches == self.length {
            self.switch_to(thread);
        }
        self.samples += 1;
        self.open.end = self.samples;
        &mut self.open
    }

    #[cold]
    fn switch_to(&mut self, thread: Thread) {
        self.put_away();
        let unfinished =
            self.others.get_mut(&thread).and_then(|all| all.pop_if(|last| last.branches < self.length));
        (self.thread, self.open) = (thread, unfinished.unwrap_or_default());
    }

    fn put_away(&mut self) {
        if self.samples > 0 {
            self.others.entry(self.thread).or_default().push(self.open);
        }
    }

    pub fn branch(&mut self, branch: Branch) {
        let open = self.open(branch.thread);
        open.branches += 1;
        open.flow.add([branch.from.0, branch.to.0]);
    }

    #[inline(always)]
    pub fn sample(&mut self, thread: Thread, sample: &Sample) {
        let kind = match sample.kind {
            SampleKind::Branch => sample.flags.bits().into(),
            SampleKind::Error(fault) => 1 << 32 | u64::from(fault.as_perf().0),
            _ => return self.notice(thread, sample),
        };
        let open = self.open(thread);
        let [events, times] = open.details.get_or_insert_default();
        events.add([kind, sample.ip.0, sample.addr.0]);
        times.add([sample.time, sample.cpu.cast_unsigned().into()]);
        if is_listed(sample) {
            open.branches += 1;
            open.flow.add([sample.ip.0, sample.addr.0]);
        }
    }

    #[cold]
    fn notice(&mut self, thread: Thread, sample: &Sample) {
        let (kind, payload) = match sample.kind {
            SampleKind::Notice(Notice::Write { payload, .. }) => (1, payload),
            SampleKind::Notice(Notice::Mwait(payload)) => (2, payload),
            SampleKind::Notice(Notice::PowerEntry(payload)) => (3, payload.into()),
            SampleKind::Notice(Notice::ExecutionStop { .. }) => (4, 0),
            SampleKind::Notice(Notice::PowerExit(payload)) => (5, payload),
            // A trace without a CBR packet starts with the ratio 0.
            SampleKind::Cbr { ratio: ratio @ 1.., .. } => (6, ratio.into()),
            _ => return,
        };
        let open = self.open(thread);
        open.details.get_or_insert_default();
        open.notices.get_or_insert_default().add([kind, payload, sample.ip.0, sample.time]);
    }

    /// Each window, with a number that puts the windows in the order in which they end.
    pub fn finish(mut self) -> BTreeMap<WindowId, (DigestWindow, u64)> {
        self.put_away();
        let mut all = BTreeMap::new();
        for (thread, windows) in self.others {
            for (OpenWindow { branches, flow, details, notices, end }, index) in windows.into_iter().zip(0..)
            {
                let (details, notices) =
                    (details.map(|both| both.map(Digest::finish)), notices.map(Digest::finish));
                let window = DigestWindow { branches, flow: flow.finish(), details, notices };
                all.insert((thread, index * self.length), (window, end));
            }
        }
        all
    }
}
