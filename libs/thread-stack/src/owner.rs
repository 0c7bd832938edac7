//! What tells one flow of control from another.

use rperf_flow::ThreadId;

/// Whose stack and flow go on from one time slice to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Owner {
    /// A thread, on any CPU.
    Thread(ThreadId),
    /// The idle thread, which runs on every CPU at once, or an unknown one, in the stream with this index.
    Stream(Option<usize>),
}

impl Owner {
    /// That of a thread with this [process](crate::TracedMachine::process) in this stream.
    pub fn of(thread: Option<ThreadId>, process: Option<i32>, stream: Option<usize>) -> Self {
        process.and(thread).map_or(Self::Stream(stream), Self::Thread)
    }
}
