//! The passes that need only the decoded paths.

use std::num::NonZeroUsize;
use std::sync::Arc;

use rperf_flow::{Block, Graph, MapId, Totals};

use super::Recording;
use crate::error::Error;
use crate::request::{Itrace, Options};
use crate::trace::{Inheritance, Job, Paths, Trace};
use crate::workers::Workers;

impl Recording {
    /// Starts to decode `trace`, which is its own. Without `samples`, the trace is only counted.
    pub(crate) fn paths<'a, 's>(
        &'s self,
        trace: &'s Trace,
        options: &'s Options,
        samples: Option<Inheritance>,
        workers: Workers<'a, 's>,
    ) -> Box<dyn Paths + 'a> {
        let job = Job::new(&self.input, &self.code, trace, &self.decoded_bytes, options, samples);
        trace.front_end.paths(job, workers)
    }

    /// Decodes the whole trace, and only counts. Of the options it heeds those that say how to run.
    ///
    /// # Errors
    /// If the worker threads cannot be started, the CoreSight back end that was chosen does not cover the trace,
    /// or a sealed file cannot be read.
    pub fn totals(&self, options: &Options) -> Result<Totals, Error> {
        let Some(trace) = self.trace() else { return Ok(Totals::default()) };
        let totals =
            Workers::run(options.jobs, |workers| self.paths(trace, options, None, workers).finish())?;
        self.check_decoding().and(Ok(totals))
    }

    /// Decodes the whole trace, and calls `visit` for each block of code that this reads, with a map that shows it.
    /// Returns the totals.
    ///
    /// # Errors
    /// As for [`Self::totals`].
    pub fn for_each_block(&self, mut visit: impl FnMut(MapId, &Block)) -> Result<Totals, Error> {
        let Some(trace) = self.trace() else { return Ok(Totals::default()) };
        let mut visit_all = |graph: &Graph| graph.for_each_block(|region, block| visit(MapId(region), block));
        // A single thread makes no guesses, and so reads no code that did not run.
        let options = Options { jobs: NonZeroUsize::MIN, ..Options::new(Itrace::default()) };
        let totals = Workers::run(options.jobs, |workers| {
            let (mut paths, mut open) =
                (self.paths(trace, &options, Some(Inheritance::Everything), workers), None);
            for stream in 0..trace.streams.len() {
                while let Some(path) = paths.next_of(stream) {
                    let before = open.replace(Arc::clone(&path.graph));
                    before.filter(|before| !Arc::ptr_eq(before, &path.graph)).inspect(|full| visit_all(full));
                }
            }
            open.inspect(|last| visit_all(last));
            paths.finish()
        })?;
        self.check_decoding().and(Ok(totals))
    }
}
