//! Runs work on a pool of threads, or on demand if there is to be only one.

mod queues;

use std::num::NonZeroUsize;
use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rayon::{ScopeFifo, ThreadPoolBuilder};

use self::queues::Queues;
pub(crate) use self::queues::Worker;
use crate::error::Error;
use crate::request::Options;

/// Up to so many jobs, the calling thread is one of the workers: as a further thread, it would interrupt them at each
/// result. With more, its own step is what all wait for.
const MOST_JOBS_WITH_CALLER: usize = 8;

/// Work whose result will be needed.
pub(crate) enum Task<'s, T> {
    Deferred(Box<dyn FnOnce() -> T + 's>),
    /// With the work that may be done while waiting for it.
    Spawned(Receiver<T>, Option<SharedQueues<'s>>),
}

impl<T> Task<'_, T> {
    pub(crate) fn wait(self) -> T {
        match self {
            Self::Deferred(work) => work(),
            Self::Spawned(result, queues) => loop {
                if let Ok(done) = result.try_recv() {
                    break done;
                }
                if !queues.as_ref().is_some_and(do_next) {
                    break result.recv().expect("a worker thread has panicked");
                }
            },
        }
    }
}

type SharedQueues<'s> = Arc<Mutex<Queues<Box<dyn FnOnce() + Send + 's>>>>;

/// False if no work waits.
fn do_next(queues: &SharedQueues<'_>) -> bool {
    let next = locked(queues).pop(Worker::current());
    next.map(|work| work()).is_some()
}

/// Starts tasks that may borrow for `'s`.
#[derive(Clone, Copy)]
pub(crate) struct Workers<'a, 's> {
    pool: Option<(&'a ScopeFifo<'s>, &'a SharedQueues<'s>)>,
    count: usize,
}

impl<'s> Workers<'_, 's> {
    /// Calls `lead` on this thread, with so many workers.
    pub(crate) fn run<T>(jobs: NonZeroUsize, lead: impl FnOnce(Workers<'_, 's>) -> T) -> Result<T, Error> {
        let count = jobs.get();
        if count == 1 {
            return Ok(lead(Workers { pool: None, count }));
        }
        if count > Options::MAX_JOBS {
            return Err(Error::Workers(count, format!("the limit is {}", Options::MAX_JOBS)));
        }
        let pool =
            ThreadPoolBuilder::new().num_threads(count - usize::from(count <= MOST_JOBS_WITH_CALLER)).build();
        let pool = pool.map_err(|cause| Error::Workers(count, cause.to_string()))?;
        let queues = Arc::new(Mutex::new(Queues::new(count + 1)));
        Ok(pool.in_place_scope_fifo(|scope| lead(Workers { pool: Some((scope, &queues)), count })))
    }

    /// How many tasks of one kind should be under way to keep all workers busy. Zero if there is no pool.
    pub(crate) fn window(self) -> usize {
        if self.pool.is_some() { 2 * self.count } else { 0 }
    }

    pub(crate) fn spawn<T: Send + 's>(self, work: impl FnOnce() -> T + Send + 's) -> Task<'s, T> {
        self.spawn_on(None, work)
    }

    /// Like [`Self::spawn`], for work that is `best` done by the worker that has made its input.
    pub(crate) fn spawn_on<T: Send + 's>(
        self,
        best: Option<Worker>,
        work: impl FnOnce() -> T + Send + 's,
    ) -> Task<'s, T> {
        let Some((pool, queues)) = self.pool else { return Task::Deferred(Box::new(work)) };
        let (sender, result) = sync_channel(1);
        // No one listens if the pass has ended early.
        locked(queues).push(best, Box::new(move || _ = sender.send(work())));
        // The pool gets one turn for each piece of work, and the queues say which is done in it.
        let of_pool = Arc::clone(queues);
        pool.spawn_fifo(move |_| _ = do_next(&of_pool));
        Task::Spawned(result, (self.count <= MOST_JOBS_WITH_CALLER).then(|| Arc::clone(queues)))
    }

    /// A slot for a value of each worker's own.
    pub(crate) fn local<T>(self) -> Local<T> {
        Local((0..self.count).map(|_| Mutex::new(None)).collect())
    }
}

/// What `work` makes of each item, on up to `jobs` threads.
pub(crate) fn map<T: Sync, R: Send>(
    jobs: NonZeroUsize,
    items: &[T],
    work: impl Fn(&T) -> R + Sync,
) -> Result<Vec<R>, Error> {
    let jobs = jobs.min(NonZeroUsize::new(items.len()).unwrap_or(NonZeroUsize::MIN));
    Workers::run(jobs, |workers| {
        let tasks: Vec<_> = items.iter().map(|item| workers.spawn(|| work(item))).collect();
        tasks.into_iter().map(|task| task.wait()).collect()
    })
}

/// A value for each worker, made when it is first needed.
pub(crate) struct Local<T>(Vec<Mutex<Option<T>>>);

impl<T> Local<T> {
    /// The values of all workers, which must be done.
    pub(crate) fn drain(&self) -> Vec<T> {
        self.0.iter().filter_map(|value| locked(value).take()).collect()
    }

    pub(crate) fn mine(&self) -> MutexGuard<'_, Option<T>> {
        locked(&self.0[Worker::current().0 % self.0.len()])
    }
}

fn locked<T>(value: &Mutex<T>) -> MutexGuard<'_, T> {
    value.lock().unwrap_or_else(PoisonError::into_inner)
}
