//! What a recording's tracing data says of the raw data in its tracepoint samples.

mod field;
mod format;
pub(crate) mod tracing_data;

pub use self::field::{TracepointArray, TracepointField, TracepointValue};
use crate::PerfData;

/// The description of one tracepoint, from [`PerfData::tracepoint`]. Its names are not escaped.
///
/// Look a field up once, and then read it from the [`raw`](crate::Sample::raw) data of each sample.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tracepoint {
    name: String,
    fields: Vec<(String, TracepointField)>,
}

impl Tracepoint {
    /// Its system and name, such as `sched:sched_switch`, whatever the event was called.
    pub fn name(&self) -> &str {
        &self.name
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
