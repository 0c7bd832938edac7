//! Reads ETMv4 and ETE packets ahead of the decoder, to keep harmful ones from it and to see timestamps early.

use std::collections::VecDeque;

use rperf_flow::Ticks;

use crate::packet::{Packet, Shape, Stop};

/// Far more than any core has. OpenCSD allocates an object for each element that a Trace Info announces.
const DEEPEST_SPECULATION: u32 = 1 << 12;

/// Follows the packets from one A-Sync on.
pub(crate) struct Scanner {
    shape: Shape,
    /// Whether the newest element still lacks its address. OpenCSD reads past its stack if it commits that.
    needs_address: bool,
    /// A bit for each recent element that owns an address, the newest lowest. A mispredict would drop that.
    address_owners: u64,
    time: Ticks,
    /// The offset of the last Trace Info or Trace On, until a timestamp has followed it.
    start: Option<u64>,
}

impl Scanner {
    pub(crate) fn new(shape: Shape) -> Self {
        Self { shape, needs_address: false, address_owners: 0, time: 0, start: None }
    }

    /// How many of the `bytes` at `offset` are good packets, and what follows them.
    ///
    /// A trace unit writes the timestamp for a start of trace only some packets later. `starts` gets the offset
    /// of each start with that time.
    pub(crate) fn scan(
        &mut self,
        offset: u64,
        bytes: &[u8],
        starts: &mut VecDeque<(u64, Ticks)>,
    ) -> (usize, Stop) {
        let (mut at, deepest) = (0, u64::from(self.shape.deepest_speculation.min(DEEPEST_SPECULATION)));
        loop {
            let (packet, length) = match self.shape.parse(&bytes[at..]) {
                Ok(found) => found,
                Err(stop) => return (at, stop),
            };
            match packet {
                Packet::Atoms(count) => self.address_owners <<= count,
                Packet::LongAddress { .. } | Packet::ShortAddress | Packet::Discard => {
                    self.needs_address = false
                }
                Packet::Info { speculation, .. } if speculation > deepest => return (at, Stop::Bad),
                Packet::Info { .. } | Packet::TraceOn => self.start = Some(offset + at as u64),
                Packet::Timestamp { value, bits } => {
                    self.time = self.time & u64::MAX.unbounded_shl(bits) | value;
                    starts.extend(self.start.take().map(|start| (start, self.time)));
                }
                Packet::NeedsAddress { .. } => {
                    (self.needs_address, self.address_owners) = (true, self.address_owners << 1 | 1)
                }
                Packet::Waypoint => self.address_owners <<= 1,
                Packet::Correction { .. } if deepest == 0 => return (at, Stop::Bad),
                Packet::Commit | Packet::Correction { .. } if self.needs_address => return (at, Stop::Bad),
                Packet::Correction { atoms, cancels, mispredicts } => {
                    self.address_owners =
                        (self.address_owners << atoms).unbounded_shr(cancels.min(64) as u32);
                    if mispredicts && self.address_owners & 1 == 1 {
                        return (at, Stop::Bad);
                    }
                }
                Packet::Sync
                | Packet::Commit
                | Packet::Context { .. }
                | Packet::Cycles(_)
                | Packet::Other => {}
            }
            at += length;
        }
    }
}
