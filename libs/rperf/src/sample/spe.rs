//! What a sample from Arm SPE holds beside its addresses, in perf's terms.

use rperf_arm_spe::{DataSource, Events, Level, Record, Snoop};
use rperf_flow::{Address, BranchFlags, Datum};
use rperf_perf_data::{self as data, Branch as Entry};

use crate::request::MemorySamples;

/// The number of each datum. No PEBS record or notice has it.
const KEY: u16 = u16::MAX;

/// What a [memory sample](crate::SampleKind::Memory) is a sample of, in perf's order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum MemoryEvent {
    L1dMiss,
    L1dAccess,
    LlcMiss,
    LlcAccess,
    TlbMiss,
    TlbAccess,
    RemoteAccess,
    /// Any load or store, and any operation on vectors.
    Any,
}

impl MemoryEvent {
    pub(crate) const ALL: [Self; 8] = {
        use MemoryEvent::*;
        [L1dMiss, L1dAccess, LlcMiss, LlcAccess, TlbMiss, TlbAccess, RemoteAccess, Any]
    };

    /// Its name in perf, the letter that asks for it, and the event in a record that stands for it.
    #[inline]
    pub(crate) fn facts(self) -> (&'static str, MemorySamples, Events) {
        match self {
            Self::L1dMiss => ("l1d-miss", MemorySamples::FIRST_LEVEL, Events::L1D_REFILL),
            Self::L1dAccess => ("l1d-access", MemorySamples::FIRST_LEVEL, Events::L1D_ACCESS),
            Self::LlcMiss => ("llc-miss", MemorySamples::LAST_LEVEL, Events::LLC_MISS),
            Self::LlcAccess => ("llc-access", MemorySamples::LAST_LEVEL, Events::LLC_ACCESS),
            Self::TlbMiss => ("tlb-miss", MemorySamples::TLB, Events::TLB_WALK),
            Self::TlbAccess => ("tlb-access", MemorySamples::TLB, Events::TLB_ACCESS),
            Self::RemoteAccess => ("remote-access", MemorySamples::REMOTE, Events::REMOTE_ACCESS),
            Self::Any => ("memory", MemorySamples::ANY, Events::empty()),
        }
    }
}

/// What is known of a CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Core {
    pub midr: u64,
    /// The events that it can tell.
    pub events: u64,
}

/// The places of the data.
#[derive(Clone, Copy)]
enum Part {
    Events,
    Latency,
    DataSource,
    DataAddress,
    PhysicalAddress,
    PreviousTarget,
    BranchDetails,
}

/// Reads the [data](crate::Stacks::data) of a sample from Arm SPE. All parts of any other sample are zero.
#[derive(Clone, Copy, Debug)]
pub struct Spe<'a>(pub &'a [Datum]);

impl Spe<'_> {
    /// How many data each has.
    pub(crate) const DATA: usize = 7;

    #[inline]
    pub(crate) fn data(record: &Record, core: Core) -> [Datum; Spe::DATA] {
        let latency = record.latency.unwrap_or(0).into();
        let values = [
            record.events.bits(),
            latency,
            data_source(record, core),
            record.data_address.unwrap_or_default().0,
            record.physical_address.unwrap_or(0),
            record.previous_target.unwrap_or_default().0,
            branch_details(record, latency),
        ];
        values.map(|value| (KEY, value))
    }

    #[inline]
    fn get(self, part: Part) -> u64 {
        self.0.get(part as usize).filter(|&&(key, _)| key == KEY).map_or(0, |&(_, value)| value)
    }

    /// What befell the operation.
    #[inline]
    pub fn events(self) -> Events {
        Events::from_bits_retain(self.get(Part::Events))
    }

    /// The cycles from its dispatch to its end: perf's `weight`.
    #[inline]
    pub fn latency(self) -> u64 {
        self.get(Part::Latency)
    }

    /// Where its data was, as a `perf_mem_data_src`. It is zero unless it works on memory or on vectors.
    #[inline]
    pub fn data_source(self) -> u64 {
        self.get(Part::DataSource)
    }

    /// The virtual address of its data.
    #[inline]
    pub fn data_address(self) -> Address {
        Address(self.get(Part::DataAddress))
    }

    /// The physical one.
    #[inline]
    pub fn physical_address(self) -> u64 {
        self.get(Part::PhysicalAddress)
    }

    /// The target of the last taken branch before it.
    #[inline]
    pub fn previous_target(self) -> Address {
        Address(self.get(Part::PreviousTarget))
    }

    /// Those parts that a perf.data has fields for.
    pub fn values(self) -> data::Sample<'static> {
        let (weight, data_source, physical_addr) =
            (self.latency(), self.data_source(), self.physical_address());
        data::Sample { weight, data_source, physical_addr, ..data::Sample::default() }
    }

    /// The bits of its entry in a branch stack that no [`BranchFlags`] stand for.
    #[inline]
    pub(crate) fn branch_details(self) -> u64 {
        self.get(Part::BranchDetails)
    }
}

/// With the kinds of `PERF_BR_*`.
#[inline]
fn branch_details(record: &Record, cycles: u64) -> u64 {
    let flags = record.branch_flags();
    let is_conditional = flags.contains(BranchFlags::CONDITIONAL);
    let [plain, conditional] = if flags.contains(BranchFlags::CALL) {
        [4, 9]
    } else if flags.contains(BranchFlags::RETURN) {
        [6, 10]
    } else {
        [if record.operation.tells_calls() { 2 } else { 0 }, 1]
    };
    let not_taken = if flags.contains(BranchFlags::NOT_TAKEN) { Entry::NOT_TAKEN } else { 0 };
    cycles << 4 | if is_conditional { conditional } else { plain } << 20 | not_taken
}

/// With the fields and values of `perf_mem_data_src`.
#[inline]
fn data_source(record: &Record, core: Core) -> u64 {
    const UNKNOWN: u64 = 1;
    let (operation, has) = (record.operation, |events| record.events.intersects(events));
    let kind = match operation {
        _ if operation.is_store() => 4,
        _ if operation.is_memory() => 2,
        _ if operation.is_vector() => UNKNOWN,
        _ => return 0,
    };
    let outcome = |is_hit| if is_hit { 2 } else { 4 };
    let source = DataSource::of(record, core.midr);
    let (levels, number) = source.level.map_or((UNKNOWN, 0xf), |(level, is_hit)| {
        let (bit, number) = match level {
            Level::L1 => (3, 1),
            Level::FillBuffer => (4, 0xc),
            Level::L2 => (5, 2),
            Level::L3 => (6, 3),
            Level::Ram => (if source.is_remote { 8 } else { 7 }, 0xd),
            Level::OtherCluster => (10, 3),
            Level::OtherSocket => (11, 0xb),
            Level::Device => (12, 0xa),
        };
        (1 << bit | outcome(is_hit), number)
    });
    let would_tell = core.events & Events::DATA_SNOOPED.bits() != 0 && !operation.is_store();
    let snoop = match source.snoop.or(would_tell.then_some(Snoop::None)) {
        None => UNKNOWN,
        Some(Snoop::None) => 2,
        Some(Snoop::Hit) => 4,
        Some(Snoop::Modified) => 0x10,
    };
    let tlb =
        if has(Events::TLB_ACCESS | Events::TLB_WALK) { 0x20 | outcome(!has(Events::TLB_WALK)) } else { 0 };
    let distance = u64::from(source.is_remote) << 37 | u64::from(source.is_from_peer) << 39;
    kind | levels << 5 | snoop << 19 | tlb << 26 | number << 33 | distance
}
