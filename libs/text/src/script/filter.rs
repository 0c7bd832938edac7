//! The options that choose samples.

use std::ops::RangeInclusive;

use super::line::Who;
use super::time_ranges::TimeRanges;
use crate::Error;

/// The samples to keep. An empty list keeps all.
#[derive(Clone, Debug, Default)]
pub struct FilterOptions {
    /// CPUs.
    pub cpu: Vec<RangeInclusive<i32>>,
    /// Processes.
    pub pid: Vec<i32>,
    /// Threads.
    pub tid: Vec<i32>,
    /// The names of threads.
    pub comms: Vec<String>,
    /// Times.
    pub time: Option<TimeRanges>,
}

pub struct Filter<'a> {
    options: &'a FilterOptions,
    times: Vec<RangeInclusive<u64>>,
}

impl<'a> Filter<'a> {
    pub fn new(
        options: &'a FilterOptions,
        has_cpus: bool,
        sample_times: Option<(u64, u64)>,
    ) -> Result<Self, Error> {
        let refuse = |cause: &str| Error::Failed(cause.to_owned());
        if !has_cpus && !options.cpu.is_empty() {
            return Err(refuse("the recording does not say which CPU ran what, so -C cannot be used"));
        }
        let times = options.time.as_ref().map_or(Some(Vec::new()), |ranges| ranges.resolve(sample_times));
        let times = times.ok_or_else(|| {
            refuse("the recording has no times of a first and last sample, so give --time in seconds")
        })?;
        Ok(Self { options, times })
    }

    /// Tells the library which trace it need not decode.
    pub fn narrow(&self, wanted: &mut rperf::Filter) {
        let FilterOptions { cpu, pid, tid, .. } = self.options;
        (wanted.cpus, wanted.pids, wanted.tids, wanted.times) =
            (cpu.clone(), pid.clone(), tid.clone(), self.times.clone());
    }

    pub fn keeps_cpu(&self, cpu: i32) -> bool {
        let cpus = &self.options.cpu;
        cpus.is_empty() || cpu == -1 || cpus.iter().any(|range| range.contains(&cpu))
    }

    pub fn keeps(&self, &Who { comm, pid, tid, cpu }: &Who<'_>) -> bool {
        let FilterOptions { pid: pids, tid: tids, comms, .. } = self.options;
        self.keeps_cpu(cpu)
            && (pids.is_empty() || pids.contains(&pid))
            && (tids.is_empty() || tids.contains(&tid))
            && (comms.is_empty() || comms.iter().any(|wanted| wanted == comm))
    }

    #[inline]
    pub fn keeps_time(&self, time: u64) -> bool {
        self.times.is_empty() || time == 0 || self.times.iter().any(|range| range.contains(&time))
    }
}
