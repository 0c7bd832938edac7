//! Pairs the changes of a timeline into slices.
//!
//! A slice is begun in the output only when it has proved long enough, and always after those below it: Perfetto
//! nests slices of one time by their order in the file.

use std::io::{self, Write};

use rperf::flow::{Address, Context, SpaceId, ThreadId};
use rperf::machine::Moment;
use rperf::profile::{Begin, Change, FunctionId, Instant, NamedThread, TimelineEvent};
use rperf_text::losses::Cause;
use rustc_hash::{FxHashMap, FxHashSet};

use super::names::Names;
use super::packets::{CallNotes, Category, Name, Note, Packets, TrackId};

/// Perfetto does not end slices that are nested more than 512 deep, so deeper ones go on further tracks.
const TRACK_DEPTH: usize = 500;
/// The least nanoseconds over which instructions per cycle are counted.
const IPC_PERIOD: u64 = 10_000;

#[derive(Clone, Copy)]
struct Slice {
    function: FunctionId,
    category: Category,
    depth: usize,
    start: Instant,
    cycles: u64,
    call_site: Address,
    context: Context,
}

#[derive(Default)]
struct Track {
    open: Vec<Slice>,
    /// How many of those have been begun in the output.
    written: usize,
    /// What has begun the gap that its trace is in.
    gap: Option<TimelineEvent>,
    /// When its instructions per cycle are next due and, in the whole, where they count from.
    ipc_due: u64,
    ipc_start: Option<(Instant, u64)>,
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
    Ipc(Instant, u64),
}

pub struct Slices<'r> {
    min_duration: u64,
    pub longest_call: Option<u64>,
    pub has_writes: bool,
    packets: Packets,
    names: FxHashMap<FunctionId, Name>,
    call_sites: FxHashMap<(SpaceId, Address), Name>,
    /// Those that are no threads, and have been described.
    described: FxHashSet<TrackId>,
    /// In the whole: what the output has said of each track.
    threads: FxHashMap<usize, NamedThread<'r>>,
    /// The one that the last event was of, and the others.
    number: usize,
    track: Track,
    others: FxHashMap<usize, Track>,
    /// In a part: each with its place in the packets, and its track.
    handovers: Option<Vec<(usize, usize, Handover)>>,
}

