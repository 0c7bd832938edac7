//! Reads the chunks of an Arm SPE stream. A chunk has the records that start in it.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use rperf_arm_spe::{Events, Record, Records, find_record};
use rperf_flow::{
    Address, Branch, Context, Decoded, Event, Fault, Graph, InstructionSet, Loss, Notice, PathWriter,
    Schedule, StartState, Ticks, TraceOffset,
};
use rperf_machine::{Machine, Moment};

use super::ArmSpe;
use crate::request::Options;
use crate::sample::Spe;
use crate::trace::schedule::StreamSchedule;
use crate::trace::{Chunk, FrontEnd};

/// Enough to finish a chunk's last record, and to find the next after damage.
const MARGIN: u64 = 4 * Record::LONGEST as u64;

/// About the bytes of a short record.
const USUAL_RECORD: usize = 40;

fn bounds(chunk: Chunk<'_>) -> Range<TraceOffset> {
    let start = TraceOffset((chunk.index as u64).saturating_mul(chunk.size));
    start..start.plus(chunk.size)
}

fn first_bytes(chunk: Chunk<'_>) -> Cow<'_, [u8]> {
    let start = bounds(chunk).start;
    chunk.stream.read(chunk.input, start..start.plus(MARGIN))
}

/// Who ran the last record, and at which times a record with the same context id has that context too.
#[derive(Default)]
struct Running {
    id: Option<u32>,
    context: Context,
    times: Range<Ticks>,
}

impl ArmSpe {
    fn running(&self, chunk: Chunk<'_>, record: &Record, offset: TraceOffset) -> Running {
        let time = record.timestamp.filter(|_| self.is_timed).unwrap_or(0);
        let (mut context, mut until) =
            StreamSchedule(&self.streams[chunk.stream_index].0, chunk.code).context(time, offset);
        if let Some(id) = record.context_id {
            let at = Moment(if self.is_timed { time } else { context.moment });
            (context, Moment(until)) =
                chunk.code.context(chunk.code.machine.thread(id.cast_signed(), at), at, Moment::END);
        }
        Running { id: record.context_id, context, times: if self.is_timed { time..until } else { 0..0 } }
    }
}

impl FrontEnd for ArmSpe {
    type Decoder = ();
    /// Where the next record starts.
    type State = TraceOffset;
    type Guess = TraceOffset;

    fn decoder(&self, _: &Machine, _: &Options, _: Arc<Graph>) {}

    /// A record's path is four times its size, and should still be in the cache when it is rendered.
    fn path_chunk_size(&self) -> u64 {
        1 << 15
    }

    fn chunk_count(&self, first: Chunk<'_>) -> usize {
        first.stream.bytes().div_ceil(first.size) as usize
    }

    fn start_time(&self, chunk: Chunk<'_>) -> Ticks {
        let bytes = first_bytes(chunk);
        Records::new(&bytes[find_record(&bytes)..])
            .next()
            .and_then(|first| first.ok()?.timestamp)
            .unwrap_or(0)
    }

    fn initial_state(&self) -> TraceOffset {
        TraceOffset(0)
    }

    fn guess(&self, (): &mut (), chunk: Chunk<'_>) -> Option<(TraceOffset, TraceOffset)> {
        let start = bounds(chunk).start.plus(find_record(&first_bytes(chunk)) as u64);
        Some((start, start))
    }

    fn was_right(&self, guess: &TraceOffset, state: &TraceOffset) -> bool {
        guess == state
    }

    fn decode(&self, (): &mut (), chunk: Chunk<'_>, next: &mut TraceOffset, keeps_path: bool) -> Decoded {
        let (start, end, core) = (*next, bounds(chunk).end, self.streams[chunk.stream_index].1);
        let bytes = chunk.stream.read(chunk.input, start..end.plus(MARGIN).max(start));
        let (mut records, mut out) =
            (Records::new(&bytes), PathWriter::new(keeps_path, StartState::default()));
        let (mut running, mut time) = (Running::default(), 0);
        if keeps_path {
            let count = end.max(start).since(start).min(bytes.len() as u64) as usize / USUAL_RECORD;
            out.piece.events.reserve(count);
            out.piece.data.reserve(count * Spe::DATA);
        }
        loop {
            *next = start.plus(records.offset() as u64);
            let Some(record) = (*next < end).then(|| records.next()).flatten() else { break };
            let Ok(record) = record else {
                let (fault, bytes) = (Fault::BadPacket, start.plus(records.offset() as u64).since(*next));
                out.event(
                    Address::NONE,
                    time,
                    *next,
                    Event::Gap { fault, address: Address::NONE, has_instruction: false },
                );
                out.totals.lose(fault, Loss { bytes, ..Loss::default() });
                continue;
            };
            let (flags, has_run) = (record.branch_flags(), record.events.contains(Events::RETIRED));
            out.count(has_run.into(), (has_run && flags.is_ordinary()).into());
            if !keeps_path {
                continue;
            }
            time = record.timestamp.unwrap_or(time);
            if running.id != record.context_id || !running.times.contains(&time) {
                running = self.running(chunk, &record, *next);
                out.event(Address::NONE, time, *next, Event::Context(running.context));
            }
            let (from, to) = (record.pc, record.target.unwrap_or_default());
            let shown = Branch { from, to, flags, length: 4, set: Some(InstructionSet::A64) };
            let data = out.store(&Spe::data(&record, core));
            out.event(from, time, *next, Event::Notice { notice: Notice::Operation, data, shown });
        }
        out.finish(Address::NONE)
    }
}
