//! What the pipeline needs from a trace format.

use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::sync::Arc;

use rperf_flow::{Decoded, Graph, Ticks, TraceOffset};
use rperf_machine::Machine;

use super::Stream;
use crate::index::MachineCode;
use crate::input::Input;
use crate::request::Options;

/// Each release of pages interrupts all other threads, so it covers so many chunks, and at least so many bytes.
const CHUNKS_AT_A_TIME: usize = 4;
const BYTES_AT_A_TIME: u64 = 1 << 16;

/// One part of a stream. What it covers depends on the data and on `size` alone.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Chunk<'a> {
    pub input: &'a Input,
    pub code: &'a MachineCode,
    pub stream: &'a Stream,
    pub stream_index: usize,
    /// Its number in the stream.
    pub index: usize,
    /// About how many bytes a chunk should have.
    pub size: u64,
}

impl Chunk<'_> {
    /// Lets the pages of the trace before this chunk go, as they count as resident memory.
    pub(crate) fn release_earlier(&self) {
        if self.index.is_multiple_of(self.chunks_at_a_time()) {
            self.release_up_to(self.offset(self.index));
        }
    }

    /// Likewise for all that is left of a stream whose last chunk this is.
    pub(crate) fn release_rest(&self) {
        self.release_up_to(self.stream.end());
    }

    fn release_up_to(&self, end: TraceOffset) {
        // A read brings back some pages before its own.
        let start = self.offset(self.index.saturating_sub(16 * self.chunks_at_a_time()));
        self.stream.release(self.input, start..end);
    }

    fn chunks_at_a_time(&self) -> usize {
        CHUNKS_AT_A_TIME.max((BYTES_AT_A_TIME / self.size) as usize)
    }

    fn offset(&self, index: usize) -> TraceOffset {
        TraceOffset((index as u64).saturating_mul(self.size))
    }
}

/// Cuts streams into chunks and decodes them.
///
/// A chunk starts in the state that the one before it ends in. To decode both at once, the pipeline asks for a
/// guess at that state. If the guess later proves wrong, it decodes the chunk again from the true state, so
/// the result is always that of one decoder that reads the stream from start to end.
pub(crate) trait FrontEnd: Debug + Send + Sync + 'static {
    /// One thread's decoder and its caches.
    type Decoder: Send;
    /// What crosses a cut.
    type State: Send;
    /// What a guess has assumed.
    type Guess: Send;

    fn decoder(&self, machine: &Machine, options: &Options, graph: Arc<Graph>) -> Self::Decoder;

    /// The most bytes that a chunk should have if its path is kept.
    fn path_chunk_size(&self) -> u64 {
        u64::MAX
    }

    /// How many chunks the stream of `first` has.
    fn chunk_count(&self, first: Chunk<'_>) -> usize;

    /// About when a chunk starts, or zero. It only decides what is decoded first, and must be quick.
    fn start_time(&self, chunk: Chunk<'_>) -> Ticks;

    /// Times between which all of a chunk lies, if that is quick to tell and a guess at its start can be trusted.
    fn time_span(&self, _chunk: Chunk<'_>) -> Option<RangeInclusive<Ticks>> {
        None
    }

    /// The state before a stream's first chunk.
    fn initial_state(&self) -> Self::State;

    /// A likely state at the start of `chunk`, if there is a way to tell.
    fn guess(&self, decoder: &mut Self::Decoder, chunk: Chunk<'_>) -> Option<(Self::Guess, Self::State)>;

    /// Whether decoding from the guessed state gives what decoding from `state` would.
    fn was_right(&self, guess: &Self::Guess, state: &Self::State) -> bool;

    /// Decodes `chunk` from `state`, and leaves that at its end. Unless it `keeps_path`, it only counts.
    fn decode(
        &self,
        decoder: &mut Self::Decoder,
        chunk: Chunk<'_>,
        state: &mut Self::State,
        keeps_path: bool,
    ) -> Decoded;
}
