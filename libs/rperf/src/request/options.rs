//! What a pass over a recording should yield, and how it should run.

use std::num::NonZeroUsize;

use rperf_flow::PathWriter;
use rperf_perf_data::RecordType;

use super::{Filter, Itrace, Period};

/// The settings of one pass over a recording.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The samples to make from the trace.
    pub itrace: Itrace,
    /// Which of the recording's own records to yield. By default, its samples.
    pub records: fn(RecordType) -> bool,
    /// Whether every sample needs its [call depth](crate::Stacks::depth).
    pub call_depth: bool,
    /// Whether branch and instruction samples need their [instructions per cycle](crate::Stacks::ipc).
    pub ipc: bool,
    /// The part of the recording that the caller wants.
    pub filter: Filter,
    /// Whether branch stacks leave out a trace end and start where the thread went on at the place it stopped.
    /// By default they do.
    pub join_gaps: bool,
    /// Whether call trees, timelines and calls put what ran first under the callers that later returns reveal.
    /// By default they do, which takes one more pass unless the trace is of one program from its start.
    pub older_callers: bool,
    /// Whether call trees, timelines and calls have inlined functions, where there is debug information.
    pub inlined: bool,
    /// Whether call trees take all threads of one name for one. A machine with many then needs far less memory.
    pub merges_threads: bool,
    /// Whether to add samples that say where in the trace the others come from. There is one at each
    /// event and, in an Intel trace, at each chunk; so these alone depend on `chunk_bytes`.
    pub offsets: bool,
    /// Whether to add samples that [count the instructions](crate::SampleKind::Progress) between the branch samples.
    pub progress: bool,
    /// How many threads do the work; by default, one for each core. The results do not depend on it.
    pub jobs: NonZeroUsize,
    /// About how many trace bytes a thread takes at a time, if not the default. The results do not depend on it.
    pub chunk_bytes: Option<NonZeroUsize>,
    /// Whether the pass goes through every call.
    pub(crate) replays: bool,
}

impl Options {
    /// The most `jobs` that are accepted.
    pub const MAX_JOBS: usize = 1024;

    /// For a pass that makes no samples.
    pub(crate) fn only_how_to_run(&self) -> Self {
        let Self { jobs, chunk_bytes, .. } = *self;
        Self { jobs, chunk_bytes, records: |_| false, ..Self::new(Itrace::default()) }
    }

    /// For a profile.
    pub(crate) fn only_window(&self) -> Self {
        Self { filter: self.filter.clone(), inlined: self.inlined, ..self.only_how_to_run() }
    }

    pub(crate) fn counts_cycles(&self) -> bool {
        self.ipc || self.itrace.cycles.is_some()
    }

    /// Whether most instructions and branches give no sample.
    pub(crate) fn is_sparse(&self) -> bool {
        let Itrace { branches, calls, returns, instructions, cycles, .. } = self.itrace;
        let is_rare = |period| match period {
            Period::Instructions(count) | Period::Ticks(count) | Period::Nanoseconds(count) => count >= 1000,
        };
        !(branches || calls || returns) && instructions.or(cycles).is_none_or(is_rare)
    }

    /// How many steps a piece of a path should have. The stacks are brought up to date at the end of each, so long
    /// ones are quicker; but each of the `streams` holds all samples of a piece at once.
    pub(crate) fn piece_length(&self, streams: usize) -> usize {
        if self.is_sparse() {
            16 * PathWriter::PIECE_LENGTH
        } else {
            PathWriter::PIECE_LENGTH / crowding(streams)
        }
    }

    /// The defaults, with the samples that `itrace` asks for.
    pub fn new(itrace: Itrace) -> Self {
        Self {
            itrace,
            records: |kind| kind == RecordType::SAMPLE,
            call_depth: false,
            ipc: false,
            filter: Filter::default(),
            join_gaps: true,
            older_callers: true,
            inlined: false,
            merges_threads: false,
            offsets: false,
            progress: false,
            jobs: std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN),
            chunk_bytes: None,
            replays: false,
        }
    }
}

/// By how much what each stream holds should shrink, so that many need not much more memory than a few.
pub(crate) fn crowding(streams: usize) -> usize {
    (streams / 8).next_power_of_two().min(16)
}
