//! Decodes the chunks of a CoreSight stream. They were cut when the input was opened, and share no state.

use std::sync::Arc;

use rperf_cs_etm::{Buffer, DecodeError, Decoder, Identity, Input, ThreadSource, Threads};
use rperf_flow::{Address, Code, Context, Decoded, Fault, Graph, Loss, MapId, PathEvent, Ticks};
use rperf_machine::{CpuMode, Machine, Moment};

use super::CoreSight;
use crate::index::MachineCode;
use crate::trace::{Chunk, FrontEnd};

/// Who ran in one block.
struct NamedThreads<'a> {
    code: &'a MachineCode,
    source: ThreadSource,
    /// The thread to take where the trace names none that is known.
    owner: Option<i32>,
    is_timed: bool,
    end: Moment,
}

impl Threads for NamedThreads<'_> {
    fn context(&self, identity: Identity, time: Ticks) -> Context {
        let at = if self.is_timed && time > 0 { Moment(time) } else { self.end };
        let mut tids = self.source.tid(identity).into_iter().chain(self.owner);
        let thread = tids.find_map(|tid| self.code.machine.thread(tid, at));
        let (host, _) = self.code.context(thread, at, Moment::END);
        if self.source.is_guest(identity.level) { self.code.guest(host) } else { host }
    }

    fn find(&self, context: Context, level: Option<u8>, address: Address) -> Option<MapId> {
        let mode = match level {
            None => return self.code.find(context, address),
            Some(0) => CpuMode::User,
            _ if self.source.is_guest(level) => CpuMode::GuestKernel,
            Some(_) => CpuMode::Kernel,
        };
        self.code.machine.find_code(context.thread, mode, address, Moment(context.moment))
    }
}

impl FrontEnd for CoreSight {
    type Decoder = Decoder;
    type State = ();
    type Guess = ();

    fn decoder(&self, _: &Machine, options: &crate::Options, graph: Arc<Graph>) -> Decoder {
        Decoder::new(graph, self.checks_images)
            .with_backend(self.backend)
            .reporting_cycles(options.counts_cycles())
    }

    fn chunk_count(&self, first: Chunk<'_>) -> usize {
        self.layouts[first.stream_index].chunks.len()
    }

    fn start_time(&self, chunk: Chunk<'_>) -> Ticks {
        self.layouts[chunk.stream_index].chunks[chunk.index].1.time
    }

    fn initial_state(&self) {}

    fn guess(&self, _: &mut Decoder, _: Chunk<'_>) -> Option<((), ())> {
        Some(((), ()))
    }

    fn was_right(&self, (): &(), (): &()) -> bool {
        true
    }

    fn decode(&self, decoder: &mut Decoder, chunk: Chunk<'_>, (): &mut (), keeps_path: bool) -> Decoded {
        let Chunk { input, code, stream, stream_index, index, .. } = chunk;
        let layout = &self.layouts[stream_index];
        let (block_index, chunk) = &layout.chunks[index];
        let (range, block) = &layout.blocks[*block_index];
        let (owner_cpu, owner) = block.owner;
        let threads = &NamedThreads {
            code,
            source: chunk.unit.thread_source(),
            owner: owner.filter(|_| block.is_per_thread || owner_cpu == Some(stream.cpu())),
            is_timed: self.is_timed,
            end: block.moment,
        };
        let (bytes, release) = (stream.read(input, range.clone()), |part: &[u8]| input.release(part));
        let buffer = Buffer::new(&bytes, block.is_formatted).releasing(&release);
        let input = Input { buffer, chunk, start: range.start, code, threads };
        let mut decoded = decoder.decode(input, keeps_path).unwrap_or_else(|error| {
            // OpenCSD has taken each unit when the input was opened, so it can only have run out of memory.
            if let DecodeError::Uncovered(_) = error {
                self.refusal.get_or_init(|| error.to_string());
            }
            let (mut lost, first_offset) = (Decoded::default(), range.start.plus(chunk.offset));
            lost.totals.lose(
                Fault::BadPacket,
                Loss { gaps: 1, bytes: chunk.length, first_offset, ..Loss::default() },
            );
            lost
        });
        if block.is_restart
            && chunk.offset == 0
            && index > 0
            && let Some(first) = decoded.pieces.first_mut()
        {
            first.events.insert(0, PathEvent::restart(first.start.time, range.start));
        }
        // A block too short to hold a timestamp has the time of its AUX record.
        for piece in decoded.pieces.iter_mut().filter(|piece| self.is_timed && piece.start.time == 0) {
            let time = if block.moment == Moment::END { 0 } else { block.moment.0 };
            (piece.start.time, piece.start.clock) = (time, time);
            piece.events.iter_mut().for_each(|event| event.time = time);
        }
        decoded
    }
}
