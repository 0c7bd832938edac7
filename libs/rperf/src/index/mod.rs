//! The one pass over a recording's records, which yields the machine that the decoders read code from.
//!
//! The machine is complete before any trace is decoded and never changes, so chunks can be decoded in any order.

mod bpf;
mod code;
mod counters;
mod scan;
mod side_band;

pub(crate) use self::code::MachineCode;
pub(crate) use self::counters::group_of;
pub(crate) use self::scan::Scan;
pub(crate) use self::side_band::{SideBand, Timebase, cpu_mode};
