use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rperf_flow::{Address, TraceOffset};

use super::*;

fn hex(text: &str) -> Vec<u8> {
    text.split(' ').map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect()
}

fn parse(text: &str) -> Result<Packet, PacketError> {
    Packet::parse(&hex(text), BlockContext::default()).map(|(packet, _)| packet)
}

fn texts(trace: &[u8]) -> Vec<String> {
    Packets::new(trace).map(|(_, packet)| packet.unwrap().to_string()).collect()
}

/// Written by hand from the SDM's packet diagrams.
const EXAMPLES: &[(&str, &str)] = &[
    ("00", "PAD"),
    ("04", "TNT N (1)"),
    ("e2", "TNT TTNNNT (6)"),
    ("02 a3 8d 00 00 00 00 00", "TNT NNNTTNT (7)"),
    ("02 a3 01 00 00 00 00 c0", "TNT TNNNNNNNNNNNNNNNNNNNNNNNNNNNNNNNNNNNNNNNNNNNNNT (47)"),
    ("2d 34 12", "TIP 0x1234"),
    ("51 78 56 34 12", "TIP.PGE 0x12345678"),
    ("01", "TIP.PGD no ip"),
    ("61 01 02 03 04 05 86", "TIP.PGD 0x860504030201"),
    ("9d 01 02 03 04 05 06", "FUP 0x60504030201"),
    ("dd 01 02 03 04 05 06 07 08", "FUP 0x807060504030201"),
    ("02 43 03 01 00 00 00 00", "PIP 0x81 (NR=1)"),
    ("99 00", "MODE.Exec IF:0 16"),
    ("99 02", "MODE.Exec IF:0 32"),
    ("99 05", "MODE.Exec IF:1 64"),
    ("99 20", "MODE.TSX TXAbort:0 InTX:0"),
    ("99 21", "MODE.TSX TXAbort:0 InTX:1"),
    ("99 22", "MODE.TSX TXAbort:1 InTX:0"),
    ("02 83", "TraceSTOP"),
    ("02 03 24 01", "CBR 0x124"),
    ("19 01 02 03 04 05 06 07", "TSC 0x7060504030201"),
    ("59 fe", "MTC 0xfe"),
    ("02 73 34 12 00 56 01", "TMA CTC 0x1234 FC 0x156"),
    ("fb", "CYC 0x1f"),
    ("47 3e", "CYC 0x3e8"),
    ("ff ff ff ff ff ff ff ff ff 0e", "CYC 0xffffffffffffffff"),
    ("02 c8 01 02 03 04 05", "VMCS 0x504030201"),
    ("02 f3", "OVF"),
    ("02 82 02 82 02 82 02 82 02 82 02 82 02 82 02 82", "PSB"),
    ("02 23", "PSBEND"),
    ("02 c3 88 01 02 03 04 05 06 07 08", "MNT 0x807060504030201"),
    ("02 12 01 02 03 04", "PTWRITE 0x4030201 IP:0"),
    ("02 b2 01 02 03 04 05 06 07 08", "PTWRITE 0x807060504030201 IP:1"),
    ("02 62", "EXSTOP IP:0"),
    ("02 e2", "EXSTOP IP:1"),
    ("02 c2 20 00 00 00 01 00 00 00", "MWAIT 0x100000020 Hints 0x20 Extensions 0x1"),
    ("02 22 80 21", "PWRE 0x2180 HW:1 CState:2 Sub-CState:1"),
    ("02 a2 35 04 00 00 00", "PWRX 0x435 Last CState:3 Deepest CState:5 Wake Reason 0x4"),
    ("02 63 81", "BBP SZ 4-byte Type 0x1"),
    ("02 63 10", "BBP SZ 8-byte Type 0x10"),
    ("02 33", "BEP IP:0"),
    ("02 b3", "BEP IP:1"),
    ("02 13 81 0e", "CFE IP:1 Type 0x01 Vector 0xe"),
    ("02 53 22 01 02 03 04 05 06 07 08", "EVD Type 0x22 Payload 0x807060504030201"),
    ("d9 a0 03", "TRIG 0x3 IP:1 MULT:1"),
    ("d9 40 01 34 12", "TRIG 0x1 IP:0 MULT:0 ICNT 0x1234"),
];

#[test]
fn every_packet_parses_prints_and_encodes() {
    for (text, words) in EXAMPLES {
        let bytes = hex(text);
        let (packet, size) = Packet::parse(&bytes, BlockContext::default()).unwrap();
        assert_eq!((packet.to_string().as_str(), size), (*words, bytes.len()));
        let followed = [&bytes[..], &[0xff; 8]].concat();
        assert_eq!(Packet::parse(&followed, BlockContext::default()), Ok((packet, size)));
        let mut encoded = Vec::new();
        packet.encode(&mut encoded);
        assert_eq!(encoded, bytes, "{words}");
    }
}

#[test]
fn part_of_a_packet_is_truncated_not_malformed() {
    for (text, words) in EXAMPLES {
        let bytes = hex(text);
        for size in 0..bytes.len() {
            let parsed = Packet::parse(&bytes[..size], BlockContext::default());
            assert_eq!(parsed, Err(PacketError::Truncated), "{size} bytes of {words}");
        }
    }
}

