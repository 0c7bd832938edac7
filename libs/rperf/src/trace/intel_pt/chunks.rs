//! Cuts an Intel PT stream into chunks, and decodes them.
//!
//! ```text
//!   slot k                          slot k + 1
//!   |---------PSB~~~~|==============|=====PSB====|
//!                    cut k                       cut k + 1
//! ```
//!
//! A segment is divided into slots of one size. A chunk starts a little after the first PSB of its slot. A
//! decoder that starts at that PSB, knowing nothing, has by then learnt all that the one before it knows.

use std::ops::Range;
use std::sync::Arc;

use rperf_flow::{Decoded, Graph, Mark, Ticks, TraceOffset};
use rperf_intel_pt::packet::{PSB, Packet, Packets, find_psb};
use rperf_intel_pt::{Config, Decoder, State, Window};

use super::{IntelPt, Layout};
use crate::Recording;
use crate::trace::schedule::StreamSchedule;
use crate::trace::{Chunk, FrontEnd};

/// Enough for a few MTC packets, after which the clock no longer depends on what came before the PSB.
const WARM_UP: u64 = 2048;
/// How much is searched for a PSB at a time, so that little is copied where two buffers meet.
const SEARCH_STRIDE: u64 = 1 << 15;

/// The part of a segment in which a chunk starts.
struct Slot<'a> {
    chunk: Chunk<'a>,
    segment: Range<TraceOffset>,
    start: TraceOffset,
}

impl Slot<'_> {
    fn end(&self) -> TraceOffset {
        self.start.plus(self.chunk.size).min(self.segment.end)
    }

    fn next(&self) -> Self {
        Self { chunk: self.chunk, segment: self.segment.clone(), start: self.end() }
    }

    fn read(&self, start: TraceOffset, length: u64) -> std::borrow::Cow<'_, [u8]> {
        self.chunk.recording.trace_bytes(self.chunk.stream, start..start.plus(length).min(self.segment.end))
    }

    fn first_psb(&self) -> Option<TraceOffset> {
        let stride = SEARCH_STRIDE.min(self.chunk.size);
        let mut starts = (self.start.0..self.end().0).step_by(stride as usize).map(TraceOffset);
        let found =
            starts.find_map(|start| Some(start.plus(find_psb(&self.read(start, stride + 32))? as u64)));
        found.filter(|&psb| psb < self.end())
    }

    fn cut_after(&self, psb: Option<TraceOffset>) -> TraceOffset {
        psb.map_or(self.start, |psb| psb.plus(WARM_UP).min(self.end()))
    }
}

fn slot_count(segment: &Range<TraceOffset>, size: u64) -> usize {
    segment.end.since(segment.start).div_ceil(size) as usize
}

impl IntelPt {
    fn layout(&self, chunk: Chunk<'_>) -> &Layout {
        &self.layouts[chunk.stream_index]
    }

    fn slot<'a>(&self, chunk: Chunk<'a>) -> Slot<'a> {
        let mut index = chunk.index;
        for segment in &self.layout(chunk).segments {
            match index.checked_sub(slot_count(segment, chunk.size)) {
                Some(later) => index = later,
                None => {
                    let start = segment.start.plus(index as u64 * chunk.size);
                    return Slot { chunk, segment: segment.clone(), start };
                }
            }
        }
        unreachable!("the pipeline asks only for chunks that were counted")
    }

    fn decode_to(
        &self,
        decoder: &mut Decoder,
        slot: &Slot<'_>,
        state: &mut State,
        stop: TraceOffset,
        keeps_path: bool,
    ) -> Decoded {
        let (layout, start, code) = (self.layout(slot.chunk), state.offset(), &slot.chunk.recording.code);
        let stop = stop.max(start);
        let bytes = slot.read(start, stop.since(start) + Window::MARGIN as u64);
        let started = &layout.references[..layout.references.partition_point(|&(offset, _)| offset <= stop)];
        let reference = started.last().map_or(0, |&(_, reference)| reference);
        let schedule = &StreamSchedule(&layout.attribution, code);
        decoder.decode(Window { bytes: &bytes, start, stop, reference, code, schedule }, state, keeps_path)
    }
}

impl FrontEnd for IntelPt {
    type Decoder = Decoder;
    type State = State;
    /// `None` if the chunk starts a segment, and so depends on no state.
    type Guess = Option<State>;

    fn decoder(&self, recording: &Recording, graph: Arc<Graph>) -> Decoder {
        Decoder::new(Config { kernel_start: recording.machine().kernel_start(), ..self.config }, graph)
    }

    fn chunk_count(&self, first: Chunk<'_>) -> usize {
        self.layout(first).segments.iter().map(|segment| slot_count(segment, first.size)).sum()
    }

    fn start_time(&self, chunk: Chunk<'_>) -> Ticks {
        let slot = self.slot(chunk);
        let Some(psb) = self.config.is_timed.then(|| slot.first_psb()).flatten() else { return 0 };
        let tsc = |(_, packet)| if let Ok(Packet::Tsc(tsc)) = packet { Some(tsc) } else { None };
        Packets::new(&slot.read(psb, 8 * PSB.len() as u64)).find_map(tsc).unwrap_or(0)
    }

    fn initial_state(&self) -> State {
        State::default()
    }

    fn guess(&self, decoder: &mut Decoder, chunk: Chunk<'_>) -> Option<(Option<State>, State)> {
        let slot = self.slot(chunk);
        if slot.start == slot.segment.start {
            return Some((None, State::default()));
        }
        let psb = slot.first_psb()?;
        let mut state = State::at(psb);
        self.decode_to(decoder, &slot, &mut state, slot.cut_after(Some(psb)), false);
        Some((Some(state.clone()), state))
    }

    fn was_right(&self, guess: &Option<State>, state: &State) -> bool {
        guess.as_ref().is_none_or(|guess| guess == state)
    }

    fn decode(
        &self,
        decoder: &mut Decoder,
        chunk: Chunk<'_>,
        state: &mut State,
        keeps_path: bool,
    ) -> Decoded {
        let slot = self.slot(chunk);
        let starts_segment = slot.start == slot.segment.start;
        if starts_segment {
            *state = State::at(slot.start);
        }
        let (start, next) = (state.offset(), slot.next());
        let mut decoded = self.decode_to(decoder, &slot, state, next.cut_after(next.first_psb()), keeps_path);
        chunk.stream.release(&chunk.recording.input, start..state.offset());
        if starts_segment
            && chunk.index > 0
            && let Some(first) = decoded.pieces.first_mut()
        {
            first.marks.insert(0, Mark::restart(0, start));
        }
        decoded.starts_at(start);
        decoded
    }
}
