//! The packets and records of the Arm Statistical Profiling Extension (SPE).
//!
//! SPE is no trace: each [`Record`] tells of one sampled operation, so no code is needed to read it.
//!
//! ```
//! use rperf_arm_spe::{Events, Operation, Record, Records};
//! use rperf_flow::Address;
//!
//! let (events, operation) = (Events::RETIRED | Events::L1D_ACCESS, Operation::LOAD);
//! let load = Record { pc: Address(0x1000), events, operation, latency: Some(4), ..Record::default() };
//! let mut bytes = Vec::new();
//! load.encode(&mut bytes);
//! assert_eq!(Records::new(&bytes).collect::<Vec<_>>(), [Ok(load)]);
//! ```

mod events;
mod memory;
mod operation;
mod packet;
mod record;

pub use events::Events;
pub use memory::{DataSource, Level, Snoop};
pub use operation::Operation;
pub use packet::Packet;
pub use record::{Damage, Record, Records, find_new_record, find_record};
