//! The packets of a trace, where only OpenCSD can list them.

use rperf_flow::TraceOffset;

use super::Recording;
use crate::error::Error;

impl Recording {
    /// Calls `visit` for each packet of the CoreSight stream with this index, with its place, its trace id, its
    /// bytes and OpenCSD's description of it. Any other stream has no such packets.
    ///
    /// A place is that of the packet's buffer in the stream, plus the bytes of its source before it there.
    ///
    /// # Errors
    /// If OpenCSD cannot read the packets, or `visit` fails.
    pub fn coresight_packets<E: From<Error>>(
        &self,
        stream: usize,
        visit: impl FnMut(TraceOffset, Option<u8>, &[u8], &str) -> Result<(), E>,
    ) -> Result<(), E> {
        let Some(trace) = self.trace() else { return Ok(()) };
        trace.coresight_packets(&self.input, stream, visit).map_err(|problem| self.unusable(problem))?
    }
}
