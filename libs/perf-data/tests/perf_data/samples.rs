//! SAMPLE records, against their layout in `perf_event.h`.

use rperf_perf_data::*;

use crate::by_hand::*;

fn last_sample(file: &PerfData) -> Sample<'_> {
    match last_record(file).parse().unwrap() {
        Body::Sample(sample) => sample,
        other => panic!("not a sample: {other:?}"),
    }
}

#[test]
fn a_sample_with_every_field() {
    // Mispredicted, 0x1234 cycles, type 5. A big-endian compiler fills the word from the top.
    for (new, branch_flags) in [(LE, 0x0051_2341), (BE, 0x8123_4500_0000_0000)] {
        let attr = new.attr(144, (1 << 24) - 1, 0).set(32, 0b1_1111);
        let attr = attr.set(72, 1 << 17 | 1 << 19).set(80, 0b101).set(96, 0b1);
        let bytes = new
            .u64s(&[77, 0x1000]) // identifier, ip
            .u32s(&[1, 2]) // pid, tid
            .u64s(&[3, 4, 77, 5]) // time, addr, id, stream id
            .u32s(&[6, 0]) // cpu
            .u64s(&[7]) // period
            .u64s(&[2, 8, 9, 10, 11, 12, 13, 14, 15]) // a group of two counters
            .u64s(&[3, 16, (-640i64).cast_unsigned(), 17]) // call chain
            .u32s(&[4])
            .raw(b"raw!")
            .u64s(&[1, 18, 19, 20, branch_flags, 21]) // count, hardware index, branch, its counters
            .u64s(&[2, 22, 23]) // user registers
            .u64s(&[8])
            .raw(b"a stack!")
            .u64s(&[7, 24, 25, 26]) // stack used, weight, data source, transaction
            .u64s(&[6, 27, 1, 2, 0, 0, 28, 29]) // registers at the interrupt, with one vector of two words
            .u64s(&[30, 31, 32, 33, 8]) // physical address, cgroup, page sizes, size of the trace
            .raw(b"a trace!")
            .record(9, 2);
        let file = bytes.file(&[(attr, &[77])], &[]).open();
        let branches = [Branch { from: 19, to: 20, flags: 0x0051_2341 }];
        let callchain = [16, (-640i64).cast_unsigned(), 17];
        let expected = Sample {
            ip: 0x1000,
            addr: 4,
            period: 7,
            counters: Counters {
                format: ReadFormat::all(),
                words: [2, 8, 9, 10, 11, 12, 13, 14, 15][..].into(),
            },
            callchain: callchain[..].into(),
            raw: b"raw!",
            branch_stack: branches[..].into(),
            branch_hw_index: 18,
            branch_counters: [21][..].into(),
            user_registers: Registers { abi: 2, values: [22, 23][..].into(), simd: Words::default() },
            user_stack: b"a stack!",
            user_stack_used: 7,
            weight: 24,
            data_source: 25,
            transaction: 26,
            interrupt_registers: Registers {
                abi: 6,
                values: [27][..].into(),
                simd: [1, 2, 0, 0, 28, 29][..].into(),
            },
            physical_addr: 30,
            cgroup: 31,
            data_page_size: 32,
            code_page_size: 33,
            aux: b"a trace!",
        };
        let (pid, tid, time, cpu) = (Some(1), Some(2), Some(3), Some(6));
        let id = SampleId { event: 0, pid, tid, time, cpu, id: Some(77), stream_id: Some(5) };
        let sample = last_sample(&file);
        assert_eq!((sample, last_record(&file).sample_id()), (expected, Ok(id)));
        assert_eq!(
            (sample.deferred_cookie(), branches[0].cycles(), branches[0].kind()),
            (Some(17), 0x1234, 5)
        );
        let counters: Vec<_> =
            sample.counters.iter().map(|counter| (counter.value, counter.id, counter.lost)).collect();
        assert_eq!(counters, [(10, Some(11), Some(12)), (13, Some(14), Some(15))]);

        let (encoder, mut encoded) = (Encoder::new(file.byte_order(), file.events().to_vec()), Vec::new());
        encoder.encode(&mut encoded, Misc::USER, &id, &Body::Sample(expected)).unwrap();
        assert_eq!(encoded, bytes.bytes);
    }
}

#[test]
fn a_lone_counter_has_its_times_between_value_and_id() {
    let attr = LE.attr(64, 1 << 4, 0).set(32, 0b0111);
    let file = LE.u64s(&[1, 2, 3, 4]).record(9, 2).file(&[(attr, &[])], &[]).open();
    let Sample { counters, period, .. } = last_sample(&file);
    assert_eq!((counters.time_enabled(), counters.time_running(), period), (Some(2), Some(3), 4000));
    assert_eq!(counters.iter().collect::<Vec<_>>(), [Counter { value: 1, id: Some(4), lost: None }]);
}

#[test]
fn branch_counters_belong_to_the_whole_group() {
    let attr = LE.attr(80, IDENTIFIER | 1 << 11 | 1 << 14, 0);
    let events = [(attr.clone(), &[1][..]), (attr.set(72, 1 << 19), &[2])];
    let group = LE.u32s(&[1]).string("{anon_group}").u32s(&[0, 2]);
    let file = LE.u64s(&[1, 1, 10, 20, 0, 30, 40]).record(9, 2).file(&events, &[(17, group)]).open();
    let sample = last_sample(&file);
    assert_eq!((sample.branch_counters.get(0), sample.weight), (Some(30), 40));
}
