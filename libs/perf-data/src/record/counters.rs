//! The counter values in a sample.

use crate::bytes::Cursor;
use crate::{Damage, ReadFormat, Words};

/// The counter values in a sample: one event's, or those of its whole group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters<'a> {
    /// The layout of `words`.
    pub format: ReadFormat,
    /// The `read_format` structure of `perf_event_open(2)`.
    pub words: Words<'a>,
}

/// One counter's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counter {
    /// The count so far.
    pub value: u64,
    /// The id of its event.
    pub id: Option<u64>,
    /// How many of its samples were lost.
    pub lost: Option<u64>,
}

// One counter:  value, times, id, lost.
// A group:      count, times, and for each member: value, id, lost.
impl<'a> Counters<'a> {
    /// For how many nanoseconds the event was enabled.
    pub fn time_enabled(&self) -> Option<u64> {
        self.word_if(ReadFormat::TOTAL_TIME_ENABLED, 1)
    }

    /// For how many nanoseconds the event was counting.
    pub fn time_running(&self) -> Option<u64> {
        self.word_if(ReadFormat::TOTAL_TIME_RUNNING, self.time_words())
    }

    /// The counters, the group's leader first.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Counter> + use<'a> {
        let this = *self;
        let is_group = this.format.contains(ReadFormat::GROUP);
        let first = this.time_words() + usize::from(is_group);
        (first..this.words.len()).step_by(this.counter_words()).filter_map(move |at| {
            Some(Counter {
                value: this.words.get(if is_group { at } else { 0 })?,
                id: this.word_if(ReadFormat::ID, at + 1),
                lost: this.word_if(ReadFormat::LOST, at + this.counter_words() - 1),
            })
        })
    }

    pub(crate) fn parse(format: ReadFormat, fields: &mut Cursor<'a>) -> Result<Self, Damage> {
        let layout = Self { format, words: Words::default() };
        let (times, each) = (layout.time_words() as u64, layout.counter_words() as u64);
        let members = { *fields }.u64_if(format.contains(ReadFormat::GROUP))?;
        let words =
            members.map_or(times + each, |count| count.saturating_mul(each).saturating_add(1 + times));
        Ok(Self { format, words: fields.words(words)? })
    }

    fn word_if(&self, field: ReadFormat, index: usize) -> Option<u64> {
        self.words.get(index).filter(|_| self.format.contains(field))
    }

    fn time_words(&self) -> usize {
        (self.format & (ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING)).bits().count_ones()
            as usize
    }

    fn counter_words(&self) -> usize {
        1 + (self.format & (ReadFormat::ID | ReadFormat::LOST)).bits().count_ones() as usize
    }
}
