//! The formatter's frames, which interleave the bytes of many trace sources.
//!
//! A frame has 16 bytes. Each odd byte is data. Each even byte names a new source if its lowest bit is set,
//! and is data otherwise. The last byte has a bit for each even byte: the lowest bit of its data, or that the
//! new source starts only after the next byte.

pub(crate) const FRAME: usize = 16;
/// The source of padding. It also stands for the unknown source at the start of a buffer.
pub(crate) const NULL_ID: u8 = 0;
/// Four frame synchronisation words, which Linux writes where trace was overwritten.
const BARRIER: u128 = 0x7fff_ffff_7fff_ffff_7fff_ffff_7fff_ffff;
/// The lowest bit of each even byte.
const ID_BITS: u128 = 0x0001_0001_0001_0001_0001_0001_0001_0001;

/// Whether a trace source can have this id.
pub(crate) fn is_source(id: u8) -> bool {
    (1..0x70).contains(&id)
}

/// Hands each run of bytes to `visit` with its source, starting with the source `id` and leaving that current.
/// It stops at a barrier, and then gives the length up to that barrier's end.
#[inline]
pub(crate) fn unpack(frames: &[u8], id: &mut u8, mut visit: impl FnMut(u8, &[u8])) -> Option<usize> {
    for (index, frame) in frames.as_chunks::<FRAME>().0.iter().enumerate() {
        let (word, flags) = (u128::from_le_bytes(*frame), frame[15]);
        if word & ID_BITS == 0 {
            visit(*id, &(word | spread(flags)).to_le_bytes()[..15]);
            continue;
        }
        if word == BARRIER {
            *id = NULL_ID;
            return Some((index + 1) * FRAME);
        }
        for (slot, pair) in frame[..15].chunks(2).enumerate() {
            let (flag, odd) = (flags >> slot & 1, &pair[1..]);
            if pair[0] & 1 == 0 {
                visit(*id, &[pair[0] | flag]);
                visit(*id, odd);
            } else {
                let before = std::mem::replace(id, pair[0] >> 1);
                visit(if flag == 1 { before } else { *id }, odd);
            }
        }
    }
    None
}

/// Moves bit `n` to the lowest bit of byte `2n`.
#[inline]
fn spread(flags: u8) -> u128 {
    let half = |bits: u8| u128::from((u64::from(bits) * 0x0000_2000_4000_8001) & ID_BITS as u64);
    half(flags & 15) | half(flags >> 4) << 64
}

/// Packs runs of bytes, each with its source's id, into frames. The last frame is padded.
pub fn pack_frames<'a>(runs: impl IntoIterator<Item = (u8, &'a [u8])>) -> Vec<u8> {
    let bytes: Vec<_> =
        runs.into_iter().flat_map(|(id, run)| run.iter().map(move |&byte| (id, byte))).collect();
    let source = |at: usize| bytes.get(at).copied().unwrap_or((NULL_ID, 0));
    let (mut frames, mut at, mut current) = (Vec::new(), 0, None);
    while at < bytes.len() {
        let mut frame = [0; FRAME];
        for slot in 0..8 {
            let ((id, byte), (next_id, next_byte)) = (source(at), source(at + 1));
            let (even, flag, odd, used) = match slot {
                _ if current != Some(id) => (id << 1 | 1, 0, byte, 1),
                0..7 if next_id != id => (next_id << 1 | 1, 1, byte, 1),
                _ => (byte & !1, byte & 1, next_byte, 2),
            };
            current = if even & 1 == 1 { Some(even >> 1) } else { current };
            frame[2 * slot] = even;
            frame[15] |= flag << slot;
            if slot < 7 {
                frame[2 * slot + 1] = odd;
            }
            at += used - usize::from(slot == 7);
        }
        frames.extend(frame);
    }
    frames
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn sources(frames: &[u8]) -> Vec<(u8, u8)> {
        let mut found = Vec::new();
        unpack(frames, &mut { NULL_ID }, |id, run| found.extend(run.iter().map(|&byte| (id, byte))));
        found.retain(|&(id, _)| id != NULL_ID);
        found
    }

    #[test]
    fn a_new_source_starts_at_once_or_after_one_byte() {
        // Source 3; data with its lowest bit in the last byte; source 0x15 after one byte; padding.
        let frame = [0x07, 0xaa, 0xa6, 0xa7, 0x2b, 0xa8, 0x54, 0x52, 0x01, 0, 0, 0, 0, 0, 0, 0b0000_0110];
        assert_eq!(sources(&frame), [(3, 0xaa), (3, 0xa7), (3, 0xa7), (3, 0xa8), (0x15, 0x54), (0x15, 0x52)]);
    }

    #[test]
    fn a_barrier_ends_the_frames_and_the_source() {
        let frames = [pack_frames([(5, &[1; 14][..])]), BARRIER.to_le_bytes().to_vec(), vec![2; 16]].concat();
        let mut id = NULL_ID;
        assert_eq!((unpack(&frames, &mut id, |_, _| {}), id), (Some(32), NULL_ID));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn packed_runs_unpack_to_themselves(runs: Vec<(bool, Vec<u8>)>) {
            let runs = || runs.iter().map(|(is_high, run)| (if *is_high { 0x6f } else { 1 }, &run[..]));
            let expected: Vec<_> = runs().flat_map(|(id, run)| run.iter().map(move |&byte| (id, byte))).collect();
            prop_assert_eq!(sources(&pack_frames(runs())), expected);
        }
    }
}
