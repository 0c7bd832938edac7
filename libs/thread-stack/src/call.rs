//! The changes of a thread's stack, and the calls that they pair up to.

use std::sync::Arc;

use rperf_flow::{Address, BranchFlags, Context, Fault};

/// Stands for a function of one recording. Its number depends on the order of work, so no result may show it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FunctionId(pub u32);

/// The functions that were inlined at an address, if any; the outermost first.
pub type InlinedFunctions = Option<Arc<[FunctionId]>>;

/// A point in a thread's run. Neither part ever falls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Instant {
    /// Nanoseconds on perf's clock. A trace without that takes one for each instruction.
    pub time: u64,
    /// How many instructions the thread has run.
    pub instructions: u64,
}

/// How a function came to be on a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Begin {
    /// By a call.
    Call,
    /// By a jump to its first instruction.
    TailCall,
    /// By an interrupt, a system call or a signal.
    Interrupt,
    /// The thread came back to its stack, or into the window.
    Resumed,
    /// The trace came upon it in the middle: at its own start, after a gap, or by a jump.
    Found,
    /// Its code lies inside its caller's. It enters and leaves as often as the compiler has mixed the two.
    Inlined,
}

impl Begin {
    /// Whether the function was seen to begin.
    #[inline]
    pub fn is_call(self) -> bool {
        !matches!(self, Self::Resumed | Self::Found | Self::Inlined)
    }
}

/// How a function left a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum End {
    /// It returned.
    Return,
    /// It jumped to another.
    TailCall,
    /// An exception, a `longjmp` or an aborted transaction left it.
    Unwound,
    /// The thread moved to another stack.
    Suspended,
    /// Its trace was lost.
    Lost,
    /// The program, the trace or the window ended.
    Unfinished,
}

/// What has happened to a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    /// A function is now the newest of its stack.
    Enter {
        /// Which.
        function: FunctionId,
        /// How.
        begin: Begin,
        /// An address in the instruction that its caller is at, or [none](Address::NONE) for the oldest.
        call_site: Address,
    },
    /// The newest function has left.
    Leave(End),
    /// Its trace stops at this address, by a branch of this kind, such as a system call. The stack stays.
    /// Where the kernel is traced, a thread that leaves its CPU has neither.
    Pause(Address, BranchFlags),
    /// Its trace goes on.
    Resume,
    /// Its trace is lost after this address, which may be [none](Address::NONE). The functions that then prove
    /// gone leave when it is found.
    Gap(Fault, Address),
    /// It has written a value into the trace, as with PTWRITE.
    Write(u64),
}

/// A [`Change`] with its time and its thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TimelineEvent {
    /// Numbers the stacks from zero. Each thread has one; the idle thread and unknown ones have one in each stream.
    pub track: usize,
    /// Who ran.
    pub context: Context,
    /// When.
    pub at: Instant,
    /// The thread's cycles so far: its traced time, at the clock rates that the trace reports. Zero without those.
    pub cycles: u64,
    /// How many functions are on the stack, but for one that enters or leaves.
    pub depth: usize,
    /// What has happened.
    pub change: Change,
}

/// One stay of a function on a thread's stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Call {
    /// The function.
    pub function: FunctionId,
    /// Its thread.
    pub context: Context,
    /// See [`TimelineEvent::track`].
    pub track: usize,
    /// How many callers it is known to have.
    pub depth: usize,
    /// See [`Change::Enter`].
    pub call_site: Address,
    /// Before its first instruction.
    pub start: Instant,
    /// After its last.
    pub end: Instant,
    /// How it began.
    pub began: Begin,
    /// How it ended.
    pub ended: End,
    /// Whether trace was lost in between.
    pub has_gap: bool,
}

impl Call {
    /// Its nanoseconds, with those of its callees and those in which its thread was not traced.
    pub fn duration(&self) -> u64 {
        self.end.time - self.start.time
    }

    /// Its instructions, with those of its callees.
    pub fn instructions(&self) -> u64 {
        self.end.instructions - self.start.instructions
    }

    /// Whether the trace shows all of it.
    pub fn is_whole(&self) -> bool {
        self.began.is_call()
            && matches!(self.ended, End::Return | End::TailCall | End::Unwound)
            && !self.has_gap
    }
}

/// Pairs each function's entry with its exit.
#[derive(Debug, Default)]
pub struct CallRecorder {
    /// The open calls of each track.
    open: Vec<Vec<Call>>,
    /// Only if it sees the timeline in parts: the tracks of this part, and its events that concern earlier ones.
    part: Option<(Vec<usize>, Vec<TimelineEvent>)>,
}

/// What one part of a timeline leaves unpaired.
#[derive(Debug, Default)]
pub struct Remainder {
    events: Vec<TimelineEvent>,
    open: Vec<Call>,
}

impl CallRecorder {
    /// One for a worker, which pairs what lies within each part, and then [cuts](Self::cut) off the rest.
    pub fn for_parts() -> Self {
        Self { part: Some(Default::default()), ..Self::default() }
    }

    /// Ends a part.
    pub fn cut(&mut self) -> Remainder {
        let (tracks, events) = self.part.as_mut().map(std::mem::take).unwrap_or_default();
        let mut open = Vec::new();
        tracks.into_iter().for_each(|track| open.extend(std::mem::take(&mut self.open[track])));
        Remainder { events, open }
    }

    /// Goes on with the next part, and tells `visit` the calls that began before it and end in it.
    pub fn join(&mut self, part: Remainder, visit: impl FnMut(Call)) {
        part.events.iter().filter_map(|event| self.record(event)).for_each(visit);
        part.open.into_iter().for_each(|call| Self::of(&mut self.open, call.track).push(call));
    }

    #[inline]
    fn of(open: &mut Vec<Vec<Call>>, track: usize) -> &mut Vec<Call> {
        if open.len() <= track {
            open.resize_with(track + 1, Vec::new);
        }
        &mut open[track]
    }

    /// The call that ends with `event`, if it has begun with an earlier one.
    #[inline(always)]
    pub fn record(&mut self, event: &TimelineEvent) -> Option<Call> {
        let TimelineEvent { track, context, at, depth, change, .. } = *event;
        let open = Self::of(&mut self.open, track);
        if (open.is_empty() || matches!(change, Change::Gap(..)))
            && let Some((tracks, events)) = &mut self.part
        {
            match change {
                Change::Enter { .. } => tracks.extend((tracks.last() != Some(&track)).then_some(track)),
                Change::Leave(_) | Change::Gap(..) => events.push(*event),
                _ => {}
            }
        }
        match change {
            Change::Enter { function, begin, call_site } => {
                let (start, end, ended) = (at, at, End::Unfinished);
                open.push(Call {
                    function,
                    context,
                    track,
                    depth,
                    call_site,
                    start,
                    end,
                    began: begin,
                    ended,
                    has_gap: false,
                });
            }
            Change::Gap(..) => open.last_mut()?.has_gap = true,
            Change::Leave(ended) => {
                let call = Call { end: at, ended, ..open.pop()? };
                match open.last_mut() {
                    Some(caller) => caller.has_gap |= call.has_gap,
                    None if ended == End::Unfinished => *open = Vec::new(),
                    None => {}
                }
                return Some(call);
            }
            Change::Pause(..) | Change::Resume | Change::Write(_) => {}
        }
        None
    }
}
