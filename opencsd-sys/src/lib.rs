//! Links OpenCSD, Arm's CoreSight trace decoder, and wraps the part of it that rperf uses.
//!
//! By default OpenCSD is built from the source in the `opencsd-sys` crate. The `system` feature binds an
//! installed one instead, 0.14.0 or later: install `libopencsd-dev` and `libclang-dev`, and build with
//! `-p rperf-decode -p rperf-opencsd-sys --features rperf-opencsd-sys/system`. ETE needs 1.0.0. Before 1.4.1 it can
//! crash on speculative trace, and before 1.6.1 it loses some of that, and calls a branch in an IT block `jmp`.
//!
//! A [`Decoder`] or [`Lister`] reads the bytes of one trace unit, without formatter
//! frames. Any number of them run at once, on any threads.
//!
//! ```
//! use std::ops::ControlFlow;
//! use rperf_opencsd_sys::{Client, Core, Decoder, Element, Etm4Registers, Protocol};
//!
//! /// Counts instructions in a memory that is full of `b .+4`.
//! struct Counter(u64);
//!
//! impl Client for Counter {
//!     fn read(&mut self, _address: u64) -> Option<u32> {
//!         Some(0x1400_0001)
//!     }
//!
//!     fn element(&mut self, _offset: u64, element: Element) -> ControlFlow<()> {
//!         if let Element::Range(range) = element {
//!             self.0 += (range.end - range.start) / 4;
//!         }
//!         ControlFlow::Continue(())
//!     }
//! }
//!
//! let mut trace = vec![0; 11];
//! trace.extend([0x80, 0x01, 0x00]); // the end of an A-Sync; Trace Info
//! trace.extend([0x85, 0, 8, 0, 0, 0, 0, 0, 0, 0x30]); // address 0x1000 in A64 code
//! trace.push(0xff); // atoms E, E, E
//!
//! let mut counter = Counter(0);
//! let protocol = Protocol::Etm4(Etm4Registers::ETM4);
//! let mut decoder = Decoder::new(protocol, Core::V8, false, &mut counter)?;
//! assert!(decoder.decode(0, &trace).is_continue());
//! drop(decoder);
//! assert_eq!(counter.0, 3);
//! # Ok::<(), rperf_opencsd_sys::Error>(())
//! ```

mod config;
mod decoder;
mod element;
mod lister;
mod tree;

#[cfg(not(any(feature = "vendored", feature = "system")))]
compile_error!("choose where OpenCSD comes from: enable the feature `vendored` or `system`");

#[cfg(all(feature = "vendored", not(feature = "system")))]
use opencsd_sys as ffi;

#[cfg(feature = "system")]
#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks, reason = "generated")]
mod ffi {
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}

pub use config::{Core, Etm3Registers, Etm4Registers, Protocol};
pub use decoder::{Client, Decoder};
pub use element::{Element, Isa, Range, Transaction, Unsynced};
pub use lister::Lister;

/// The major, minor and patch version of the OpenCSD that is linked.
pub fn version() -> (u32, u32, u32) {
    // SAFETY: it only returns a constant.
    let number = unsafe { ffi::ocsd_get_version() };
    (number >> 16, number >> 8 & 0xff, number & 0xff)
}

/// Why a trace unit's trace cannot be decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The installed OpenCSD lacks something.
    #[error("{what} needs OpenCSD {since} or later, and this program was built with an older one")]
    TooOld {
        /// What was asked for.
        what: &'static str,
        /// The first version that has it.
        since: &'static str,
    },
    /// OpenCSD does not decode trace that is set up this way.
    #[error("OpenCSD does not decode a trace unit that traces loads, stores or conditional instructions")]
    Unsupported,
    /// Any other error of OpenCSD's, by its `ocsd_err_t`.
    #[error("OpenCSD could not set up a decoder (its error {0})")]
    Refused(u32),
}
