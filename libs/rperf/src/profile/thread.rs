//! Threads as profiles tell them apart.

use rperf_flow::{Context, ThreadId};

use crate::recording::Recording;

/// A thread under one of its names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct NamedThread<'r> {
    /// The thread, if it is known.
    pub thread: Option<ThreadId>,
    /// What perf prints in the `comm` field, as safe text.
    pub name: Option<&'r str>,
}

impl<'r> NamedThread<'r> {
    /// The one that runs in `context`.
    pub fn of(recording: &'r Recording, context: Context) -> Self {
        Self { thread: context.thread, name: recording.comm(context) }
    }
}

/// Whose stack and flow go on from one time slice to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Owner {
    /// A thread, on any CPU.
    Thread(ThreadId),
    /// The idle thread, which runs on every CPU at once, or an unknown one, in the stream with this index.
    Stream(usize),
}

impl Owner {
    /// That of what runs in `context`, in the stream with this index.
    pub fn of(recording: &Recording, context: Context, stream: usize) -> Self {
        let thread = context.thread.filter(|&thread| recording.machine().thread_info(thread).tid() != 0);
        thread.map_or(Self::Stream(stream), Self::Thread)
    }
}
