//! Drives OpenCSD over a chunk.

mod listing;
mod return_stack;

use std::ops::ControlFlow;

use rperf_opencsd_sys::{Client, Decoder, Element, Error};

pub use self::listing::list_packets;
use crate::TraceUnit;
use crate::follower::Follower;
use crate::packet::{Shape, Stop};
use crate::scan::Scanner;
use crate::unit::A_SYNC;
use crate::window::Window;

pub(crate) fn supports(unit: TraceUnit) -> Result<(), Error> {
    struct Nobody;
    impl Client for Nobody {
        fn read(&mut self, _: u64) -> Option<u32> {
            None
        }

        fn element(&mut self, _: u64, _: Element) -> ControlFlow<()> {
            ControlFlow::Break(())
        }
    }
    Decoder::new(unit.protocol, unit.core, false, &mut Nobody).map(drop)
}

/// Decodes from the A-Sync at `offset` on. If it stops before the chunk is complete, it tells where.
///
/// Each call has a decoder of its own, as a reset leaves some of OpenCSD's state behind.
pub(crate) fn decode_from(
    mut offset: u64,
    window: &mut Window<'_>,
    follower: &mut Follower<'_>,
) -> Result<Option<u64>, Error> {
    let unit = follower.unit;
    let (shape, start) = (unit.etm4_registers().map(Shape::new), offset);
    let mut scanner = shape.map(Scanner::new);
    // OpenCSD's own checks of the code would give up all trace until the next A-Sync.
    let mut decoder = Decoder::new(unit.protocol, unit.core, false, follower)?;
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
/// This sets it to [`NO_ADDRESS`](crate::follower::NO_ADDRESS), from which no walk leads anywhere.
fn prime(decoder: &mut Decoder<'_, Follower<'_>>) {
    // Trace Info; a 64-bit address; an atom; a commit
    const PACKETS: [u8; 14] =
        [0x01, 0x00, 0x9e, 0x7f, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xf6, 0x2d, 0x01];
    let _ = decoder.decode(0, &A_SYNC);
    let _ = decoder.decode(A_SYNC.len() as u64, &PACKETS);
    decoder.reset();
}
