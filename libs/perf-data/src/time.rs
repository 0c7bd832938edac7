//! Between a hardware counter and perf's clock.

/// Converts between ticks of a hardware counter, such as the TSC, and perf's nanoseconds.
///
/// The arithmetic is that of `perf_event_mmap_page`, and wraps as it does in C. A damaged `mult` or `shift`
/// gives a meaningless time, never a panic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TimeConversion {
    /// A tick lasts `mult / 2^shift` nanoseconds.
    pub shift: u16,
    /// See `shift`.
    pub mult: u32,
    /// The time at tick 0.
    pub zero: u64,
    /// For a short counter, its full value at some moment before the recording.
    pub cycles: u64,
    /// For a short counter, the bits that it has.
    pub mask: u64,
    /// Whether the kernel vouched for `zero`. Records from before Linux 5.10 do not say, and leave it false.
    pub cap_user_time_zero: bool,
    /// Whether the counter is short, that is, narrower than 64 bits.
    pub cap_user_time_short: bool,
}

impl TimeConversion {
    /// The time at which the counter shows `ticks`.
    #[inline]
    pub fn ticks_to_ns(&self, mut ticks: u64) -> u64 {
        if self.cap_user_time_short {
            ticks = self.cycles.wrapping_add(ticks.wrapping_sub(self.cycles) & self.mask);
        }
        let (shift, mult) = (u32::from(self.shift), u64::from(self.mult));
        let whole = ticks.unbounded_shr(shift);
        let fraction = ticks - whole.unbounded_shl(shift);
        let elapsed = whole.wrapping_mul(mult).wrapping_add(fraction.wrapping_mul(mult).unbounded_shr(shift));
        self.zero.wrapping_add(elapsed)
    }

    /// What the counter shows at the time `ns`, rounded down. With a `mult` of 0, it is 0.
    #[inline]
    pub fn ns_to_ticks(&self, ns: u64) -> u64 {
        let (shift, mult) = (u32::from(self.shift), u64::from(self.mult));
        let elapsed = ns.wrapping_sub(self.zero);
        let Some(whole) = elapsed.checked_div(mult) else { return 0 };
        whole.unbounded_shl(shift).wrapping_add((elapsed % mult).unbounded_shl(shift) / mult)
    }
}
