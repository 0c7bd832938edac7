//! Joins the buffers of one ring into a stream.

use memchr::memmem;
use rperf_flow::TraceOffset;
use rperf_intel_pt::packet::{PSB, PacketError, Packets, find_psb};
use rperf_perf_data::PerfData;

use crate::input::{Origin, sampled_trace};
use crate::trace::Stream;
use crate::trace::records::Buffer;

/// perf pads each buffer to a multiple of eight bytes.
const MOST_PADDING: usize = 7;
/// How far from a buffer's end its last PSB is looked for. Hardware writes one at least every 64 KiB.
const LONGEST_TAIL: usize = 1 << 18;

/// A stream, and how its buffers lie in it.
pub(super) struct Joined {
    pub stream: Stream,
    /// Each buffer, with the place where what it adds begins.
    pub buffers: Vec<(TraceOffset, Buffer)>,
    /// Where a snapshot begins that does not follow on from the one before.
    pub breaks: Vec<TraceOffset>,
}

/// How buffers were taken from their ring.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// All of the trace, once.
    Full,
    /// The newest trace, on a signal.
    Snapshots,
    /// The newest trace, with each sample of another event.
    Samples,
}

pub(super) fn join(data: &PerfData, ring: &[Buffer], mode: Mode) -> Joined {
    let bytes = |buffer: &Buffer| match mode {
        Mode::Samples => sampled_trace(data, buffer.record),
        _ => data.record_at(buffer.record).map_or(&[][..], |record| record.payload()),
    };
    let origin = if mode == Mode::Samples { Origin::Sample } else { Origin::Record };
    let mut joined =
        Joined { stream: Stream::new(ring[0].cpu, ring[0].tid), buffers: Vec::new(), breaks: Vec::new() };
    // How much of this buffer the one before has given, if it follows on from that.
    let mut repeated = Some(0);
    for (index, buffer) in ring.iter().enumerate() {
        let own = bytes(buffer);
        let (length, next_repeats) = match ring.get(index + 1) {
            None => (own.len(), None),
            Some(next) if mode == Mode::Full => {
                (usable_length(own, next.ring_offset.wrapping_sub(buffer.ring_offset)), Some(0))
            }
            Some(next) => {
                overlap(own, bytes(next)).map_or((own.len(), None), |(kept, repeats)| (kept, Some(repeats)))
            }
        };
        let start = joined.stream.end();
        let skipped = repeated.unwrap_or_else(|| find_psb(own).unwrap_or(length)).min(length);
        if repeated.is_none() && joined.breaks.last() != Some(&start) {
            joined.breaks.push(start);
        }
        joined.buffers.push((start, *buffer));
        joined.stream.append(origin(buffer.record), skipped..length);
        data.release(own);
        repeated = next_repeats;
    }
    joined
}

/// Where the last PSB of a buffer starts.
fn last_psb(bytes: &[u8]) -> Option<usize> {
    let tail = bytes.len().saturating_sub(LONGEST_TAIL);
    memmem::rfind(&bytes[tail..], &PSB).map(|found| tail + found)
}

/// A buffer of which `written` bytes are trace. Its padding stays, as PAD packets that perf's offsets count,
/// unless it would land inside a packet.
fn usable_length(bytes: &[u8], written: u64) -> usize {
    let is_padded = |&written: &usize| (1..=MOST_PADDING).contains(&bytes.len().wrapping_sub(written));
    let Some(written) = usize::try_from(written).ok().filter(is_padded) else { return bytes.len() };
    let tail = &bytes[last_psb(&bytes[..written]).unwrap_or(0)..written];
    let is_cut = matches!(Packets::new(tail).last(), Some((_, Err(PacketError::Truncated))));
    if is_cut { written } else { bytes.len() }
}

/// If the `later` snapshot repeats the end of the `earlier`: how much of that one to use, and how much of the
/// later to skip.
fn overlap(earlier: &[u8], later: &[u8]) -> Option<(usize, usize)> {
    let padding = earlier.iter().rev().take(MOST_PADDING).take_while(|&&byte| byte == 0).count();
    let earlier = &earlier[..earlier.len() - padding];
    let tail = &earlier[last_psb(earlier)?..];
    // Without timestamps a loop can repeat the tail, so all that the two share must agree; and the longest wins.
    let mut ends = memmem::rfind_iter(later, tail).map(|found| found + tail.len());
    let first_psb = memmem::find(later, &PSB)?;
    let end =
        ends.find(|&end| earlier.ends_with(&later[first_psb.max(end.saturating_sub(earlier.len()))..end]))?;
    Some((earlier.len(), end))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn part(body: &[u8]) -> Vec<u8> {
        [&PSB, body].concat()
    }

    #[test]
    fn snapshots_that_overlap_give_each_byte_once() {
        let (a, b, c) = (part(&[2, 0x23, 6]), part(&[2, 0x23, 0x59, 0]), part(&[2, 0x23, 8]));
        for padding in 0..=MOST_PADDING - 1 {
            let (earlier, later) = ([&a[..], &b, &vec![0; padding]].concat(), [&b[..], &c].concat());
            let (kept, skipped) = overlap(&earlier, &later).unwrap();
            assert_eq!([&earlier[..kept], &later[skipped..]].concat(), [&a[..], &b, &c].concat());
        }
        assert_eq!(overlap(&a, &c), None);
    }

    #[test]
    fn padding_goes_only_from_inside_a_packet() {
        let (whole, cut) = (part(&[2, 0x23, 6, 0, 0, 0, 0, 0]), part(&[2, 0x23, 0x2d, 0, 0, 0, 0, 0]));
        assert_eq!((usable_length(&whole, 19), usable_length(&cut, 19)), (24, 19));
    }
}
