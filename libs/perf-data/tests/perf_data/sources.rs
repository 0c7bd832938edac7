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

#[test]
fn the_format_from_before_linux_3_4_is_read_in_either_byte_order() {
    for start in [LE, BE] {
        let (attr, sample) = (start.attr(64, TIME, 0), start.u64s(&[7]).record(9, 0));
        let build_id = start.raw(&[0xab; 20]).pad_to(24).raw(b"[kernel.kallsyms]").pad_to(88).record(0, 1);
        let file = sample.file(&[(attr.clone(), &[])], &[(2, build_id)]);
        let (without_features, pipe) = (file.clone().set(8, 72), attr.record(64, 0).then(sample).pipe());
        // A 32-bit machine's bitmap has 32-bit words.
        let narrow = start.raw(&file.bytes[..72]).u32s(&[1 << 2, 0]).raw(&file.bytes[80..]);
        for (mut old, files) in [(file, 1), (narrow, 1), (without_features, 0), (pipe, 0)] {
            old.bytes[..8].copy_from_slice(b"PERFFILE");
            let old = PerfData::from_reader("-", &old.bytes[..]).unwrap();
            assert_eq!((times_and_error(&old), old.warnings()), ((vec![7], None), &[][..]));
            let ids =
                old.features().build_ids.iter().map(|id| (&id.path[..], &id.build_id[..], id.machine_pid));
            assert_eq!(
                ids.collect::<Vec<_>>(),
                vec![(&b"[kernel.kallsyms]"[..], &[0xab; 20][..], -1); files]
            );
        }
    }
}

#[test]
fn a_pass_leaves_little_of_a_large_file_resident() {
    const RECORDS: usize = 1 << 12;
    let record = LE.empty().pad_to(8 << 10).record(100, 0);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("large");
    fs::write(&path, LE.raw(&record.bytes.repeat(RECORDS)).timed_file(&[]).bytes).unwrap();
    let file = PerfData::open(&path).unwrap();
    assert_eq!(file.ordered_records().flatten().count(), RECORDS);

    let maps = fs::read_to_string("/proc/self/smaps").unwrap();
    let mut lines = maps.lines().skip_while(|line| !line.ends_with(path.to_str().unwrap()));
    let resident = lines.find_map(|line| line.strip_prefix("Rss:")?.trim().strip_suffix(" kB")).unwrap();
    assert!(resident.parse::<usize>().unwrap() < 12 << 10, "{resident} kB of 32 MiB");
}
