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
