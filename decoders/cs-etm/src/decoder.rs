//! The decoder's public face.

use std::sync::Arc;

use rperf_flow::{Code, Decoded, Graph, TraceOffset};

use crate::path::{Path, Places, Sight};
use crate::{Buffer, Chunk, Error, Threads, opencsd};

/// One chunk, with all that it takes to decode it.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    /// The buffer that was split.
    pub buffer: Buffer<'a>,
    /// One of its chunks.
    pub chunk: &'a Chunk,
    /// What the places of losses count from: the offset to give to the source's first byte in the buffer.
    pub start: TraceOffset,
    /// The code that ran. Only [`Code::mapping`] is asked; `threads` finds the mappings.
    pub code: &'a dyn Code,
    /// Who ran it.
    pub threads: &'a dyn Threads,
}

/// Turns chunks into flow. It holds caches, so keep one for each thread and use it for many chunks.
///
/// No state passes from one chunk to the next: their paths, one after another, are the path of their source.
#[derive(Debug)]
pub struct Decoder {
    graph: Arc<Graph>,
    places: Places,
    checks_images: bool,
}

impl Decoder {
    /// A decoder that adds to `graph`. All inputs of one graph must have the same [`Code`].
    ///
    /// If it `checks_images`, code that the trace cannot have run is a mismatch, and is not followed.
    pub fn new(graph: Arc<Graph>, checks_images: bool) -> Self {
        Self { graph, places: Places::default(), checks_images }
    }

    /// Whether a unit's trace can be decoded at all, with or without checks of the images.
    ///
    /// # Errors
    /// The one that [`Self::decode`] would give.
    pub fn supports(unit: crate::TraceUnit, checks_images: bool) -> Result<(), Error> {
        opencsd::supports(unit, checks_images)
    }

    /// Decodes a chunk. Unless it `keeps_path`, it only counts.
    ///
    /// # Errors
    /// If OpenCSD cannot decode the chunk's unit. Bad trace is no error: it is a gap in the path.
    pub fn decode(&mut self, input: Input<'_>, keeps_path: bool) -> Result<Decoded, Error> {
        let sight = Sight::new(&self.graph, input.code, input.threads, &mut self.places);
        let path = Path::new(sight, input.chunk, input.start, keeps_path);
        opencsd::decode(input.buffer, input.chunk, self.checks_images, path)
    }
}
