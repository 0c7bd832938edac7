//! Runs work on a pool of threads, or on demand if there is to be only one.

use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rayon::{ScopeFifo, ThreadPoolBuilder};

use crate::{Error, Options};

/// Work whose result will be needed.
pub(crate) enum Task<'s, T> {
    Deferred(Box<dyn FnOnce() -> T + 's>),
    Spawned(Receiver<T>),
}

impl<T> Task<'_, T> {
    pub(crate) fn wait(self) -> T {
        match self {
            Self::Deferred(work) => work(),
            Self::Spawned(result) => result.recv().expect("a worker thread has panicked"),
        }
    }
}

/// Starts tasks that may borrow for `'s`.
#[derive(Clone, Copy)]
pub(crate) struct Workers<'a, 's> {
    pool: Option<&'a ScopeFifo<'s>>,
    count: usize,
}

impl<'s> Workers<'_, 's> {
    /// Calls `lead` on this thread, with as many workers as the options ask for.
    pub(crate) fn run<T>(options: &Options, lead: impl FnOnce(Workers<'_, 's>) -> T) -> Result<T, Error> {
        let count = options.jobs.get();
        if count == 1 {
            return Ok(lead(Workers { pool: None, count }));
        }
        if count > Options::MAX_JOBS {
            return Err(Error::Workers(count, format!("the limit is {}", Options::MAX_JOBS)));
        }
        let pool = ThreadPoolBuilder::new().num_threads(count).build();
        let pool = pool.map_err(|cause| Error::Workers(count, cause.to_string()))?;
        Ok(pool.in_place_scope_fifo(|scope| lead(Workers { pool: Some(scope), count })))
    }

    /// How many tasks of one kind should be under way to keep all workers busy. Zero if there is no pool.
    pub(crate) fn window(self) -> usize {
        if self.pool.is_some() { 2 * self.count } else { 0 }
    }

    pub(crate) fn spawn<T: Send + 's>(self, work: impl FnOnce() -> T + Send + 's) -> Task<'s, T> {
        let Some(pool) = self.pool else { return Task::Deferred(Box::new(work)) };
        let (sender, result) = sync_channel(1);
        // No one listens if the pass has ended early.
        pool.spawn_fifo(move |_| _ = sender.send(work()));
        Task::Spawned(result)
    }

    /// Room for a value of each worker's own.
    pub(crate) fn local<T>(self) -> Local<T> {
        Local((0..self.count).map(|_| Mutex::new(None)).collect())
    }
}

/// A value for each worker, made when it is first needed.
pub(crate) struct Local<T>(Vec<Mutex<Option<T>>>);

impl<T> Local<T> {
    /// The values of all workers, which must be done.
    pub(crate) fn take_all(&self) -> Vec<T> {
        self.0
            .iter()
            .filter_map(|value| value.lock().unwrap_or_else(PoisonError::into_inner).take())
            .collect()
    }

    pub(crate) fn mine(&self) -> MutexGuard<'_, Option<T>> {
        let index = rayon::current_thread_index().unwrap_or(0) % self.0.len();
        self.0[index].lock().unwrap_or_else(PoisonError::into_inner)
    }
}
