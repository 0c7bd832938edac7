//! The decoder's public face.

use std::sync::Arc;

use rperf_flow::{Address, BlockCache, Code, Context, Decoded, Graph, InstructionSet, MapId, TraceOffset};

use crate::RecordFormat;
use crate::run::Run;
use crate::step_cache::StepCache;

/// What a trace does not say of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Config {
    /// How wide its records are.
    pub format: RecordFormat,
    /// The lowest address of the kernel.
    pub kernel_start: Address,
}

impl Default for Config {
    fn default() -> Self {
        Self { format: RecordFormat::default(), kernel_start: Address(1 << 63) }
    }
}

impl Config {
    #[inline]
    pub(crate) fn is_kernel(&self, address: Address) -> bool {
        address >= self.kernel_start
    }

    #[inline]
    pub(crate) fn enters_kernel(&self, from: Address, to: Address) -> bool {
        self.is_kernel(to) && !self.is_kernel(from)
    }
}

/// Records that one thread has made.
#[derive(Clone, Copy)]
pub struct Window<'a> {
    /// The records. Bytes after the last whole one count as a bad packet.
    pub bytes: &'a [u8],
    /// The place of the first byte in the whole trace.
    pub start: TraceOffset,
    /// Who ran.
    pub context: Context,
    /// The code that ran.
    pub code: &'a dyn Code,
    /// How to read the code of a mapping, as no record tells the CPU's mode.
    pub set_of: &'a dyn Fn(MapId) -> InstructionSet,
}

/// Turns records into flow. It holds caches, so keep one for each thread and use it for many windows.
#[derive(Debug)]
pub struct Decoder {
    pub(crate) config: Config,
    pub(crate) graph: Arc<Graph>,
    pub(crate) step_cache: StepCache,
    pub(crate) block_cache: BlockCache,
    pub(crate) tells_predictions: bool,
}

impl Decoder {
    /// A decoder that adds to `graph`. All windows of one graph must have the same code.
    pub fn new(config: Config, graph: Arc<Graph>) -> Self {
        let (step_cache, block_cache) = Default::default();
        Self { config, graph, step_cache, block_cache, tells_predictions: true }
    }

    /// Sets whether each branch of a path has its own prediction, as it has by default. That takes time.
    #[must_use]
    pub fn telling_predictions(self, tells_predictions: bool) -> Self {
        Self { tells_predictions, ..self }
    }

    /// Decodes a window. Unless it `keeps_path`, it only counts.
    ///
    /// `reached` is the target of the record before the window, or none, and is left at that of its last. No
    /// other state crosses from one record to the next, so a trace can be cut anywhere and decoded in parts.
    pub fn decode(&mut self, window: Window<'_>, reached: &mut Address, keeps_path: bool) -> Decoded {
        let decoded;
        (decoded, *reached) = Run::new(self, window, *reached, keeps_path).finish();
        decoded
    }
}
