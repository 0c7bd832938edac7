//! The branch list: what all decoders can agree on.

use std::fmt;
use std::num::NonZeroUsize;

use rperf::flow::{Address, Totals};
use rperf::{Item, Itrace, Options, Recording, Sample, SampleKind};

/// Whose branches follow one another. How those of two threads interleave is left open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Thread {
    pub(crate) tid: i32,
    pub(crate) cpu: i32,
}

impl Thread {
    /// The thread `tid` on `cpu`; either is -1 if it is not known. The CPU counts only for the idle thread and
    /// for unknown ones, which run on several at once.
    #[inline]
    pub fn new(tid: i32, cpu: i32) -> Self {
        Self { tid, cpu: if tid > 0 { -1 } else { cpu } }
    }

    #[inline]
    pub(crate) fn of(recording: &Recording, sample: &Sample) -> Self {
        let tid = sample.context.thread.map_or(-1, |thread| recording.machine().thread_info(thread).tid());
        Self::new(tid, sample.cpu)
    }
}

impl fmt::Display for Thread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "thread {}", self.tid)?;
        if self.cpu == -1 { Ok(()) } else { write!(f, " on CPU {}", self.cpu) }
    }
}

/// A jump, call or return that was taken while tracing was on. System calls and interrupts are none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Branch {
    /// Who took it.
    pub thread: Thread,
    /// The address of its instruction.
    pub from: Address,
    /// Its target.
    pub to: Address,
}

/// Whether a sample is in the branch list.
#[inline]
pub(crate) fn is_listed(sample: &Sample) -> bool {
    sample.kind == SampleKind::Branch
        && sample.flags.is_ordinary()
        && !sample.ip.is_none()
        && !sample.addr.is_none()
}

/// The options of a pass that yields branches and errors, and no records.
pub(crate) fn options(jobs: NonZeroUsize) -> Options {
    let mut options = Options::new(Itrace::default());
    (options.itrace.branches, options.itrace.errors) = (true, true);
    (options.jobs, options.records) = (jobs, |_| false);
    options
}

pub(crate) fn for_each(
    recording: &Recording,
    options: &Options,
    mut visit: impl FnMut(Thread, &Sample),
) -> Result<Totals, rperf::Error> {
    recording.for_each(options, |item| {
        if let Item::Sample(sample, _) = item {
            visit(Thread::of(recording, sample), sample);
        }
    })
}
