//! Any bytes give a path, never a crash or a hang.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rperf_cs_etm::{Buffer, Core, Etm3Registers, Etm4Registers, Protocol, TraceUnit};
use rperf_flow::{Address, Fault};

use crate::bench::*;

/// With Q elements, the return stack, and commits in cycle counts.
const SPECULATING: Etm4Registers =
    Etm4Registers { configr: 0x78d1, idr0: 0x0801_cea1, idr8: 6, ..Etm4Registers::ETE };
const V7: Etm3Registers = Etm3Registers { cr: 0x3000_c000, idr: 0x411c_f312, ccer: 0x34c0_1ac2 };
const UNITS: [TraceUnit; 6] = [
    ETM4,
    TraceUnit::ete(Etm4Registers { idr8: 0, ..SPECULATING }),
    TraceUnit::ete(SPECULATING),
    TraceUnit {
        protocol: Protocol::Etm4(Etm4Registers { idr1: 0x4100_f450, ..SPECULATING }),
        core: Core::V8M,
    },
    TraceUnit { protocol: Protocol::Ptm(V7), core: Core::V7 },
    TraceUnit { protocol: Protocol::Etm3(Etm3Registers { idr: 0x410c_f250, ..V7 }), core: Core::V7 },
];

fn bench() -> Bench {
    Bench::default().words(0x1000, &[NOP, b_ne(8), bl(8), SVC, RET, ERET, BR, b(-28)].repeat(16))
}

#[test]
fn packets_that_would_harm_opencsd_are_bad() {
    let exception = [0x06, IRQ << 1 | 1];
    let commit_without_address = [&exception[..], &[0x2d, 0x01]].concat();
    let mispredicted_exception = [&[0xf7][..], &exception, &[0x90, 0x30, 0x2d, 0x02]].concat();
    let billions_uncommitted = vec![0x01, 0x04, 0xff, 0xff, 0xff, 0xff, 0x07];
    for harm in [commit_without_address, mispredicted_exception, billions_uncommitted] {
        let totals =
            bench().decode(TraceUnit::ete(SPECULATING), starting_at(0x1000).raw(&harm).bytes()).totals;
        assert_eq!(totals.losses.keys().collect::<Vec<_>>(), [&Fault::BadPacket], "{harm:x?}");
    }
}

#[test]
fn an_exception_before_any_address_runs_nothing() {
    let mut trace = rperf_cs_etm::Encoder::new(Etm4Registers::ETM4);
    trace.sync().context(0, None, None).exception(IRQ, Address(0x1010));
    assert_eq!(bench().decode(ETM4, trace.bytes()), Outcome::default());
}

/// Bytes alone would seldom get past their first bad packet.
fn fragment() -> impl Strategy<Value = Vec<u8>> {
    let start = [starting_at(0x1000).bytes(), &[0x08, 0x21, 0, 0x10, 0, 0]].concat();
    let packets: Vec<&[u8]> = vec![
        &[0x06, 0x1d],
        &[0x06, 0x44],
        &[0x06, 0x31, 0x70],
        &[0x95, 0x04],
        &[0x96, 0x13],
        &[0x90],
        &[0x81, 0x30],
        &[0x81, 0x20],
        &[0x2d, 1],
        &[0x2d, 2],
        &[0x2e, 1],
        &[0x2f, 1],
        &[0x30],
        &[0x35],
        &[0x39],
        &[0xac, 3],
        &[0xaf],
        &[0xa0, 2],
        &[0xb4, 9],
        &[0x04],
        &[0x07],
        &[0x0a],
        &[0x14],
        &[0x80],
        &[0x01, 0x04, 0x02],
        &[0x00, 0x05],
        &[0x02, 0x05],
        &[0xf7],
        &[0xf6],
        &[0xfd],
    ];
    prop_oneof![
        2 => Just(starting_at(0x1000).bytes().to_vec()),
        1 => Just([&start[..12], &start[start.len() - 6..], &[0; 4]].concat()),
        24 => proptest::sample::select(packets).prop_map(<[u8]>::to_vec),
        3 => vec(any::<u8>(), 1..4),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(11), ..ProptestConfig::default() })]

    #[test]
    fn any_bytes_leave_a_later_good_trace_whole(fragments in vec(fragment(), 0..200), size in 16_usize..600) {
        let noise = fragments.concat();
        // An older OpenCSD frees the wrong element at a mispredict.
        let is_sound = |unit: &TraceUnit| match unit.protocol {
            Protocol::Etm4(unit) | Protocol::Ete(unit) => unit.idr8 == 0 || rperf_opencsd_sys::version() >= (1, 4, 1),
            _ => true,
        };
        for unit in UNITS.into_iter().filter(is_sound) {
            bench().decode_chunks(unit, Buffer::new(&noise, false), size);
        }
        bench().decode_chunks(ETM4, Buffer::new(&noise, true), size);
        let mut good = starting_at(0x1000);
        good.atoms(&[false]).raw(starting_at(0x1004).atoms(&[true, true]).address(Address(0x1018)).atoms(&[true]).bytes());
        let lines = bench().decode(ETM4, &[&noise, good.bytes()].concat()).lines;
        prop_assert_eq!(&lines[lines.len() - 3..], ["conditional 1004>100c", "return 1010>1018", "trace_end 1018>0"]);
    }
}
