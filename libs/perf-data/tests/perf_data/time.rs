//! Ticks and nanoseconds.

use proptest::prelude::*;
use rperf_perf_data::TimeConversion;

use crate::generate::seeded;

#[test]
fn a_short_counter_is_extended_across_its_wrap() {
    let basic = TimeConversion { shift: 1, mult: 3, zero: 100, ..TimeConversion::default() };
    let short = TimeConversion { cycles: 0x1f0, mask: 0xff, cap_user_time_short: true, ..basic };
    assert_eq!(short.ticks_to_ns(0x10), 100 + 0x210 * 3 / 2);
}

#[test]
fn impossible_factors_do_not_panic() {
    let clock = |shift, mult| TimeConversion { shift, mult, zero: 5, ..TimeConversion::default() };
    assert_eq!((clock(31, 0).ns_to_ticks(1000), clock(31, 0).ticks_to_ns(1000)), (0, 5));
    for shift in [64, 200, u16::MAX] {
        assert_eq!((clock(shift, 7).ns_to_ticks(1000), clock(shift, 7).ticks_to_ns(u64::MAX)), (0, 5));
    }
}

proptest! {
    #![proptest_config(seeded(1024))]

    #[test]
    fn both_directions_equal_128_bit_arithmetic(shift in 0..=32u16, mult in 1..=u32::MAX, zero: u64, value: u64) {
        let clock = TimeConversion { shift, mult, zero, ..TimeConversion::default() };
        let ns = (u128::from(value) * u128::from(mult)) >> shift;
        prop_assert_eq!(clock.ticks_to_ns(value), zero.wrapping_add(ns as u64));
        let ticks = (u128::from(value.wrapping_sub(zero)) << shift) / u128::from(mult);
        prop_assert_eq!(clock.ns_to_ticks(value), ticks as u64);
    }
}
