//! Code to trace, and decoded paths as lines of text.

use std::sync::Arc;

use rperf_cs_etm::{
    Backend, Buffer, DecodeError, Decoder, Encoder, Etm4Registers, Identity, Input, Threads, TraceUnit,
};
use rperf_flow::{
    Address, BranchFlags, Code, Context, Event, Graph, MapId, Mapping, Piece, SpaceId, ThreadId, Ticks,
    Totals, TraceOffset,
};

pub const NOP: u32 = 0xd503_201f;
pub const RET: u32 = 0xd65f_03c0;
pub const BR: u32 = 0xd61f_0220;
pub const SVC: u32 = 0xd400_0001;
pub const ERET: u32 = 0xd69f_03e0;
pub const CALL: u8 = 2;
pub const IRQ: u8 = 14;
pub const ETM4: TraceUnit = TraceUnit::etm4(Etm4Registers::ETM4);
pub const RETURN_STACK: TraceUnit = TraceUnit::etm4(Etm4Registers { configr: 0x1841, ..Etm4Registers::ETM4 });

pub fn b(offset: i32) -> u32 {
    0x1400_0000 | (offset / 4).cast_unsigned() & 0x03ff_ffff
}

pub fn bl(offset: i32) -> u32 {
    b(offset) | 1 << 31
}

pub fn b_ne(offset: i32) -> u32 {
    0x5400_0001 | ((offset / 4).cast_unsigned() & 0x7_ffff) << 5
}

/// A trace that starts at `address`, in thread 100.
pub fn starting_at(address: u64) -> Encoder {
    let mut encoder = Encoder::new(Etm4Registers::ETM4);
    encoder.sync().trace_on().context(0, Some(100), None).address(Address(address));
    encoder
}

/// A machine whose threads are its context ids.
#[derive(Clone, Default)]
pub struct Bench {
    /// Each image with the only thread that sees it, if not all do.
    images: Vec<(Option<u32>, Address, Vec<u8>)>,
    pub checks_images: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Outcome {
    /// Taken branches, changes of thread and gaps.
    pub lines: Vec<String>,
    /// The time of each line.
    pub times: Vec<Ticks>,
    pub totals: Totals,
}

impl Bench {
    pub fn words(self, address: u64, words: &[u32]) -> Self {
        self.image(None, address, words.iter().flat_map(|word| word.to_le_bytes()).collect())
    }

    pub fn halves(self, address: u64, halves: &[u16]) -> Self {
        self.image(None, address, halves.iter().flat_map(|half| half.to_le_bytes()).collect())
    }

    pub fn image(mut self, thread: Option<u32>, address: u64, bytes: Vec<u8>) -> Self {
        self.images.push((thread, Address(address), bytes));
        self
    }

    pub fn decode(&self, unit: TraceUnit, trace: &[u8]) -> Outcome {
        self.decode_chunks(unit, Buffer::new(trace, false), 1 << 20).0
    }

    /// Also tells how many chunks there were. In frames, the source has id 1. Both back ends must agree.
    pub fn decode_chunks(&self, unit: TraceUnit, buffer: Buffer<'_>, size: usize) -> (Outcome, usize) {
        let reference = self.decode_with(Backend::OpenCsd, unit, buffer, size).unwrap();
        assert_eq!(self.decode_with(Backend::Auto, unit, buffer, size).unwrap(), reference);
        reference
    }

    pub fn decode_with(
        &self,
        backend: Backend,
        unit: TraceUnit,
        buffer: Buffer<'_>,
        size: usize,
    ) -> Result<(Outcome, usize), DecodeError> {
        let (graph, mut outcome) = (Arc::<Graph>::default(), Outcome::default());
        let mut decoder = Decoder::new(Arc::clone(&graph), self.checks_images).with_backend(backend);
        let chunks = buffer.split(size, |id| id.is_none_or(|id| id == 1).then_some(unit)).chunks;
        for chunk in &chunks {
            let input = Input { buffer, chunk, start: TraceOffset(0), code: self, threads: self };
            let decoded = decoder.decode(input, true)?;
            assert_eq!(decoder.decode(input, false)?.totals, decoded.totals);
            decoded.pieces.iter().for_each(|piece| self.describe(&graph, piece, &mut outcome));
            outcome.totals.add(&decoded.totals);
        }
        Ok((outcome, chunks.len()))
    }

    fn describe(&self, graph: &Graph, piece: &Piece, outcome: &mut Outcome) {
        let base = |index: usize| self.mapping(piece.steps[index].start.map).start;
        let (mut time, mut marks) = (piece.start.time, piece.events.iter().peekable());
        let mut add = |time, line| {
            outcome.lines.push(line);
            outcome.times.push(time);
        };
        for index in 0..=piece.steps.len() {
            while let Some(mark) = marks.next_if(|mark| mark.steps as usize == index) {
                time = mark.time;
                add(
                    time,
                    match mark.kind {
                        Event::Branch(branch) => line(branch.flags, branch.from, branch.to),
                        Event::Context(context) => format!("thread {}", context.space.0),
                        Event::Gap { fault, address, .. } => format!("{fault:?} {address:x}"),
                        other => format!("{other:?}"),
                    },
                );
            }
            let Some(step) = piece.steps.get(index) else { break };
            let next =
                piece.steps.get(index + 1).map(|next| graph.block(next.start.block).start(base(index + 1)));
            let marked =
                marks.peek().filter(|mark| mark.steps as usize == index + 1).map(|mark| mark.reached);
            let ticked = piece.timestamps.iter().rfind(|tick| tick.steps as usize <= index);
            time = time.max(ticked.map_or(0, |tick| tick.clock));
            for visit in step.visits(graph).filter(|visit| visit.is_taken) {
                add(
                    time,
                    line(
                        visit.block.flags,
                        visit.block.last(base(index)).0,
                        visit
                            .next
                            .map(|block| block.start(base(index)))
                            .or(marked)
                            .or(next)
                            .unwrap_or(piece.end),
                    ),
                );
            }
        }
    }
}

/// Such as `call return 1004>2000`, or `jump 1004>2000` if no flag but `BRANCH` is set.
pub fn line(flags: BranchFlags, from: Address, to: Address) -> String {
    let names: Vec<_> =
        (flags - BranchFlags::BRANCH).iter_names().map(|(name, _)| name.to_lowercase()).collect();
    format!("{} {from:x}>{to:x}", if names.is_empty() { "jump".into() } else { names.join(" ") })
}

impl Code for Bench {
    fn find(&self, context: Context, address: Address) -> Option<MapId> {
        let index = self.images.iter().position(|(thread, start, bytes)| {
            thread.is_none_or(|thread| thread == context.space.0)
                && address.since(*start) < bytes.len() as u64
        });
        index.map(|index| MapId(index as u32))
    }

    fn mapping(&self, map: MapId) -> Mapping<'_> {
        let (_, start, bytes) = &self.images[map.0 as usize];
        Mapping { start: *start, size: bytes.len() as u64, region: map.0, bytes: Some(bytes), holes: &[] }
    }
}

impl Threads for Bench {
    /// Until the trace names a thread, it is 100.
    fn context(&self, identity: Identity, _: Ticks) -> Context {
        let id = identity.context_id.unwrap_or(100);
        Context { thread: Some(ThreadId(id)), space: SpaceId(id), moment: 0 }
    }

    fn find(&self, context: Context, _: Option<u8>, address: Address) -> Option<MapId> {
        Code::find(self, context, address)
    }
}
