//! Goes through every call of some runs, from the stacks that the tracker has found.
//!
//! Each level of a stack belongs to the function that holds its address. So a tail call needs no rule: the newest
//! level has changed its function.

mod inlined;
mod window;

use std::ops::Range;
use std::sync::Arc;

use rperf_flow::{Address, Context, gallop};
use rustc_hash::FxHashMap;

use self::inlined::InlinedLevel;
use self::window::Muted;
use crate::cycles::CycleCounter;
use crate::{
    Begin, CallEvent, CallPath, Change, End, EventKind, FunctionId, FunctionRef, Instant, Run, TimelineEvent,
};

/// What a [`Replay`] tells of the stacks.
pub trait Sink {
    /// What it keeps with each level of a stack.
    type Node: Copy;

    /// The function at an address.
    fn function(&mut self, context: Context, address: Address) -> FunctionRef;

    /// Appends the functions that were inlined there, the outermost first. Only a replay that shows them asks.
    fn inlined(&mut self, _context: Context, _address: Address, _functions: &mut Vec<FunctionId>) {}

    /// What a thread's oldest function stands on.
    fn root(&mut self, context: Context) -> Self::Node;

    /// The node of a function on that of its caller, which is asked for again whenever the thread goes on.
    fn node(&mut self, parent: Self::Node, function: FunctionId) -> Self::Node;

    /// A thread has run with this node as its newest.
    fn run(&mut self, _node: Self::Node, _instructions: u32, _nanoseconds: u64) {}

    /// Something has happened at this node.
    fn change(&mut self, node: Self::Node, event: TimelineEvent);
}

/// The stack is no longer what the runs have made it.
#[derive(Clone, Debug)]
pub(crate) struct Correction {
    /// How many callers stay.
    pub kept: usize,
    /// The call sites above those, and then the address that the thread is at, if it is anywhere.
    pub addresses: Range<usize>,
    pub end: End,
    pub begin: Begin,
}

#[derive(Clone, Debug)]
pub(crate) enum Cue {
    /// What follows is of this thread. The first time, it comes with its call sites and its address.
    Thread {
        track: usize,
        context: Context,
        state: Option<(Range<usize>, Instant)>,
        is_hidden: bool,
    },
    Run {
        path: usize,
        run: Run,
    },
    Correct(Correction),
    /// Time has passed unseen, up to this.
    Wait(u64),
    Tell(Change),
    /// The thread leaves the window, or enters it.
    Hide(bool),
    Cycles(CycleCounter),
}

/// The clock rate of a CPU, from some time on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClockRate {
    /// The index of the CPU's stream.
    pub stream: usize,
    /// In nanoseconds.
    pub time: u64,
    /// The rate.
    pub kilohertz: u32,
}

/// The runs of a while, in order, with all that is needed to go through them on any thread.
#[derive(Debug, Default)]
pub struct Replay {
    pub(crate) cues: Vec<Cue>,
    pub(crate) addresses: Vec<Address>,
    pub(crate) paths: Vec<Arc<CallPath>>,
    pub(crate) events: usize,
    /// How many levels of stacks it must first find again.
    pub(crate) restored: usize,
    pub(crate) is_timed: bool,
    pub(crate) shows_inlined: bool,
    /// Those that have changed.
    pub clock_rates: Vec<ClockRate>,
    /// The new [tracks](TimelineEvent::track) that are of a stream and not of a thread, each with the index of that.
    pub stream_tracks: Vec<(usize, usize)>,
}

#[derive(Clone, Copy)]
struct Level<N> {
    node: N,
    function: FunctionId,
    /// Where its caller is.
    call_site: Address,
}

struct Thread<N> {
    track: usize,
    context: Context,
    root: N,
    levels: Vec<Level<N>>,
    now: Instant,
    cycles: CycleCounter,
    is_hidden: bool,
    shows_inlined: bool,
    /// From the oldest on.
    inlined: Vec<InlinedLevel<N>>,
    /// Room for the answer of [`Sink::inlined`].
    found: Vec<FunctionId>,
}

impl Replay {
    /// About how many changes it has.
    pub fn weight(&self) -> usize {
        self.events + self.cues.len() + self.addresses.len() / 4 + self.clock_rates.len()
    }

    /// How far it is from empty toward worth playing. One that restores deep stacks must hold more to pay for that.
    pub(crate) fn fullness(&self) -> usize {
        const MOST_CREDIT: usize = 1 << 19;
        self.weight().saturating_sub((4 * self.restored).min(MOST_CREDIT))
    }

