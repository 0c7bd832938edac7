//! Intel Branch Trace Store records, and the instructions between them.
//!
//! A record holds the source and the target of one taken branch. The code tells what kind of branch that was,
//! and what ran from one record's target to the next one's source. The caller supplies both trace and code.
//!
//! ```
//! use rperf_flow::{Address, Context, FixedCode, InstructionSet, TraceOffset};
//! use rperf_intel_bts::{Config, Decoder, Record, RecordFormat, Window};
//!
//! // nop; jz back to the nop
//! let code = FixedCode::new([(Address(0x1000), &[0x90, 0x74, 0xfd][..])]);
//! let mut bytes = Vec::new();
//! for _ in 0..3 {
//!     let record = Record { from: Address(0x1001), to: Address(0x1000), is_predicted: true };
//!     RecordFormat::Bits64.encode(record, &mut bytes);
//! }
//!
//! let (start, context, set_of) = (TraceOffset(0), Context::default(), &|_| InstructionSet::X86Bits64);
//! let window = Window { bytes: &bytes, start, context, code: &code, set_of };
//! let mut reached = Address::NONE;
//! let totals = Decoder::new(Config::default(), Default::default()).decode(window, &mut reached, false).totals;
//! // Nothing says that the nop ran before the first branch.
//! assert_eq!((totals.instructions, totals.taken_branches), (5, 3));
//! ```

mod decoder;
mod record;
mod run;
mod step_cache;
mod walk;

pub use decoder::{Config, Decoder, Window};
pub use record::{Record, RecordFormat};
