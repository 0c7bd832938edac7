//! The decoder's public face.

use std::sync::Arc;

use rperf_flow::{BlockCache, Code, Decoded, Graph, TraceOffset};

use crate::path::{CodeView, Path, Settings};
use crate::{Backend, Buffer, Chunk, DecodeError, Threads, TraceUnit, native, opencsd, window};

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
    blocks: BlockCache,
    step_cache: native::StepCache,
    checks_images: bool,
    reports_cycles: bool,
    backend: Backend,
}

impl Decoder {
    /// A decoder that adds to `graph`. All inputs of one graph must have the same [`Code`].
    ///
    /// If it `checks_images`, code that the trace cannot have run is a mismatch, and is not followed.
    pub fn new(graph: Arc<Graph>, checks_images: bool) -> Self {
        let (blocks, step_cache) = Default::default();
        Self { graph, blocks, step_cache, checks_images, reports_cycles: false, backend: Backend::Auto }
    }

    /// Uses `backend` in place of [`Backend::Auto`].
    #[must_use]
    pub fn with_backend(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    /// Whether the path gets an [`Event::Cycles`](rperf_flow::Event::Cycles) for each cycle count of ETMv4 and ETE.
    #[must_use]
    pub fn reporting_cycles(self, reports_cycles: bool) -> Self {
        Self { reports_cycles, ..self }
    }

    /// Whether `backend` can decode a unit's trace at all.
    ///
    /// # Errors
    /// The one that [`Self::decode`] would give for any chunk.
    pub fn supports(unit: TraceUnit, backend: Backend) -> Result<(), DecodeError> {
        match backend {
            Backend::Native => Ok(native::Features::new(unit).map(drop)?),
            Backend::Auto | Backend::OpenCsd => Ok(opencsd::supports(unit)?),
        }
    }

    /// Decodes a chunk. Unless it `keeps_path`, it only counts.
    ///
    /// # Errors
    /// If OpenCSD cannot decode the chunk's unit, or [`Backend::Native`] does not cover the chunk. Bad trace is no
    /// error: it is a gap in the path.
    pub fn decode(&mut self, input: Input<'_>, keeps_path: bool) -> Result<Decoded, DecodeError> {
        let Input { buffer, chunk, start, code, threads } = input;
        let settings =
            Settings { keeps_path, checks_images: self.checks_images, reports_cycles: self.reports_cycles };
        if self.backend != Backend::OpenCsd {
            let decoded = native::Features::new(chunk.unit).and_then(|features| {
                let view = CodeView::new(&self.graph, code, threads, &mut self.blocks);
                let path = Path::new(view, chunk, start, settings);
                window::decode(buffer, chunk, path, |offset, window, follower| {
                    native::decode_from(offset, window, follower, features, &mut self.step_cache)
                })
            });
            if decoded.is_ok() || self.backend == Backend::Native {
                return Ok(decoded?);
            }
        }
        let path =
            Path::new(CodeView::new(&self.graph, code, threads, &mut self.blocks), chunk, start, settings);
        Ok(window::decode(buffer, chunk, path, opencsd::decode_from)?)
    }
}
