//! The events that perf makes up to own the samples of a trace.

use rperf_flow::Notice;
use rperf_perf_data::{Attr, AttrFlags, BranchSampleType, Event, SampleType};

use crate::recording::Recording;
use crate::request::{Itrace, Period};
use crate::sample::{MemoryEvent, SampleKind};
use crate::trace::{Format, Trace};

/// The kind of the events that no PMU counts.
pub(crate) const SYNTHETIC_KIND: u32 = 1 << 31;

/// What the events take over from the one that recorded the trace.
const INHERITED_FLAGS: AttrFlags = AttrFlags::EXCLUDE_USER
    .union(AttrFlags::EXCLUDE_KERNEL)
    .union(AttrFlags::EXCLUDE_HV)
    .union(AttrFlags::EXCLUDE_HOST)
    .union(AttrFlags::EXCLUDE_GUEST)
    .union(AttrFlags::SAMPLE_ID_ALL);

/// One of those events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Synthetic {
    Branches,
    Instructions,
    Cycles,
    Transactions,
    Write,
    Cbr,
    Psb,
    Mwait,
    PowerEntry,
    ExecutionStop,
    PowerExit,
    ControlFlow,
    InterruptFlag,
    Memory(MemoryEvent),
}

impl Synthetic {
    /// In perf's order.
    pub(crate) const ALL: [Self; 21] = {
        use Synthetic::*;
        [
            Memory(MemoryEvent::L1dMiss),
            Memory(MemoryEvent::L1dAccess),
            Memory(MemoryEvent::LlcMiss),
            Memory(MemoryEvent::LlcAccess),
            Memory(MemoryEvent::TlbMiss),
            Memory(MemoryEvent::TlbAccess),
            Branches,
            Memory(MemoryEvent::RemoteAccess),
            Memory(MemoryEvent::Any),
            Instructions,
            Cycles,
            Transactions,
            Write,
            Cbr,
            Psb,
            Mwait,
            PowerEntry,
            ExecutionStop,
            PowerExit,
            ControlFlow,
            InterruptFlag,
        ]
    };

    /// Its attr's kind and config, and its name unless that follows from the attr.
    fn facts(self) -> (u32, u64, Option<&'static str>) {
        match self {
            Self::Branches => (Attr::HARDWARE, 4, None),
            Self::Instructions => (Attr::HARDWARE, 1, None),
            Self::Cycles => (Attr::HARDWARE, 0, None),
            Self::Memory(event) => (Attr::HARDWARE, 0, Some(event.facts().0)),
            Self::Transactions => (Attr::HARDWARE, 1, Some("transactions")),
            Self::Write => (SYNTHETIC_KIND, 0, Some("ptwrite")),
            Self::Mwait => (SYNTHETIC_KIND, 1, Some("mwait")),
            Self::PowerEntry => (SYNTHETIC_KIND, 2, Some("pwre")),
            Self::ExecutionStop => (SYNTHETIC_KIND, 3, Some("exstop")),
            Self::PowerExit => (SYNTHETIC_KIND, 4, Some("pwrx")),
            Self::Cbr => (SYNTHETIC_KIND, 5, Some("cbr")),
            Self::Psb => (SYNTHETIC_KIND, 6, Some("psb")),
            Self::ControlFlow => (SYNTHETIC_KIND, 7, Some("evt")),
            Self::InterruptFlag => (SYNTHETIC_KIND, 8, Some("iflag")),
        }
    }

    pub(crate) fn identity(self) -> (u32, u64) {
        (self.facts().0, self.facts().1)
    }

    fn exists(self, trace: &Trace, itrace: &Itrace) -> bool {
        let capabilities = trace.capabilities();
        match self {
            Self::Branches => itrace.branches,
            Self::Instructions => itrace.instructions.is_some(),
            Self::Memory(event) => !trace.has_flow() && itrace.memory.contains(event.facts().1),
            _ if trace.format() != Format::IntelPt => false,
            Self::Cycles => itrace.cycles.is_some(),
            Self::Transactions => itrace.transactions,
            Self::Write => itrace.writes,
            Self::Cbr | Self::Psb => itrace.power,
            Self::ControlFlow => itrace.interrupts && capabilities.control_flow_events,
            Self::InterruptFlag => itrace.interrupts && capabilities.interrupt_flag,
            _ => itrace.power && capabilities.power_events,
        }
    }

    #[inline]
    fn of(kind: SampleKind) -> Option<Self> {
        Some(match kind {
            SampleKind::Branch => Self::Branches,
            SampleKind::Instruction { .. } => Self::Instructions,
            SampleKind::Cycles { .. } => Self::Cycles,
            SampleKind::Memory { event, .. } => Self::Memory(event),
            SampleKind::Cbr { .. } => Self::Cbr,
            SampleKind::Psb { .. } => Self::Psb,
            SampleKind::Notice(Notice::Transaction) => Self::Transactions,
            SampleKind::Notice(Notice::Write { .. }) => Self::Write,
            SampleKind::Notice(Notice::Mwait(_)) => Self::Mwait,
            SampleKind::Notice(Notice::PowerEntry(_)) => Self::PowerEntry,
            SampleKind::Notice(Notice::ExecutionStop { .. }) => Self::ExecutionStop,
            SampleKind::Notice(Notice::PowerExit(_)) => Self::PowerExit,
            SampleKind::Notice(Notice::ControlFlow { .. }) => Self::ControlFlow,
            SampleKind::Notice(Notice::InterruptFlag { .. }) => Self::InterruptFlag,
            _ => return None,
        })
    }

