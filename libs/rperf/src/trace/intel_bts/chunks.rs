//! Cuts an Intel BTS stream into chunks of one size, and decodes them. A record belongs to the chunk it starts in.

use std::ops::Range;
use std::sync::Arc;

use rperf_flow::{Address, Decoded, Graph, InstructionSet, PathEvent, Ticks, TraceOffset};
use rperf_intel_bts::{Config, Decoder, RecordFormat, Window};
use rperf_machine::{Machine, Moment};

use super::IntelBts;
use super::layout::{Part, Seam};
use crate::trace::{Chunk, FrontEnd};

impl IntelBts {
    /// The records of a chunk, by part.
    fn ranges(&self, chunk: Chunk<'_>) -> impl Iterator<Item = (&Part, Range<TraceOffset>)> {
        let (parts, size) = (&self.parts[chunk.stream_index], self.format.size() as u64);
        let start = TraceOffset(chunk.index as u64 * chunk.size);
        let end = start.plus(chunk.size).min(chunk.stream.end());
        let later = &parts[parts.partition_point(|part| part.range.end <= start)..];
        let ranges = later.iter().take_while(move |part| part.range.start < end).map(move |part| {
            let Range { start: first, end: last } = part.range;
            let cut =
                |at: TraceOffset| first.plus(at.max(first).since(first).next_multiple_of(size)).min(last);
            (part, cut(start)..cut(end))
        });
        ranges.filter(|(_, range)| !range.is_empty())
    }
}

impl FrontEnd for IntelBts {
    type Decoder = Decoder;
    /// Where the last record led.
    type State = Address;
    type Guess = Address;

    fn decoder(&self, machine: &Machine, options: &crate::Options, graph: Arc<Graph>) -> Decoder {
        // Of all samples, only branch stacks tell predictions. Offsets are told at each event, so also at those.
        let itrace = &options.itrace;
        let has_stacks = itrace.branch_stack.or(itrace.late_branch_stack).is_some();
        Decoder::new(Config { format: self.format, kernel_start: machine.kernel_start() }, graph)
            .telling_predictions(!itrace.decodes() || has_stacks || options.offsets)
    }

    fn chunk_count(&self, first: Chunk<'_>) -> usize {
        first.stream.bytes().div_ceil(first.size) as usize
    }

    fn start_time(&self, _: Chunk<'_>) -> Ticks {
        0
    }

    fn initial_state(&self) -> Address {
        Address::NONE
    }

    fn guess(&self, _: &mut Decoder, chunk: Chunk<'_>) -> Option<(Address, Address)> {
        let (_, range) = self.ranges(chunk).next()?;
        let before = TraceOffset(range.start.0.checked_sub(self.format.size() as u64)?);
        let record = self.format.records(&chunk.stream.read(chunk.input, before..range.start)).next()?;
        Some((record.to, record.to))
    }

    fn was_right(&self, guess: &Address, state: &Address) -> bool {
        guess == state
    }

    fn decode(
        &self,
        decoder: &mut Decoder,
        chunk: Chunk<'_>,
        reached: &mut Address,
        keeps_path: bool,
    ) -> Decoded {
        let (code, machine) = (chunk.code, &chunk.code.machine);
        let set_of = &|map| match machine.image(machine.map(map).image).is_64_bit() {
            Some(true) => InstructionSet::X86Bits64,
            None if self.format == RecordFormat::Bits64 => InstructionSet::X86Bits64,
            _ => InstructionSet::X86Bits32,
        };
        let mut all = Decoded::default();
        for (part, range) in self.ranges(chunk) {
            let seam = if range.start == part.range.start { part.seam } else { Seam::Nothing };
            if seam != Seam::Nothing {
                *reached = Address::NONE;
            }
            let thread = machine.thread(part.tid, part.moment).filter(|_| part.tid != -1);
            let (context, _) = code.context(thread, part.moment, Moment(part.moment.0.saturating_add(1)));
            let bytes = chunk.stream.read(chunk.input, range.clone());
            let window = Window { bytes: &bytes, start: range.start, context, code, set_of };
            let mut decoded = decoder.decode(window, reached, keeps_path);
            if seam == Seam::Restart
                && let Some(first) = decoded.pieces.first_mut()
            {
                first.events.insert(0, PathEvent::restart(0, range.start));
            }
            decoded.starts_at(range.start);
            all.pieces.append(&mut decoded.pieces);
            all.totals.add(&decoded.totals);
        }
        chunk.release_earlier();
        all
    }
}
