//! Intel Processor Trace packets, clock and flow decoder.
