//! Sorts what sinks have written into streams, one for each CPU or thread.

use std::collections::BTreeMap;
use std::ops::Range;

use rperf_cs_etm::{Buffer, Chunk, Split, TraceUnit};
use rperf_flow::TraceOffset;
use rperf_machine::Moment;

use crate::input::Origin;
use crate::trace::Stream;

/// Enough to make the cost of a new OpenCSD decoder small, and little enough to keep a chunk's path small.
const CHUNK_BYTES: usize = 1 << 16;

/// What is known of some bytes that a sink wrote without a break.
#[derive(Clone, Copy, Debug)]
pub(super) struct Block {
    pub is_formatted: bool,
    /// Whether any amount of flow may lie between it and the block before.
    pub is_restart: bool,
    /// When it was complete.
    pub moment: Moment,
    /// The thread that its buffer was opened for, or -1.
    pub buffer_tid: i32,
    /// Whether its buffer follows a thread from CPU to CPU.
    pub is_per_thread: bool,
    /// The CPU that ended it, and the traced thread that ran there.
    pub owner: (Option<i32>, Option<i32>),
}

impl Block {
    /// A file that no record tells of.
    pub(super) fn alone(is_formatted: bool) -> Self {
        Self {
            is_formatted,
            is_restart: true,
            moment: Moment::END,
            buffer_tid: -1,
            is_per_thread: false,
            owner: (None, None),
        }
    }

    /// Finds the chunks in its `bytes`. This reads them all.
    pub(super) fn split(
        &self,
        bytes: &[u8],
        release: &(dyn Fn(&[u8]) + Sync),
        writers: impl Fn(Option<u8>) -> Option<Writer>,
    ) -> Split {
        let buffer = Buffer::new(bytes, self.is_formatted).releasing(release);
        buffer.split(CHUNK_BYTES, |id| writers(id).map(|writer| writer.unit))
    }
}

/// A source of trace in a block.
#[derive(Clone, Copy, Debug)]
pub(super) struct Writer {
    pub cpu: i32,
    pub unit: TraceUnit,
}

/// What decoding needs to know of one stream.
#[derive(Debug, Default)]
pub(super) struct Layout {
    /// Each block with its place in the stream. A block that several CPUs wrote to is in all their streams.
    pub blocks: Vec<(Range<TraceOffset>, Block)>,
    /// Each chunk with the index of its block.
    pub chunks: Vec<(usize, Chunk)>,
}

/// The streams so far, by CPU or else by thread.
#[derive(Default)]
pub(super) struct Layouts {
    streams: BTreeMap<(i32, i32), (Stream, Layout)>,
    strays: BTreeMap<u8, u64>,
}

impl Layouts {
    /// Adds the block at `range` in the `bytes` of `origin`. `writers` knows who wrote each trace id in it.
    pub(super) fn add(
        &mut self,
        origin: Origin,
        bytes: &[u8],
        range: Range<usize>,
        block: Block,
        release: &(dyn Fn(&[u8]) + Sync),
        writers: impl Fn(Option<u8>) -> Option<Writer>,
    ) {
        let split = block.split(&bytes[range.clone()], release, &writers);
        self.add_split(origin, range, block, split, writers);
    }

    /// Like [`Self::add`], for a block that has been [split](Block::split).
    pub(super) fn add_split(
        &mut self,
        origin: Origin,
        range: Range<usize>,
        block: Block,
        split: Split,
        writers: impl Fn(Option<u8>) -> Option<Writer>,
    ) {
        for (id, bytes) in split.strays {
            *self.strays.entry(id).or_default() += bytes;
        }
        let mut holders = Vec::new();
        for (writer, chunk) in
            split.chunks.into_iter().filter_map(|chunk| Some((writers(chunk.trace_id)?, chunk)))
        {
            let key = if block.is_per_thread { (-1, block.buffer_tid) } else { (writer.cpu, -1) };
            let new = || (Stream::new(key.0, block.buffer_tid), Layout::default());
            let (stream, layout) = self.streams.entry(key).or_insert_with(new);
            if !holders.contains(&key) {
                let start = stream.end();
                stream.append(origin, range.clone());
                stream.shared += if holders.is_empty() { 0 } else { range.len() as u64 };
                layout.blocks.push((start..stream.end(), block));
                holders.push(key);
            }
            layout.chunks.push((layout.blocks.len() - 1, chunk));
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.streams.is_empty()
    }

    pub(super) fn stray_warning(&self) -> Option<String> {
        let ids: Vec<_> = self.strays.keys().map(|id| format!("{id:#x}")).collect();
        let bytes: u64 = self.strays.values().sum();
        (bytes > 0).then(|| {
            format!(
                "{bytes} bytes of trace are from no known trace unit and are not decoded (trace id {})",
                ids.join(", ")
            )
        })
    }

    pub(super) fn finish(self) -> (Vec<Stream>, Vec<Layout>) {
        self.streams.into_values().unzip()
    }
}
