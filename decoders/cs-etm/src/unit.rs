//! A core's trace unit, and what its registers say of its trace.

use std::fmt;

use memchr::memmem;
use rperf_opencsd_sys::{Core, Etm4Registers, Protocol};

use crate::ThreadSource;
use crate::path::Exception;

/// The A-Sync packet of ETMv4 and ETE. That of ETMv3 and PTM is its last six bytes.
pub(crate) const A_SYNC: [u8; 12] = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x80];

const ETMCR_CONTEXT_ID: u32 = 3 << 14;
const ETMCR_TIMESTAMPS: u32 = 1 << 28;
const TRCCONFIGR_CYCLE_COUNTS: u32 = 1 << 4;
const TRCCONFIGR_CONTEXT_ID: u32 = 1 << 6;
/// VMID and VMIDOPT: the VMID field is traced, and holds CONTEXTIDR_EL2.
const TRCCONFIGR_CONTEXT_ID_EL2: u32 = 1 << 7 | 1 << 15;
const TRCCONFIGR_TIMESTAMPS: u32 = 1 << 11;
const TRCCONFIGR_RETURN_STACK: u32 = 1 << 12;

/// What makes the trace of one core.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceUnit {
    /// Its protocol and registers.
    pub protocol: Protocol,
    /// The core that it traces.
    pub core: Core,
}

impl TraceUnit {
    /// An ETMv4 of an application core.
    pub const fn etm4(registers: Etm4Registers) -> Self {
        Self { protocol: Protocol::Etm4(registers), core: Core::V8 }
    }

    /// An ETE.
    pub const fn ete(registers: Etm4Registers) -> Self {
        Self { protocol: Protocol::Ete(registers), core: Core::V8 }
    }

    /// Whether it was asked to write timestamps.
    pub fn has_timestamps(&self) -> bool {
        match self.protocol {
            Protocol::Etm3(unit) | Protocol::Ptm(unit) => unit.cr & ETMCR_TIMESTAMPS != 0,
            Protocol::Etm4(unit) | Protocol::Ete(unit) => unit.configr & TRCCONFIGR_TIMESTAMPS != 0,
        }
    }

    /// Whether it is an ETMv4 or ETE that was asked to count cycles.
    pub fn has_cycle_counts(&self) -> bool {
        self.etm4_registers().is_some_and(|unit| unit.configr & TRCCONFIGR_CYCLE_COUNTS != 0)
    }

    /// Where its trace has Linux's thread ids.
    pub fn thread_source(&self) -> ThreadSource {
        match self.protocol {
            Protocol::Etm3(unit) | Protocol::Ptm(unit) if unit.cr & ETMCR_CONTEXT_ID != 0 => {
                ThreadSource::ContextId
            }
            Protocol::Etm4(unit) | Protocol::Ete(unit) if !unit.configr & TRCCONFIGR_CONTEXT_ID_EL2 == 0 => {
                ThreadSource::Vmid
            }
            Protocol::Etm4(unit) | Protocol::Ete(unit) if unit.configr & TRCCONFIGR_CONTEXT_ID != 0 => {
                ThreadSource::ContextId
            }
            _ => ThreadSource::Nowhere,
        }
    }

    /// Its registers, if it writes the packets of ETMv4 and ETE.
    pub(crate) fn etm4_registers(&self) -> Option<Etm4Registers> {
        match self.protocol {
            Protocol::Etm3(_) | Protocol::Ptm(_) => None,
            Protocol::Etm4(unit) | Protocol::Ete(unit) => Some(unit),
        }
    }

    /// Whether it is an ETMv4 or ETE that leaves out the targets of returns which it has predicted.
    pub(crate) fn has_etm4_return_stack(&self) -> bool {
        self.etm4_registers().is_some_and(|unit| unit.configr & TRCCONFIGR_RETURN_STACK != 0)
    }

    /// Where the A-Sync packets in `bytes` start.
    pub(crate) fn syncs<'a>(&self, bytes: &'a [u8]) -> impl Iterator<Item = usize> + use<'a> {
        memmem::find_iter(bytes, if self.etm4_registers().is_some() { &A_SYNC[..] } else { &A_SYNC[6..] })
    }

    /// What an exception's number means. Each protocol has one list for the M profile and one for the others.
    pub(crate) fn exception(&self, number: u32) -> Exception {
        match (self.etm4_registers().is_some(), self.core.is_microcontroller(), number) {
            (true, false, 2) => Exception::Call,
            (true, false, 3 | 10..=12 | 16..=31) => Exception::Synchronous,
            (false, false, 10) | (_, true, 11) => Exception::SupervisorCall,
            (false, false, 2 | 3) => Exception::Call,
            (false, false, 5 | 9 | 11..=13) => Exception::Synchronous,
            (true, true, 3..=7) | (false, true, 9 | 13 | 19 | 21) => Exception::Synchronous,
            _ => Exception::Asynchronous,
        }
    }
}

impl fmt::Display for TraceUnit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self.protocol {
            Protocol::Etm3(_) => "ETMv3",
            Protocol::Ptm(_) => "PTM",
            Protocol::Etm4(_) => "ETMv4",
            Protocol::Ete(_) => "ETE",
        };
        match self.protocol {
            Protocol::Etm3(unit) | Protocol::Ptm(unit) => {
                write!(f, "{name}, ETMCR {:#x}, ETMIDR {:#x}, ETMCCER {:#x}", unit.cr, unit.idr, unit.ccer)
            }
            Protocol::Etm4(unit) | Protocol::Ete(unit) => write!(
                f,
                "{name}, TRCCONFIGR {:#x}, TRCIDR0 {:#x}, TRCIDR1 {:#x}, TRCIDR2 {:#x}, TRCIDR8 {:#x}",
                unit.configr, unit.idr0, unit.idr1, unit.idr2, unit.idr8
            ),
        }
    }
}
