//! Pairs the changes of a timeline into slices.
//!
//! A slice is begun in the output only when it has proved long enough, and always after those below it: Perfetto
//! nests slices of one time by their order in the file.

use std::borrow::Cow;
use std::io::{self, Write};

use rperf::Recording;
use rperf::flow::Context;
use rperf::profile::{Change, FunctionId, NamedThread, TimelineEvent};
use rperf_text::losses::Cause;
use rustc_hash::{FxHashMap, FxHashSet};

use super::packets::{Category, Name, Packets, TrackId};
use crate::name_of;

/// Perfetto does not end slices that are nested more than 512 deep, so deeper ones go on further tracks.
const TRACK_DEPTH: usize = 500;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Label {
    Function(FunctionId),
    NotTraced,
    Lost,
}

#[derive(Clone, Copy)]
struct Slice {
    label: Label,
    category: Category,
    depth: usize,
    start: u64,
}

/// What one thread knows of a recording's names.
pub struct Names<'r> {
    recording: &'r Recording,
    functions: FxHashMap<FunctionId, Cow<'r, str>>,
    /// What the output has said of each track.
    threads: FxHashMap<usize, NamedThread<'r>>,
}

impl<'r> Names<'r> {
    pub fn new(recording: &'r Recording) -> Self {
        Self { recording, functions: FxHashMap::default(), threads: FxHashMap::default() }
    }

    fn of(&mut self, label: Label) -> &str {
        let recording = self.recording;
        match label {
            Label::Function(id) => self
                .functions
                .entry(id)
                .or_insert_with(|| name_of(recording.machine(), recording.function(id))),
            Label::NotTraced => "[not traced]",
            Label::Lost => "[lost]",
        }
    }
}

#[derive(Default)]
struct Track {
    open: Vec<Slice>,
    /// How many of those have been begun in the output.
    written: usize,
    /// The gap that its trace is in.
    gap: Option<Slice>,
    context: Option<Context>,
    /// In a part: whether the gap of an earlier part has been ended, and whether its slices have been begun.
    has_ended_gap: bool,
    has_begun_earlier: bool,
}

/// What a part leaves to the whole, as it concerns earlier parts.
enum Handover {
    Describe(Context),
    EndGap(u64),
    BeginAll,
    Leave(TimelineEvent),
}

pub struct Slices {
    min_duration: u64,
    pub longest_call: u64,
    packets: Packets,
    names: FxHashMap<Label, Name>,
    deep_tracks: FxHashSet<TrackId>,
    /// The one that the last event was of, and the others.
    number: usize,
    track: Track,
    others: FxHashMap<usize, Track>,
    /// In a part: each with its place in the packets, and its track.
    handovers: Option<Vec<(usize, usize, Handover)>>,
}

impl Slices {
    pub fn whole(min_duration: u64) -> Self {
        Self::new(min_duration, Packets::new(1, 0), None)
    }

    /// For about so many `changes`.
    pub fn part(min_duration: u64, changes: usize) -> Self {
        Self::new(
            min_duration,
            Packets::new(2, if min_duration == 0 { changes } else { 0 }),
            Some(Vec::new()),
        )
    }

    fn new(min_duration: u64, packets: Packets, handovers: Option<Vec<(usize, usize, Handover)>>) -> Self {
        let (names, deep_tracks, track, others) = Default::default();
        Self {
            min_duration,
            longest_call: 0,
            packets,
            names,
            deep_tracks,
            number: 0,
            track,
            others,
            handovers,
        }
    }

    /// Writes a part, with what it has left to the whole.
    pub fn join(&mut self, names: &mut Names<'_>, mut part: Self, out: &mut impl Write) -> io::Result<()> {
        let mut done = 0;
        for (place, number, handover) in part.handovers.take().into_iter().flatten() {
            self.turn_to(number);
            match handover {
                Handover::Describe(context) => self.describe(names, context),
                Handover::EndGap(time) => self.end_gap(names, time),
                Handover::BeginAll => self.begin_all(names),
                Handover::Leave(event) => self.leave(names, &event),
            }
            if !self.packets.bytes().is_empty() {
                out.write_all(&part.packets.bytes()[std::mem::replace(&mut done, place)..place])?;
                out.write_all(self.packets.bytes())?;
                self.packets.clear();
            }
        }
        self.longest_call = self.longest_call.max(part.longest_call);
        for (number, left) in part.others.into_iter().chain([(part.number, part.track)]) {
            self.turn_to(number);
            let Track { open, written, gap, .. } = &mut self.track;
            (*written, *gap) =
                (if left.written > 0 { open.len() + left.written } else { *written }, left.gap.or(*gap));
            open.extend(left.open);
        }
        out.write_all(&part.packets.bytes()[done..])
    }

