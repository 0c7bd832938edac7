//! The writer's choices and refusals.

use std::io::Cursor;

use rperf_perf_data::*;

use crate::by_hand::*;

fn header(attr: Attr) -> Header {
    Header { events: vec![Event { name: "event".into(), attr, ids: vec![1] }], ..Header::default() }
}

fn start(header: &Header) -> Result<Writer<Cursor<Vec<u8>>>, WriteError> {
    Writer::file(Cursor::new(Vec::new()), header)
}

#[test]
fn the_attr_size_is_the_oldest_that_holds_the_fields_unless_it_is_given() {
    let written_size = |attr, attr_size| {
        let bytes = start(&Header { attr_size, ..header(attr) })?.finish()?.into_inner();
        Ok::<_, WriteError>(bytes[16] - 16)
    };
    let with_clock = Attr { clockid: 1, ..Attr::default() };
    assert_eq!(written_size(Attr::default(), None).unwrap(), 64);
    assert_eq!(written_size(Attr { sample_regs_user: 1, ..Attr::default() }, None).unwrap(), 96);
    assert_eq!(written_size(Attr { config3: 1, ..Attr::default() }, None).unwrap(), 136);
    assert_eq!(written_size(with_clock.clone(), Some(128)).unwrap(), 128);
    assert!(matches!(written_size(with_clock, Some(80)), Err(WriteError::AttrSize(80))));
}

#[test]
fn traces_are_padded_and_indexed() {
    let mut writer = start(&header(Attr::default())).unwrap();
    let (id, piece) =
        (SampleId::default(), Body::Auxtrace(Auxtrace { trace: b"abc", ..Auxtrace::default() }));
    let mut batch = Vec::new();
    for body in [&Body::FinishedRound, &piece] {
        writer.encoder().encode(&mut batch, Misc::NONE, &id, body).unwrap();
    }
    writer.write(Misc::NONE, &id, &piece).unwrap();
    writer.write_encoded(&batch).unwrap();
    let file = PerfData::from_bytes("written", writer.finish().unwrap().into_inner()).unwrap();
    let first = 104 + 8 + 80;
    assert_eq!(
        file.raw_feature(Feature::AUXTRACE).unwrap(),
        LE.u64s(&[2, first, 48, first + 56 + 8, 48]).bytes
    );
    assert_eq!(last_record(&file).payload(), b"abc\0\0\0\0\0");
}

#[test]
fn a_refused_record_leaves_the_buffer_unchanged() {
    let sample_type = SampleType::CALLCHAIN | SampleType::REGS_USER;
    let encoder = Encoder::new(
        ByteOrder::Little,
        header(Attr { sample_type, sample_regs_user: 1, ..Attr::default() }).events,
    );
    let deep = vec![0; 8192];
    let no_values = Registers { abi: 2, ..Registers::default() };
    for (event, sample, message) in [
        (
            0,
            Sample { callchain: deep[..].into(), ..Sample::default() },
            "a SAMPLE record of 65560 bytes is over the limit",
        ),
        (
            0,
            Sample { user_registers: no_values, ..Sample::default() },
            "cannot write registers that do not match",
        ),
        (1, Sample::default(), "there is no event with the index 1"),
    ] {
        let mut out = b"before".to_vec();
        let id = SampleId { event, ..SampleId::default() };
        let error = encoder.encode(&mut out, Misc::USER, &id, &Body::Sample(sample)).unwrap_err();
        assert!(error.to_string().starts_with(message), "{error}");
        assert_eq!(out, b"before");
    }
}

#[test]
fn half_a_record_and_a_record_in_another_byte_order_are_refused() {
    let mut writer = start(&header(Attr::default())).unwrap();
    assert!(matches!(writer.write_encoded(&samples_at(&[1, 2]).bytes[..20]), Err(WriteError::BadRecords(_))));
    assert!(matches!(
        writer.copy(&last_record(&BE.record(68, 0).pipe().open())),
        Err(WriteError::BadField(_))
    ));
    let file = PerfData::from_bytes("written", writer.finish().unwrap().into_inner()).unwrap();
    assert_eq!((file.records().count(), file.warnings()), (0, &[][..]));
}

#[test]
fn a_pipe_keeps_tracing_data_and_names_that_outgrow_a_feature_record() {
    let event = |n: u64| Event {
        name: format!("event {n}"),
        attr: Attr::default(),
        ids: (1..5000).map(|id| id * 2 + n).collect(),
    };
    let mut header = Header { events: vec![event(0), event(1)], ..Header::default() };
    header.raw_features.insert(Feature::TRACING_DATA, vec![1; 70_000]);
    let pipe = PerfData::from_bytes("written", Writer::pipe(Vec::new(), &header).unwrap().finish().unwrap())
        .unwrap();
    assert_eq!(pipe.events(), header.events);
    assert_eq!(pipe.raw_feature(Feature::TRACING_DATA), Some(&[1; 70_000][..]));
}

/// The layout is that of tools/perf/Documentation/perf.data-file-format.txt.
#[test]
fn compression_is_announced_only_when_asked_for() {
    let compression = Some(Compression { level: 3, ratio: 4, buffer_size: 5 });
    let mut plain = header(Attr::default());
    plain.raw_features.insert(Feature::COMPRESSED, vec![1; 20]);
    let section = |header: &Header| {
        let mut writer = start(header).unwrap();
        writer.write(Misc::NONE, &SampleId::default(), &Body::FinishedRound).unwrap();
        let file = PerfData::from_bytes("written", writer.finish().unwrap().into_inner());
        file.unwrap().raw_feature(Feature::COMPRESSED).map(<[u8]>::to_vec)
    };
    assert_eq!(section(&plain), None);
    let expected = [0u32, 1, 3, 4, 5].map(u32::to_le_bytes).concat();
    assert_eq!(section(&Header { compression, ..plain }), Some(expected));
}
