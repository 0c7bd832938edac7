use super::*;

const TIMING: Timing = Timing {
    mtc_shift: 3,
    tsc_per_crystal: (100, 1),
    nominal_ratio: 20,
    has_cycles: true,
    loses_cycles_at_psb: false,
};

fn cbr(ratio: u8) -> Packet {
    Packet::Cbr { ratio, reserved: 0 }
}

fn times(timing: Timing, reference: Ticks, packets: &[Packet]) -> Vec<Ticks> {
    let mut clock = Clock::default();
    let read = |(index, &packet): (usize, &Packet)| {
        let mut ahead = Vec::new();
        packets[index..].iter().for_each(|packet| packet.encode(&mut ahead));
        clock.measure(&ahead, 0, &timing);
        clock.read(&packet, &timing, reference);
        clock.now()
    };
    packets.iter().enumerate().map(read).collect()
}

#[test]
fn a_new_ratio_counts_only_for_later_cycles() {
    let packets =
        [Packet::Cyc(1), Packet::Tsc(10_000), cbr(20), Packet::Cyc(1000), cbr(40), Packet::Cyc(1000)];
    assert_eq!(times(TIMING, 0, &packets)[3..], [11_000, 11_000, 11_500]);
}

#[test]
fn a_late_tsc_does_not_turn_time_back() {
    let packets = [Packet::Cyc(1), Packet::Tsc(10_000), cbr(20), Packet::Cyc(600), Packet::Tsc(10_500)];
    assert_eq!(times(TIMING, 20_000, &packets)[4], 10_600);
}

#[test]
fn mtc_counts_crystal_periods_from_the_tma_and_wraps() {
    // The TSC packet came 2 crystal ticks and 30 TSC ticks after MTC 0xfe.
    let tma = Packet::Tma { ctc: 0xfe << 3 | 2, fast_counter: 30 };
    let packets = [Packet::Tsc(10_230), tma, Packet::Mtc(0xff), Packet::Mtc(0x01)];
    assert_eq!(times(TIMING, 0, &packets)[2..], [10_800, 12_400]);
}

#[test]
fn an_mtc_wider_than_the_tma_is_taken_as_the_nearest() {
    let timing = Timing { mtc_shift: 9, tsc_per_crystal: (3, 2), ..TIMING };
    let packets = [Packet::Tsc(10_000), Packet::Tma { ctc: 0x05 << 9, fast_counter: 0 }, Packet::Mtc(0x86)];
    assert_eq!(times(timing, 0, &packets)[2], 10_000 + 512 * 3 / 2);
}

#[test]
fn cycles_between_two_mtcs_share_their_time() {
    let start = [Packet::Tsc(10_000), Packet::Tma { ctc: 0, fast_counter: 0 }, cbr(20), Packet::Cyc(800)];
    let rest = [Packet::Mtc(1), Packet::Cyc(400), Packet::Cyc(1200), Packet::Mtc(2)];
    assert_eq!(times(TIMING, 0, &[start, rest].concat())[4..], [10_800, 11_000, 11_600, 11_600]);
}

#[test]
fn the_top_byte_comes_from_the_reference_and_follows_a_wrap() {
    let packets = [Packet::Tsc(TSC_WRAP - 100), Packet::Tsc(50)];
    assert_eq!(times(TIMING, 3 * TSC_WRAP + 900, &packets), [3 * TSC_WRAP - 100, 3 * TSC_WRAP + 50]);
}