    #[inline(always)]
    pub fn follow(&mut self, names: &mut Names<'_>, event: &TimelineEvent) {
        let TimelineEvent { track: number, context, depth, change, .. } = *event;
        if (self.number, self.track.context) != (number, Some(context)) {
            self.turn_to(number);
            if self.track.context.replace(context) != Some(context) {
                self.hand_over(Handover::Describe(context));
            }
        }
        if let Change::Leave(_) = change {
            return self.leave(names, event);
        }
        let start = event.at.time;
        if self.track.gap.is_some() || !self.track.has_ended_gap {
            self.end_gap(names, start);
        }
        let gap = |label| Some(Slice { label, category: Category::Gap, depth, start });
        match change {
            Change::Enter { function, begin, .. } => {
                let category = if begin.is_call() { Category::Call } else { Category::Resumed };
                self.track.open.push(Slice { label: Label::Function(function), category, depth, start });
            }
            Change::Pause(..) => self.track.gap = gap(Label::NotTraced),
            Change::Gap(fault, address) => {
                self.track.gap = gap(Label::Lost);
                let machine = names.recording.machine();
                self.packets.error(
                    TrackId::new(number, 0),
                    start,
                    &Cause::of(machine, fault).title(machine),
                    address.0,
                );
            }
            _ => {}
        }
    }

    #[cold]
    fn turn_to(&mut self, number: usize) {
        if self.number != number {
            let earlier = std::mem::replace(&mut self.track, self.others.remove(&number).unwrap_or_default());
            self.others.insert(std::mem::replace(&mut self.number, number), earlier);
        }
    }

    #[cold]
    fn hand_over(&mut self, handover: Handover) {
        if let Some(handovers) = &mut self.handovers {
            handovers.push((self.packets.bytes().len(), self.number, handover));
        }
    }

    #[inline(always)]
    fn leave(&mut self, names: &mut Names<'_>, event: &TimelineEvent) {
        // The frames of a program that is gone end where its trace did, and the gap goes on.
        match &mut self.track.gap {
            Some(gap) if gap.start < event.at.time => self.end_gap(names, event.at.time),
            Some(gap) => gap.depth = event.depth,
            None => {}
        }
        match self.track.open.last() {
            Some(newest) => {
                self.longest_call = self.longest_call.max(event.at.time - newest.start);
                self.close(names, event.at.time);
            }
            None => self.hand_over(Handover::Leave(*event)),
        }
    }

    #[cold]
    fn end_gap(&mut self, names: &mut Names<'_>, time: u64) {
        if !std::mem::replace(&mut self.track.has_ended_gap, true) {
            self.hand_over(Handover::EndGap(time));
        }
        if let Some(gap) = self.track.gap.take() {
            self.track.open.push(gap);
            self.close(names, time);
        }
    }

    /// Ends the newest slice.
    #[inline(always)]
    fn close(&mut self, names: &mut Names<'_>, time: u64) {
        if let Some(&Slice { depth, .. }) =
            self.track.open.last().filter(|newest| time - newest.start >= self.min_duration)
        {
            // The slices below it last at least as long.
            self.begin_all(names);
            self.packets.end(TrackId::new(self.number, depth / TRACK_DEPTH), time);
            self.track.written -= 1;
        }
        self.track.open.pop();
    }

    #[inline(always)]
    fn begin_all(&mut self, names: &mut Names<'_>) {
        if !std::mem::replace(&mut self.track.has_begun_earlier, true) {
            self.hand_over(Handover::BeginAll);
        }
        let Self { packets, track: Track { open, written, .. }, .. } = self;
        for &Slice { label, category, depth, start } in &open[std::mem::replace(written, open.len())..] {
            let id = TrackId::new(self.number, depth / TRACK_DEPTH);
            if depth >= TRACK_DEPTH && self.deep_tracks.insert(id) {
                let name = format!("calls from {} deep", depth / TRACK_DEPTH * TRACK_DEPTH);
                packets.other_track(id, Some(TrackId::new(self.number, 0)), &name);
            }
            let name = *self.names.entry(label).or_insert_with(|| packets.name(names.of(label)));
            packets.begin(id, start, name, category);
        }
    }

    fn describe(&mut self, names: &mut Names<'_>, context: Context) {
        let (named, id) = (NamedThread::of(names.recording, context), TrackId::new(self.number, 0));
        let (earlier, name) =
            (names.threads.insert(self.number, named), named.name.unwrap_or("unknown thread"));
        match named
            .thread
            .map(|thread| names.recording.machine().thread_info(thread))
            .filter(|thread| thread.tid() > 0)
        {
            None if earlier.is_none() => {
                self.packets.other_track(id, None, &format!("{name} (track {})", self.number))
            }
            Some(thread) if earlier != Some(named) => {
                let tid = thread.tid().unsigned_abs();
                let pid = if thread.pid() > 0 { thread.pid().unsigned_abs() } else { tid };
                if pid == tid {
                    self.packets.process(pid, name);
                }
                self.packets.thread(id, pid, tid, name);
            }
            _ => {}
        }
    }
}