impl<'r> Slices<'r> {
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
        let (names, call_sites, described, threads, track, others) = Default::default();
        Self {
            min_duration,
            longest_call: None,
            has_writes: false,
            packets,
            names,
            call_sites,
            described,
            threads,
            number: 0,
            track,
            others,
            handovers,
        }
    }

    /// The track of each thread that has one.
    pub fn tracks(&self) -> FxHashMap<ThreadId, TrackId> {
        self.threads
            .iter()
            .filter_map(|(&number, named)| Some((named.thread?, TrackId::new(number, 0))))
            .collect()
    }

    /// Writes a part, with what it has left to the whole.
    pub fn join(&mut self, names: &mut Names<'r>, mut part: Self, out: &mut impl Write) -> io::Result<()> {
        let mut done = 0;
        for (place, number, handover) in part.handovers.take().into_iter().flatten() {
            self.turn_to(number);
            match handover {
                Handover::Describe(context) => self.describe(names, context),
                Handover::EndGap(time) => self.end_gap(names, time),
                Handover::BeginAll => self.begin_all(names),
                Handover::Leave(event) => self.leave(names, &event),
                Handover::Ipc(at, cycles) => self.count_ipc(at, cycles),
            }
            if !self.packets.bytes().is_empty() {
                out.write_all(&part.packets.bytes()[std::mem::replace(&mut done, place)..place])?;
                self.packets.drain(out)?;
            }
        }
        self.longest_call = self.longest_call.max(part.longest_call);
        self.has_writes |= part.has_writes;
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
        let TimelineEvent { track: number, context, at, cycles, depth, change, .. } = *event;
        if (self.number, self.track.context) != (number, Some(context)) {
            self.turn_to(number);
            if self.track.context.replace(context) != Some(context) {
                self.hand_over(Handover::Describe(context));
            }
        }
        if at.time >= self.track.ipc_due && cycles > 0 {
            self.track.ipc_due = self.next_ipc(at.time);
            self.hand_over(Handover::Ipc(at, cycles));
        }
        if let Change::Leave(_) = change {
            return self.leave(names, event);
        }
        if self.track.gap.is_some() || !self.track.has_ended_gap {
            self.end_gap(names, at.time);
        }
        let (id, machine) = (TrackId::new(number, 0), names.recording.machine());
        match change {
            Change::Enter { function, begin, call_site } => {
                let category = match begin {
                    Begin::Inlined => Category::Inlined,
                    _ if begin.is_call() => Category::Call,
                    _ => Category::Resumed,
                };
                self.track.open.push(Slice {
                    function,
                    category,
                    depth,
                    start: at,
                    cycles,
                    call_site,
                    context,
                });
            }
            Change::Pause(..) => self.track.gap = Some(*event),
            Change::Gap(fault, address) => {
                self.track.gap = Some(*event);
                let title = Cause::of(machine, fault).title(machine);
                self.packets.instant(id, at.time, &title, Category::Error, &[Note::Address(address.0)]);
            }
            Change::Write(value) => {
                self.has_writes = true;
                self.packets.instant(
                    id,
                    at.time,
                    &format!("ptwrite {value:#x}"),
                    Category::Write,
                    &[Note::Value(value)],
                );
            }
            _ => {}
        }
    }

    /// It lies on a grid, so that it does not depend on where parts begin.
    fn next_ipc(&self, time: u64) -> u64 {
        let period = IPC_PERIOD.max(self.min_duration);
        (time - time % period).saturating_add(period)
    }

    fn count_ipc(&mut self, at: Instant, cycles: u64) {
        if at.time < self.track.ipc_due {
            return;
        }
        self.track.ipc_due = self.next_ipc(at.time);
        if let Some((start, earlier)) =
            self.track.ipc_start.replace((at, cycles)).filter(|start| start.1 < cycles)
        {
            let id = TrackId::ipc(self.number);
            if self.described.insert(id) {
                self.packets.counter_track(id, Some(TrackId::new(self.number, 0)), "IPC");
            }
            self.packets.count(
                id,
                start.time,
                (at.instructions - start.instructions) as f64 / (cycles - earlier) as f64,
            );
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
            Some(gap) if gap.at.time < event.at.time => self.end_gap(names, event.at.time),
            Some(gap) => gap.depth = event.depth,
            None => {}
        }
        let Some(&Slice { depth, start, cycles, call_site, context, .. }) = self.track.open.last() else {
            return self.hand_over(Handover::Leave(*event));
        };
        let duration = event.at.time - start.time;
        self.longest_call = self.longest_call.max(Some(duration));
        if duration >= self.min_duration {
            // The slices below it last at least as long.
            self.begin_all(names);
            let Self { packets, call_sites, .. } = self;
            let new = || packets.call_site(names.call_site(context, call_site));
            let notes = CallNotes {
                instructions: event.at.instructions - start.instructions,
                cycles: (event.cycles > 0).then(|| event.cycles.saturating_sub(cycles)),
                call_site: (!call_site.is_none())
                    .then(|| *call_sites.entry((context.space, call_site)).or_insert_with(new)),
            };
            self.packets.end_call(TrackId::new(self.number, depth / TRACK_DEPTH), event.at.time, notes);
            self.track.written -= 1;
        }
        self.track.open.pop();
    }

    #[cold]
    fn end_gap(&mut self, names: &mut Names<'_>, time: u64) {
        if !std::mem::replace(&mut self.track.has_ended_gap, true) {
            self.hand_over(Handover::EndGap(time));
        }
        let gap = self.track.gap.take().filter(|gap| time - gap.at.time >= self.min_duration);
        let Some(TimelineEvent { context, at, depth, change, .. }) = gap else { return };
        self.begin_all(names);
        let (id, &mut Names { recording, gaps, .. }) = (self.track_at(depth), names);
        let cause = gaps.cause(context, change, at.time..time);
        self.packets.begin_named(id, at.time, &cause.label(recording), Category::Gap);
        for (times, cause) in gaps.off_cpu(context, at.time..time) {
            if times.end - times.start >= self.min_duration.max(1) {
                self.packets.begin_named(id, times.start, &cause.label(recording), Category::OffCpu);
                self.packets.end(id, times.end);
            }
        }
        self.packets.end(id, time);
    }

    #[inline(always)]
    fn begin_all(&mut self, names: &mut Names<'_>) {
        if !std::mem::replace(&mut self.track.has_begun_earlier, true) {
            self.hand_over(Handover::BeginAll);
        }
        for index in std::mem::replace(&mut self.track.written, self.track.open.len())..self.track.open.len()
        {
            let Slice { function, category, depth, start, .. } = self.track.open[index];
            let id = self.track_at(depth);
            let name =
                *self.names.entry(function).or_insert_with(|| self.packets.name(names.function(function)));
            self.packets.begin(id, start.time, name, category);
        }
    }

    #[inline(always)]
    fn track_at(&mut self, depth: usize) -> TrackId {
        let id = TrackId::new(self.number, depth / TRACK_DEPTH);
        if depth >= TRACK_DEPTH && self.described.insert(id) {
            let name = format!("calls from {} deep", depth / TRACK_DEPTH * TRACK_DEPTH);
            self.packets.other_track(id, Some(TrackId::new(self.number, 0)), &name);
        }
        id
    }

    fn describe(&mut self, names: &mut Names<'r>, context: Context) {
        let (named, id) = (NamedThread::of(names.recording, context), TrackId::new(self.number, 0));
        let (earlier, name) =
            (self.threads.insert(self.number, named), named.name.unwrap_or("unknown thread"));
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
                let (machine, now) = (names.recording.machine(), Moment(context.moment));
                if pid == tid {
                    self.packets.process(pid, name);
                } else if let Some(main) = machine.thread(thread.pid(), now) {
                    // The window may leave the main thread out.
                    self.packets.process(pid, machine.comm(main, now).0);
                }
                self.packets.thread(id, pid, tid, name);
            }
            _ => {}
        }
    }
}
