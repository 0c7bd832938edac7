//! What hardware trace decoders share: code access, the block graph and decoded paths.
//!
//! A decoder reads [`Code`] through a [`Graph`], which disassembles each basic block once, and writes what ran to
//! a [`PathWriter`]. The resulting [`Piece`]s hold no object for an instruction, nor for most branches:
//! whoever needs those walks a [`Step`] again.
//!
//! ```
//! use rperf_flow::{Address, Context, Edge, FixedCode, Graph, InstructionSet};
//!
//! // nop; jz back to the nop
//! let start = Address(0x1000);
//! let code = FixedCode::new([(start, &[0x90, 0x74, 0xfd][..])]);
//! let graph = Graph::default();
//! let place = graph.locate(&code, Context::default(), start, InstructionSet::X86Bits64).unwrap();
//! let block = graph.block(place.block);
//! assert_eq!(block.count, 2);
//! assert_eq!(graph.follow(&code, place.map, block, Edge::Taken), Some(place.block));
//! ```

mod address;
mod block;
mod block_cache;
mod branch;
mod code;
mod direct_mapped;
mod fault;
mod gallop;
mod graph;
mod hints;
mod isa;
mod notice;
mod overlap;
mod path;
mod step;
mod totals;
mod writer;

pub use address::{Address, ElfAddress, FileOffset, MapId, SpaceId, ThreadId, TraceOffset};
pub use block::{Block, BlockId, Edge};
pub use block_cache::{BlockCache, View};
pub use branch::{Branch, BranchFlags};
pub use code::{Code, Context, FixedCode, Mapping, Schedule, Ticks};
pub use direct_mapped::DirectMapped;
pub use fault::Fault;
pub use gallop::gallop;
pub use graph::{BlockRef, Graph};
pub use hints::StackHints;
pub use isa::{Instruction, InstructionSet, Transfer};
pub use notice::{Datum, Notice, Span};
pub use overlap::overlap;
pub use path::{Event, PathEvent, Piece, StartState, Timestamp};
pub use step::{Step, Summary, Visit, Visits};
pub use totals::{Loss, Totals};
pub use writer::{Decoded, PathWriter};
