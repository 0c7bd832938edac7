//! A source's packets, for people to read.

use std::ops::ControlFlow;

use rperf_opencsd_sys::{Error, Lister};

use crate::buffer::Reader;
use crate::{Buffer, Chunk};

/// Few enough bytes that a break is soon heeded.
const STRIDE: usize = 1 << 12;

/// Calls `visit` with the offset, the bytes and OpenCSD's description of each packet of a chunk, until it breaks.
///
/// # Errors
/// If OpenCSD cannot read the packets of the chunk's unit.
pub fn list_packets<B>(
    buffer: Buffer<'_>,
    chunk: &Chunk,
    mut visit: impl FnMut(u64, &[u8], &str) -> ControlFlow<B>,
) -> Result<ControlFlow<B>, Error> {
    let (mut flow, is_wanted) = (ControlFlow::Continue(()), std::cell::Cell::new(true));
    let mut sink = |offset, bytes: &[u8], text: &str| {
        if is_wanted.get() {
            flow = visit(offset, bytes, text);
            is_wanted.set(flow.is_continue());
        }
    };
    let mut lister = Lister::new(chunk.unit.protocol, chunk.unit.core, &mut sink)?;
    let (mut reader, mut bytes, mut offset) =
        (Reader::new(buffer, chunk, chunk.length), Vec::new(), chunk.offset);
    while is_wanted.get() && !reader.is_done() {
        bytes.clear();
        reader.fill(&mut bytes, STRIDE);
        if lister.list(offset, &bytes).is_break() {
            break;
        }
        offset += bytes.len() as u64;
    }
    lister.finish();
    Ok(flow)
}
