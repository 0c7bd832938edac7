//! The texts that slices refer to.

use std::borrow::Cow;

use rperf::Recording;
use rperf::flow::{Address, Context, SpaceId};
use rperf::profile::FunctionId;
use rperf_text::frames;
use rperf_text::gaps::Gaps;
use rustc_hash::FxHashMap;

/// When this many call sites are held, all are forgotten.
const MOST_CALL_SITES: usize = 1 << 17;

/// What one thread knows of a recording's names.
pub struct Names<'r> {
    pub recording: &'r Recording,
    pub gaps: &'r Gaps<'r>,
    functions: FxHashMap<FunctionId, Cow<'r, str>>,
    call_sites: FxHashMap<(SpaceId, Address), String>,
}

impl<'r> Names<'r> {
    pub fn new(recording: &'r Recording, gaps: &'r Gaps<'r>) -> Self {
        Self { recording, gaps, functions: FxHashMap::default(), call_sites: FxHashMap::default() }
    }

    pub fn function(&mut self, id: FunctionId) -> &str {
        let recording = self.recording;
        self.functions.entry(id).or_insert_with(|| recording.function(id).label(recording.machine()))
    }

    pub fn call_site(&mut self, context: Context, address: Address) -> &str {
        if self.call_sites.len() >= MOST_CALL_SITES {
            self.call_sites.clear();
        }
        let recording = self.recording;
        self.call_sites
            .entry((context.space, address))
            .or_insert_with(|| frames::call_site(recording, context, address))
    }
}
