//! Where an event's records have their one-word fields. It is worked out once, as every record is asked for them.

use crate::{Attr, AttrFlags, BranchSampleType, SampleType as T};

/// The fields that start a sample, in order.
const HEAD: [T; 9] = [T::IDENTIFIER, T::IP, T::TID, T::TIME, T::ADDR, T::ID, T::STREAM_ID, T::CPU, T::PERIOD];
/// Those that end the other records.
const TRAILER: [T; 6] = [T::TID, T::TIME, T::ID, T::STREAM_ID, T::CPU, T::IDENTIFIER];

/// The index of each word of a [`SampleId`](crate::SampleId) that is there.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct IdLayout {
    pub thread: Option<u8>,
    pub time: Option<u8>,
    pub id: Option<u8>,
    pub stream_id: Option<u8>,
    pub cpu: Option<u8>,
    /// How many words they lie in.
    pub words: usize,
}

impl IdLayout {
    /// For those of `order` that are `present`. Of the two fields that hold the id, the later counts.
    fn new(order: &[T], present: T) -> Self {
        let index = |field| index(order, present, field);
        Self {
            thread: index(T::TID),
            time: index(T::TIME),
            id: index(T::ID).max(index(T::IDENTIFIER)),
            stream_id: index(T::STREAM_ID),
            cpu: index(T::CPU),
            words: count(order, present),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    pub head: IdLayout,
    pub trailer: IdLayout,
    pub ip: Option<u8>,
    pub addr: Option<u8>,
    pub period: Option<u8>,
    /// How many words a sample has before its fields of any length.
    pub fixed_words: usize,
    /// Whether it has any field after its call chain.
    pub has_tail: bool,
    /// Whether its branch stacks are followed by counters.
    pub has_branch_counters: bool,
}

impl Layout {
    pub fn new(attr: &Attr) -> Self {
        let present = attr.sample_type;
        let in_trailer = if attr.flags.contains(AttrFlags::SAMPLE_ID_ALL) { present } else { T::empty() };
        Self {
            head: IdLayout::new(&HEAD, present - T::PERIOD),
            trailer: IdLayout::new(&TRAILER, in_trailer),
            ip: index(&HEAD, present, T::IP),
            addr: index(&HEAD, present, T::ADDR),
            period: index(&HEAD, present, T::PERIOD),
            fixed_words: count(&HEAD, present),
            has_tail: !(T::from_iter(HEAD) | T::READ | T::CALLCHAIN).contains(present),
            has_branch_counters: attr.branch_sample_type.contains(BranchSampleType::COUNTERS),
        }
    }
}

fn index(order: &[T], present: T, field: T) -> Option<u8> {
    order.iter().filter(|&&it| present.contains(it)).position(|&it| it == field).map(|index| index as u8)
}

fn count(order: &[T], present: T) -> usize {
    order.iter().filter(|&&it| present.contains(it)).count()
}
