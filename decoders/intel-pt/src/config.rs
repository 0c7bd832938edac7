//! How a trace was recorded.

use rperf_flow::Address;

use crate::Errata;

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
    /// Whether a CYC packet may be lost at a PSB.
    pub loses_cycles_at_psb: bool,
}

/// How much of the flow to work out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    /// Every instruction.
    #[default]
    Full,
    /// Only the addresses in packets. It reads no code.
    Addresses,
    /// Only the addresses at PSBs.
    SyncPoints,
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
    /// Whether MODE.Exec packets tell the interrupt flag.
    pub has_event_trace: bool,
    /// The faults of the CPU.
    pub errata: Errata,
    /// The kernel's function that changes stacks, if threads should change there rather than at the very time
    /// that the schedule gives.
    pub switch_ip: Option<Address>,
    /// How much to work out.
    pub depth: Depth,
    /// Whether to look for the code with which programs emulate PTWRITE on CPUs that lack it.
    pub finds_emulated_writes: bool,
    /// Whether to write each CYC packet into the path. That is slow.
    pub reports_cycles: bool,
}

impl Config {
    pub(crate) fn walks_code(&self) -> bool {
        self.has_branches && self.depth == Depth::Full
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            has_branches: true,
            compresses_returns: true,
            is_timed: false,
            kernel_start: Address(1 << 63),
            timing: Timing::default(),
            has_event_trace: false,
            errata: Errata::empty(),
            switch_ip: None,
            depth: Depth::Full,
            finds_emulated_writes: false,
            reports_cycles: false,
        }
    }
}
