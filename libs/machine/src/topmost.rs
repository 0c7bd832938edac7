//! Which of some overlapping ranges is seen at each place.

use std::collections::BinaryHeap;
use std::ops::Range;

/// The places at which the answer changes, in order, each with the new answer.
#[derive(Debug)]
pub(crate) struct Topmost<T>(Box<[(u64, Option<T>)]>);

impl<T: Copy + Ord> Topmost<T> {
    /// Where ranges overlap, the greatest value hides the others.
    pub fn new(ranges: impl IntoIterator<Item = (Range<u64>, T)>) -> Self {
        let both_edges =
            |(range, value): (Range<u64>, T)| [(range.start, Some((value, range.end))), (range.end, None)];
        let mut edges: Vec<_> = ranges.into_iter().flat_map(both_edges).collect();
        edges.sort_by_key(|&(place, _)| place);
        let mut open = BinaryHeap::new();
        let mut answers = Vec::new();
        for together in edges.chunk_by(|one, other| one.0 == other.0) {
            let place = together[0].0;
            open.extend(together.iter().filter_map(|&(_, opened)| opened));
            while open.peek().is_some_and(|&(_, end)| end <= place) {
                open.pop();
            }
            answers.push((place, open.peek().map(|&(value, _)| value)));
        }
        answers.dedup_by_key(|&mut (_, value)| value);
        Self(answers.into())
    }

    pub fn find(&self, place: u64) -> Option<T> {
        self.0[..self.0.partition_point(|&(edge, _)| edge <= place)].last()?.1
    }
}

impl<T> Default for Topmost<T> {
    fn default() -> Self {
        Self(Box::default())
    }
}
