//! Each record type, against its layout in `perf_event.h` and libperf's `event.h`.

use rperf_perf_data::*;

use crate::by_hand::*;

/// The bytes must parse to `expected`, and `expected` must encode to the bytes, in both byte orders.
#[track_caller]
fn check(build: impl Fn(Bytes) -> Bytes, expected: Body<'_>) {
    for new in [LE, BE] {
        let bytes = build(new.clone());
        let file = bytes.file(&[(new.attr(64, 0, 0), &[])], &[]).open();
        let record = last_record(&file);
        assert_eq!(record.parse().unwrap(), expected);
        let (encoder, mut encoded) = (Encoder::new(file.byte_order(), file.events().to_vec()), Vec::new());
        encoder
            .encode(&mut encoded, record.misc().cpu_mode().into(), &SampleId::default(), &expected)
            .unwrap();
        assert_eq!(encoded, bytes.bytes);
    }
}

const MMAP: Mmap<'_> = Mmap {
    pid: 1,
    tid: 2,
    address: 3,
    len: 4,
    file_offset: 5,
    path: b"/bin/ls",
    is_data: false,
    details: None,
};

fn mmap2(file: FileIdentity<'_>) -> Body<'_> {
    Body::Mmap(Mmap { details: Some(MmapDetails { file, protection: 5, flags: 2 }), ..MMAP })
}

#[test]
fn mappings() {
    let start = |new: Bytes| new.u32s(&[1, 2]).u64s(&[3, 4, 5]);
    check(|new| start(new).raw(b"/bin/ls\0").record(1, 0x2002), Body::Mmap(Mmap { is_data: true, ..MMAP }));
    check(
        |new| start(new).u32s(&[6, 7]).u64s(&[8, 9]).u32s(&[5, 2]).raw(b"/bin/ls\0").record(10, 2),
        mmap2(FileIdentity::Inode { major: 6, minor: 7, inode: 8, generation: 9 }),
    );
}

#[test]
fn fi2_misc_bit_14_puts_a_build_id_in_place_of_device_and_inode() {
    let id = b"0123456789abcdef";
    let expected = mmap2(FileIdentity::BuildId(id));
    assert!(matches!(expected, Body::Mmap(mmap) if mmap.build_id() == Some(id)));
    let start = |new: Bytes| new.u32s(&[1, 2]).u64s(&[3, 4, 5]).raw(&[16, 0, 0, 0]).raw(id).raw(&[0; 4]);
    check(|new| start(new).u32s(&[5, 2]).raw(b"/bin/ls\0").record(10, 0x4002), expected);
}

#[test]
fn threads() {
    let comm = Comm { pid: 1, tid: 2, name: b"12345678", is_exec: true };
    check(|new| new.u32s(&[1, 2]).raw(b"12345678").u64s(&[0]).record(3, 0x2000), Body::Comm(comm));
    let task = Task { pid: 1, parent_pid: 2, tid: 3, parent_tid: 4, time: 5, is_exec: false };
    check(|new| new.u32s(&[1, 2, 3, 4]).u64s(&[5]).record(7, 0), Body::Fork(task));
    check(|new| new.u32s(&[1, 2, 3, 4]).u64s(&[5]).record(4, 0), Body::Exit(task));
    check(
        |new| new.record(14, 0x6000),
        Body::Switch(Switch { is_out: true, is_preempted: true, other: None }),
    );
    let switch_in = Switch { is_out: false, is_preempted: false, other: Some((1, 2)) };
    check(|new| new.u32s(&[1, 2]).record(15, 0), Body::Switch(switch_in));
}

#[test]
fn losses_and_deferred_call_chains() {
    check(|new| new.u64s(&[1, 2]).record(2, 0), Body::Lost { id: 1, count: 2 });
    check(|new| new.u64s(&[1]).record(13, 0), Body::LostSamples { count: 1 });
    let throttle = Throttle { time: 1, id: 2, stream_id: 3 };
    check(|new| new.u64s(&[1, 2, 3]).record(5, 0), Body::Throttle(throttle));
    check(|new| new.u64s(&[1, 2, 3]).record(6, 0), Body::Unthrottle(throttle));
    let deferred = Body::CallchainDeferred { cookie: 7, callchain: [10, 20][..].into() };
    check(|new| new.u64s(&[7, 2, 10, 20]).record(22, 2), deferred);
}

#[test]
fn kernel_code() {
    let symbol = Ksymbol { address: 1, len: 2, kind: 3, flags: 4, name: b"bpf_fun" };
    check(
        |new| new.u64s(&[1]).u32s(&[2]).u16s(&[3, 4]).raw(b"bpf_fun\0").record(17, 0),
        Body::Ksymbol(symbol),
    );
    let poke = TextPoke { address: 1, old: b"a", new: b"bc" };
    check(|new| new.u64s(&[1]).u16s(&[1, 2]).raw(b"abc\0").record(20, 1), Body::TextPoke(poke));
}

#[test]
fn traces() {
    check(|new| new.u32s(&[1, 2]).record(12, 0), Body::ItraceStart { pid: 1, tid: 2 });
    check(|new| new.u64s(&[1, 2, 3]).record(11, 0), Body::Aux(Aux { offset: 1, size: 2, flags: 3 }));
    check(|new| new.u64s(&[1]).record(21, 0), Body::AuxOutputHwId { hw_id: 1 });
    let info = Body::AuxtraceInfo { kind: 3, words: [4, 5][..].into() };
    check(|new| new.u32s(&[3, 0]).u64s(&[4, 5]).record(70, 0), info);
    let piece = Auxtrace { offset: 1, reference: 2, buffer: 3, tid: 4, cpu: -1, trace: b"a trace\0" };
    check(
        |new| new.u64s(&[8, 1, 2]).u32s(&[3, 4, u64::MAX, 0]).record(71, 0).raw(b"a trace\0"),
        Body::Auxtrace(piece),
    );
    let entries = [IdIndexEntry { id: 2, buffer: 3, cpu: 4, tid: -1 }];
    check(|new| new.u64s(&[1, 2, 3, 4, u64::MAX]).record(69, 0), Body::IdIndex(entries[..].into()));
}

#[test]
fn trace_errors_in_all_three_formats() {
    let error = AuxtraceError {
        kind: 1,
        code: 2,
        cpu: 3,
        pid: 4,
        tid: 5,
        ip: 6,
        time: 7,
        message: b"no code",
        guest: None,
    };
    let start = |new: Bytes, format| new.u32s(&[1, 2, 3, 4, 5, format]).u64s(&[6]);
    check(|new| start(new, 1).u64s(&[7]).raw(b"no code\0").record(72, 0), Body::AuxtraceError(error));
    check(
        |new| start(new, 2).u64s(&[7]).raw(b"no code").pad_to(104).u32s(&[8, 9]).record(72, 0),
        Body::AuxtraceError(AuxtraceError { guest: Some((8, 9)), ..error }),
    );
    let oldest = start(LE, 0).raw(b"no code\0").record(72, 0).pipe().open();
    assert_eq!(last_record(&oldest).parse(), Ok(Body::AuxtraceError(AuxtraceError { time: 0, ..error })));
}

#[test]
fn time_conversion_with_and_without_the_short_counter() {
    let basic = TimeConversion { shift: 1, mult: 2, zero: 3, ..TimeConversion::default() };
    let short = TimeConversion { cycles: 4, mask: 5, cap_user_time_short: true, ..basic };
    check(|new| new.u64s(&[1, 2, 3, 4, 5]).raw(&[0, 1]).pad_to(48).record(79, 0), Body::TimeConv(short));
    let old = LE.u64s(&[1, 2, 3]).record(79, 0).pipe().open();
    assert_eq!(last_record(&old).parse(), Ok(Body::TimeConv(basic)));
}

#[test]
fn unknown_records_are_stepped_over_and_all_can_be_fetched_again() {
    let pipe = LE
        .u64s(&[1])
        .record(40, 0)
        .then(LE.raw(b"odd").record(32769, 0))
        .then(LE.record(68, 0))
        .pipe()
        .open();
    let records = pipe.records().map(|record| pipe.record_at(record.unwrap().offset()).unwrap());
    let found: Vec<_> = records.map(|r| (r.offset().0, r.kind().to_string(), r.parse().unwrap())).collect();
    let expected =
        [(16, "40", Body::Other), (32, "32769", Body::Other), (43, "FINISHED_ROUND", Body::FinishedRound)];
    assert_eq!(found, expected.map(|(offset, name, body)| (offset, name.to_owned(), body)));
    assert_eq!(pipe.record_at(RecordOffset(51)).unwrap_err().damage, Damage::OutOfPlace);
}
