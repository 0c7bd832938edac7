//! Events, their names and ids, and header features.

use rperf_perf_data::{
    AttrFlags, CpuCount, Damage, Feature, Features, FileBuildId, Format, Misc, Pmu, SampleId,
};

use crate::by_hand::*;

#[test]
fn fi1_every_attr_size_gives_the_same_event_and_all_its_ids() {
    let ids = [11, 12, 13, 14];
    let expected = LE.file(&[(LE.attr(64, IP | TID, 1 << 5), &ids)], &[]).open().events().to_vec();
    assert_eq!((&expected[0].ids[..], expected[0].attr.sample_period), (&ids[..], 4000));
    assert_eq!(expected[0].attr.flags, AttrFlags::EXCLUDE_KERNEL);
    for new in [LE, BE] {
        for size in [64, 112, 128, 136, 144, 176, 256] {
            let attr = new.attr(size, IP | TID, 1 << 5);
            let file = new.file(&[(attr.clone(), &ids), (attr.clone(), &ids)], &[]).open();
            assert_eq!((file.format(), &file.events()[1..]), (Format::File, &expected[..]), "{size}");
            let pipe = attr.u64s(&ids).record(64, 0).pipe().open();
            assert_eq!((pipe.format(), pipe.events()), (Format::Pipe, &expected[..]), "{size}");
        }
    }
}

#[test]
fn big_endian_bit_fields_fill_the_word_from_the_top() {
    // disabled is the top bit; precise_ip = 2 sets the first of bits 15 and 16 from the top.
    let attr = BE.attr(64, 0, 0).set(40, 0x8001_0000_0000_0000);
    let file = BE.file(&[(attr, &[])], &[]).open();
    let attr = &file.events()[0].attr;
    assert_eq!((attr.flags - AttrFlags::PRECISE_IP, attr.precise_ip()), (AttrFlags::DISABLED, 2));
}

#[test]
fn unnamed_events_get_the_names_that_perf_gives() {
    const USER_ONLY: u64 = 0b11 << 5;
    for (kind, config, flags, name) in [
        (0, 0, USER_ONLY, "cycles:u"),
        (0, 1, 1 << 5 | 2 << 15 | 1 << 20, "instructions:uhppH"),
        (0, 8 << 32 | 4, 0, "cpu/branches/"),
        (1, 9, 0, "dummy"),
        (2, 0x13b, USER_ONLY, "unknown tracepoint id=0x13b"),
        (3, 0x1_0002, 0, "LLC-load-misses"),
        (3, 0x0100, 0, "L1-dcache-stores"),
        (3, 0x0104, 0, "invalid-cache"),
        (4, 0x1a8, 1 << 4, "raw 0x1a8:kh"),
        (8, 0, USER_ONLY, "unknown event PMU=8 config=0"),
    ] {
        let attr = LE.u32s(&[kind, 64]).u64s(&[config, 1, 0, 0, flags, 0, 0]);
        assert_eq!(LE.file(&[(attr, &[])], &[]).open().events()[0].name, name);
    }
}

#[test]
fn records_find_their_event_by_an_id_among_other_fields() {
    const ID_STREAM_CPU: u64 = 1 << 6 | 1 << 9 | 1 << 7;
    for new in [LE, BE] {
        let attr = new.attr(64, IP | TID | TIME | ID_STREAM_CPU, SAMPLE_ID_ALL);
        let place = |id| new.u32s(&[5, 6]).u64s(&[700, id, 9]).u32s(&[3, 0]);
        let records = new.u64s(&[0x1000]).then(place(21)).record(9, 2);
        let records = [21, 0, 99].iter().fold(records, |records, &id| records.then(place(id).record(14, 0)));
        let file = records.file(&[(attr.clone(), &[10, 11]), (attr, &[20, 21])], &[]).open();
        let found: Vec<_> =
            file.records().map(|record| record.unwrap().sample_id().map_err(|e| e.damage)).collect();
        let (pid, tid, time, cpu) = (Some(5), Some(6), Some(700), Some(3));
        let second = SampleId { event: 1, pid, tid, time, cpu, id: Some(21), stream_id: Some(9) };
        let made_up = SampleId { event: 0, id: Some(0), ..second };
        assert_eq!(found, [Ok(second), Ok(second), Ok(made_up), Err(Damage::UnknownId(99))]);
        assert_eq!([11, 20, 0, 99].map(|id| file.event_index(id)), [Some(0), Some(1), Some(0), None]);
    }
}

