//! The bytes that a sink wrote, and the way to one source's share of them.

use crate::Chunk;
use crate::frames::{self, FRAME};

/// How many of a buffer's bytes are read at a time. Memory grows with this, not with the buffer.
const STRIDE: usize = 1 << 16;

/// Trace that a sink wrote without a break: one AUX record's bytes, or one file.
#[derive(Clone, Copy)]
pub struct Buffer<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) is_formatted: bool,
    pub(crate) release: &'a (dyn Fn(&[u8]) + Sync),
}

impl<'a> Buffer<'a> {
    /// Bytes in formatter frames, or else those of a single source.
    pub fn new(bytes: &'a [u8], is_formatted: bool) -> Self {
        Self { bytes, is_formatted, release: &|_| {} }
    }

    /// Tells `release` of the parts that have been read, so that their pages can be let go.
    #[must_use]
    pub fn releasing(self, release: &'a (dyn Fn(&[u8]) + Sync)) -> Self {
        Self { release, ..self }
    }
}

/// Reads one source's bytes from the start of a chunk on.
pub(crate) struct Reader<'a> {
    buffer: Buffer<'a>,
    trace_id: Option<u8>,
    frame_id: u8,
    skip: usize,
    left: u64,
}

impl<'a> Reader<'a> {
    /// For the first `length` bytes, or as many as follow without a break.
    pub(crate) fn new(buffer: Buffer<'a>, chunk: &Chunk, length: u64) -> Self {
        let buffer = Buffer { bytes: buffer.bytes.get(chunk.position..).unwrap_or_default(), ..buffer };
        Self { buffer, trace_id: chunk.trace_id, frame_id: chunk.frame_id, skip: chunk.skip, left: length }
    }

    pub(crate) fn is_done(&self) -> bool {
        self.left == 0 || self.buffer.bytes.is_empty()
    }

    /// Appends to `out` until that is at least `length` long, or no bytes are left.
    pub(crate) fn fill(&mut self, out: &mut Vec<u8>, length: usize) {
        while out.len() < length && !self.is_done() {
            let wanted = (self.skip as u64 + self.left).min(STRIDE as u64) as usize;
            let stride = (wanted + wanted / 8).next_multiple_of(64 * FRAME).min(self.buffer.bytes.len());
            let (part, start) = (self.buffer.bytes.split_off(..stride).unwrap_or_default(), out.len());
            if let Some(wanted) = self.trace_id {
                let append = |id, run: &[u8]| {
                    if id == wanted {
                        out.extend_from_slice(run);
                    }
                };
                if frames::unpack(part, &mut self.frame_id, append).is_some() {
                    self.buffer.bytes = &[];
                }
            } else {
                out.extend_from_slice(part);
            }
            (self.buffer.release)(part);
            let skipped = self.skip.min(out.len() - start);
            out.drain(start..start + skipped);
            let added = self.left.min((out.len() - start) as u64);
            out.truncate(start + added as usize);
            (self.skip, self.left) = (self.skip - skipped, self.left - added);
        }
    }
}
