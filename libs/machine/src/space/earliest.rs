//! Which of a series of maps was the first to cover an address.

use std::cmp::Reverse;

use rperf_flow::{Address, MapId};

use super::forest::Forest;
use crate::topmost::Topmost;

#[derive(Debug, Default)]
pub(super) struct Earliest(Topmost<Reverse<MapId>>);

impl Earliest {
    pub fn new(ids: &[MapId], forest: &Forest) -> Self {
        Self(Topmost::new(ids.iter().map(|&id| (forest.map(id).start.0..forest.map(id).end.0, Reverse(id)))))
    }

    pub fn find(&self, address: Address) -> Option<MapId> {
        self.0.find(address.0).map(|Reverse(id)| id)
    }
}
