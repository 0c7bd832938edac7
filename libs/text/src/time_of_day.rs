//! Dates, in the time zone of this machine.

use std::ffi::CStr;

use rperf::perf_data::{Feature, PerfData};

use crate::text::{NANOSECONDS_PER_SECOND, Text};

/// One moment on two clocks, from `perf record -k`.
#[derive(Clone, Copy, Debug)]
pub struct ReferenceTime {
    pub clock: u32,
    /// In nanoseconds since 1970.
    pub time_of_day: u64,
    /// As the samples have it.
    pub time: u64,
}

impl ReferenceTime {
    pub fn of(data: &PerfData) -> Option<Self> {
        let mut fields = data.feature_fields(Feature::CLOCK_DATA)?;
        let (_version, clock) = (fields.u32().ok()?, fields.u32().ok()?);
        Some(Self { clock, time_of_day: fields.u64().ok()?, time: fields.u64().ok()? })
    }

    /// A sample's time, such as `2026-01-31 12:00:00.000001`.
    pub fn date(self, time: u64, shows_nanoseconds: bool) -> String {
        let time = self.time_of_day.wrapping_add(time.wrapping_sub(self.time));
        let fraction = Text::default().time(time % NANOSECONDS_PER_SECOND, 0, shows_nanoseconds).to_string();
        local(time / NANOSECONDS_PER_SECOND, c"%F %T") + &fraction[1..]
    }
}

/// `format` is strftime's.
pub fn local(seconds: u64, format: &CStr) -> String {
    let mut text = [0u8; 64];
    // SAFETY: All zeros is a valid `tm`, and strftime writes no more than the size that it is given.
    let length = unsafe {
        let mut date = std::mem::zeroed();
        libc::localtime_r(&(seconds as libc::time_t), &raw mut date);
        libc::strftime(text.as_mut_ptr().cast(), text.len(), format.as_ptr(), &raw const date)
    };
    String::from_utf8_lossy(&text[..length]).into_owned()
}
