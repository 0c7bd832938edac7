//! Intel Processor Trace packets, clock and flow decoder.
//!
//! It works alone on bytes: the caller supplies the trace and the code.
//!
//! ```
//! use rperf_flow::{Address, FixedCode, TraceOffset};
//! use rperf_intel_pt::packet::{CompressedIp, Packet};
//! use rperf_intel_pt::{Config, Decoder, State, Window};
//!
//! // nop; jz back to the nop; syscall
//! let start = Address(0x1000);
//! let code = FixedCode::new([(start, &[0x90, 0x74, 0xfd, 0x0f, 0x05][..])]);
//! let mut bytes = Vec::new();
//! for packet in [
//!     Packet::Psb,
//!     Packet::PsbEnd,
//!     Packet::TipPge(CompressedIp::compress(start, Address::NONE)),
//!     Packet::ShortTnt([true, true, false].into_iter().collect()),
//!     Packet::TipPgd(CompressedIp::SUPPRESSED),
//! ] {
//!     packet.encode(&mut bytes);
//! }
//!
//! let (start, stop) = (TraceOffset(0), TraceOffset(bytes.len() as u64));
//! let window = Window { bytes: &bytes, start, stop, reference: 0, code: &code, schedule: &code, filter: None };
//! let mut decoder = Decoder::new(Config::default(), Default::default());
//! let totals = decoder.decode(window, &mut State::at(start), false).totals;
//! assert_eq!((totals.instructions, totals.taken_branches), (7, 2));
//! ```

mod clock;
mod config;
mod cursor;
mod decoder;
mod errata;
mod inner_loop;
mod ip_forms;
mod outline;
pub mod packet;
mod pending;
mod planner;
mod returns;
mod run;
mod spare_capacity;
mod state;
mod step_cache;
mod tally;

pub use clock::full_tsc;
pub use config::{Config, Depth, Timing};
pub use decoder::{Decoder, Window};
pub use errata::Errata;
use rperf_flow::InstructionSet;
pub use state::State;

impl From<packet::ExecMode> for InstructionSet {
    fn from(mode: packet::ExecMode) -> Self {
        match mode {
            packet::ExecMode::Bits16 => Self::X86Bits16,
            packet::ExecMode::Bits32 => Self::X86Bits32,
            packet::ExecMode::Bits64 => Self::X86Bits64,
        }
    }
}
