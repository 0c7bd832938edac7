//! Intel Processor Trace packets, clock and flow decoder.

pub mod packet;
