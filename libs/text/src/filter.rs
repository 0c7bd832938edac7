//! The options that choose samples.

use std::ops::RangeInclusive;

use rperf::Recording;
use rperf::flow::Address;
use rperf::machine::{BuildId, Image};
use rperf::perf_data::SampleType;

use crate::{Error, TimeRanges};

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
    /// Binaries, by their name or their recorded path.
    pub dsos: Vec<String>,
    /// The builds that those stand for in other recordings. They are kept under any name.
    pub builds: Vec<BuildId>,
    /// Functions by name, and addresses in hexadecimal.
    pub symbols: Vec<String>,
    /// How many bytes each of those addresses stands for, if more than one.
    pub addr_range: u64,
}

impl FilterOptions {
    /// Its CPUs, threads and times, for a pass over `recording`.
    pub fn window(&self, recording: &Recording) -> Result<rperf::Filter, Error> {
        let (data, refuse) = (recording.perf_data(), |cause: &str| Error::Failed(cause.to_owned()));
        self.check_cpus(recording).map_err(refuse)?;
        let sample_times = data.and_then(|data| data.features().sample_time);
        let times = self.time.as_ref().map_or(Some(Vec::new()), |ranges| ranges.resolve(sample_times));
        let times = times.ok_or_else(|| {
            refuse("the recording has no times of a first and last sample, so give --time in seconds")
        })?;
        let (Self { cpu, pid, tid, comms, .. }, mut window) = (self.clone(), rperf::Filter::default());
        (window.cpus, window.pids, window.tids, window.comms, window.times) = (cpu, pid, tid, comms, times);
        Ok(window)
    }

    pub(crate) fn check_cpus(&self, recording: &Recording) -> Result<(), &'static str> {
        let mut events = recording.perf_data().into_iter().flat_map(|data| data.events());
        let is_usable =
            self.cpu.is_empty() || events.any(|event| event.attr.sample_type.contains(SampleType::CPU));
        is_usable.then_some(()).ok_or("the recording does not say which CPU ran what, so -C cannot be used")
    }
}

pub(crate) struct Filter<'a> {
    options: &'a FilterOptions,
    window: rperf::Filter,
    addresses: Vec<Address>,
}

impl<'a> Filter<'a> {
    pub fn new(options: &'a FilterOptions, recording: &Recording) -> Result<Self, Error> {
        // A word such as `add` is a name and an address.
        let address =
            |word: &String| u64::from_str_radix(word.to_lowercase().trim_start_matches("0x"), 16).ok();
        Ok(Self {
            options,
            window: options.window(recording)?,
            addresses: options.symbols.iter().filter_map(address).map(Address).collect(),
        })
    }

    /// Tells the library which trace it need not decode.
    pub fn narrow(&self, filter: &mut rperf::Filter) {
        filter.clone_from(&self.window);
    }

    pub fn keeps_cpu(&self, cpu: i32) -> bool {
        self.window.keeps_cpu(cpu)
    }

    pub fn keeps_thread(&self, comm: &str, pid: i32, tid: i32) -> bool {
        self.window.keeps_thread(comm, pid, tid)
    }

    #[inline]
    pub fn keeps_time(&self, time: u64) -> bool {
        let times = &self.window.times;
        times.is_empty() || time == 0 || times.iter().any(|range| range.contains(&time))
    }

    pub fn has_addresses(&self) -> bool {
        !self.addresses.is_empty()
    }

    #[inline]
    pub fn chooses_code(&self) -> bool {
        !(self.options.dsos.is_empty() && self.options.symbols.is_empty())
    }

    pub fn keeps_code(&self, image: Option<&Image>, function: Option<&str>, address: Address) -> bool {
        let is_near =
            |&start: &Address| address >= start && address.since(start) < self.options.addr_range.max(1);
        self.keeps_image(image) && (self.keeps_function(function) || self.addresses.iter().any(is_near))
    }

    pub fn keeps_image(&self, image: Option<&Image>) -> bool {
        let FilterOptions { dsos, builds, .. } = self.options;
        let is_chosen = |image: &Image| {
            dsos.iter().any(|name| image.is_named(name))
                || image.build_id().is_some_and(|id| builds.contains(&id))
        };
        dsos.is_empty() || image.is_some_and(is_chosen)
    }

    pub fn keeps_function(&self, name: Option<&str>) -> bool {
        let symbols = &self.options.symbols;
        symbols.is_empty() || name.is_some_and(|name| symbols.iter().any(|wanted| wanted == name))
    }
}
