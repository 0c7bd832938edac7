//! The options that choose samples.

use std::ops::RangeInclusive;

use clap::Args;

use super::line::Who;
use super::time_ranges::TimeRanges;
use crate::failure::Failure;

#[derive(Args, Debug)]
#[command(next_help_heading = "Filters")]
pub struct FilterOptions {
    /// Only these CPUs, such as 0,2-5
    #[arg(short = 'C', long, value_name = "LIST", value_delimiter = ',', value_parser = cpu_range)]
    cpu: Vec<RangeInclusive<i32>>,
    /// Only these processes
    #[arg(long, value_name = "LIST", value_delimiter = ',', allow_negative_numbers = true)]
    pid: Vec<i32>,
    /// Only these threads
    #[arg(long, value_name = "LIST", value_delimiter = ',', allow_negative_numbers = true)]
    tid: Vec<i32>,
    /// Only threads with these names
    #[arg(short, long, value_name = "LIST", value_delimiter = ',')]
    comms: Vec<String>,
    /// Only these times: START,STOP in seconds, several of those with spaces between, 10%/2 or 0%-25%
    #[arg(long, value_name = "RANGES")]
    time: Option<TimeRanges>,
}

pub fn cpu_range(text: &str) -> Result<RangeInclusive<i32>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = first.trim().parse().ok().zip(last.trim().parse().ok()).map(|(first, last)| first..=last);
    range.filter(|range| !range.is_empty()).ok_or("expected a CPU's number, or a range such as 2-5")
}

/// An empty list lets everything through.
pub struct Filter<'a> {
    options: &'a FilterOptions,
    times: Vec<RangeInclusive<u64>>,
}

impl<'a> Filter<'a> {
    pub fn new(
        options: &'a FilterOptions,
        has_cpus: bool,
        sample_times: Option<(u64, u64)>,
    ) -> Result<Self, Failure> {
        let refuse = |cause: &str| Failure::Failed(cause.to_owned());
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
