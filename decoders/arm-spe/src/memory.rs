//! Where a load or store found its data.
//!
//! The events tell hits and misses on any CPU. A Data Source packet tells more, but in numbers that each design
//! defines for itself.

use crate::{Events, Record};

/// A part of the memory system.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Level {
    L1,
    /// A line that was already on its way.
    FillBuffer,
    L2,
    L3,
    /// The level 3 cache of another cluster.
    OtherCluster,
    /// A cache of another socket.
    OtherSocket,
    Ram,
    Device,
}

/// What asking other caches gave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Snoop {
    /// None was asked.
    None,
    /// One had the data.
    Hit,
    /// One had modified it.
    Modified,
}

/// Where a load or store found its data, as far as that is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DataSource {
    /// The last level that it is known to have reached, and whether the data was there.
    pub level: Option<(Level, bool)>,
    /// What other caches said.
    pub snoop: Option<Snoop>,
    /// Whether another core handed the data over.
    pub is_from_peer: bool,
    /// Whether it lay in another socket.
    pub is_remote: bool,
}

const ARM: u64 = 0x41;
const HISILICON: u64 = 0x48;
const NVIDIA: u64 = 0x4e;
const AMPERE: u64 = 0xc0;
/// The Cortex and Neoverse cores that share one numbering.
const ARM_PARTS: [u64; 15] =
    [0xd0c, 0xd40, 0xd44, 0xd49, 0xd4b, 0xd4c, 0xd4d, 0xd4e, 0xd4f, 0xd81, 0xd82, 0xd84, 0xd85, 0xd87, 0xd89];

impl DataSource {
    /// That of a record from the CPU whose MIDR_EL1 is `midr`.
    pub fn of(record: &Record, midr: u64) -> Self {
        let (has, is_store) = (|events| record.events.intersects(events), record.operation.is_store());
        let design = match (midr >> 24 & 0xff, midr >> 4 & 0xfff) {
            (ARM, part) if ARM_PARTS.contains(&part) => Some(Self::of_arm as fn(u16) -> Self),
            (NVIDIA, 0x010) => Some(Self::of_arm as _),
            (AMPERE, 0xac4) => Some(Self::of_ampere as _),
            (HISILICON, 0xd06) => Some(Self::of_hisilicon as _),
            _ => None,
        };
        // On these designs, the events of a store say nothing of where its data went.
        let mut source = match design.zip(record.data_source) {
            _ if is_store && design.is_some() => {
                return Self { is_remote: has(Events::REMOTE_ACCESS), ..Self::default() };
            }
            Some((design, number)) if record.operation.is_memory() => design(number),
            _ => Self::default(),
        };
        if source == Self::default() && record.operation.is_memory() {
            source.level = level_by_events(record.events, is_store);
        }
        let snooped = if has(Events::DATA_MODIFIED) { Snoop::Modified } else { Snoop::Hit };
        source.snoop = source.snoop.or(has(Events::DATA_SNOOPED).then_some(snooped));
        source.is_remote |= has(Events::REMOTE_ACCESS);
        source
    }

    fn at(level: Level, snoop: Snoop) -> Self {
        Self { level: Some((level, true)), snoop: Some(snoop), ..Self::default() }
    }

    fn from_peer(level: Level) -> Self {
        Self {
            level: Some((level, true)),
            is_from_peer: true,
            is_remote: level == Level::OtherSocket,
            snoop: None,
        }
    }

    fn of_arm(number: u16) -> Self {
        match number {
            0 => Self::at(Level::L1, Snoop::None),
            8 => Self::at(Level::L2, Snoop::None),
            9 => Self::from_peer(Level::L2),
            10 | 12 => Self::from_peer(Level::L3),
            11 => Self::at(Level::L3, Snoop::Hit),
            13 => Self { is_from_peer: true, is_remote: true, ..Self::default() },
            14 => Self::at(Level::Ram, Snoop::None),
            _ => Self::default(),
        }
    }

    fn of_ampere(number: u16) -> Self {
        let same = [(0, 9), (3, 11), (5, 13), (7, 14), (8, 0), (9, 8)];
        same.into_iter()
            .find(|&(own, _)| own == number)
            .map_or_else(Self::default, |(_, arm)| Self::of_arm(arm))
    }

    fn of_hisilicon(number: u16) -> Self {
        let source = match number {
            0 | 1 => Self::from_peer(Level::L2),
            2 | 3 => Self::at(Level::L3, Snoop::Hit),
            4 | 5 => Self::from_peer(Level::OtherCluster),
            6 | 7 => Self::from_peer(Level::OtherSocket),
            8 => Self::at(Level::Ram, Snoop::None),
            9 => Self { level: Some((Level::Ram, true)), is_remote: true, ..Self::default() },
            13 => Self::at(Level::Device, Snoop::None),
            16 | 17 => Self::at(Level::L2, Snoop::None),
            18 => Self::at(Level::L1, Snoop::None),
            _ => Self::default(),
        };
        if matches!(number, 1 | 3 | 5 | 7 | 17) {
            Self { snoop: Some(Snoop::Modified), ..source }
        } else {
            source
        }
    }
}

/// A load ends at its first hit. A store may go on after one, so its last level counts.
fn level_by_events(events: Events, is_store: bool) -> Option<(Level, bool)> {
    let levels = [
        (Level::L1, Events::L1D_ACCESS, Events::L1D_REFILL),
        (
            Level::FillBuffer,
            if is_store { Events::empty() } else { Events::RECENTLY_FETCHED },
            Events::empty(),
        ),
        (Level::L2, Events::L2D_ACCESS, Events::L2D_MISS),
        (Level::L3, Events::LLC_ACCESS, Events::LLC_MISS),
    ];
    let reached = levels.into_iter().filter(|&(_, access, miss)| events.intersects(access | miss));
    let mut outcomes = reached.map(|(level, _, miss)| (level, !events.intersects(miss)));
    outcomes.clone().find(|&(_, is_hit)| is_hit && !is_store).or_else(|| outcomes.next_back())
}
