//! Cuts an Intel PT stream into chunks, and decodes them.
//!
//! ```text
//!   slot k                          slot k + 1
//!   |---------PSB~~~~|==============|=====PSB~~~~|
//!                    cut k                       cut k + 1
//! ```
//!
//! A stream is divided into slots of one size. A chunk starts a little after the first PSB of its slot. A
//! decoder that starts at that PSB, knowing nothing, has by then learnt all that the one before it knows.

use std::borrow::Cow;
use std::ops::RangeInclusive;
use std::sync::Arc;

use rperf_flow::{Decoded, Graph, Ticks, TraceOffset};
use rperf_intel_pt::packet::{PSB, Packet, Packets, find_psb};
use rperf_intel_pt::{Config, Decoder, Depth, State, Window, full_tsc};
use rperf_machine::Machine;

use super::{IntelPt, Layout};
use crate::request::Options;
use crate::trace::schedule::StreamSchedule;
use crate::trace::{Chunk, FrontEnd};

/// Enough for a few MTC packets, after which the clock no longer depends on what came before the PSB.
const WARM_UP: u64 = 2048;
/// How much is searched for a PSB at a time, so that little is copied where two buffers meet.
const SEARCH_STRIDE: u64 = 1 << 15;
/// The function in which Linux changes to another thread's stack.
const SWITCH: &str = "__switch_to";

/// The part of a stream in which a chunk starts.
#[derive(Clone, Copy)]
struct Slot<'a>(Chunk<'a>);

impl<'a> Slot<'a> {
    fn start(self) -> TraceOffset {
        TraceOffset((self.0.index as u64).saturating_mul(self.0.size)).min(self.0.stream.end())
    }

    fn next(self) -> Self {
        Self(Chunk { index: self.0.index + 1, ..self.0 })
    }

    fn read(self, start: TraceOffset, length: u64) -> Cow<'a, [u8]> {
        self.0.stream.read(self.0.input, start..start.plus(length))
    }

    fn first_psb(self) -> Option<TraceOffset> {
        let (stride, end) = (SEARCH_STRIDE.min(self.0.size), self.next().start());
        let mut starts = (self.start().0..end.0).step_by(stride as usize).map(TraceOffset);
        let found =
            starts.find_map(|start| Some(start.plus(find_psb(&self.read(start, stride + 32))? as u64)));
        found.filter(|&psb| psb < end)
    }

    fn cut_after(self, psb: Option<TraceOffset>) -> TraceOffset {
        psb.map_or(self.start(), |psb| psb.plus(WARM_UP).min(self.next().start()))
    }
}

impl Layout {
    /// The time stamp counter when the buffer that holds `offset` was copied.
    fn reference(&self, offset: TraceOffset) -> Ticks {
        let started = &self.references[..self.references.partition_point(|&(start, _)| start <= offset)];
        started.last().map_or(0, |&(_, reference)| reference)
    }
}

impl IntelPt {
    /// The time at a slot's first PSB.
    fn time_of(&self, slot: Slot<'_>) -> Option<Ticks> {
        let psb = self.config.is_timed.then(|| slot.first_psb())??;
        let tsc = |(_, packet)| if let Ok(Packet::Tsc(tsc)) = packet { Some(tsc) } else { None };
        let low = Packets::new(&slot.read(psb, 8 * PSB.len() as u64)).find_map(tsc)?;
        Some(full_tsc(low, self.layouts[slot.0.stream_index].reference(psb)))
    }

