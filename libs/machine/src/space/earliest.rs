//! Which of a series of maps was the first to cover an address.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rperf_flow::{Address, MapId};

use super::forest::Forest;

/// The addresses at which the answer changes, in order, each with the new answer.
#[derive(Debug, Default)]
pub(super) struct Earliest(Box<[(Address, Option<MapId>)]>);

impl Earliest {
    pub fn new(ids: &[MapId], forest: &Forest) -> Self {
        let mut edges: Vec<_> = ids
            .iter()
            .flat_map(|&id| [(forest.map(id).start, Some(id)), (forest.map(id).end, None)])
            .collect();
        edges.sort_unstable();
        let mut open = BinaryHeap::new();
        for (address, id) in &mut edges {
            open.extend(id.map(Reverse));
            while open.peek().is_some_and(|&Reverse(id)| forest.map(id).end <= *address) {
                open.pop();
            }
            *id = open.peek().map(|&Reverse(id)| id);
        }
        edges.dedup_by_key(|&mut (_, id)| id);
        Self(edges.into())
    }

    pub fn find(&self, address: Address) -> Option<MapId> {
        self.0[..self.0.partition_point(|&(edge, _)| edge <= address)].last()?.1
    }
}
