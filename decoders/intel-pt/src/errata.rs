//! Faults of the hardware that change what packets mean, and the CPUs that have them.

bitflags::bitflags! {
    /// Errata, by their numbers in Intel's specification updates.
    ///
    /// Two more need no flag. BDM70, a false FUP in a PSB before tracing starts, is always allowed for. SKL014,
    /// no address where a direct jump leaves an address filter, is met by [`Window::filter`](crate::Window).
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Errata: u16 {
        /// The target of the last branch before a transaction's abort may be false.
        const BDM64 = 1 << 0;
        /// An OVF may cut a CYC short.
        const SKD007 = 1 << 1;
        /// The FUP after an OVF may be missing.
        const SKD010 = 1 << 2;
        /// A VM entry that ends the trace may be preceded by a FUP.
        const SKD022 = 1 << 3;
        /// A CYC may be lost at a PSB.
        const SKL168 = 1 << 4;
        /// In a guest, a TMA may be garbled and one byte too long.
        const SKZ84 = 1 << 5;
        /// An OVF may be followed by a false TIP.PGD.
        const APL11 = 1 << 6;
        /// An OVF may be followed by a false FUP.
        const APL12 = 1 << 7;
        /// The FUP of a software interrupt has the address after the instruction.
        const FUP_AFTER_INSTRUCTION = 1 << 8;
    }
}

impl Errata {
    /// Those of an Intel CPU, by the family and model that CPUID gives.
    pub fn of(family: u32, model: u32) -> Self {
        match (family, model) {
            // Broadwell
            (6, 61 | 71 | 79 | 86) => Self::BDM64,
            // Skylake to Comet Lake
            (6, 78 | 94 | 142 | 158 | 165 | 166) => Self::SKD007 | Self::SKD010 | Self::SKD022 | Self::SKL168,
            // Xeon Scalable
            (6, 85 | 106 | 108 | 143 | 173 | 174 | 207) | (19, 1) => Self::SKD022 | Self::SKZ84,
            // Cannon Lake to Rocket Lake
            (6, 102 | 125 | 126 | 140 | 141 | 167 | 168) => Self::SKD022,
            // Hybrid CPUs, from Alder Lake on
            (6, 151 | 154 | 170 | 172 | 181 | 183 | 186 | 189 | 191 | 197 | 198 | 204 | 213)
            | (18, 1 | 3) => Self::SKD022 | Self::APL11,
            // Goldmont
            (6, 92) => Self::APL11 | Self::APL12 | Self::FUP_AFTER_INSTRUCTION,
            (6, 95) => Self::APL11 | Self::APL12,
            // Later Atoms
            (6, 122 | 134 | 150 | 156 | 175 | 182 | 221) => Self::APL11,
            _ => Self::empty(),
        }
    }
}
