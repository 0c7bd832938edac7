//! Recordings that are cut short or damaged.

use std::io::Read;

use proptest::prelude::*;
use proptest::sample::Index;
use rperf_perf_data::{Body, Damage, Feature, PerfData, RecordError, RecordOffset, Warning};

use crate::by_hand::*;
use crate::compression::split_recording;
use crate::generate::{recipes, seeded};

/// Where the records of [`three_samples`] start. Each has 16 bytes.
const DATA: usize = 104 + 80;

fn three_samples() -> Bytes {
    samples_at(&[1, 2, 3]).timed_file(&[(3, LE.string("host")), (6, LE.string("x86_64"))])
}

fn error_at(offset: usize, damage: Damage) -> Option<RecordError> {
    Some(RecordError { offset: RecordOffset(offset as u64), damage })
}

#[test]
fn a_cut_file_gives_the_records_before_the_cut() {
    let file = three_samples().pad_to(DATA + 43).open();
    assert_eq!(file.warnings(), [Warning::CutShort { missing: 5 }]);
    assert_eq!(times_and_error(&file), (vec![1, 2], error_at(DATA + 32, Damage::CutShort)));
}

#[test]
fn the_file_of_a_killed_writer_is_read_to_its_end() {
    let file = three_samples().pad_to(DATA + 48).set(48, 0).open();
    assert_eq!(file.warnings(), [Warning::Unfinished]);
    assert_eq!(times_and_error(&file), (vec![1, 2, 3], None));
}

#[test]
fn a_bad_feature_costs_only_itself() {
    let table = DATA + 48;
    for (bytes, warning) in [
        (three_samples().set(table, u64::MAX), Warning::BadFeature(Feature::HOSTNAME, Damage::CutShort)),
        (three_samples().set(table + 32, u64::MAX), Warning::BadFeature(Feature::HOSTNAME, Damage::TooShort)),
    ] {
        let file = bytes.open();
        assert_eq!((file.warnings(), file.features().arch.as_deref()), (&[warning][..], Some("x86_64")));
        assert_eq!(times_and_error(&file), (vec![1, 2, 3], None));
    }
    let file = three_samples().pad_to(table + 3).open();
    assert_eq!(file.warnings(), [Warning::FeatureTableCutShort(Feature::HOSTNAME)]);
}

#[test]
fn a_bad_record_header_costs_only_its_record() {
    for size in [0, 7, 12] {
        let file = three_samples().set(DATA + 16, 9 | size << 48).open();
        assert_eq!(times_and_error(&file), (vec![1, 3], error_at(DATA + 16, Damage::BadSize(size))));
        let message = file.ordered_records().last().unwrap().unwrap_err().to_string();
        assert_eq!(message, format!("bad record at offset 0xc8: {size} is not a possible size"));
    }
}

#[test]
fn reading_goes_on_after_a_hole_or_a_size_that_is_too_large() {
    let times = |bytes: Bytes| times_and_error(&bytes.open()).0;
    let whole = || samples_at(&[1, 2, 3, 4, 5, 6, 7]).timed_file(&[]);
    let hole = (2..6).fold(whole(), |bytes, word| bytes.set(DATA + 8 * word, 0));
    assert_eq!(times(hole), [1, 4, 5, 6, 7]);
    for header in [9 | 40 << 48, 9 | 0x8010 << 48, 0x4000_0009 | 16 << 48] {
        assert_eq!(times(whole().set(DATA + 16, header)), [1, 3, 4, 5, 6, 7], "{header:x}");
    }
    for size in [16, 1 << 40] {
        let trace = LE.u64s(&[size, 0, 0, 0, 0]).record(71, 0).raw(b"8 bytes.");
        assert_eq!(times(trace.then(samples_at(&[1, 2])).timed_file(&[])), [1, 2], "{size}");
    }
}