#[test]
fn malformed_packets_name_their_cause() {
    for (text, cause) in [
        ("05", Malformed::Opcode(0x05)),
        ("39", Malformed::Opcode(0x39)),
        ("02 04", Malformed::ExtendedOpcode(0x04)),
        ("02 52 00 00 00 00", Malformed::ExtendedOpcode(0x52)),
        ("02 c3 00", Malformed::ThirdOpcode(0)),
        ("99 03", Malformed::Mode(0x03)),
        ("99 23", Malformed::Mode(0x23)),
        ("99 40", Malformed::Mode(0x40)),
        ("02 82 02 23", Malformed::Psb),
        ("ff ff ff ff ff ff ff ff ff ff 00", Malformed::Cyc),
    ] {
        assert_eq!(parse(text), Err(cause.into()), "{text}");
    }
}

#[test]
fn addresses_are_in_place() {
    assert_eq!(parse("02 43 00 01 00 00 00 00"), Ok(Packet::Pip { cr3: 0x1000, non_root: false }));
    assert_eq!(parse("02 c8 01 00 00 00 00"), Ok(Packet::Vmcs(0x1000)));
}

#[test]
fn pt4_each_ip_mode_keeps_its_own_part_of_the_last_ip() {
    let expand = |mode: u8| {
        let tip = format!("{:x} 00 10 00 00 00 00 00 00", mode << 5 | 0x0d);
        parse(&tip).map(|packet| match packet {
            Packet::Tip(ip) => (ip.expand(Address(0xffff_8000_1111_2222)), ip.is_self_contained()),
            other => panic!("{other} is no TIP"),
        })
    };
    assert_eq!(expand(0), Ok((None, false)));
    assert_eq!(expand(1), Ok((Some(Address(0xffff_8000_1111_1000)), false)));
    assert_eq!(expand(2), Ok((Some(Address(0xffff_8000_0000_1000)), false)));
    assert_eq!(expand(3), Ok((Some(Address(0x1000)), true)));
    assert_eq!(expand(4), Ok((Some(Address(0xffff_0000_0000_1000)), false)));
    assert_eq!(expand(6), Ok((Some(Address(0x1000)), true)));
    assert_eq!(expand(5), Err(Malformed::IpMode(5).into()));
    assert_eq!(expand(7), Err(Malformed::IpMode(7).into()));
    let kernel = CompressedIp::new(IpMode::SignExtended48, Address(0x8000_0000_1000));
    assert_eq!(kernel.expand(Address::NONE), Some(Address(0xffff_8000_0000_1000)));
}

#[test]
fn a_bip_is_a_tnt_outside_its_block() {
    let trace = hex("02 63 81 0c 01 02 03 04 59 01 14 05 00 00 00 02 33 0c");
    let (open, close) = ("BBP SZ 4-byte Type 0x1", "BEP IP:0");
    let items = ["BIP ID 0x01 Value 0x4030201", "MTC 0x1", "BIP ID 0x02 Value 0x5"];
    assert_eq!(texts(&trace), [&[open], &items[..], &[close, "TNT TN (2)"]].concat());
    assert_eq!(texts(&hex("02 63 01 02 f3 0c"))[2], "TNT TN (2)");
}

#[test]
fn the_psb_is_the_end_of_a_longer_run() {
    assert_eq!(find_psb(&[&hex("2d 02 82")[..], &PSB, &hex("02 23")].concat()), Some(3));
    assert_eq!(find_psb(&PSB), Some(0));
    assert_eq!(find_psb(&PSB[..15]), None);
}

#[test]
fn packets_resume_at_the_psb_after_an_error() {
    let trace = [&hex("00 05 06 06")[..], &PSB, &hex("19 00")].concat();
    let expected = [
        (TraceOffset(0), Ok(Packet::Pad)),
        (TraceOffset(1), Err(Malformed::Opcode(5).into())),
        (TraceOffset(4), Ok(Packet::Psb)),
        (TraceOffset(20), Err(PacketError::Truncated)),
    ];
    assert_eq!(Packets::new(&trace).collect::<Vec<_>>(), expected);
}

/// Random bytes in which two-byte opcodes and PSBs are common.
fn noise() -> impl Strategy<Value = Vec<u8>> {
    let piece = prop_oneof![
        4 => any::<u8>().prop_map(|byte| vec![byte]),
        4 => any::<u8>().prop_map(|byte| vec![2, byte & 0xf2 | byte >> 3 & 1 | 2]),
        1 => Just(PSB.to_vec()),
    ];
    prop::collection::vec(piece, 0..200).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn any_bytes_give_packets_that_survive_a_round_trip(bytes in noise()) {
        let packets: Vec<_> = Packets::new(&bytes).filter_map(|(_, packet)| packet.ok()).collect();
        let mut encoded = Vec::new();
        packets.iter().for_each(|packet| packet.encode(&mut encoded));
        let again: Vec<_> = Packets::new(&encoded).map(|(_, packet)| packet.unwrap()).collect();
        prop_assert_eq!(again, packets);
    }

    #[test]
    fn a_compressed_ip_expands_to_itself(last: u64, change: u64, shift in 0..64) {
        let ip = Address(last ^ change >> shift);
        let compressed = CompressedIp::compress(ip, Address(last));
        prop_assert_eq!(compressed.expand(Address(last)), Some(ip));
        prop_assert!(shift < 48 || compressed.mode() == IpMode::Update16);
    }

    #[test]
    fn outcomes_leave_a_tnt_in_order(outcomes in prop::collection::vec(any::<bool>(), 0..=63)) {
        let tnt: Tnt = outcomes.iter().copied().collect();
        prop_assert_eq!(tnt.outcomes().collect::<Vec<_>>(), outcomes);
    }
}