    fn decode_to(
        &self,
        decoder: &mut Decoder,
        slot: Slot<'_>,
        state: &mut State,
        stop: TraceOffset,
        keeps_path: bool,
    ) -> Decoded {
        let layout = &self.layouts[slot.0.stream_index];
        let (code, mut decoded) = (slot.0.code, Decoded::default());
        let schedule = &StreamSchedule(&layout.attribution, code);
        let excludes = |context, address| self.filter.excludes(code, context, address);
        let filter = (!self.filter.is_empty()).then_some(&excludes as _);
        while state.offset() < stop {
            let start = state.offset();
            let next_break =
                layout.breaks.get(layout.breaks.partition_point(|&earlier| earlier <= start)).copied();
            let end = next_break.unwrap_or(slot.0.stream.end());
            let (stop, reference) = (stop.min(end), layout.reference(TraceOffset(stop.min(end).0 - 1)));
            let bytes = slot.read(start, (stop.since(start) + Window::MARGIN as u64).min(end.since(start)));
            if bytes.is_empty() {
                break;
            }
            let window = Window { bytes: &bytes, start, stop, reference, code, schedule, filter };
            let part = decoder.decode(window, state, keeps_path);
            decoded.pieces.extend(part.pieces);
            decoded.totals.add(&part.totals);
            if Some(state.offset()) == next_break {
                state.restart();
            }
        }
        decoded
    }
}

impl FrontEnd for IntelPt {
    type Decoder = Decoder;
    type State = State;
    type Guess = State;

    fn decoder(&self, machine: &Machine, options: &Options, graph: Arc<Graph>) -> Decoder {
        let asked = [Depth::Full, Depth::Addresses, Depth::SyncPoints][options.itrace.quick.min(2) as usize];
        let depth = self.config.depth.max(asked);
        let config = Config {
            kernel_start: machine.kernel_start(),
            switch_ip: (self.sees_switches && depth == Depth::Full)
                .then(|| machine.kernel_address(SWITCH))
                .flatten(),
            depth,
            finds_emulated_writes: options.itrace.writes,
            reports_cycles: options.counts_cycles() && self.config.timing.has_cycles,
            ..self.config
        };
        Decoder::new(config, graph)
            .with_piece_length(options.piece_length(self.layouts.len()))
            .resuming_early(self.resumes_early)
    }

    /// A path is over ten times as large as its trace, and should stay in the cache. But a guess needs a PSB.
    fn path_chunk_size(&self) -> u64 {
        self.psb_spacing.map_or(u64::MAX, |spacing| (4 * spacing).max(1 << 16))
    }

    fn chunk_count(&self, first: Chunk<'_>) -> usize {
        first.stream.bytes().div_ceil(first.size) as usize
    }

    fn start_time(&self, chunk: Chunk<'_>) -> Ticks {
        self.time_of(Slot(chunk)).unwrap_or(0)
    }

    fn time_span(&self, chunk: Chunk<'_>) -> Option<RangeInclusive<Ticks>> {
        // The chunk ends after the next slot's first PSB, and the CPU may have been idle just there.
        let after = Slot(chunk).next().next();
        let start = self.time_of(Slot(chunk)).map(|time| if chunk.index == 0 { 0 } else { time })?;
        Some(start..=self.time_of(after).filter(|&end| end >= start).unwrap_or(Ticks::MAX))
    }

    fn initial_state(&self) -> State {
        State::default()
    }

    fn guess(&self, decoder: &mut Decoder, chunk: Chunk<'_>) -> Option<(State, State)> {
        let (slot, psb) = (Slot(chunk), Slot(chunk).first_psb()?);
        let mut state = State::at(psb);
        self.decode_to(decoder, slot, &mut state, slot.cut_after(Some(psb)), false);
        Some((state.clone(), state))
    }

    fn was_right(&self, guess: &State, state: &State) -> bool {
        guess == state
    }

    fn decode(
        &self,
        decoder: &mut Decoder,
        chunk: Chunk<'_>,
        state: &mut State,
        keeps_path: bool,
    ) -> Decoded {
        let (start, next) = (state.offset(), Slot(chunk).next());
        let mut decoded =
            self.decode_to(decoder, Slot(chunk), state, next.cut_after(next.first_psb()), keeps_path);
        chunk.release_earlier();
        decoded.starts_at(start);
        decoded
    }
}
