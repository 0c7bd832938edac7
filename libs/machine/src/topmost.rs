//! Which of some overlapping ranges is seen at each place.

use std::collections::BinaryHeap;
use std::ops::Range;

/// About how many edges a bucket has.
const BUCKET_EDGES: usize = 4;
/// Fewer edges are searched as quickly without buckets.
const FEWEST_INDEXED: usize = 64;

#[derive(Debug)]
pub(crate) struct Topmost<T> {
    /// The places at which the answer changes, in order, each with the new answer.
    edges: Box<[(u64, Option<T>)]>,
    buckets: Option<Box<Buckets>>,
}

/// Equal spans of places. A search of all the symbols of a large program would miss the CPU's caches at most steps.
#[derive(Debug)]
struct Buckets {
    start: u64,
    shift: u32,
    /// How many edges lie before each.
    edges_before: Box<[u32]>,
}

impl Buckets {
    fn new<T>(edges: &[(u64, T)]) -> Self {
        // A few edges can lie far from all others, as the kernel's modules do.
        let outliers = edges.len() / 32;
        let (start, end) = (edges[outliers].0, edges[edges.len() - 1 - outliers].0);
        let shift = ((end - start) / (edges.len() / BUCKET_EDGES) as u64).max(1).ilog2();
        let mut passed = 0;
        let edges_before = (0..=(end - start) >> shift).map(|bucket| {
            passed += edges[passed..].iter().take_while(|edge| edge.0 < start + (bucket << shift)).count();
            passed as u32
        });
        Self { start, shift, edges_before: edges_before.collect() }
    }

    /// All edges before these lie before `place`, and all after them after it.
    fn edges_near(&self, place: u64) -> Option<Range<usize>> {
        let bucket = usize::try_from(place.checked_sub(self.start)? >> self.shift).ok()?;
        let &[first, end] = self.edges_before.get(bucket..)?.first_chunk()?;
        Some(first as usize..end as usize)
    }
}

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
            while open.peek().is_some_and(|&(_, end)| end <= place) {
                open.pop();
            }
            together
                .iter()
                .filter_map(|&(_, opened)| opened)
                .filter(|&(_, end)| end > place)
                .for_each(|opened| open.push(opened));
            answers.push((place, open.peek().map(|&(value, _)| value)));
        }
        answers.dedup_by_key(|&mut (_, value)| value);
        let buckets = (answers.len() >= FEWEST_INDEXED).then(|| Box::new(Buckets::new(&answers)));
        Self { edges: answers.into(), buckets }
    }

    pub fn find(&self, place: u64) -> Option<T> {
        let near = self.buckets.as_ref().and_then(|buckets| buckets.edges_near(place));
        let near = near.unwrap_or(0..self.edges.len());
        self.edges[..near.start + self.edges[near].partition_point(|&(edge, _)| edge <= place)].last()?.1
    }
}

impl<T> Default for Topmost<T> {
    fn default() -> Self {
        Self { edges: Box::default(), buckets: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_ranges_agree_with_a_plain_search() {
        for (base, scale) in [(0, 1), (1000, 37), (u64::MAX - 5000, 1), (0, 1 << 51)] {
            let range = |n: u64| base + n * n % 4093 * scale..base + (n * n % 4093 + n % 23) * scale;
            let ranges: Vec<_> =
                (0..300).map(|n| (range(n), n)).chain([(u64::MAX - 9..u64::MAX, 0)]).collect();
            let topmost = Topmost::new(ranges.clone());
            assert!(topmost.buckets.is_some());
            let edges = ranges.iter().flat_map(|(range, _)| [range.start, range.end]);
            for place in edges.flat_map(|edge| [edge.wrapping_sub(1), edge, edge.wrapping_add(1)]) {
                let covering = ranges.iter().filter(|(range, _)| range.contains(&place));
                assert_eq!(topmost.find(place), covering.map(|&(_, value)| value).max(), "{place}");
            }
        }
    }
}
