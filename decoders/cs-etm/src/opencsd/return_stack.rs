//! Rewrites the two packet sequences that OpenCSD gets wrong while the return stack is on.

use std::ops::{ControlFlow, Range};

use crate::packet::{Packet, Shape};

/// Three exact matches of the oldest address: they leave the history of addresses as it was.
const IDLE_ADDRESSES: [u8; 3] = [0x92; 3];

/// Passes the whole packets in `bytes` to `feed`, each part with its place among them.
/// `is_first` says that they start with the decoder's first Trace Info.
pub(super) fn feed_repaired(
    shape: Shape,
    bytes: &[u8],
    mut is_first: bool,
    mut feed: impl FnMut(usize, &[u8]) -> ControlFlow<()>,
) -> ControlFlow<()> {
    let (mut fed, mut info) = (0, None::<Range<usize>>);
    for (Range { start, end }, packet) in shape.packets(bytes) {
        match packet {
            Packet::Info { speculation, .. } => {
                info = (!std::mem::take(&mut is_first) && speculation == 0).then_some(start..end);
            }
            Packet::Timestamp { .. } | Packet::Cycles(_) | Packet::Other => {}
            // A return takes its target from the stack only at the next atom, but a Trace Info empties the stack
            // at once. So that atom goes first.
            Packet::Atoms(_) => {
                if let Some(info) = info.take() {
                    feed(fed, &bytes[fed..info.start])?;
                    feed(info.end, &bytes[info.end..end])?;
                    feed(info.start, &bytes[info])?;
                    fed = end;
                }
            }
            // The exception gives the target of the branch before it, yet OpenCSD would take one from the stack
            // unless an address packet comes first.
            Packet::NeedsAddress { is_also_target: true } => {
                feed(fed, &bytes[fed..start])?;
                feed(start, &IDLE_ADDRESSES)?;
                (fed, info) = (start, None);
            }
            _ => info = None,
        }
    }
    feed(fed, &bytes[fed..])
}
