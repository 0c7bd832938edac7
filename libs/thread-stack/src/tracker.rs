//! Gives each op to the stacks of its thread. This is the one serial step, and it sees ops in order of time.
//!
//! A thread takes its stacks along to any CPU. They are valid only while some stream shows all that it does.

use std::collections::VecDeque;

use rperf_flow::{Address, Context, Fault, MapId, ThreadId};
use rustc_hash::FxHashMap;

use crate::call_stack::Frame;
use crate::mirror::ReplayWriter;
use crate::parked::ParkedStacks;
use crate::thread::Thread;
use crate::{BranchRing, CallStack, ClockRate, Fact, Owner, Replay, StackOp, StackSummary};

/// What the tracker asks about the machine that was traced.
pub trait TracedMachine {
    /// The process of a thread, unless it is the idle one, which runs on every CPU at once.
    fn process(&self, thread: ThreadId) -> Option<i32>;

    /// How many programs a thread has started so far.
    fn execs(&self, context: Context) -> usize;

    /// Where a mapping starts.
    fn start_of(&self, map: MapId) -> Address;

    /// Whether a fact is known to hold for an address.
    fn has(&self, context: Context, address: Address, fact: Fact) -> bool;
}

/// The callers that threads had when their traces began, as far as they have returned to them.
#[derive(Clone, Debug, Default)]
pub struct OlderCallers(FxHashMap<(Owner, u32), Vec<Frame>>);

/// How to follow a trace.
#[derive(Clone, Debug, Default)]
pub struct TrackerConfig {
    /// The address from which code is the kernel's.
    pub kernel_start: Address,
    /// How many streams the trace has.
    pub streams: usize,
    /// Whether they are snapshots, which each reach back to another time.
    pub is_snapshot: bool,
    /// Whether they have times, and so come in among the records.
    pub is_timed: bool,
    /// Whether they show the kernel.
    pub has_kernel: bool,
    /// How many branches to keep for each thread.
    pub ring_capacity: usize,
    /// Whether to write [replays](StackTracker::cut_replay) and, if so, whether with times.
    pub replays: Option<bool>,
    /// Whether those show inlined functions.
    pub shows_inlined: bool,
    /// Whether they show a thread only in its [window](StackTracker::set_window).
    pub has_window: bool,
    /// What an earlier pass over the same ops has [learnt](StackTracker::into_older_callers). `None` to learn it.
    pub older_callers: Option<OlderCallers>,
}

/// What a stream would show of a thread that ran there now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum StreamCoverage {
    Whole,
    /// Its trace is lost, or it is a snapshot that has not begun.
    Lost,
    /// One trace has ended, and the next does not follow on from it.
    BetweenTraces,
}

#[derive(Clone, Copy, Debug)]
struct Stream {
    restarts: u64,
    coverage: StreamCoverage,
    /// The track that it last showed. Only that one's ring holds on to a history of the stream, so few are kept.
    track: Option<usize>,
    /// The clock rate of its CPU, or zero.
    kilohertz: u32,
}

/// A thread, with where and when it was seen.
#[derive(Debug)]
struct Track {
    thread: Thread,
    owner: Owner,
    process: Option<i32>,
    /// How many of its execs it has seen.
    execs: usize,
    /// The stream that it was last in, and how many restarts that had made by then.
    last_seen: Option<(usize, u64)>,
    /// How many traces have shown it that did not follow on from one another, and whether the last goes on.
    traces: (u32, bool),
    /// The moments at which the kernel dropped trace, if the trace has no time and has not come so far yet.
    losses_ahead: VecDeque<u64>,
}

/// The stacks of all threads.
#[derive(Debug)]
pub struct StackTracker<M> {
    machine: M,
    config: TrackerConfig,
    numbers: FxHashMap<Owner, usize>,
    tracks: Vec<Track>,
    streams: Vec<Stream>,
    /// The last stream and context that were asked for, and their track.
    current: Option<(usize, Context, usize)>,
    /// By process.
    parked: FxHashMap<i32, Option<ParkedStacks>>,
    learnt: OlderCallers,
    writer: Option<ReplayWriter>,
}

