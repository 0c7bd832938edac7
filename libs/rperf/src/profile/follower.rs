//! Takes the turns of all streams in order, and gives each to the track of its thread. This is the serial step.

use std::collections::{BTreeMap, VecDeque};

use rperf_flow::{Address, BranchFlags, Context, Fault, Ticks, Totals};
use rperf_perf_data::{Aux, Body, RecordType, TimeConversion};
use rustc_hash::FxHashMap;

use super::digest::digest;
use super::functions::Functions;
use super::mover::Mover;
use super::moves::{Turn, Way};
use super::timeline::Narrator;
use super::track::{Stage, Track};
use super::tree::Tree;
use super::turns::{self, Owner};
use super::{Change, NamedThread};
use crate::trace::Clock;
use crate::{Error, Options, Recording};

pub(super) struct Follower<'f, 'r> {
    recording: &'r Recording,
    functions: &'f Functions<'r>,
    /// `None` if there are to be no times.
    clock: Option<TimeConversion>,
    pub tree: Tree<'r>,
    narrator: Option<Narrator<'r>>,
    tracks: Vec<Track<'r>>,
    track_numbers: FxHashMap<Owner, usize>,
    /// When the kernel dropped trace of each thread, which no path shows.
    drops: BTreeMap<Owner, VecDeque<Ticks>>,
    /// How often any trace has been lost or has begun anew.
    gaps: u64,
    /// How often each stream has begun anew.
    restarts: FxHashMap<usize, u64>,
    /// For each stream whose trace is on, the track of its last turn.
    running: FxHashMap<usize, usize>,
}

impl<'f, 'r> Follower<'f, 'r> {
    pub(super) fn new(
        recording: &'r Recording,
        functions: &'f Functions<'r>,
        with_time: bool,
        narrator: Option<Narrator<'r>>,
    ) -> Self {
        let clock = match recording.trace().map(|trace| trace.clock) {
            Some(Clock::Kernel(clock)) if with_time => Some(clock),
            _ => None,
        };
        Self {
            recording,
            functions,
            clock,
            tree: Tree::default(),
            narrator,
            tracks: Vec::new(),
            track_numbers: FxHashMap::default(),
            drops: drops(recording),
            gaps: 0,
            restarts: FxHashMap::default(),
            running: FxHashMap::default(),
        }
    }

    /// Follows the whole trace, and calls `tell` whenever the narrator has something.
    pub(super) fn run<E: From<Error>>(
        &mut self,
        options: &Options,
        mut tell: impl FnMut(&mut Narrator<'r>) -> Result<(), E>,
    ) -> Result<Totals, E> {
        let Self { recording, functions, clock, .. } = *self;
        let take = |stream, order, (context, turn): (Context, Turn)| {
            self.take(stream, order, context, &turn);
            self.narrator.iter_mut().try_for_each(&mut tell)
        };
        let (_, totals) = digest(
            recording,
            options,
            &|| Mover::new(recording, functions, clock),
            &turns::read,
            &drop,
            take,
        )?;
        let Some(narrator) = &mut self.narrator else { return Ok(totals) };
        for (number, track) in self.tracks.iter().enumerate() {
            (narrator.track, narrator.runner) = (number, track.runner);
            if self.drops.get(&track.owner).is_some_and(|left| !left.is_empty()) {
                narrator.note(track.time, Change::Gap(Fault::LostData, Address::NONE));
            }
            narrator.note(track.time, Change::Leave(0));
            tell(narrator)?;
        }
        Ok(totals)
    }

    fn take(&mut self, stream: usize, order: Ticks, context: Context, turn: &Turn) {
        let (recording, last) = (self.recording, turn.ways.last());
        // A gap, a restart or a trace end is the last of its turn.
        let (restarts, is_lost) = (matches!(last, Some(Way::Restart)), matches!(last, Some(Way::Gap(..))));
        let is_paused =
            matches!(last, Some(Way::Branch(branch)) if branch.flags.contains(BranchFlags::TRACE_END));
        let running = self.running.remove(&stream);
        if turn.moves.len() > usize::from(restarts) {
            let (owner, runner) =
                (Owner::of(recording, context, stream), NamedThread::of(recording, context));
            let number = *self.track_numbers.entry(owner).or_insert_with(|| {
                self.tracks.push(Track::new(recording, owner, runner, self.tree.root(runner)));
                self.tracks.len() - 1
            });
            if let Some(narrator) = &mut self.narrator {
                (narrator.track, narrator.runner) = (number, runner);
            }
            let Self { functions, tree, narrator, .. } = self;
            let (track, mut stage) =
                (&mut self.tracks[number], Stage { recording, functions, tree, narrator, context });
            let now =
                if recording.trace().is_some_and(|trace| trace.is_timed()) { order } else { context.moment };
            while self
                .drops
                .get_mut(&owner)
                .is_some_and(|left| left.pop_front_if(|drop| *drop < now).is_some())
            {
                track.lose(&mut stage, Fault::LostData, Address::NONE);
                self.gaps += 1;
            }
            let restarts_of = |stream| self.restarts.get(&stream).copied().unwrap_or(0);
            if track
                .last_seen
                .replace((stream, restarts_of(stream)))
                .is_some_and(|(last, then)| restarts_of(last) != then)
            {
                track.clear(&mut stage);
            }
            track.may_have_run_unseen = std::mem::replace(&mut track.gaps, self.gaps) != self.gaps;
            track.enter(&mut stage, runner);
            track.take_turn(&mut stage, turn, self.clock.is_some(), running == Some(number));
            self.running.extend((!restarts && !is_lost && !is_paused).then_some((stream, number)));
        }
        self.gaps += u64::from(restarts || is_lost);
        if restarts {
            *self.restarts.entry(stream).or_default() += 1;
        }
    }
}

/// The moments at which the kernel's buffer was full, by who ran then.
fn drops(recording: &Recording) -> BTreeMap<Owner, VecDeque<Ticks>> {
    let mut drops = BTreeMap::<_, VecDeque<_>>::new();
    let Some(trace) = recording.trace().filter(|trace| !trace.dropped.losses.is_empty()) else {
        return drops;
    };
    let records = recording.perf_data().into_iter().flat_map(|data| data.ordered_records().flatten());
    for record in records.filter(|record| record.kind() == RecordType::AUX) {
        if let (Ok(Body::Aux(aux)), Ok(id)) = (record.parse(), record.sample_id())
            && aux.flags & Aux::TRUNCATED != 0
        {
            let moment = recording.timebase.moment_of(&record);
            let stream = trace.streams.iter().position(|stream| Some(stream.cpu()) == id.cpu).unwrap_or(0);
            let owner = Owner::of(recording, recording.context(id.tid, moment), stream);
            drops.entry(owner).or_default().push_back(moment.0);
        }
    }
    drops
}
