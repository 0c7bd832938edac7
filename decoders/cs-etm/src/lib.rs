//! Arm CoreSight metadata, frames and flow decoder for ETMv3, PTM, ETMv4 and ETE.
//!
//! It works alone on bytes: the caller supplies the trace and the code. A [`Buffer`] is split into [`Chunk`]s,
//! which decode in any order and on any threads.
//!
//! ```
//! use rperf_cs_etm::{Buffer, Decoder, Encoder, Etm4Registers, Input, TraceUnit};
//! use rperf_flow::{Address, FixedCode, TraceOffset};
//!
//! // nop; b.ne back to the nop
//! let start = Address(0x1000);
//! let words = [0xd503_201f_u32, 0x54ff_ffe1].map(u32::to_le_bytes);
//! let code = FixedCode::new([(start, words.as_flattened())]);
//! let unit = TraceUnit::etm4(Etm4Registers::ETM4);
//! let mut encoder = Encoder::new(Etm4Registers::ETM4);
//! encoder.sync().trace_on().context(0, None, None).address(start).atoms(&[true, true, false]);
//!
//! let buffer = Buffer::new(encoder.bytes(), false);
//! let chunks = buffer.split(1 << 16, |_| Some(unit)).chunks;
//! let input = Input { buffer, chunk: &chunks[0], start: TraceOffset(0), code: &code, threads: &code };
//! let totals = Decoder::new(Default::default(), false).decode(input, false)?.totals;
//! assert_eq!((totals.instructions, totals.taken_branches), (6, 2));
//! # Ok::<(), rperf_cs_etm::DecodeError>(())
//! ```

mod backend;
mod buffer;
mod decoder;
mod encoder;
mod follower;
mod frames;
mod metadata;
mod native;
mod opencsd;
mod packet;
mod path;
mod scan;
mod sources;
mod split;
mod threads;
mod unit;
mod window;

pub use backend::{Backend, DecodeError, Uncovered};
pub use buffer::Buffer;
pub use decoder::{Decoder, Input};
pub use encoder::Encoder;
pub use frames::pack_frames;
pub use metadata::{Cpu, Metadata, MetadataError};
pub use opencsd::list_packets;
pub use rperf_opencsd_sys::{Core, Error, Etm3Registers, Etm4Registers, Protocol};
pub use sources::Sources;
pub use split::{Chunk, Split};
pub use threads::{Identity, ThreadSource, Threads};
pub use unit::TraceUnit;
