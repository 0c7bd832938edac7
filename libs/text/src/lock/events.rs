//! The kernel's lock tracepoints. Each event is bound to its fields once.

use rperf::perf_data::{PerfData, Tracepoint, TracepointField};

use super::ledger::Step;
use crate::text::printable;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// From a kernel with lockdep.
    Lockdep(Step),
    WaitBegins,
    WaitEnds,
}

/// Reads the samples of one event.
#[derive(Clone, Copy)]
pub struct Handler {
    pub kind: Kind,
    address: TracepointField,
    name: Option<TracepointField>,
    flags: Option<TracepointField>,
}

/// What a sample says. A field that its tracepoint lacks is empty or zero.
pub struct LockEvent<'a> {
    pub address: u64,
    pub name: &'a [u8],
    pub flags: u64,
}

impl Handler {
    /// A handler for each of the recording's events that is a lock tracepoint of a wanted kind.
    pub fn bind_all(data: &PerfData, is_wanted: fn(Kind) -> bool) -> Result<Vec<Option<Self>>, String> {
        let bind = |index: usize| {
            let tracepoint = data.tracepoint(index);
            let name = tracepoint.map_or(data.events()[index].name.as_str(), Tracepoint::name);
            let Some(kind) = kind_of(name).filter(|&kind| is_wanted(kind)) else { return Ok(None) };
            let bound = tracepoint.ok_or("its tracing data has no description of".to_owned());
            let bound = bound.and_then(|tracepoint| Self::bind(kind, tracepoint));
            bound.map(Some).map_err(|cause| format!("{cause} {}", printable(name.as_bytes())))
        };
        (0..data.events().len()).map(bind).collect()
    }

    fn bind(kind: Kind, tracepoint: &Tracepoint) -> Result<Self, String> {
        let field = |name| tracepoint.field(name).ok_or_else(|| format!("there is no field {name} in"));
        let is_lockdep = matches!(kind, Kind::Lockdep(_));
        let has_flags = matches!(kind, Kind::Lockdep(Step::Acquire) | Kind::WaitBegins);
        Ok(Self {
            kind,
            address: field(if is_lockdep { "lockdep_addr" } else { "lock_addr" })?,
            name: is_lockdep.then(|| field("name")).transpose()?,
            flags: has_flags.then(|| field("flags")).transpose()?,
        })
    }

    /// `None` if the raw data is too short.
    pub fn read<'a>(&self, raw: &'a [u8]) -> Option<LockEvent<'a>> {
        Some(LockEvent {
            address: self.address.read(raw)?,
            name: self.name.map_or(Some(&[][..]), |name| name.text(raw))?,
            flags: self.flags.map_or(Some(0), |flags| flags.read(raw))?,
        })
    }
}

fn kind_of(name: &str) -> Option<Kind> {
    Some(match name.strip_prefix("lock:")? {
        "lock_acquire" => Kind::Lockdep(Step::Acquire),
        "lock_acquired" => Kind::Lockdep(Step::Acquired),
        "lock_contended" => Kind::Lockdep(Step::Contended),
        "lock_release" => Kind::Lockdep(Step::Release),
        "contention_begin" => Kind::WaitBegins,
        "contention_end" => Kind::WaitEnds,
        _ => return None,
    })
}
