//! The records of `perf record -z`.

use std::io::Write;

use rperf_perf_data::{Damage, OpenCause, PerfData, Warning};

use crate::by_hand::*;

/// One zstd stream that is flushed after each piece and never ended, as perf writes it.
pub fn compress<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Vec<Vec<u8>> {
    let mut stream = zstd::Encoder::new(Vec::new(), 1).unwrap();
    let flush = |piece| {
        stream.write_all(piece).and_then(|()| stream.flush()).unwrap();
        std::mem::take(stream.get_mut())
    };
    pieces.into_iter().map(flush).collect()
}

pub fn wrap(kind: u64, zstd: &[u8]) -> Bytes {
    match kind {
        81 => LE.raw(zstd).record(81, 0),
        _ => LE.u64s(&[zstd.len() as u64]).raw(zstd).pad_to(8 + zstd.len().next_multiple_of(8)).record(83, 0),
    }
}

fn compressed_file(records: &Bytes) -> Bytes {
    records.timed_file(&[(3, LE.string("host")), (27, LE.u32s(&[0, 1, 1, 1, 4096]))])
}

/// Three samples, the second split between two compressed records with a plain record between them.
pub fn split_recording(kind: u64) -> Bytes {
    let pieces = compress(samples_at(&[1, 2, 3]).bytes.chunks(27));
    assert!(pieces.iter().any(|piece| piece.len() % 8 != 0), "there must be padding to skip");
    compressed_file(&wrap(kind, &pieces[0]).then(LE.record(68, 0)).then(wrap(kind, &pieces[1])))
}

#[test]
fn fi3_both_record_types_expand_to_the_uncompressed_records() {
    let plain = samples_at(&[1]).then(LE.record(68, 0)).then(samples_at(&[2, 3]));
    for kind in [81, 83] {
        let file = split_recording(kind).open();
        let expanded: Vec<u8> = file.records().flat_map(|record| record.unwrap().bytes()).copied().collect();
        assert_eq!(expanded, plain.bytes);
        assert_eq!((file.features().hostname.as_deref(), file.warnings()), (Some("host"), &[][..]));
    }
}

#[test]
fn one_record_of_a_pipe_can_expand_to_megabytes() {
    let zstd = compress([&samples_at(&[7]).bytes.repeat(100_000)[..]]).concat();
    let pipe = LE.attr(64, TIME, SAMPLE_ID_ALL).record(64, 0).then(wrap(83, &zstd)).pipe().open();
    assert_eq!(times_and_error(&pipe), (vec![7; 100_000], None));
}

#[test]
fn a_damaged_or_cut_stream_keeps_the_records_before() {
    let first = wrap(83, &compress([&samples_at(&[1, 2]).bytes[..27]])[0]);
    let damaged = first.then(wrap(83, &[0xff; 16]));
    for (file, damage) in [(first, Damage::CutShort), (damaged, Damage::BadCompression)] {
        let file = compressed_file(&file).open();
        assert_eq!(times_and_error(&file).0, [1]);
        assert!(matches!(file.warnings(), [Warning::BadRecord(error)] if error.damage == damage));
    }
}

#[test]
fn plain_records_after_a_hole_are_kept_and_the_broken_stream_is_not_guessed_at() {
    let pieces = compress(samples_at(&[1, 2, 3]).bytes.chunks(16));
    let records = wrap(83, &pieces[0]).u64s(&[0; 3]).then(wrap(83, &pieces[2])).then(samples_at(&[4]));
    assert_eq!(times_and_error(&compressed_file(&records).open()).0, [1, 4]);
}

#[test]
fn compression_that_the_header_does_not_announce_is_an_error() {
    let file = wrap(83, &compress([&samples_at(&[1]).bytes[..]])[0]).timed_file(&[]).open();
    assert_eq!(times_and_error(&file).1.unwrap().damage, Damage::UnannouncedCompression);
}

#[test]
fn expansion_past_the_limit_is_refused() {
    // After a frame header, each record is a raw block with its header, and one that repeats a byte for the rest.
    let record = [&[8 << 3, 0, 0][..], &[9, 0, 0, 0, 0, 0, 0xf8, 0xff], &[0x82, 0xff, 0x07, 0x70]].concat();
    let zstd = [&[0x28, 0xb5, 0x2f, 0xfd, 0x00, 0x38][..], &record.repeat(4200)].concat();
    let error = PerfData::from_bytes("bomb", wrap(83, &zstd).pipe().bytes).unwrap_err();
    assert!(matches!(error.cause, OpenCause::ExpansionLimit(limit) if limit == 256 << 20), "{error}");
}
