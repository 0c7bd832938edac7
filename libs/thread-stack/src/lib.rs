//! A call stack and a branch history for one traced thread, whatever the trace format.
//!
//! ```
//! use rperf_flow::{Address, Branch, BranchFlags};
//! use rperf_thread_stack::{CONTEXT_USER, CallStack};
//!
//! let mut stack = CallStack::new(Address(1 << 63), false);
//! let flags = BranchFlags::BRANCH | BranchFlags::CALL;
//! stack.take(&Branch { from: Address(0x1000), to: Address(0x2000), flags, length: 5, set: None }, |_, _| false);
//!
//! let mut chain = Vec::new();
//! stack.callchain(Address(0x2004), 16, &mut chain);
//! assert_eq!(chain, [CONTEXT_USER, 0x2004, 0x1005]);
//! ```

mod branch_ring;
mod call_stack;
mod callchain;

pub use branch_ring::BranchRing;
pub use call_stack::{Call, CallStack};
pub use callchain::{CONTEXT_KERNEL, CONTEXT_USER};