impl<M: TracedMachine> StackTracker<M> {
    /// Starts before all of the trace.
    pub fn new(machine: M, config: TrackerConfig) -> Self {
        let coverage = if config.is_snapshot { StreamCoverage::Lost } else { StreamCoverage::Whole };
        Self {
            machine,
            numbers: FxHashMap::default(),
            tracks: Vec::new(),
            streams: vec![Stream { restarts: 0, coverage, track: None, kilohertz: 0 }; config.streams],
            current: None,
            parked: FxHashMap::default(),
            learnt: OlderCallers::default(),
            writer: config.replays.map(|is_timed| ReplayWriter::new(is_timed, config.shows_inlined)),
            config,
        }
    }

    /// Follows an op of a stream, at a `time` in nanoseconds.
    pub fn apply(
        &mut self,
        stream: usize,
        context: Context,
        time: u64,
        op: &StackOp,
        summary: &StackSummary,
    ) {
        let state = &mut self.streams[stream];
        match op {
            StackOp::Restart => {
                (state.restarts, state.coverage) = (state.restarts + 1, StreamCoverage::BetweenTraces);
                self.current = None;
                return self.parked.clear();
            }
            &StackOp::Frequency(kilohertz) => {
                let is_new = std::mem::replace(&mut state.kilohertz, kilohertz) != kilohertz;
                let writer = self.writer.iter_mut().filter(|_| is_new);
                return writer
                    .for_each(|it| it.replay.clock_rates.push(ClockRate { stream, time, kilohertz }));
            }
            StackOp::Lost(..) => state.coverage = StreamCoverage::Lost,
            StackOp::Found(Address::NONE) => return state.coverage = StreamCoverage::Whole,
            StackOp::Run(_) | StackOp::NoLanding | StackOp::History(_) | StackOp::Join(_) => {}
            _ => state.coverage = StreamCoverage::Whole,
        }
        let number = self.track_in(Some(stream), context);
        // A trace start comes before the older callers, as it may lie at the return address of one.
        let is_start = match op {
            StackOp::Branch(branch) => branch.from.is_none(),
            _ => matches!(op, StackOp::Found(_) | StackOp::Lost(..)),
        };
        if !is_start {
            self.begin_trace(number);
        }
        let Self { machine, tracks, parked, writer, streams, .. } = self;
        let Track { thread, process, .. } = &mut tracks[number];
        let code = &|address, fact| machine.has(context, address, fact);
        match op {
            StackOp::Run(index) => {
                let run = &summary.runs[*index as usize];
                thread.run(writer, summary, run, streams[stream].kilohertz, |map| machine.start_of(map))
            }
            StackOp::Open(return_to) => thread.open(writer, *return_to),
            StackOp::Landing(_) if !thread.switches.is_loaded() => {}
            StackOp::Branch(branch) | StackOp::Landing(branch) if !is_start => {
                let parked = process
                    .filter(|_| thread.switches.has_a_say())
                    .and_then(|process| parked.get_mut(&process));
                thread.follow(writer, branch, parked.unwrap_or(&mut None), code);
            }
            &StackOp::Branch(rperf_flow::Branch { to: address, .. }) | &StackOp::Found(address) => {
                let height = thread.calls.height();
                thread.calls.resume(address, code);
                let is_signal = thread.calls.height() > height;
                self.begin_trace(number);
                self.tracks[number].thread.resume(&mut self.writer, address, time, is_signal);
            }
            StackOp::Retpoline => thread.calls.enter_retpoline(),
            StackOp::LoadStackPointer => thread.switches.load_stack_pointer(&thread.calls),
            StackOp::NoLanding => thread.switches.forget_load(&thread.calls),
            StackOp::SaveStackPointer => thread.calls.note_jump_target(),
            StackOp::Transaction => thread.calls.begin_transaction(),
            &StackOp::Lost(fault, address) => self.lose_track(number, Some(fault), address),
            StackOp::History(numbers) => thread.branches.extend(&summary.history, numbers.clone()),
            StackOp::Join(start) => thread.branches.join(*start),
            StackOp::Write(value) => thread.write(writer, *value, time),
            StackOp::Restart | StackOp::Frequency(_) | StackOp::Landing(_) => {}
        }
    }

