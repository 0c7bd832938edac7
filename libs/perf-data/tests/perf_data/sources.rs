//! The places that a recording can come from.

use std::{fs, io};

use rperf_perf_data::{OpenCause, PerfData, Warning};

use crate::by_hand::*;

#[test]
fn a_path_a_folder_and_a_stream_give_the_same_records() {
    let bytes = samples_at(&[1, 2]).timed_file(&[]).bytes;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("data");
    fs::write(&path, &bytes).unwrap();
    for file in [PerfData::open(&path), PerfData::open(folder.path()), PerfData::from_reader("-", &bytes[..])]
    {
        let file = file.unwrap();
        let on_another_thread =
            std::thread::scope(|scope| scope.spawn(|| times_and_error(&file)).join().unwrap());
        assert_eq!(on_another_thread, (vec![1, 2], None));
    }
}

#[test]
fn missing_and_empty_files_are_named() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("data");
    let error = PerfData::open(folder.path()).unwrap_err();
    assert!(error.name == path && matches!(error.cause, OpenCause::Io(_)), "{error}");
    fs::write(&path, "").unwrap();
    assert!(matches!(PerfData::open(&path).unwrap_err().cause, OpenCause::Empty));
}

#[test]
fn an_endless_stream_of_something_else_is_refused_at_once() {
    assert!(matches!(
        PerfData::from_reader("-", io::repeat(b'y')).unwrap_err().cause,
        OpenCause::NotPerfData
    ));
}

#[test]
fn only_a_folder_with_thread_files_gets_a_warning() {
    let with_format =
        |format| samples_at(&[1]).timed_file(&[(24, LE.u64s(&[format]))]).open().warnings().to_vec();
    assert_eq!((with_format(0), with_format(1)), (vec![], vec![Warning::ThreadFiles]));
}

#[test]
fn released_bytes_keep_their_values() {
    let trace = vec![0xab; 1 << 16];
    let pipe = LE.u64s(&[1 << 16, 0, 0, 0, 0]).record(71, 0).raw(&trace).pipe();
    for file in [PerfData::from_reader("-", &pipe.bytes[..]).unwrap(), pipe.open()] {
        let lent = last_record(&file).payload();
        file.release(lent);
        file.release(&trace);
        file.release_range(file.record_range());
        assert!(lent.len() == 1 << 16 && lent.iter().chain(&trace).all(|&byte| byte == 0xab));
    }
}