#[test]
fn a_file_and_a_pipe_give_the_same_features() {
    for new in [LE, BE] {
        let attr = new.attr(64, 0, 0);
        let build_id = new.u32s(&[u64::MAX]).raw(&[7; 20]).raw(&[16, 0, 0, 0]).raw(b"/bin/ls\0\0\0\0\0");
        let sections = [
            (3, new.string("host")),
            (4, new.string("6.12")),
            (5, new.string("7.3")),
            (6, new.string("x86_64")),
            (7, new.u32s(&[8, 6])),
            (8, new.string("Core i7")),
            (9, new.string("GenuineIntel,6,158,13")),
            (11, new.u32s(&[2]).string("perf").string("record")),
            (12, new.u32s(&[1, 64]).then(attr.clone()).u32s(&[1]).string("mine").u64s(&[5])),
            (16, new.u32s(&[1, 8]).string("intel_pt")),
            (21, new.u64s(&[100, 200])),
            (129, new.raw(b"simpleperf")),
        ];
        let expected = Features {
            build_ids: vec![FileBuildId {
                path: b"/bin/ls".to_vec(),
                build_id: vec![7; 16],
                misc: Misc::USER,
                machine_pid: -1,
            }],
            hostname: Some("host".into()),
            os_release: Some("6.12".into()),
            perf_version: Some("7.3".into()),
            arch: Some("x86_64".into()),
            cpu_count: Some(CpuCount { available: 8, online: 6 }),
            cpu_description: Some("Core i7".into()),
            cpuid: Some("GenuineIntel,6,158,13".into()),
            cmdline: vec!["perf".into(), "record".into()],
            pmus: vec![Pmu { kind: 8, name: "intel_pt".into() }],
            sample_time: Some((100, 200)),
        };
        let first = [(1, new.raw(b"formats\0")), (2, build_id.record(0, 0x8002))];
        let file = new.file(&[(attr.clone(), &[5])], &[&first[..], &sections].concat());
        let pipe = sections.iter().fold(attr.u64s(&[5]).record(64, 0), |pipe, (feature, section)| {
            pipe.then(new.u64s(&[*feature as u64]).raw(&section.bytes).record(80, 0))
        });
        // An old perf's end mark has the number of what is now DIR_FORMAT.
        let pipe =
            pipe.then(new.u64s(&[24]).record(80, 0)).then(new.u32s(&[8]).record(66, 0)).raw(b"formats\0");
        for recording in [file.open(), pipe.then(build_id.record(67, 0x8002)).pipe().open()] {
            assert_eq!((recording.features(), recording.warnings()), (&expected, &[][..]));
            assert_eq!(recording.events()[0].name, "mine");
            assert_eq!(recording.raw_feature(Feature(129)), Some(&b"simpleperf"[..]));
            assert_eq!(recording.raw_feature(Feature::TRACING_DATA), Some(&b"formats\0"[..]));
            assert_eq!(recording.raw_feature(Feature::CACHE), None);
        }
    }
}

#[test]
fn an_event_update_names_an_event_in_a_pipe() {
    let event = |id| LE.attr(64, IDENTIFIER, SAMPLE_ID_ALL).u64s(&[id]).record(64, 0);
    let update = |kind, text| LE.u64s(&[kind, 6]).raw(text).record(78, 0);
    let pipe =
        event(5).then(event(6)).then(update(2, b"renamed\0")).then(update(0, b"seconds\0")).pipe().open();
    assert_eq!([&pipe.events()[0].name, &pipe.events()[1].name], ["cycles", "renamed"]);
}

#[test]
fn a_32_bit_big_endian_machine_has_its_own_feature_bitmap() {
    let file = BE.timed_file(&[(3, BE.string("ppc"))]).set(72, 1 << 3 << 32).open();
    assert_eq!(file.features().hostname.as_deref(), Some("ppc"));
}