    /// How many readings of the clock its runs have, and how many nanoseconds they take.
    pub fn clock_readings(&self) -> (u64, u64) {
        self.cues.iter().fold((0, 0), |(readings, time), cue| {
            let Cue::Run { path, run } = cue else { return (readings, time) };
            let ahead = &self.paths[*path].timestamps[run.timestamps as usize..];
            let passed = gallop(ahead, |&(position, _)| position <= run.positions.end) as u64;
            (readings + passed, run.times.end.saturating_sub(run.times.start).saturating_add(time))
        })
    }

    /// Tells `sink` all of it.
    pub fn play<S: Sink>(&self, sink: &mut S) {
        let (mut others, mut running) = (FxHashMap::default(), None::<Thread<S::Node>>);
        for cue in &self.cues {
            match (cue, &mut running) {
                (&Cue::Thread { track, context, ref state, is_hidden }, _) => {
                    others.extend(running.take().map(|thread| (thread.track, thread)));
                    let (root, (addresses, now)) = (sink.root(context), state.clone().unwrap_or_default());
                    let new = || {
                        let ((levels, cycles, inlined, found), shows_inlined) =
                            (Default::default(), self.shows_inlined);
                        Thread {
                            track,
                            context,
                            root,
                            levels,
                            now,
                            cycles,
                            is_hidden,
                            shows_inlined,
                            inlined,
                            found,
                        }
                    };
                    let thread =
                        running.insert(Thread { context, root, ..others.remove(&track).unwrap_or_else(new) });
                    thread.restore(&mut Muted { sink, makes_nodes: !is_hidden }, &self.addresses[addresses]);
                }
                (&Cue::Hide(is_hidden), Some(thread)) => thread.set_hidden(sink, is_hidden),
                (_, Some(thread)) if thread.is_hidden => {
                    self.follow(cue, thread, &mut Muted { sink, makes_nodes: false })
                }
                (_, Some(thread)) => self.follow(cue, thread, sink),
                (_, None) => {}
            }
        }
    }

    #[inline(always)]
    fn follow<S: Sink>(&self, cue: &Cue, thread: &mut Thread<S::Node>, sink: &mut S) {
        match cue {
            Cue::Run { path, run } => {
                thread.reach(sink, run.start);
                match self.is_timed {
                    true => thread.run::<S, true>(sink, &self.paths[*path], run),
                    false => thread.run::<S, false>(sink, &self.paths[*path], run),
                }
                thread.reach(sink, run.end);
            }
            Cue::Correct(correction) => {
                thread.correct(sink, correction, &self.addresses[correction.addresses.clone()]);
            }
            &Cue::Wait(time) => thread.now.time = time,
            &Cue::Tell(change) => thread.tell(sink, thread.newest(), change),
            &Cue::Cycles(cycles) => thread.cycles = cycles,
            Cue::Thread { .. } | Cue::Hide(_) => {}
        }
    }
}

impl<N: Copy> Thread<N> {
    #[inline(always)]
    fn newest(&self) -> N {
        self.levels.last().map_or(self.root, |level| level.node)
    }

    #[inline(always)]
    fn event(&self, change: Change) -> TimelineEvent {
        let (&Self { track, context, .. }, depth) = (self, self.levels.len() + self.inlined.len());
        // A copy of the whole would have to wait until the two stores that have just made it are done.
        let at = Instant { time: self.now.time, instructions: self.now.instructions };
        TimelineEvent { track, context, at, cycles: self.cycles.at(at.time), depth, change }
    }

    #[inline(always)]
    fn tell(&self, sink: &mut impl Sink<Node = N>, node: N, change: Change) {
        sink.change(node, self.event(change));
    }

    #[inline(always)]
    fn enter(
        &mut self,
        sink: &mut impl Sink<Node = N>,
        function: FunctionId,
        begin: Begin,
        call_site: Address,
    ) {
        let node = sink.node(self.newest(), function);
        self.tell(sink, node, Change::Enter { function, begin, call_site });
        self.levels.push(Level { node, function, call_site });
    }

    #[inline(always)]
    fn leave(&mut self, sink: &mut impl Sink<Node = N>, end: End) -> Address {
        if !self.inlined.is_empty() {
            self.leave_inlined(sink, 0, end);
        }
        let Some(level) = self.levels.pop() else { return Address::NONE };
        self.tell(sink, level.node, Change::Leave(end));
        level.call_site
    }

    #[inline(always)]
    fn is_in(&self, to: FunctionRef) -> bool {
        self.levels.last().is_some_and(|level| level.function == to.id || to.is_thunk)
    }

    #[inline(always)]
    fn jump(&mut self, sink: &mut impl Sink<Node = N>, to: FunctionRef) {
        if !self.is_in(to) || (to.is_start && !to.is_thunk) {
            let call_site = self.leave(sink, End::TailCall);
            self.enter(sink, to.id, if to.is_start { Begin::TailCall } else { Begin::Found }, call_site);
        }
    }

