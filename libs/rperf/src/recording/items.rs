//! Turns a pass, which pushes, into an iterator.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::JoinHandle;

use rperf_flow::Totals;

use super::Recording;
use crate::error::Error;

/// Items cross to the caller's thread in groups of this many.
const GROUP: usize = 1 << 12;

/// The items of a pass, which runs a little ahead on threads of its own, and stops when this is dropped.
/// An error is the last item.
#[derive(Debug)]
pub struct Items<T> {
    group: std::vec::IntoIter<T>,
    groups: Receiver<Vec<T>>,
    pass: Option<JoinHandle<Result<Totals, Stop>>>,
    totals: Option<Totals>,
}

/// Why a pass ends early.
#[derive(Debug)]
pub(crate) enum Stop {
    Failed(Error),
    Dropped,
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub(crate) struct Outlet<T>(Vec<T>, SyncSender<Vec<T>>);

impl<T> Outlet<T> {
    #[inline]
    pub(crate) fn send(&mut self, item: T) -> Result<(), Stop> {
        self.0.push(item);
        if self.0.len() < GROUP { Ok(()) } else { self.flush() }
    }

    fn flush(&mut self) -> Result<(), Stop> {
        self.1.send(std::mem::replace(&mut self.0, Vec::with_capacity(GROUP))).map_err(|_| Stop::Dropped)
    }
}

impl<T: Send + 'static> Items<T> {
    pub(crate) fn of(
        recording: &Recording,
        pass: impl FnOnce(&Recording, &mut Outlet<T>) -> Result<Totals, Stop> + Send + 'static,
    ) -> Self {
        let (recording, (sender, groups)) = (recording.clone(), sync_channel(2));
        let pass = std::thread::spawn(move || {
            let mut outlet = Outlet(Vec::new(), sender);
            let outcome = pass(&recording, &mut outlet);
            outlet.flush().and(outcome)
        });
        Self { group: Vec::new().into_iter(), groups, pass: Some(pass), totals: None }
    }
}

impl<T> Items<T> {
    /// How much ran and how much was lost, once the last item has been taken.
    pub fn totals(&self) -> Option<&Totals> {
        self.totals.as_ref()
    }
}

impl<T> Iterator for Items<T> {
    type Item = Result<T, Error>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        while self.group.len() == 0
            && let Ok(group) = self.groups.recv()
        {
            self.group = group.into_iter();
        }
        self.group.next().map(Ok).or_else(|| {
            match self.pass.take()?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
                Ok(totals) => self.totals = Some(totals),
                Err(Stop::Failed(error)) => return Some(Err(error)),
                Err(Stop::Dropped) => {}
            }
            None
        })
    }
}