    /// A number of its own, below the length of [`Self::ALL`].
    #[inline]
    fn index(self) -> usize {
        match self {
            Self::Branches => 0,
            Self::Instructions => 1,
            Self::Memory(event) => 2 + event as usize,
            // The rare ones follow those in the list.
            _ => Self::ALL.iter().position(|&event| event == self).unwrap_or(0),
        }
    }

    /// Its name and attr for Arm SPE, whose events all have the same fields. `recorded` are those of its own.
    fn of_operations(self, mut attr: Attr, recorded: SampleType, itrace: &Itrace) -> (&'static str, Attr) {
        attr.sample_type |= SampleType::PERIOD | SampleType::ADDR | SampleType::DATA_SRC | SampleType::WEIGHT;
        attr.sample_type |= recorded & SampleType::PHYS_ADDR;
        if itrace.branch_stack.is_some() && !matches!(self, Self::Memory(_)) {
            add_branch_stack(&mut attr);
        }
        match self {
            Self::Memory(event) => (event.facts().0, attr),
            Self::Branches => ("branch", attr),
            _ => ("instructions", Attr { config: self.identity().1, ..attr }),
        }
    }

    /// Its attr, from what all such attrs share.
    fn attr(self, mut attr: Attr, trace: &Trace, itrace: &Itrace) -> Attr {
        (attr.kind, attr.config) = self.identity();
        if self == Self::Branches {
            attr.sample_type |= SampleType::ADDR | SampleType::PERIOD;
            return attr;
        }
        attr.sample_type.set(SampleType::CALLCHAIN, itrace.callchain.is_some());
        attr.sample_type.set(SampleType::RAW, attr.kind == SYNTHETIC_KIND);
        if itrace.branch_stack.is_some() {
            add_branch_stack(&mut attr);
        }
        if let (Self::Instructions | Self::Cycles, Some(period)) =
            (self, itrace.instructions.or(itrace.cycles))
        {
            attr.sample_type |= SampleType::PERIOD;
            attr.sample_period = match period {
                Period::Instructions(count) | Period::Ticks(count) => count,
                Period::Nanoseconds(time) => trace.ticks_in(time).unwrap_or(0),
            };
        }
        attr
    }
}

/// There is no `HW_INDEX`: a trace has none to give, and AutoFDO cannot read samples that hold one.
pub(crate) fn add_branch_stack(attr: &mut Attr) {
    attr.sample_type |= SampleType::BRANCH_STACK;
    attr.branch_sample_type = BranchSampleType::ANY;
}

/// The events that perf makes up to own the samples of a trace. They have no ids.
#[derive(Clone, Debug, Default)]
pub struct SyntheticEvents {
    events: Vec<Event>,
    indexes: [Option<u8>; Synthetic::ALL.len()],
}

impl SyntheticEvents {
    /// The kind of those that no PMU counts, such as `psb`.
    pub const KIND: u32 = SYNTHETIC_KIND;

    /// Those for the samples that `itrace` asks of a recording.
    pub fn new(recording: &Recording, itrace: &Itrace) -> Self {
        let mut all = Self::default();
        let Some(trace) = recording.trace() else { return all };
        let source = recording.perf_data().and_then(|data| data.events().get(trace.event().unwrap_or(0)));
        let source = source.map(|event| event.attr.clone()).unwrap_or_default();
        let mut shared = Attr {
            sample_period: 1,
            sample_type: SampleType::IP | SampleType::TID,
            // perf wants it to be the same for all events.
            read_format: source.read_format,
            flags: source.flags & INHERITED_FLAGS,
            ..Attr::default()
        };
        shared.sample_type.set(SampleType::TIME, trace.is_timed());
        shared.sample_type.set(SampleType::CPU, trace.is_per_cpu());
        for event in Synthetic::ALL.into_iter().filter(|event| event.exists(trace, itrace)) {
            let (name, attr) = if trace.has_flow() {
                let attr = event.attr(shared.clone(), trace, itrace);
                (event.facts().2.map_or_else(|| attr.default_name(&[]), str::to_owned), attr)
            } else {
                let (name, attr) = event.of_operations(shared.clone(), source.sample_type, itrace);
                (name.to_owned(), attr)
            };
            all.indexes[event.index()] = Some(all.events.len() as u8);
            all.events.push(Event { name, attr, ids: Vec::new() });
        }
        all
    }

    /// The events.
    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// The index of a sample's event, if these follow so many `recorded` events. An error has none.
    #[inline]
    pub fn index_of(&self, kind: SampleKind, recorded: usize) -> Option<usize> {
        match kind {
            SampleKind::Pebs { event, .. } => Some(event as usize),
            _ => self.indexes[Synthetic::of(kind)?.index()].map(|index| recorded + usize::from(index)),
        }
    }
}
