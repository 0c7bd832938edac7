//! The order in which perf handles records.

use proptest::prelude::*;
use rperf_perf_data::{Record, RecordError, RecordType};

use crate::by_hand::*;
use crate::generate::seeded;

/// Spells records as `s` for a sample or `w` for a switch with its time, `|` for a round, `u` for a user record.
fn build(script: &str) -> Bytes {
    script.split_whitespace().fold(LE, |out, word| {
        out.then(match word.split_at(1) {
            ("|", _) => LE.record(68, 0),
            ("u", _) => LE.record(82, 0),
            (kind, time) => LE.u64s(&[time.parse().unwrap()]).record(if kind == "s" { 9 } else { 14 }, 0),
        })
    })
}

fn spell<'a>(records: impl Iterator<Item = Result<Record<'a>, RecordError>>) -> String {
    let word = |record: Record<'_>| match record.kind() {
        RecordType::FINISHED_ROUND => "|".to_owned(),
        RecordType::SAMPLE => format!("s{}", record.time().unwrap_or_default()),
        RecordType::SWITCH => format!("w{}", record.time().unwrap_or_default()),
        _ => "u".to_owned(),
    };
    records.map(|record| record.map_or("error".to_owned(), word)).collect::<Vec<_>>().join(" ")
}

fn ordered(script: &str) -> String {
    spell(build(script).timed_file(&[]).open().ordered_records())
}

#[test]
fn a_round_releases_up_to_the_newest_time_of_the_round_before() {
    assert_eq!(ordered("s1 s4 s2 | s5 s3 s7 | s6 s9 | s8"), "| s1 s2 s3 s4 | s5 s6 s7 | s8 s9");
}

#[test]
fn equal_times_keep_their_file_order() {
    assert_eq!(ordered("w2 s2 s1 w1 w2"), "s1 w1 w2 s2 w2");
}

#[test]
fn user_records_and_records_without_time_do_not_wait() {
    assert_eq!(ordered("s5 u w0 s4 w18446744073709551615"), "u w0 w18446744073709551615 s4 s5");
}

#[test]
fn a_late_record_comes_with_the_next_round_and_lowers_its_limit() {
    assert_eq!(ordered("s9 | | | s3 | s5 | u"), "| s9 | | s3 | | u s5");
}

#[test]
fn a_file_whose_side_band_has_no_time_is_not_sorted() {
    let file = build("s2 w5 s1").file(&[(LE.attr(64, TIME, 0), &[])], &[]).open();
    assert_eq!(spell(file.ordered_records()), "s2 w0 s1");
}

#[test]
fn waiting_records_come_before_an_error() {
    let file = build("s2 s1").u64s(&[0]).timed_file(&[]).open();
    assert_eq!(spell(file.ordered_records()), "s1 s2 error");
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn leaving_out_all_samples_but_the_newest_of_a_round_reorders_nothing(words in prop::collection::vec(0..60u8, 0..40)) {
        let word = |n: &u8| [format!("s{} ", n / 4), format!("w{} ", n / 4), "| ".into(), "u ".into()][usize::from(n % 4)].clone();
        let file = build(&words.iter().map(word).collect::<String>()).timed_file(&[]).open();
        prop_assert_eq!(file.ordered_records().count(), words.len());
        let all: Vec<_> = file.records().flatten().collect();
        let rounds = all.split(|record| record.kind() == RecordType::FINISHED_ROUND);
        let newest: Vec<_> = rounds.filter_map(|round| Some(round.iter().max_by_key(|it| it.time())?.offset())).collect();
        let stays = |record: &Result<Record<'_>, RecordError>| {
            record.is_ok_and(|record| record.kind() != RecordType::SAMPLE || newest.contains(&record.offset()))
        };
        prop_assert_eq!(spell(file.in_order(file.records().filter(stays))), spell(file.ordered_records().filter(stays)));
    }
}
