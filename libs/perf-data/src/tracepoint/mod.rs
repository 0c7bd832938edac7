//! What a recording's tracing data says of the raw data in its tracepoint samples.

mod field;
mod format;
pub(crate) mod tracing_data;

use std::sync::Arc;

use rustc_hash::FxHashMap;

pub use self::field::{TracepointArray, TracepointField, TracepointValue};
use crate::PerfData;

/// The description of one tracepoint, from [`PerfData::tracepoint`]. Its names are not escaped.
///
/// Look a field up once, and then read it from the [`raw`](crate::Sample::raw) data of each sample.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tracepoint {
    name: String,
    fields: Vec<(String, TracepointField)>,
    print_format: String,
    abi: format::Abi,
    /// Those of the whole recording.
    strings: Arc<FxHashMap<u64, String>>,
}

impl Tracepoint {
    /// Its system and name, such as `sched:sched_switch`, whatever the event was called.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its `print fmt`: the arguments of a `printf`, in C.
    pub fn print_format(&self) -> &str {
        &self.print_format
    }

    /// The bytes of a `long` in the recorded kernel.
    pub fn long_size(&self) -> usize {
        self.abi.long_size
    }

    /// The unsigned number in at most 8 bytes of an array, in the recorded kernel's byte order.
    pub fn number(&self, bytes: &[u8]) -> u64 {
        field::unsigned(bytes, self.abi.order)
    }

    /// The constant string at an address of the kernel, if tracepoints can point to it. It is a C literal, with its quotes.
    pub fn string_at(&self, address: u64) -> Option<&str> {
        self.strings.get(&address).map(String::as_str)
    }

    /// The field with this name. Those that all tracepoints have, such as `common_pid`, are found too.
    pub fn field(&self, name: &str) -> Option<TracepointField> {
        self.fields.iter().find(|(known, _)| known == name).map(|&(_, field)| field)
    }

    /// Its own fields with their names, in order.
    pub fn fields(&self) -> impl Iterator<Item = (&str, TracepointField)> {
        let all = self.fields.iter().map(|(name, field)| (name.as_str(), *field));
        all.skip_while(|(name, _)| name.starts_with("common_"))
    }
}

impl PerfData {
    /// Looks a field up in the format description of the tracepoint event with this index.
    pub fn tracepoint_field(&self, event: usize, name: &str) -> Option<TracepointField> {
        self.tracepoint(event)?.field(name)
    }
}
