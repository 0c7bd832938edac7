//! Keeps a replay in step with the stacks.
//!
//! A mirror holds what a replay of its thread would have by now. Wherever the stack differs, the replay gets a
//! correction, so the two agree before each run.

use std::sync::Arc;

use rperf_flow::{Address, Context};

use crate::cycles::CycleCounter;
use crate::replay::{Correction, Cue};
use crate::{Begin, CallPath, CallStack, Change, End, Instant, Replay, Run};

/// Restoring a stack of this depth costs a replay next to nothing.
const USUAL_DEPTH: usize = 256;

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
    /// The pause or the gap that it is in.
    gap: Option<Change>,
    cycles: CycleCounter,
    kilohertz: u32,
    /// The times at which it will next enter or leave the window, the latest first.
    edges: Vec<u64>,
    is_outside: bool,
    /// What the replay has been told of that.
    is_hidden: bool,
}

impl Mirror {
    pub(crate) fn new(context: Context, has_window: bool) -> Self {
        Self { context, is_outside: has_window, is_hidden: has_window, ..Self::default() }
    }

    /// See [`StackTracker::set_window`](crate::StackTracker::set_window).
    pub(crate) fn set_window(&mut self, edges: &[u64]) {
        let passed = edges.partition_point(|&edge| edge <= self.now.time);
        (self.edges, self.is_outside) = (edges[passed..].iter().rev().copied().collect(), passed % 2 == 0);
    }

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
    pub(crate) fn new(is_timed: bool, shows_inlined: bool) -> Self {
        Self { replay: Replay { is_timed, shows_inlined, ..Replay::default() }, ..Self::default() }
    }

    pub(crate) fn cut(&mut self) -> Replay {
        let next =
            Self { number: self.number + 1, ..Self::new(self.replay.is_timed, self.replay.shows_inlined) };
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
                replay.restored += mirror.sites.len().saturating_sub(USUAL_DEPTH);
            }
            // The sink is asked for each level again.
            replay.events += mirror.sites.len() / 4;
            replay.cues.push(Cue::Thread {
                track,
                context,
                state: is_new.then_some((start..replay.addresses.len(), mirror.now)),
                is_hidden: mirror.is_hidden,
            });
            if is_new && mirror.cycles != CycleCounter::default() {
                replay.cues.push(Cue::Cycles(mirror.cycles));
            }
        }
        let mut writer = ThreadWriter { replay, mirror };
        if writer.mirror.is_hidden != writer.mirror.is_outside {
            writer.cross_edge();
        }
        writer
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
        self.mirror.gap = None;
        if self.mirror.edges.is_empty() {
            return self.write_run(path, run);
        }
        let mut rest = run.clone();
        while let Some(&edge) = self.mirror.edges.last() {
            let (ahead, is_timed) = (edge.saturating_sub(self.mirror.now.time), self.replay.is_timed);
            let [first, later] = match is_timed {
                true if edge <= rest.times.end && !rest.positions.is_empty() => path.split(&rest, edge),
                false if ahead <= rest.positions.len() as u64 => {
                    path.split_at(&rest, rest.positions.start + ahead.saturating_sub(1) as u32)
                }
                _ => break,
            };
            if !first.positions.is_empty() {
                self.write_run(path, &first);
            }
            self.pass_edge(edge, false);
            rest = Run { start: if first.positions.is_empty() { rest.start } else { later.start }, ..later };
        }
        self.write_run(path, &rest);
    }

    fn write_run(&mut self, path: &Arc<CallPath>, run: &Run) {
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
        while let Some(&edge) = self.mirror.edges.last().filter(|&&edge| self.replay.is_timed && edge <= time)
        {
            self.pass_edge(edge, true);
        }
        self.skip_to(time, true);
    }

    /// Whether a thread that has functions would [wait](Self::wait).
    pub(crate) fn is_before(&self, time: u64) -> bool {
        self.replay.is_timed && !self.mirror.is_empty() && self.mirror.now.time < time
    }

    fn skip_to(&mut self, time: u64, is_waiting: bool) {
        if self.replay.is_timed && time > self.mirror.now.time {
            let stop = std::mem::replace(&mut self.mirror.now.time, time);
            self.replay.cues.push(Cue::Wait(time));
            if is_waiting && self.mirror.kilohertz > 0 {
                self.restart_cycles(stop);
            }
        }
    }

    fn pass_edge(&mut self, edge: u64, is_waiting: bool) {
        // The edge at a window's end is the first time after it.
        self.skip_to(edge.saturating_sub(u64::from(!self.mirror.is_outside)), is_waiting);
        self.mirror.edges.pop();
        self.mirror.is_outside ^= true;
        self.cross_edge();
    }

    #[cold]
    fn cross_edge(&mut self) {
        let Self { replay, mirror } = self;
        mirror.is_hidden = mirror.is_outside;
        // One of the two is told inside the window, and so ends a gap there or begins it again.
        replay.cues.extend(mirror.gap.map(|_| Cue::Tell(Change::Resume)));
        replay.cues.push(Cue::Hide(mirror.is_hidden));
        replay.cues.extend(mirror.gap.map(Cue::Tell));
    }

    /// The thread's CPU has this clock rate now.
    #[inline]
    pub(crate) fn set_clock_rate(&mut self, kilohertz: u32) {
        if std::mem::replace(&mut self.mirror.kilohertz, kilohertz) != kilohertz && self.replay.is_timed {
            self.restart_cycles(self.mirror.now.time);
        }
    }

    fn restart_cycles(&mut self, stop: u64) {
        let Self { replay, mirror } = self;
        mirror.cycles = mirror.cycles.restarted(stop, mirror.now.time, mirror.kilohertz);
        replay.cues.push(Cue::Cycles(mirror.cycles));
    }

    pub(crate) fn tell(&mut self, change: Change) {
        self.mirror.gap = Some(change).filter(|it| matches!(it, Change::Pause(..) | Change::Gap(..)));
        self.replay.cues.push(Cue::Tell(change));
    }
}