    /// Replays show a thread, which is about to run in a stream, from the first of these times up to the second,
    /// from the third up to the fourth, and so on. They must rise.
    pub fn set_window(&mut self, stream: usize, context: Context, edges: &[u64]) {
        let number = self.track_of(Some(stream), context);
        self.tracks[number].thread.mirror.set_window(edges);
    }

    /// The stacks of a thread that runs now.
    #[inline]
    pub fn stacks(&mut self, stream: Option<usize>, context: Context) -> (&CallStack, &mut BranchRing) {
        let number = self.track_in(stream, context);
        let Thread { calls, branches, .. } = &mut self.tracks[number].thread;
        (calls, branches)
    }

    /// The kernel's buffer is full, and what follows is dropped.
    pub fn lose(&mut self, stream: Option<usize>, context: Context) {
        let number = self.track_of(stream, context);
        if !self.config.is_timed {
            // The record comes before the trace that it ends.
            return self.tracks[number].losses_ahead.push_back(context.moment);
        }
        self.lose_track(number, Some(Fault::LostData), Address::NONE);
        stream.inspect(|&stream| self.streams[stream].coverage = StreamCoverage::Lost);
    }

    /// Whether a thread that got the CPU of a stream now would run unseen.
    #[inline]
    pub fn is_blind(&self, stream: usize) -> bool {
        self.config.is_timed && self.streams[stream].coverage != StreamCoverage::Whole
    }

    /// A thread gets the CPU of a stream. If that one's trace is lost, it may do anything there.
    pub fn switch_in(&mut self, stream: usize, context: impl FnOnce() -> Context) {
        let coverage = self.streams[stream].coverage;
        if self.is_blind(stream) {
            let number = self.track_of(Some(stream), context());
            self.lose_track(number, None, Address::NONE);
            if coverage == StreamCoverage::BetweenTraces {
                self.end_trace(number);
            }
        }
    }

    /// A thread has made a process, whose stacks are copies of its own.
    pub fn fork(&mut self, parent: ThreadId, child: Context) {
        let Some(&parent) = self.numbers.get(&Owner::Thread(parent)).filter(|_| self.config.is_timed) else {
            return;
        };
        let Track { thread, process, .. } = &self.tracks[parent];
        let (calls, parked) =
            (thread.calls.forked(), process.and_then(|process| self.parked.get(&process)?.clone()));
        // With a coarse clock, the child's trace can come before the record.
        let number = self.track_of(None, child);
        if let Track { thread, process: Some(process), traces: (0, has_begun @ false), .. } =
            &mut self.tracks[number]
        {
            (*has_begun, thread.calls) = (calls.height() > 0, calls);
            self.parked.insert(*process, parked);
        }
    }

    /// A thread has exited, and with it its process if it `is_leader`.
    pub fn exit(&mut self, thread: ThreadId, is_leader: bool) {
        let Some(&number) = self.numbers.get(&Owner::Thread(thread)) else { return };
        let Track { thread, process, .. } = &mut self.tracks[number];
        thread.leave_program();
        process.filter(|_| is_leader).and_then(|process| self.parked.remove(&process));
        // The kernel goes on for a while in the name of a thread that has exited.
        if !self.config.has_kernel {
            thread.branches.clear();
            thread.finish(&mut self.writer);
        }
    }

    /// The trace has ended, and with it all calls.
    pub fn finish(&mut self) {
        for number in 0..self.tracks.len() {
            if self.tracks[number].losses_ahead.drain(..).len() > 0 {
                self.lose_track(number, Some(Fault::LostData), Address::NONE);
            }
            self.tracks[number].thread.finish(&mut self.writer);
        }
    }

    /// The [weight](Replay::weight) of the replay so far, less a credit for the deep stacks that it must restore.
    #[inline]
    pub fn replay_weight(&self) -> usize {
        self.writer.as_ref().map_or(0, |writer| writer.replay.fullness())
    }

    /// The replay since the last one. It must not be cut between a run and the calls that it leaves open.
    pub fn cut_replay(&mut self) -> Replay {
        self.writer.as_mut().map(ReplayWriter::cut).unwrap_or_default()
    }

