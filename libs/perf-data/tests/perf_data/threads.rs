//! The folders of `perf record --threads`.

use std::fs;

use rperf_perf_data::{Damage, PerfData, RecordError, RecordOffset, Warning};

use crate::by_hand::*;
use crate::compression::{compress, wrap};

/// The times in order, and the warnings, of a folder whose `data` has a sample at 1.
fn read(files: &[(&str, Bytes)]) -> (Vec<u64>, Vec<Warning>) {
    let folder = tempfile::tempdir().unwrap();
    let main = samples_at(&[1]).timed_file(&[(3, LE.string("host")), (24, LE.u64s(&[1]))]);
    for (name, file) in [("data", main)].iter().chain(files) {
        fs::write(folder.path().join(name), &file.bytes).unwrap();
    }
    let data = PerfData::open(folder.path()).unwrap();
    assert_eq!(data.features().hostname.as_deref(), Some("host"));
    let times = data.ordered_records().map(|record| record.unwrap().time().unwrap());
    (times.collect(), data.warnings().to_vec())
}

fn compressed(times: &[u64]) -> Bytes {
    compress(samples_at(times).bytes.chunks(27)).iter().fold(LE, |all, piece| all.then(wrap(83, piece)))
}

#[test]
fn the_records_of_all_files_come_in_order_of_time() {
    for records in [samples_at, compressed] {
        let files = [
            ("data.0", records(&[3, 4, 7])),
            ("data.1", LE),
            ("data.2", records(&[2, 5, 6])),
            ("data.old", samples_at(&[9])),
        ];
        assert_eq!(read(&files), ((1..=7).collect(), vec![]));
    }
}

#[test]
fn damage_ends_only_its_own_file() {
    let cut = LE.raw(&samples_at(&[2, 4]).bytes[..27]);
    for (first, offset) in [(wrap(83, &compress([&cut.bytes[..]])[0]), 0), (cut, 16)] {
        let error = RecordError { offset: RecordOffset(offset), damage: Damage::CutShort };
        let files = [("data.0", first), ("data.1", compressed(&[3, 5]))];
        assert_eq!(read(&files), (vec![1, 2, 3, 5], vec![Warning::BadThreadFile(0, error)]));
    }
}

#[test]
fn missing_files_are_told() {
    assert_eq!(read(&[("data.1", samples_at(&[2]))]), (vec![1, 2], vec![Warning::MissingThreadFile(0)]));
    assert_eq!(read(&[]), (vec![1], vec![Warning::ThreadFiles]));
}
