//! Cuts each source's trace into chunks that decode alone.
//!
//! ```text
//!   chunk k     ------------------------------------------------->|
//!               A-Sync  Trace Info  Address and Context  first range  ...
//!   chunk k + 1 |~~~~~~~~~~~~~~~~~~~^ seam ~~~~~~~~~~~~~~~~~~~~~~~|------>
//! ```
//!
//! At a seam a new decoder knows all that the old one does. Both read on to the first range after it: the old
//! one to learn where its last branch went, the new one in silence. Where the packets after an A-Sync do not show
//! a seam, as in ETMv3 and PTM, it lies so far on that a whole synchronisation must have come by then.

use std::collections::BTreeMap;

use rperf_flow::Ticks;

use crate::frames::{self, FRAME, NULL_ID};
use crate::packet::{Packet, Shape};
use crate::{Buffer, TraceUnit};

/// How far after its A-Sync a seam lies that no packet shows: twice the longest period of ETMv3's and PTM's I-Sync.
const LATE_SEAM: usize = 8192;
/// Both chunks decode what comes before a late seam, so it only ends a chunk that is so many times too long.
const OVERDUE: usize = 16;
/// A seam and the first timestamp lie among so many packets after their A-Sync.
const HEADER_PACKETS: usize = 32;

/// A part of one source's trace in one [`Buffer`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chunk {
    /// Its source's id, or `None` in a buffer without frames.
    pub trace_id: Option<u8>,
    /// Its source.
    pub unit: TraceUnit,
    /// How many of its source's bytes in the buffer come before it.
    pub offset: u64,
    /// How many of its source's bytes it has.
    pub length: u64,
    /// A timestamp near its start, or zero.
    pub time: Ticks,
    /// Where in the buffer to start reading, the source that is current there, and how many of this source's
    /// bytes from there on come before the chunk.
    pub(crate) position: usize,
    pub(crate) frame_id: u8,
    pub(crate) skip: usize,
    /// The offsets of its seams with the chunks before and after it.
    pub(crate) seam_before: Option<u64>,
    pub(crate) seam_after: Option<u64>,
}

/// What a [`Buffer`] holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Split {
    /// The chunks, in the order in which they start.
    pub chunks: Vec<Chunk>,
    /// How many bytes each id has that is no known trace unit's.
    pub strays: BTreeMap<u8, u64>,
}

/// What is known of one source while a buffer is split.
#[derive(Clone, Default)]
struct Source {
    /// Its bytes in the current window.
    bytes: Vec<u8>,
    /// How many came before those.
    offset: u64,
    /// The index of its chunk that is still growing.
    open: Option<usize>,
}

impl Buffer<'_> {
    /// Splits it into chunks of about `size` bytes. `units` knows the source of each id, or for `None` that of
    /// a buffer without frames.
    pub fn split(&self, size: usize, units: impl Fn(Option<u8>) -> Option<TraceUnit>) -> Split {
        let size = size.clamp(FRAME, 1 << 24).next_multiple_of(FRAME);
        let mut sources = vec![Source::default(); if self.is_formatted { 0x80 } else { 1 }];
        let (mut split, mut position, mut frame_id) = (Split::default(), 0, NULL_ID);
        while position < self.bytes.len() {
            let (window, first_id) = (&self.bytes[position..self.bytes.len().min(position + size)], frame_id);
            let barrier = if self.is_formatted {
                frames::unpack(window, &mut frame_id, |id, run| {
                    sources[usize::from(id)].bytes.extend_from_slice(run)
                })
            } else {
                sources[0].bytes.extend_from_slice(window);
                None
            };
            for (source, id) in sources.iter_mut().zip(0..).filter(|(source, _)| !source.bytes.is_empty()) {
                let trace_id = self.is_formatted.then_some(id);
                match trace_id.is_none_or(frames::is_source).then(|| units(trace_id)) {
                    Some(Some(unit)) => source.extend(
                        &mut split.chunks,
                        size,
                        Chunk {
                            trace_id,
                            unit,
                            offset: source.offset,
                            length: source.bytes.len() as u64,
                            time: 0,
                            position,
                            frame_id: first_id,
                            skip: 0,
                            seam_before: None,
                            seam_after: None,
                        },
                    ),
                    Some(None) => *split.strays.entry(id).or_default() += source.bytes.len() as u64,
                    None => {}
                }
                source.offset += source.bytes.len() as u64;
                source.bytes.clear();
            }
            if barrier.is_some() {
                sources.iter_mut().for_each(|source| source.open = None);
            }
            let read = barrier.unwrap_or(window.len());
            (self.release)(&window[..read]);
            position += read;
        }
        split
    }
}

impl Source {
    /// Adds the bytes of a window, which `window` describes as if they were a chunk.
    fn extend(&mut self, chunks: &mut Vec<Chunk>, size: usize, mut window: Chunk) {
        let shape = window.unit.etm4_registers().map(Shape::new);
        let header = |sync: usize| shape.map_or((None, 0), |shape| read_header(shape, &self.bytes[sync..]));
        let mut syncs = window.unit.syncs(&self.bytes).map(|sync| (sync, header(sync)));
        if let Some(open) = self.open.map(|index| &mut chunks[index]) {
            let is_due = open.length >= size as u64 / 2 && open.seam_before < Some(window.offset);
            let late_seam = (open.length >= (OVERDUE * size).max(4 * LATE_SEAM) as u64).then_some(LATE_SEAM);
            let cut = |(sync, (seam, time)): (_, (Option<_>, _))| Some((sync, seam.or(late_seam)?, time));
            let Some((sync, seam, time)) = is_due.then(|| syncs.find_map(cut)).flatten() else {
                open.length += window.length;
                return;
            };
            open.length += sync as u64;
            (window.offset, window.length) = (window.offset + sync as u64, window.length - sync as u64);
            open.seam_after = Some(window.offset + seam as u64);
            (window.skip, window.seam_before, window.time) = (sync, open.seam_after, time.max(open.time));
        } else {
            window.time = syncs.next().map_or(0, |(_, (_, time))| time);
        }
        self.open = Some(chunks.len());
        chunks.push(window);
    }
}

/// Where the seam after the A-Sync at the start of `bytes` is, if there is one; and the first timestamp.
fn read_header(shape: Shape, bytes: &[u8]) -> (Option<usize>, Ticks) {
    let packets = || shape.packets(bytes).take(HEADER_PACKETS);
    let time =
        packets().find_map(
            |(_, packet)| if let Packet::Timestamp { value, .. } = packet { Some(value) } else { None },
        );
    let mut packets = packets().skip(1);
    // Elements from before the A-Sync that are not yet committed could still be cancelled, and so could
    // those of an open transaction.
    let is_settled =
        matches!(packets.next(), Some((_, Packet::Info { speculation: 0, in_transaction: false, .. })));
    let mut packets = packets.skip_while(|(_, packet)| {
        matches!(
            packet,
            Packet::Timestamp { .. } | Packet::TraceOn | Packet::Atoms(_) | Packet::Cycles(_) | Packet::Other
        )
    });
    let seam = match (packets.next(), packets.next()) {
        (Some((at, Packet::LongAddress { has_whole_context: true })), _)
        | (Some((at, Packet::LongAddress { .. })), Some((_, Packet::Context { is_whole: true })))
        | (Some((at, Packet::Context { is_whole: true })), Some((_, Packet::LongAddress { .. }))) => {
            Some(at.start)
        }
        _ => None,
    };
    (seam.filter(|_| is_settled), time.unwrap_or(0))
}
