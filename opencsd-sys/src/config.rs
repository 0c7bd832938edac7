//! How a trace unit was built and set up.

/// The registers of an ETMv3 or PTM trace unit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Etm3Registers {
    /// ETMCR.
    pub cr: u32,
    /// ETMIDR.
    pub idr: u32,
    /// ETMCCER.
    pub ccer: u32,
}

/// The registers of an ETMv4 or ETE trace unit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Etm4Registers {
    /// TRCCONFIGR.
    pub configr: u32,
    /// TRCIDR0.
    pub idr0: u32,
    /// TRCIDR1.
    pub idr1: u32,
    /// TRCIDR2.
    pub idr2: u32,
    /// TRCIDR8: the deepest speculation.
    pub idr8: u32,
    /// TRCDEVARCH. Only ETE needs it.
    pub devarch: u32,
}

impl Etm4Registers {
    /// A common ETMv4.0: timestamps and 32-bit context ids, no return stack and no speculation.
    pub const ETM4: Self =
        Self { configr: 0x841, idr0: 0x2800_0ea1, idr1: 0x4100_f403, idr2: 0x488, idr8: 0, devarch: 0 };
    /// The same for an ETE, whose VMID has 32 bits too.
    pub const ETE: Self = Self { idr1: 0x4100_fff0, idr2: 0x1088, devarch: 0x4770_5a13, ..Self::ETM4 };
}

/// A trace protocol, with the registers that shape its packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// Embedded Trace Macrocell, version 3.
    Etm3(Etm3Registers),
    /// Program Trace Macrocell.
    Ptm(Etm3Registers),
    /// Embedded Trace Macrocell, version 4.
    Etm4(Etm4Registers),
    /// Embedded Trace Extension.
    Ete(Etm4Registers),
}

/// The architecture of a traced core, as far as it changes what a trace means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Core {
    /// Armv7-A or Armv7-R.
    V7,
    /// Armv8-A, Armv8-R or later.
    V8,
    /// Armv6-M or Armv7-M.
    V7M,
    /// Armv8-M.
    V8M,
}

impl Core {
    /// Whether it has the M profile.
    pub const fn is_microcontroller(self) -> bool {
        matches!(self, Self::V7M | Self::V8M)
    }
}
