//! How a trace was recorded.

use rperf_flow::Address;

/// What the clock needs to turn timing packets into time stamp counter (TSC) ticks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timing {
    /// An MTC packet comes every 2 to the power of this many ticks of the crystal clock. At most 15.
    pub mtc_shift: u8,
    /// TSC ticks for so many ticks of the crystal clock (CPUID leaf 0x15). Zeros leave MTC packets unused.
    pub tsc_per_crystal: (u32, u32),
    /// TSC ticks for each bus clock cycle.
    pub nominal_ratio: u8,
    /// Whether CYC packets count.
    pub has_cycles: bool,
}

/// The settings of the trace unit, and what is known of the traced machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Config {
    /// Whether branches were traced at all.
    pub has_branches: bool,
    /// Whether a return to its caller is one taken bit.
    pub compresses_returns: bool,
    /// Whether the trace's time says who was running. If not, its offsets do.
    pub is_timed: bool,
    /// The lowest address of the kernel.
    pub kernel_start: Address,
    /// The clock's settings.
    pub timing: Timing,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            has_branches: true,
            compresses_returns: true,
            is_timed: false,
            kernel_start: Address(1 << 63),
            timing: Timing::default(),
        }
    }
}
