//! Records from the manual's encodings, and from any bytes.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rperf_arm_spe::{Damage, Events, Operation, Packet, Record, Records, find_record};
use rperf_flow::Address;

/// A store in the kernel, with a tagged user address.
#[rustfmt::skip]
const STORE: [u8; 55] = [
    0xb0, 0x10, 0x32, 0, 0, 0, 0x80, 0xff, 0xc0, // PC, at EL2
    0x49, 0x01, 0x52, 0x16, 0x01, // a store; events
    0x20, 0x98, 0x2a, 0, 0x21, 0x98, 0x07, 0, // the total latency with an extended header; counter 8
    0x0f, 0xdf, 0xb0, 0xb0, 0x3f, 0x8f, 0x71, 0, // three unknown packets; padding
    0xb2, 0x40, 0, 0, 0, 0, 0, 0, 0x0b, // the data
    0x65, 0x64, 0, 0, 0, 0x43, 0x08, // the context; the data source
    0x71, 0xe8, 0x03, 0, 0, 0, 0, 0, 0,
];

#[test]
fn extended_and_unknown_packets_keep_a_record_whole() {
    let expected = Record {
        pc: Address(0xffff_8000_0000_3210),
        level: 2,
        operation: Operation::STORE,
        events: Events::RETIRED | Events::L1D_ACCESS | Events::TLB_ACCESS | Events::LLC_ACCESS,
        data_address: Some(Address(0x40)),
        data_source: Some(8),
        latency: Some(42),
        context_id: Some(100),
        timestamp: Some(1000),
        ..Record::default()
    };
    assert_eq!(Records::new(&STORE).collect::<Vec<_>>(), [Ok(expected)]);
    assert_eq!(Packet::parse(&STORE[18..]), Some((Packet::Counter(8, 7), 4)));
}

#[test]
fn reading_goes_on_after_a_record_that_is_cut() {
    let bytes = [&STORE[..14], &STORE, &STORE, &STORE[..20]].concat();
    let found: Vec<_> = Records::new(&bytes).map(|record| record.map(|record| record.latency)).collect();
    assert_eq!(found, [Err(Damage::Instruction), Ok(Some(42)), Ok(Some(42)), Err(Damage::Cut)]);
    assert_eq!(find_record(&bytes[15..]), STORE.len() - 1);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_bytes_leave_later_records_whole(noise in vec(any::<u8>(), 0..300)) {
        let bytes = [noise, STORE.repeat(8)].concat();
        let is_store = |record: &Result<Record, _>| record.is_ok_and(|record| record.timestamp == Some(1000));
        prop_assert!(Records::new(&bytes).filter(is_store).count() >= 7);
    }

    #[test]
    fn a_packet_is_read_as_it_was_written(bytes in any::<[u8; 10]>()) {
        let ((packet, _), mut written) = (Packet::parse(&bytes).unwrap(), Vec::new());
        packet.encode(&mut written);
        prop_assert_eq!(Packet::parse(&written), Some((packet, written.len())));
    }
}
