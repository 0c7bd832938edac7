//! Sums up the branch stacks of a recording's own samples, as from LBR.

use std::fmt;
use std::num::NonZeroUsize;

use rperf::flow::Address;
use rperf::perf_data::{Body, PerfData, SampleType};
use rperf::{Item, Itrace, Options, Recording};

use crate::Error;
use crate::digest::Digest;

/// It prints as in its file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct RecordedBranches {
    pub count: u64,
    pub digest: u32,
}

impl RecordedBranches {
    /// `None` if there are none.
    pub fn read(recording: &Recording, jobs: NonZeroUsize) -> Result<Option<Self>, Error> {
        let events = recording.perf_data().map(PerfData::events).unwrap_or_default();
        if !events.iter().any(|event| event.attr.sample_type.contains(SampleType::BRANCH_STACK)) {
            return Ok(None);
        }
        let (mut options, mut count, mut digest) = (Options::new(Itrace::default()), 0, Digest::default());
        options.jobs = jobs;
        recording.for_each(&options, |item| {
            let Item::Record(recorded) = item else { return };
            let Ok(Body::Sample(sample)) = recorded.record.parse() else { return };
            let offset = |address| {
                let map = recording.find_map(recorded.context, Address(address));
                map.map_or(0, |map| recording.machine().map(map).file_offset(Address(address)).0)
            };
            for branch in sample.branch_stack.iter() {
                digest.add([sample.ip, branch.from, branch.to, branch.flags, offset(branch.to)]);
                count += 1;
            }
        })?;
        Ok((count > 0).then(|| Self { count, digest: digest.finish() }))
    }
}

impl fmt::Display for RecordedBranches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:08x}", self.count, self.digest)
    }
}
