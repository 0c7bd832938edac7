//! Keeps a replay in step with the stacks.
//!
//! A mirror holds what a replay of its thread would have by now. Wherever the stack differs, the replay gets a
//! correction, so the two agree before each run.

use std::sync::Arc;

use rperf_flow::{Address, Context};

use crate::replay::{Correction, Cue};
use crate::{Begin, CallPath, CallStack, Change, End, Instant, Replay, Run};

#[derive(Debug, Default)]
pub(crate) struct Mirror {
    sites: Vec<Address>,
    /// `None` while it has no function at all.
    address: Option<Address>,
    /// How many of the stack's frames were invalid when the two last agreed.
    invalid: usize,
    /// Why frames are gone that the replay has not yet been told of.
    pub ended: Option<End>,
    now: Instant,
    pub context: Context,
    /// The number of the last replay that has its state.
    known_to: Option<u64>,
}

impl Mirror {
    /// The last run has left a call open.
    #[inline]
    pub(crate) fn open(&mut self, return_to: Address) {
        self.sites.push(Address(return_to.0.wrapping_sub(1)));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.address.is_none()
    }
}

/// Writes one replay after another.
#[derive(Debug, Default)]
pub(crate) struct ReplayWriter {
    pub replay: Replay,
    number: u64,
    /// The track and the context of the last cue.
    current: Option<(usize, Context)>,
}

impl ReplayWriter {
    pub(crate) fn new(is_timed: bool) -> Self {
        Self { replay: Replay { is_timed, ..Replay::default() }, ..Self::default() }
    }

    pub(crate) fn cut(&mut self) -> Replay {
        let next = Self { number: self.number + 1, ..Self::new(self.replay.is_timed) };
        std::mem::replace(self, next).replay
    }

    /// Goes on with a thread.
    pub(crate) fn of<'a>(&'a mut self, track: usize, mirror: &'a mut Mirror) -> ThreadWriter<'a> {
        let (replay, context) = (&mut self.replay, mirror.context);
        if self.current.replace((track, context)) != Some((track, context)) {
            let (start, is_new) =
                (replay.addresses.len(), mirror.known_to.replace(self.number) != Some(self.number));
            if is_new {
                replay.addresses.extend(mirror.sites.iter().chain(&mirror.address));
            }
            // The sink is asked for each level again.
            replay.events += mirror.sites.len() / 4;
            replay.cues.push(Cue::Thread {
                track,
                context,
                state: is_new.then_some((start..replay.addresses.len(), mirror.now)),
            });
        }
        ThreadWriter { replay, mirror }
    }
}

pub(crate) struct ThreadWriter<'a> {
    replay: &'a mut Replay,
    mirror: &'a mut Mirror,
}

impl ThreadWriter<'_> {
    /// The thread is at `address`, or nowhere, with this stack.
    pub(crate) fn arrive(&mut self, stack: &mut CallStack, address: Option<Address>, end: End, begin: Begin) {
        let Self { replay, mirror } = self;
        let (earlier, (invalid, intact)) = (mirror.ended.take(), stack.changes());
        let (end, frames) =
            (earlier.unwrap_or(end), if address.is_some() { stack.known_frames() } else { &[] });
        let begin = if begin == Begin::TailCall && (earlier.is_some() || mirror.is_empty()) {
            Begin::Found
        } else {
            begin
        };
        let mut kept = 0;
        if !matches!(end, End::Suspended | End::Unfinished) {
            if invalid == mirror.invalid {
                kept = intact.saturating_sub(invalid).min(mirror.sites.len()).min(frames.len());
            }
            let pairs = mirror.sites[kept..].iter().zip(&frames[kept..]);
            kept += pairs.take_while(|(site, frame)| **site == frame.site()).count();
            if kept == mirror.sites.len().max(frames.len()) && address == mirror.address {
                return mirror.invalid = invalid;
            }
        }
        mirror.sites.truncate(kept);
        mirror.sites.extend(frames[kept..].iter().map(|frame| frame.site()));
        (mirror.address, mirror.invalid) = (address, invalid);
        let start = replay.addresses.len();
        replay.addresses.extend(mirror.sites[kept..].iter().chain(&address));
        replay.cues.push(Cue::Correct(Correction {
            kept,
            addresses: start..replay.addresses.len(),
            end,
            begin,
        }));
        if address.is_none() {
            mirror.sites = Vec::new();
        }
    }

    pub(crate) fn run(&mut self, path: &Arc<CallPath>, run: &Run) {
        let Self { replay, mirror } = self;
        if !replay.paths.last().is_some_and(|last| Arc::ptr_eq(last, path)) {
            replay.paths.push(Arc::clone(path));
        }
        replay.events += run.events.len();
        replay.cues.push(Cue::Run { path: replay.paths.len() - 1, run: run.clone() });
        let instructions = mirror.now.instructions + run.positions.len() as u64;
        let time = if replay.is_timed { mirror.now.time.max(run.times.end) } else { instructions };
        (mirror.now, mirror.address) = (Instant { time, instructions }, Some(run.end));
    }

    /// The thread has not been seen until `time`.
    pub(crate) fn wait(&mut self, time: u64) {
        if self.replay.is_timed && time > self.mirror.now.time {
            self.mirror.now.time = time;
            self.replay.cues.push(Cue::Wait(time));
        }
    }

    pub(crate) fn tell(&mut self, change: Change) {
        self.replay.cues.push(Cue::Tell(change));
    }
}
