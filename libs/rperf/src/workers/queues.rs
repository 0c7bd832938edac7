//! Which waiting work a free worker takes next.
//!
//! A path is megabytes, and cores need not share a cache. So the worker that has made one should also read it, and
//! soon, before it makes another.

use std::collections::VecDeque;

/// One of the pool's threads, or the one that has started them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Worker(pub(super) usize);

impl Worker {
    pub(crate) fn current() -> Self {
        Self(rayon::current_thread_index().map_or(0, |index| index + 1))
    }
}

pub(crate) struct Queues<T> {
    /// For each worker, the work on what it has made.
    own: Vec<VecDeque<T>>,
    shared: VecDeque<T>,
}

impl<T> Queues<T> {
    pub(super) fn new(workers: usize) -> Self {
        Self { own: (0..workers).map(|_| VecDeque::new()).collect(), shared: VecDeque::new() }
    }

    pub(super) fn push(&mut self, best: Option<Worker>, work: T) {
        best.and_then(|best| self.own.get_mut(best.0)).unwrap_or(&mut self.shared).push_back(work);
    }

    /// A worker takes another's work only so as not to be idle.
    pub(super) fn pop(&mut self, worker: Worker) -> Option<T> {
        let own = self.own.get_mut(worker.0).and_then(VecDeque::pop_front);
        own.or_else(|| self.shared.pop_front())
            .or_else(|| self.own.iter_mut().max_by_key(|queue| queue.len())?.pop_front())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_takes_its_own_work_then_the_shared_and_then_that_of_others() {
        let mut queues = Queues::new(2);
        for (best, work) in [(Some(0), 'a'), (None, 'b'), (Some(1), 'c'), (Some(1), 'd'), (Some(7), 'e')] {
            queues.push(best.map(Worker), work);
        }
        assert_eq!(std::iter::from_fn(|| queues.pop(Worker(1))).collect::<String>(), "cdbea");
    }
}
