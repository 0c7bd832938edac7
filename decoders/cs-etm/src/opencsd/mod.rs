//! Drives OpenCSD over a chunk.

mod client;
mod listing;
mod return_stack;

use std::ops::ControlFlow;

use rperf_flow::{Decoded, Fault};
use rperf_opencsd_sys::{Client, Decoder, Element, Error};

use self::client::Follower;
pub use self::listing::list_packets;
use crate::buffer::Reader;
use crate::packet::{Shape, Stop};
use crate::path::{Path, SEAM_MARGIN};
use crate::scan::Scanner;
use crate::unit::A_SYNC;
use crate::{Buffer, Chunk, TraceUnit};

/// How many bytes are held at a time. Most chunks fit.
const WINDOW: usize = 1 << 18;
/// How many bytes are kept from one window for the next: a packet or an A-Sync can lie in both.
const OVERLAP: u64 = 64;

/// The highest address that a packet can give. It stands for none: see [`prime`].
const NO_ADDRESS: u64 = u64::MAX - 1;

/// The bytes of a chunk that are at hand.
struct Window<'a> {
    reader: Reader<'a>,
    bytes: Vec<u8>,
    start: u64,
}

impl Window<'_> {
    fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    fn from(&self, offset: u64) -> &[u8] {
        &self.bytes[(offset.clamp(self.start, self.end()) - self.start) as usize..]
    }

    /// Moves on to the next bytes, if there are any.
    fn slide(&mut self) -> bool {
        let (end, passed) = (self.end(), (self.bytes.len() as u64).saturating_sub(OVERLAP));
        self.bytes.drain(..passed as usize);
        self.start += passed;
        self.reader.fill(&mut self.bytes, WINDOW);
        self.end() > end
    }

    /// The first A-Sync from `offset` on. `has_trace` is set if more than padding lies before it.
    fn find_sync(&mut self, unit: TraceUnit, offset: u64, has_trace: &mut bool) -> Option<u64> {
        loop {
            let bytes = self.from(offset);
            let found = unit.syncs(bytes).next();
            *has_trace |= bytes[..found.unwrap_or(bytes.len())].iter().fold(0, |bits, byte| bits | byte) != 0;
            if let Some(found) = found {
                return Some(self.end() - (bytes.len() - found) as u64);
            }
            if !self.slide() {
                return None;
            }
        }
    }
}

pub(crate) fn supports(unit: TraceUnit, checks_images: bool) -> Result<(), Error> {
    struct Nobody;
    impl Client for Nobody {
        fn read(&mut self, _: u64) -> Option<u32> {
            None
        }

        fn element(&mut self, _: u64, _: Element) -> ControlFlow<()> {
            ControlFlow::Break(())
        }
    }
    Decoder::new(unit.protocol, unit.core, checks_images, &mut Nobody).map(drop)
}

pub(crate) fn decode(
    buffer: Buffer<'_>,
    chunk: &Chunk,
    checks_images: bool,
    path: Path<'_>,
) -> Result<Decoded, Error> {
    let length = chunk.seam_after.map_or(chunk.length, |seam| seam + SEAM_MARGIN - chunk.offset);
    let mut window =
        Window { reader: Reader::new(buffer, chunk, length), bytes: Vec::new(), start: chunk.offset };
    let mut follower = Follower::new(path, chunk.unit, checks_images);
    let mut has_trace = false;
    let mut sync = window.find_sync(chunk.unit, chunk.offset, &mut has_trace);
    // A ring buffer starts anywhere, so bytes before the first A-Sync are a fault only if none follows.
    if sync.is_none() && has_trace {
        follower.path.gap(Fault::BadPacket);
    }
    while let Some(start) = sync {
        let Some(stop) = decode_from(start, &mut window, &mut follower)? else { break };
        // A packet that was cut short takes the first bytes of the A-Sync after it for its own.
        let from = stop.saturating_sub(A_SYNC.len() as u64).max(start + 1);
        sync = window.find_sync(chunk.unit, from, &mut has_trace);
    }
    Ok(follower.path.finish(window.end()))
}

/// Decodes from the A-Sync at `offset` on. If it stops before the chunk is complete, it tells where.
///
/// Each call has a decoder of its own, as a reset leaves some of OpenCSD's state behind.
fn decode_from(
    mut offset: u64,
    window: &mut Window<'_>,
    follower: &mut Follower<'_>,
) -> Result<Option<u64>, Error> {
    let (unit, checks_images) = (follower.unit, follower.checks_images);
    let (shape, start) = (unit.etm4_registers().map(Shape::new), offset);
    let mut scanner = shape.map(Scanner::new);
    let mut decoder = Decoder::new(unit.protocol, unit.core, checks_images, follower)?;
    if scanner.is_some() {
        prime(&mut decoder);
    }
    decoder.client().start(offset);
    loop {
        let bytes = window.from(offset);
        let starts = &mut decoder.client().starts;
        let (good, stop) =
            scanner.as_mut().map_or((bytes.len(), Stop::Cut), |scanner| scanner.scan(offset, bytes, starts));
        let mut feed = |at: usize, part: &[u8]| decoder.decode(offset + at as u64, part);
        let flow = match shape.filter(|_| unit.has_etm4_return_stack()) {
            // The window can end between the first A-Sync and its Trace Info.
            Some(shape) => {
                let is_first = offset <= start + A_SYNC.len() as u64;
                return_stack::feed_repaired(shape, &bytes[..good], is_first, feed)
            }
            None => feed(0, &bytes[..good]),
        };
        if flow.is_break() {
            return Ok(decoder.client().give_up());
        }
        offset += good as u64;
        if stop != Stop::Cut || !window.slide() {
            decoder.finish();
            return Ok(decoder.client().end(offset, stop));
        }
    }
}

/// OpenCSD walks to an exception from its last address even if it has had none, and leaves that uninitialised.
/// This sets it to [`NO_ADDRESS`], from which no walk leads anywhere.
fn prime(decoder: &mut Decoder<'_, Follower<'_>>) {
    // Trace Info; a 64-bit address; an atom; a commit
    const PACKETS: [u8; 14] =
        [0x01, 0x00, 0x9e, 0x7f, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xf6, 0x2d, 0x01];
    let _ = decoder.decode(0, &A_SYNC);
    let _ = decoder.decode(A_SYNC.len() as u64, &PACKETS);
    decoder.reset();
}
