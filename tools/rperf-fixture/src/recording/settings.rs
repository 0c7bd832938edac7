//! How a recording was made.

use rperf_perf_data::{ByteOrder, RecordType, TimeConversion};

use crate::{coresight, intel_pt};

#[derive(Clone, Debug)]
pub struct Settings {
    /// By default, per-CPU traces have time and a per-thread one has none.
    pub is_timed: Option<bool>,
    pub clock: TimeConversion,
    /// The nanoseconds from the clock's zero to the start of the first process.
    pub start: u64,
    pub is_snapshot: bool,
    pub traces_kernel: bool,
    /// Family and model.
    pub cpu_model: (u32, u32),
    /// As `perf record --filter` has resolved it.
    pub address_filter: String,
    pub build_ids: BuildIds,
    pub attr_size: u16,
    pub is_pipe: bool,
    /// The type of the records that hold compressed side-band.
    pub compression: Option<RecordType>,
    pub byte_order: ByteOrder,
    /// The size of a `long` and of a pointer in tracepoints.
    pub long_size: u8,
    pub intel_pt: intel_pt::Config,
    pub coresight: coresight::Config,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            is_timed: None,
            clock: TimeConversion { mult: 1, cap_user_time_zero: true, ..TimeConversion::default() },
            start: 0,
            is_snapshot: false,
            traces_kernel: false,
            cpu_model: (6, 158),
            address_filter: String::new(),
            build_ids: BuildIds::Header,
            attr_size: 136,
            is_pipe: false,
            compression: None,
            byte_order: ByteOrder::Little,
            long_size: 8,
            intel_pt: intel_pt::Config::default(),
            coresight: coresight::Config::default(),
        }
    }
}

/// Where a recording holds build ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BuildIds {
    Header,
    Mmap,
    None,
}