#[test]
fn a_wrong_stream_is_refused_by_its_first_bytes() {
    for start in [&b"PERFILE2"[..], b"other"] {
        assert!(PerfData::from_reader("endless", start.chain(std::io::repeat(1))).is_err());
    }
}

#[test]
fn a_cut_trace_lends_what_is_left() {
    let pipe = LE.u64s(&[u64::MAX, 0, 0, 0, 0]).record(71, 0).raw(b"left").pipe().open();
    let items: Vec<_> = pipe.records().map(|record| record.map(|record| record.payload())).collect();
    assert_eq!(items, [Ok(&b"left"[..]), Err(error_at(16, Damage::CutShort).unwrap())]);
}

#[test]
fn a_bad_body_costs_only_its_record() {
    let nameless = LE.u32s(&[1, 2]).raw(b"no zeros").record(3, 0);
    let pipe = nameless
        .then(LE.u64s(&[1, u64::MAX]).record(22, 0))
        .then(samples_at(&[1]))
        .then(LE.record(68, 0))
        .pipe()
        .open();
    let bodies: Vec<_> = pipe.records().map(|record| record.unwrap().parse().map_err(|e| e.damage)).collect();
    let expected =
        [Err(Damage::UnterminatedText), Err(Damage::TooShort), Err(Damage::NoEvent), Ok(Body::FinishedRound)];
    assert_eq!(bodies, expected);
}

#[test]
fn what_cannot_be_opened_names_the_file_the_place_and_the_cause() {
    for (bytes, message) in [
        (LE, "the input is empty"),
        (LE.raw(b"#!/bin/sh\n"), "not a perf.data recording: it does not start with PERFILE2"),
        (three_samples().pad_to(50), "bad header at offset 0x0: it reaches past the end of the data"),
        (three_samples().set(16, 0), "bad table of events at offset 0x68: 0 is not a possible size"),
        (
            three_samples().set(DATA - 8, 1 << 60),
            "bad list of event ids at offset 0x68: it reaches past the end of the data",
        ),
    ] {
        assert_eq!(
            PerfData::from_bytes("x.data", bytes.bytes).unwrap_err().to_string(),
            format!("x.data: {message}")
        );
    }
}

/// Reads all that can be read. Both orders must give the same records and errors.
fn read_everything(bytes: Vec<u8>) {
    let Ok(file) = PerfData::from_bytes("damaged", bytes) else { return };
    let mut ordered: Vec<_> =
        file.ordered_records().map(|record| record.ok().map(|record| record.offset())).collect();
    ordered.sort_by_key(|offset| (offset.is_none(), *offset));
    let mut in_file: Vec<_> =
        file.records().map(|record| record.ok().map(|record| record.offset())).collect();
    in_file.sort_by_key(Option::is_none);
    assert_eq!(ordered, in_file);
    for record in file.records().flatten() {
        if let Ok(id) = record.sample_id() {
            assert_eq!(id.time, record.time());
        }
        if let Ok(Body::Sample(sample)) = record.parse() {
            assert!(
                sample.counters.iter().count() + sample.branch_stack.iter().count() <= record.bytes().len()
            );
        }
    }
}

fn damage(mut bytes: Vec<u8>, edits: &[(Index, u8, usize)], cut: Option<Index>) -> Vec<u8> {
    for &(at, byte, count) in edits {
        let at = at.index(bytes.len());
        bytes.iter_mut().skip(at).take(count).for_each(|target| *target = byte);
    }
    bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(bytes.len())));
    bytes
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn random_damage_never_panics_or_hangs(
        recipe in recipes(),
        edits in prop::collection::vec((any::<Index>(), prop_oneof![Just(0), Just(255), any::<u8>()], 1..9usize), 1..6),
        cut in prop::option::weighted(0.2, any::<Index>()),
    ) {
        read_everything(damage(recipe.write(), &edits, cut));
        read_everything(damage(split_recording(83).bytes, &edits[..1], cut));
    }
}
