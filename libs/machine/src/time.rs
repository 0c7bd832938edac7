//! Time, and values that change with it.

/// A point in time. Only the order matters: it can be a timestamp or a record's place in a file.
///
/// A fact at a moment is visible at that moment and later.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Moment(pub u64);

impl Moment {
    /// The first moment.
    pub const START: Self = Self(0);
    /// The last moment. An answer that holds until then holds for good.
    pub const END: Self = Self(u64::MAX);
}

/// A moment, and how far it can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    /// The kernel's own time, as in a sample. Only what had been mapped by then is seen.
    Exactly(Moment),
    /// Time worked out from a trace, which can lag. Where the running program has mapped nothing yet,
    /// its next mapping is seen.
    Estimated(Moment),
}

/// A value at every moment.
#[derive(Debug)]
pub(crate) struct Timeline<T> {
    first: T,
    changes: Vec<(Moment, T)>,
}

impl<T: Copy + PartialEq> Timeline<T> {
    pub fn new(first: T) -> Self {
        Self { first, changes: Vec::new() }
    }

    /// Changes the value from `at` on. `at` must not lie before an earlier change.
    pub fn set(&mut self, at: Moment, value: T) {
        self.changes.pop_if(|(since, _)| *since == at);
        if self.latest() != value {
            self.changes.push((at, value));
        }
    }

    pub fn latest(&self) -> T {
        self.changes.last().map_or(self.first, |&(_, value)| value)
    }

    /// The value at `at`, and the moment of the next change.
    pub fn at(&self, at: Moment) -> (T, Moment) {
        let (past, future) = self.changes.split_at(self.changes.partition_point(|&(since, _)| since <= at));
        let value = past.last().map_or(self.first, |&(_, value)| value);
        (value, future.first().map_or(Moment::END, |&(since, _)| since))
    }
}
