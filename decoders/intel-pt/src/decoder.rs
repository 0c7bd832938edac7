//! The decoder's public face.

use std::sync::Arc;

use rperf_flow::{
    Address, BlockCache, Code, Context, Decoded, Graph, PathWriter, Schedule, Ticks, TraceOffset,
};

use crate::outline::Outline;
use crate::run::Run;
use crate::step_cache::StepCache;
use crate::{Config, Errata, State, clock};

/// A part of one CPU's or thread's trace.
#[derive(Clone, Copy)]
pub struct Window<'a> {
    /// The bytes. They must reach [`Self::MARGIN`] past `stop`, or to the end of the trace.
    pub bytes: &'a [u8],
    /// The place of the first byte in the whole trace.
    pub start: TraceOffset,
    /// Decoding stops at the first packet that starts here or later.
    pub stop: TraceOffset,
    /// The time stamp counter at some time soon after these bytes were written, or zero. TSC packets lack
    /// its top byte.
    pub reference: Ticks,
    /// The code that ran.
    pub code: &'a dyn Code,
    /// Who ran it.
    pub schedule: &'a dyn Schedule,
    /// If the trace has an address filter: whether an address is outside it.
    pub filter: Option<&'a dyn Fn(Context, Address) -> bool>,
}

impl Window<'_> {
    /// How far a decoder may look past the packet that it is at.
    pub const MARGIN: usize = clock::LOOKAHEAD + 64;
}

/// Turns packets into flow. It holds caches, so keep one for each thread and use it for many windows.
///
/// To decode a trace in parts at once, start each part from [`State::at`] a PSB and decode a little way, to
/// a cut. The state there nearly always equals the one that the part before ends with. If it does, the rest of
/// the part is exactly what one decoder would have found; if not, decode it again from the true state.
#[derive(Debug)]
pub struct Decoder {
    pub(crate) config: Config,
    pub(crate) graph: Arc<Graph>,
    pub(crate) step_cache: StepCache,
    pub(crate) outline: Outline,
    pub(crate) block_cache: BlockCache,
    pub(crate) piece_length: usize,
    pub(crate) resumes_early: bool,
}

impl Decoder {
    /// A decoder that adds to `graph`. All windows of one graph must have the same [`Code`].
    pub fn new(mut config: Config, graph: Arc<Graph>) -> Self {
        config.timing.mtc_shift = config.timing.mtc_shift.min(15);
        config.timing.loses_cycles_at_psb |= config.errata.contains(Errata::SKL168);
        let piece_length = PathWriter::PIECE_LENGTH;
        Self {
            config,
            graph,
            step_cache: StepCache::default(),
            outline: Outline::default(),
            block_cache: BlockCache::default(),
            piece_length,
            resumes_early: true,
        }
    }

    /// Sets the [length of its pieces](PathWriter::with_piece_length).
    #[must_use]
    pub fn with_piece_length(self, piece_length: usize) -> Self {
        Self { piece_length, ..self }
    }

    /// Sets whether lost flow resumes at the first address that has code, as in libipt and by default. In perf, the
    /// packet at which it was lost is dropped, and missing code ends only at a packet with a whole address.
    #[must_use]
    pub fn resuming_early(self, resumes_early: bool) -> Self {
        Self { resumes_early, ..self }
    }

    /// The graph that its paths refer to.
    pub fn graph(&self) -> &Arc<Graph> {
        &self.graph
    }

    /// Decodes from `state`, which must not lie before the window, to the window's stop, and leaves `state`
    /// there. Unless it `keeps_path`, it only counts.
    pub fn decode(&mut self, window: Window<'_>, state: &mut State, keeps_path: bool) -> Decoded {
        let decoded;
        (decoded, *state) = Run::new(self, window, std::mem::take(state), keeps_path).finish();
        decoded
    }
}
