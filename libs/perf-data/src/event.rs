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
    /// One for each event.
    pub layouts: Vec<Layout>,
}

impl EventTable {
    pub fn push(&mut self, attr: Attr, ids: Words<'_>) {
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

    /// All events keep the id at the same place, so the first one tells where.
    fn owner_by_id(&self, kind: RecordType, body: Words<'_>) -> Result<usize, Damage> {
        let fields = self.events.first().ok_or(Damage::NoEvent)?.attr.sample_type;
        let is_sample = kind == RecordType::SAMPLE;
        if !(is_sample || self.sample_id_all()) {
            return Ok(0);
        }
        let words_between = if fields.contains(SampleType::IDENTIFIER) {
            0
        } else if !fields.contains(SampleType::ID) {
            return Err(Damage::NoEvent);
        } else if is_sample {
            fields.words_for(SampleType::IP | SampleType::TID | SampleType::TIME | SampleType::ADDR)
        } else {
            fields.words_for(SampleType::STREAM_ID | SampleType::CPU)
        };
        let id = if is_sample { body.get(words_between) } else { body.iter().nth_back(words_between) };
        let id = id.ok_or(Damage::TooShort)?;
        self.find(id).ok_or(Damage::UnknownId(id))
    }
}

impl SampleType {
    /// How many of these one-word fields are present.
    #[inline]
    fn words_for(self, fields: Self) -> usize {
        (self & fields).bits().count_ones() as usize
    }
}
