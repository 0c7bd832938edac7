//! The branches that a slice tells the branch rings of.

use std::ops::Range;
use std::sync::Arc;

use rperf_flow::Branch;

/// They are numbered from the oldest on, but lie newest first, so that a branch stack can be a part of them.
#[derive(Clone, Debug, Default)]
pub(crate) struct History(Arc<Vec<Branch>>);

impl History {
    pub(super) fn new(mut oldest_first: Vec<Branch>) -> Self {
        oldest_first.reverse();
        Self(Arc::new(oldest_first))
    }

    pub(crate) fn newest_first(&self, numbers: Range<u32>) -> &[Branch] {
        &self.0[self.0.len() - numbers.end as usize..self.0.len() - numbers.start as usize]
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