    /// Finds the nodes of the levels again, as the thread may have another name, and adds those of `addresses`.
    fn restore(&mut self, sink: &mut impl Sink<Node = N>, addresses: &[Address]) {
        self.enter_again(sink);
        for (&call_site, &address) in [Address::NONE].iter().chain(addresses).zip(addresses) {
            let function = sink.function(self.context, address).id;
            self.enter(sink, function, Begin::Resumed, call_site);
            self.reach(sink, address);
        }
    }

    fn correct(&mut self, sink: &mut impl Sink<Node = N>, correction: &Correction, addresses: &[Address]) {
        let &Correction { kept, end, begin, .. } = correction;
        let left = if end == End::Return && self.levels.len() > kept + 2 { End::Unwound } else { end };
        while self.levels.len() > kept + 1 {
            self.leave(sink, left);
        }
        // On another stack or in another program, the same function is another call.
        let is_cut = matches!(end, End::Suspended | End::Unfinished);
        let mut call_site = Address::NONE;
        if let Some(&Level { call_site: own, .. }) = self.levels.get(kept) {
            call_site = own;
            if is_cut
                || !addresses.first().is_some_and(|&first| self.is_in(sink.function(self.context, first)))
            {
                self.leave(sink, if matches!(end, End::Return | End::Unwound) { End::TailCall } else { end });
            }
        }
        for (index, &address) in addresses.iter().enumerate() {
            if self.levels.len() <= kept + index {
                let (to, is_newest) = (sink.function(self.context, address), index + 1 == addresses.len());
                let is_entry = is_newest
                    && !to.is_thunk
                    && (to.is_start || matches!(begin, Begin::Call | Begin::Interrupt));
                let begin = match begin {
                    Begin::Resumed | Begin::Found if is_entry => Begin::Call,
                    Begin::Resumed => begin,
                    _ if is_entry => begin,
                    _ => Begin::Found,
                };
                self.enter(sink, to.id, begin, call_site);
            }
            self.reach(sink, address);
            call_site = address;
        }
    }

    #[inline(never)]
    fn run<S: Sink<Node = N>, const IS_TIMED: bool>(&mut self, sink: &mut S, path: &CallPath, run: &Run) {
        let (mut events, mut done) =
            (&path.events[run.events.start as usize..run.events.end as usize], run.positions.start);
        let (mut watch, end_time) = (path.stopwatch(run.timestamps), run.times.end.max(self.now.time));
        // The depths at which the next return is a jump.
        let mut retpolines = Vec::new();
        loop {
            let event = events.split_off_first().copied();
            let position = event.map_or(run.positions.end, CallEvent::position);
            let instructions = position - std::mem::replace(&mut done, position);
            let time = match event {
                _ if !IS_TIMED => self.now.time + u64::from(instructions),
                Some(_) => watch.time_at(position).min(end_time).max(self.now.time),
                None => end_time,
            };
            sink.run(self.newest(), instructions, if IS_TIMED { time - self.now.time } else { 0 });
            self.now = Instant { time, instructions: self.now.instructions + u64::from(instructions) };
            let Some(event) = event else { return };
            let to = event.to();
            match event.kind() {
                EventKind::Call if !to.is_thunk => self.enter(sink, to.id, Begin::Call, event.site),
                EventKind::Return if retpolines.pop_if(|at| *at == self.levels.len()).is_some() => {
                    self.jump(sink, to)
                }
                EventKind::Return => {
                    self.leave(sink, End::Return);
                    if !self.is_in(to) {
                        self.jump(sink, to);
                    }
                }
                EventKind::Jump => self.jump(sink, to),
                EventKind::Inlined => self.reach(sink, event.site),
                EventKind::Call => match pass_thunk(&mut events) {
                    Some(callee) => self.enter(sink, callee.id, Begin::Call, event.site),
                    None => self.enter(sink, to.id, Begin::Found, event.site),
                },
                EventKind::Retpoline => retpolines.push(self.levels.len()),
            }
        }
    }
}

/// Drops the events of the thunk that was just called, and tells where it leads, if the run goes that far.
fn pass_thunk(events: &mut &[CallEvent]) -> Option<FunctionRef> {
    let count = match (events.first()?.kind(), events.get(1).map(|next| next.kind())) {
        (EventKind::Jump, _) => 1,
        (EventKind::Retpoline, Some(EventKind::Return)) => 2,
        _ => return None,
    };
    events.split_off(..count)?.last().map(|exit| exit.to())
}
