//! Puts samples and records in order of time, with their stacks, and hands them to the caller in batches.
//!
//! ```text
//! decode      chunks of trace  -> paths      on the workers
//! synthesize  pieces of a path -> samples    on the workers
//! merge       samples, records -> batches    on the calling thread, with the threads' stacks
//! render      batches          -> outputs    on the workers
//! deliver     outputs, in order              on the calling thread
//! ```
//!
//! Each step pulls from the one above and keeps a bounded number of tasks under way.

mod batch;
mod callchains;
mod lane;
mod operations;
mod order;
mod passes;
mod periods;
mod rehearsal;
mod stacks;
mod wanted;

pub use self::batch::{Batch, Item, Recorded, Renderer, Stacks};
pub use self::callchains::Callchains;
pub(crate) use self::order::Merge;
pub use self::passes::SampleWithStacks;
pub(crate) use self::passes::Work;