    /// What it has learnt, if it was [asked to](TrackerConfig::older_callers).
    pub fn into_older_callers(mut self) -> OlderCallers {
        (0..self.tracks.len()).for_each(|number| self.end_trace(number));
        self.learnt
    }

    /// The track of a thread, whatever has happened to it.
    fn track_of(&mut self, stream: Option<usize>, context: Context) -> usize {
        let process = context.thread.and_then(|thread| self.machine.process(thread));
        let owner = Owner::of(context.thread, process, stream);
        *self.numbers.entry(owner).or_insert_with(|| {
            let thread = Thread::new(self.tracks.len(), context, &self.config);
            if let (Owner::Stream(Some(stream)), Some(writer)) = (owner, &mut self.writer) {
                writer.replay.stream_tracks.push((self.tracks.len(), stream));
            }
            let (last_seen, traces, losses_ahead) = Default::default();
            self.tracks.push(Track { thread, owner, process, execs: 0, last_seen, traces, losses_ahead });
            self.tracks.len() - 1
        })
    }

    /// The track of a thread that runs now.
    #[inline]
    fn track_in(&mut self, stream: Option<usize>, context: Context) -> usize {
        match self.current {
            Some((last, same, number)) if (Some(last), same) == (stream, context) => number,
            _ => self.enter(stream, context),
        }
    }

    /// Catches up with what has ended since a thread last ran.
    fn enter(&mut self, stream: Option<usize>, context: Context) -> usize {
        let (number, execs) = (self.track_of(stream, context), self.machine.execs(context));
        while self.tracks[number].losses_ahead.pop_front_if(|loss| *loss < context.moment).is_some() {
            self.lose_track(number, Some(Fault::LostData), Address::NONE);
        }
        let track = &mut self.tracks[number];
        if execs > track.execs {
            track.thread.leave_program();
            track.execs = execs;
            let is_whole = !self.config.is_snapshot;
            self.parked.extend(track.process.map(|process| (process, is_whole.then(ParkedStacks::default))));
        }
        let last_seen = track.last_seen;
        track.last_seen = stream.map(|stream| (stream, self.streams[stream].restarts)).or(last_seen);
        track.thread.mirror.context = context;
        if last_seen.zip(stream).is_some_and(|((last, _), stream)| last != stream) {
            track.thread.switch_out();
        }
        // If the stream that last showed the thread has begun another trace, the thread may have run unseen.
        if last_seen.is_some_and(|(last, restarts)| self.streams[last].restarts != restarts) {
            self.end_trace(number);
        }
        let earlier = stream.and_then(|stream| self.streams[stream].track.replace(number));
        if let Some(earlier) = earlier.filter(|&earlier| earlier != number) {
            self.tracks[earlier].thread.switch_out();
        }
        self.current = stream.map(|stream| (stream, context, number));
        number
    }

    /// Without a `fault`, nothing says that the thread has really run.
    fn lose_track(&mut self, number: usize, fault: Option<Fault>, address: Address) {
        let Track { thread, process, .. } = &mut self.tracks[number];
        thread.lose(&mut self.writer, fault, address);
        // Unlike trace that was dropped, code that is missing is seldom a switch of stacks.
        if fault.is_none_or(|fault| !fault.is_missing_code()) {
            process.and_then(|process| self.parked.remove(&process));
        }
    }

    #[inline]
    fn begin_trace(&mut self, number: usize) {
        let Track { thread, owner, traces: (count, has_begun), .. } = &mut self.tracks[number];
        if !std::mem::replace(has_begun, true) {
            thread.calls.learns_older = self.config.older_callers.is_none();
            let older = self.config.older_callers.as_mut().and_then(|all| all.0.remove(&(*owner, *count)));
            older.into_iter().flatten().rev().for_each(|frame| thread.calls.push(frame));
        }
    }

    fn end_trace(&mut self, number: usize) {
        let Track { thread, owner, traces, .. } = &mut self.tracks[number];
        thread.clear();
        let older = std::mem::take(&mut thread.calls.older);
        self.learnt.0.extend((!older.is_empty()).then_some(((*owner, traces.0), older)));
        *traces = (traces.0 + 1, false);
    }
}
