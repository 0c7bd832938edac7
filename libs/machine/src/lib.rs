//! Threads, mappings, images and symbols of a recorded machine, over time.
//!
//! A [`MachineBuilder`] is told a recording's side-band facts in order. The [`Machine`] that it yields
//! never changes and can be shared between threads. It answers "what was at this address, then?"
//!
//! ```
//! use rperf_flow::{Address, FileOffset};
//! use rperf_machine::{CpuMode, ImageSearch, MachineBuilder, Mapping, Moment, When};
//!
//! let mut builder = MachineBuilder::new(ImageSearch::default());
//! builder.comm(Moment(10), 7, 7, b"sort", true);
//! let text = Mapping {
//!     start: Address(0x40_0000),
//!     length: 0x2000,
//!     offset: FileOffset(0x1000),
//!     path: b"/usr/bin/sort",
//!     build_id: None,
//!     executable: true,
//! };
//! builder.map(Moment(20), 7, 7, CpuMode::User, &text);
//! let machine = builder.finish();
//!
//! let thread = machine.thread(7, Moment(30));
//! let address = Address(0x40_0010);
//! let find = |when| machine.find_map(thread, CpuMode::User, address, when);
//! assert_eq!(find(When::Exactly(Moment(15))), None);
//!
//! let map = machine.map(find(When::Exactly(Moment(30))).unwrap());
//! assert_eq!(machine.image(map.image).name(), "/usr/bin/sort");
//! assert_eq!(map.file_offset(address), FileOffset(0x1010));
//! ```

mod builder;
mod elf;
mod image;
mod jit;
mod kernel;
mod machine;
mod map;
mod map_cache;
mod overlay;
mod source;
mod space;
mod symbols;
mod text;
mod thread;
mod time;
mod topmost;
mod unwind;

pub use builder::MachineBuilder;
pub use image::{
    Artifact, BuildId, FileServer, Image, ImageId, ImageSearch, Inode, Journal, KernelSearch, Missing,
    Problem, Provenance, RejectedPath, SealedFiles,
};
pub use jit::JitTime;
pub use kernel::KernelNames;
pub use machine::Machine;
pub use map::{CpuMode, Map, Mapping};
pub use map_cache::MapCache;
pub use overlay::{Overlay, OverlayError, Placement};
pub use source::{Inlined, LineRow, LineRows, SourceLine};
pub use symbols::{ListedSymbol, Symbol, SymbolFile, SymbolFileError};
pub use text::printable_text;
pub use thread::Thread;
pub use time::{Moment, When};
pub use unwind::{Architecture, Unwinder};
