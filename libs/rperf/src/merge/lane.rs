//! Turns one stream's paths into batches of samples, a little ahead of need.

use std::collections::VecDeque;
use std::sync::Arc;

use rperf_flow::{Graph, Piece, Ticks};

use crate::request::crowding;
use crate::synthesis::{self, Caches, Carry, Group, Plan, SampleBatch};
use crate::trace::{Path, Paths};
use crate::workers::{Local, Task, Worker, Workers};

/// About how many samples a batch has, so that it stays in a core's cache.
const BATCH_SAMPLES: u64 = 1 << 12;
/// So many paths are held to find the next reading of the clock. As a rule each has one.
const MOST_PATHS: usize = 2;

/// One stream's samples, as the merge takes them.
pub(super) struct Lane<'s> {
    stream: usize,
    plan: &'s Plan<'s>,
    caches: Arc<Local<Caches<'s>>>,
    /// The parts of paths that no batch has yet.
    rest: VecDeque<(Arc<Graph>, std::vec::IntoIter<Piece>, Worker)>,
    /// For a replay with times: that of the next batch's start.
    time: Ticks,
    /// What is carried on from the last of `tasks`, if that can be told before the task is done.
    carry: Option<Carry>,
    /// Whether a gap lies before the next batch.
    keeps_steps: bool,
    tasks: VecDeque<Task<'s, (SampleBatch, Carry)>>,
    window: usize,
    pub batch: SampleBatch,
    /// The first group of `batch` that has not been taken.
    pub next_group: usize,
}

impl<'s> Lane<'s> {
    pub(super) fn new(
        stream: usize,
        plan: &'s Plan<'s>,
        caches: Arc<Local<Caches<'s>>>,
        window: usize,
    ) -> Self {
        let (carry, batch) = (Some(plan.carry()), SampleBatch::default());
        Self {
            stream,
            plan,
            caches,
            rest: VecDeque::new(),
            time: 0,
            carry,
            keeps_steps: plan.always_keeps_steps(),
            tasks: VecDeque::new(),
            window,
            batch,
            next_group: 0,
        }
    }

    /// The next group, after moving on to the next batch if need be.
    pub(super) fn peek(&mut self, paths: &mut dyn Paths, workers: Workers<'_, 's>) -> Option<&Group> {
        while self.next_group == self.batch.groups.len() {
            (self.next_group, self.batch) = (0, SampleBatch::default());
            self.start_up_to(1, paths, workers);
            let carry;
            (self.batch, carry) = self.tasks.pop_front()?.wait();
            self.carry.get_or_insert(carry);
            self.start_up_to(self.window, paths, workers);
        }
        Some(&self.batch.groups[self.next_group])
    }

    fn start_up_to(&mut self, count: usize, paths: &mut dyn Paths, workers: Workers<'_, 's>) {
        while self.tasks.len() < count
            && let Some(carry) = self.carry
            && let Some(Path { graph, pieces, maker }) = self.next_pieces(paths)
        {
            self.carry = carry.after(pieces.iter().map(|piece| piece.instructions).sum());
            let keeps_steps = self.keeps_steps;
            self.keeps_steps = keeps_steps || self.plan.begins_to_keep_steps(&pieces);
            let cuts = [
                self.time,
                self.plan.replay_clock().and_then(|_| self.time_after(&pieces, paths)).unwrap_or(0),
            ];
            self.time = cuts[1];
            let (plan, stream, caches) = (self.plan, self.stream, Arc::clone(&self.caches));
            self.tasks.push_back(workers.spawn_on(Some(maker), move || {
                let mut mine = caches.mine();
                mine.take_if(|mine| !Arc::ptr_eq(&mine.graph, &graph));
                synthesis::synthesize(
                    plan,
                    stream,
                    mine.get_or_insert_with(|| Caches::new(plan, graph)),
                    &pieces,
                    carry,
                    keeps_steps,
                    cuts,
                )
            }));
        }
    }

    fn take_path(&mut self, paths: &mut dyn Paths) -> Option<()> {
        let path = paths.next_of(self.stream)?;
        self.rest.push_back((path.graph, path.pieces.into_iter(), path.maker));
        Some(())
    }

    /// The time between a batch's `pieces` and the rest.
    fn time_after(&mut self, pieces: &[Piece], paths: &mut dyn Paths) -> Option<Ticks> {
        loop {
            let rest = self.rest.iter().flat_map(|(_, pieces, _)| pieces.as_slice());
            match synthesis::cut_time(self.time, pieces, rest) {
                None if self.rest.len() < MOST_PATHS => self.take_path(paths)?,
                time => return time,
            }
        }
    }

    fn next_pieces(&mut self, paths: &mut dyn Paths) -> Option<Path> {
        while self.rest.front().is_none_or(|(_, pieces, _)| pieces.len() == 0) {
            if self.rest.pop_front().is_none() {
                self.take_path(paths)?;
            }
        }
        let (graph, pieces, maker) = self.rest.front_mut()?;
        let (mut samples, most) = (0, BATCH_SAMPLES / crowding(self.plan.trace.streams.len()) as u64);
        let fits = |piece: &&Piece| {
            let has_room = samples < most;
            samples += self.plan.weight(piece);
            has_room
        };
        let count = pieces.as_slice().iter().take_while(fits).count();
        Some(Path { graph: Arc::clone(graph), pieces: pieces.take(count).collect(), maker: *maker })
    }
}
