//! What `script` prints, and how.

use rperf::perf_data::RecordType;

use super::{Selection, Style};
use crate::FilterOptions;

/// What is printed, and how. The default is perf's.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The fields of each type of event.
    pub fields: Selection,
    /// The samples to keep.
    pub filter: FilterOptions,
    /// If there are any, keep only the samples in these functions and in what they call.
    pub graph_functions: Vec<String>,
    /// Keep samples only after one of the event with this name.
    pub switch_on: Option<String>,
    /// Keep none after one of this event.
    pub switch_off: Option<String>,
    /// Keep the samples that switch, too.
    pub shows_switches: bool,
    /// The kinds of side-band record that get a line.
    pub records: Vec<RecordType>,
    /// Leave out the trace errors that an earlier `inject` stored.
    pub hides_errors: bool,
    /// Print a JSON object for each sample.
    pub json: bool,
    /// Print times in nanoseconds.
    pub shows_nanoseconds: bool,
    /// What times count from.
    pub times: Times,
    /// Print names and CPUs in the narrow columns of perf's `-L`.
    pub latency_format: bool,
    /// Spell flags as older perfs do.
    pub old_flags: bool,
    /// The most frames of a callchain, if not 127. As in perf, the size that `--itrace` asks for can raise it.
    pub max_stack: Option<usize>,
    /// End a callchain at the first of these functions.
    pub stop_at: Vec<String>,
    /// The most blocks of code that `brstackinsn` lists.
    pub max_blocks: Option<usize>,
    /// Print no recorded callchains.
    pub hides_callchains: bool,
    /// How addresses are named.
    pub style: Style,
}

/// What the field `time` counts from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Times {
    /// The start of the recording's clock.
    #[default]
    Absolute,
    /// The first line.
    SinceFirst,
    /// The line before.
    SincePrevious,
}
