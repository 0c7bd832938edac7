//! The events of a recording, and which of them a record belongs to.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::record::layout::Layout;
use crate::{Attr, AttrFlags, Damage, RecordType, SampleType, Words};

/// Something that was counted, sampled or traced.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Event {
    /// The name that perf shows, such as `cycles:u`.
    pub name: String,
    /// The configuration.
    pub attr: Attr,
    /// The ids that its records carry: one for each CPU or thread on which it was opened.
    pub ids: Vec<u64>,
}

#[derive(Debug, Default)]
pub(crate) struct EventTable {
    pub events: Vec<Event>,
    by_id: FxHashMap<u64, usize>,
    /// How many words lie before the id in a sample, and after it in another record. All events agree in that.
    words_beside_id: Option<[usize; 2]>,
    /// One for each event.
    pub layouts: Vec<Layout>,
}

impl EventTable {
    pub fn push(&mut self, attr: Attr, ids: Words<'_>) {
        if self.events.is_empty() {
            self.words_beside_id = attr.sample_type.words_beside_id();
        }
        self.by_id.extend(ids.iter().map(|id| (id, self.events.len())));
        self.layouts.push(Layout::new(&attr));
        self.events.push(Event { name: String::new(), attr, ids: ids.iter().collect() });
    }

    /// If one member of a group asks for branch counters, the kernel writes them for all.
    pub fn join_group(&mut self, members: Range<usize>) {
        if let Some(group) = self.layouts.get_mut(members)
            && group.iter().any(|member| member.has_branch_counters)
        {
            group.iter_mut().for_each(|member| member.has_branch_counters = true);
        }
    }

    /// Whether records other than samples say where they come from. perf asks only the first event.
    #[inline]
    pub fn sample_id_all(&self) -> bool {
        self.events.first().is_some_and(|first| first.attr.flags.contains(AttrFlags::SAMPLE_ID_ALL))
    }

    /// Records that perf makes up itself have the id 0, and count as the first event's.
    #[inline]
    pub fn find(&self, id: u64) -> Option<usize> {
        match self.events.len() {
            0 => None,
            1 => Some(0),
            _ if id == 0 => Some(0),
            _ => self.by_id.get(&id).copied().or_else(|| (!self.sample_id_all()).then_some(0)),
        }
    }

    /// The event of a kernel record.
    #[inline(always)]
    pub fn owner(&self, kind: RecordType, body: Words<'_>) -> Result<usize, Damage> {
        if self.events.len() == 1 { Ok(0) } else { self.owner_by_id(kind, body) }
    }

    #[inline]
    fn owner_by_id(&self, kind: RecordType, body: Words<'_>) -> Result<usize, Damage> {
        let id = match self.words_beside_id {
            _ if kind != RecordType::SAMPLE && !self.events.is_empty() && !self.sample_id_all() => {
                return Ok(0);
            }
            None => return Err(Damage::NoEvent),
            Some([before, _]) if kind == RecordType::SAMPLE => body.get(before),
            Some([_, after]) => body.len().checked_sub(after + 1).and_then(|index| body.get(index)),
        };
        let id = id.ok_or(Damage::TooShort)?;
        self.find(id).ok_or(Damage::UnknownId(id))
    }
}

impl SampleType {
    fn words_beside_id(self) -> Option<[usize; 2]> {
        let sides = [Self::IP | Self::TID | Self::TIME | Self::ADDR, Self::STREAM_ID | Self::CPU];
        match self.contains(Self::IDENTIFIER) {
            true => Some([0, 0]),
            false => {
                self.contains(Self::ID).then(|| sides.map(|side| (self & side).bits().count_ones() as usize))
            }
        }
    }
}
