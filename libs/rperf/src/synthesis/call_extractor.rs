//! Lists the calls, returns and jumps between functions in the steps of a path, for a replay.
//!
//! The path's events are not its business: the stack tracker sees each of them.

use std::mem;

use rperf_flow::{Address, BranchFlags, Context, Event, Graph, MapId, Piece, Ticks};
use rperf_perf_data::TimeConversion;
use rperf_thread_stack::{CallEvent, CallKind, CallPath, EventKind, FunctionRef, TracedMachine};
use rustc_hash::FxHashMap;

use super::call_event_cache::CallEventCache;
use crate::recording::{Facts, Recording, StepRun};

/// When this many addresses are held, all are forgotten.
const MOST_ADDRESSES: usize = 1 << 19;

/// One worker's, for one graph.
pub(super) struct CallExtractor<'r> {
    recording: &'r Recording,
    /// `None` if no times are wanted.
    clock: Option<TimeConversion>,
    /// By region and offset.
    functions: FxHashMap<(u32, u64), FunctionRef>,
    cache: CallEventCache,
    path: CallPath,
    position: u32,
    /// Whether the last timestamp ends what came before it, so that no later one can stand for it.
    is_paused: bool,
    shows_inlined: bool,
}

impl<'r> CallExtractor<'r> {
    pub(super) fn new(recording: &'r Recording, clock: Option<TimeConversion>, shows_inlined: bool) -> Self {
        let (functions, cache, path) = Default::default();
        Self { recording, clock, functions, cache, path, position: 0, is_paused: false, shows_inlined }
    }

    pub(super) fn extract(&mut self, graph: &Graph, pieces: &[Piece], facts: &Facts<'_>) -> CallPath {
        self.position = 0;
        self.path.events.reserve(pieces.iter().map(|piece| piece.steps.len()).sum::<usize>() / 2);
        pieces.first().inspect(|first| self.read_clock(0, first.start.time.max(first.start.clock)));
        for piece in pieces {
            let mut context = piece.start.context;
            for (run, event) in StepRun::all(piece, graph, self.recording.machine()) {
                self.list(&run, context, facts);
                let Some(event) = event else { break };
                let pauses = match event.kind {
                    Event::Branch(at) | Event::Instruction(at) => {
                        self.position += u32::from(at.length > 0);
                        at.flags.contains(BranchFlags::TRACE_END)
                    }
                    Event::Context(next) => mem::replace(&mut context, next).thread != next.thread,
                    Event::Gap { .. } => true,
                    _ => false,
                };
                self.is_paused |= event.kind == Event::Restart;
                self.read_clock(self.position, event.time);
                if pauses {
                    // The time up to the next timestamp belongs to no instruction.
                    let last = self.path.timestamps.last().filter(|last| last.0 < self.position).copied();
                    self.path.timestamps.extend(last.map(|(_, time)| (self.position, time)));
                    self.is_paused = true;
                }
            }
        }
        mem::take(&mut self.path)
    }

    fn read_clock(&mut self, position: u32, ticks: Ticks) {
        let Some(clock) = self.clock.filter(|_| ticks > 0) else { return };
        let (timestamps, time) = (&mut self.path.timestamps, clock.ticks_to_ns(ticks));
        if mem::take(&mut self.is_paused) {
            timestamps.push((position, time));
        } else if timestamps.last().is_none_or(|&(_, earlier)| earlier < time) {
            timestamps.pop_if(|(earlier, _)| *earlier == position);
            timestamps.push((position, time));
        }
    }

    fn list(&mut self, run: &StepRun<'_>, context: Context, facts: &Facts<'_>) {
        let (mut position, mut index) = (self.position, run.start);
        for timestamp in if self.clock.is_some() { run.timestamps } else { &[] } {
            let steps = &run.steps[mem::replace(&mut index, timestamp.steps as usize)..index];
            position += steps.iter().map(|step| u32::from(step.instructions)).sum::<u32>();
            self.read_clock(position, timestamp.clock);
        }
        if self.cache.is_full() {
            self.cache = CallEventCache::default();
        }
        index = run.start;
        let maps = self.recording.machine().maps();
        while index < run.steps.len() {
            index += self.cache.append(&run.steps[index..], maps, &mut self.position, &mut self.path.events);
            let (first, start, next) = (self.path.events.len(), self.position, run.steps.get(index + 1));
            let end = match next {
                Some(next) => self.function(next.start.map, run.address_at(index + 1)),
                None => facts.function(context, run.reached),
            };
            self.walk(run, index, end, &|address, fact| facts.has(context, address, fact));
            if self.shows_inlined {
                self.add_inlined(run, index, (first, start), facts);
            }
            next.inspect(|next| {
                self.cache.insert(&run.steps[index], next.start, maps, start, &self.path.events[first..])
            });
            index += 1;
        }
    }

    fn function(&mut self, map: MapId, address: Address) -> FunctionRef {
        if self.functions.len() >= MOST_ADDRESSES {
            self.functions.clear();
        }
        let key = (self.recording.code.region(map), address.since(self.recording.machine().map(map).start));
        *self.functions.entry(key).or_insert_with(|| self.recording.function_ref(map, address).0)
    }

    /// Adds the events of the step at `index`, which led into the function `end`.
    fn walk(
        &mut self,
        run: &StepRun<'_>,
        index: usize,
        end: FunctionRef,
        code: &dyn Fn(Address, rperf_thread_stack::Fact) -> bool,
    ) {
        let (map, base) = (run.steps[index].start.map, run.base(&run.steps[index]));
        let mut here = self.function(map, run.address_at(index));
        for (visit, branch) in run.visits(index) {
            // A block may run on into another function.
            if self.function(map, visit.block.instruction(base, visit.count - 1)).id != here.id {
                for number in 1..visit.count {
                    let to = self.function(map, visit.block.instruction(base, number));
                    self.add(number, None, Address::NONE, &mut here, to);
                }
            }
            let to = visit.next.map_or(end, |next| self.function(map, next.start(base)));
            let kind = match branch.flags {
                _ if !visit.is_taken => None,
                flags if flags.contains(BranchFlags::RETURN) => Some(EventKind::Return),
                flags if flags.contains(BranchFlags::CALL) => {
                    match CallKind::of(&branch, visit.block.hints, code) {
                        CallKind::Plain => Some(EventKind::Call),
                        CallKind::Retpoline => Some(EventKind::Retpoline),
                        CallKind::Dropped => None,
                    }
                }
                _ => None,
            };
            self.add(visit.count, kind, branch.from.plus(u64::from(branch.length) - 1), &mut here, to);
            self.position += u32::from(visit.count);
        }
    }

    /// Puts the changes of inlined functions among the events of the step at `index`, which are those from `first` on.
    fn add_inlined(
        &mut self,
        run: &StepRun<'_>,
        index: usize,
        (first, start): (usize, u32),
        facts: &Facts<'_>,
    ) {
        let (map, base) = (run.steps[index].start.map, run.base(&run.steps[index]));
        // After the last step, a replay finds them by itself.
        let next = run.steps.get(index + 1).map(|next| (next.start.map, run.address_at(index + 1)));
        let next = next.filter(|&(map, _)| facts.may_have_inlined(map));
        if next.is_none() && !facts.may_have_inlined(map) {
            return;
        }
        let own = run.steps[index].visits(run.graph).flat_map(|visit| {
            (0..visit.count).map(move |number| (map, visit.block.instruction(base, number)))
        });
        let (mut others, mut here) = (self.path.events.split_off(first).into_iter().peekable(), None);
        for ((map, address), position) in own.chain(next).zip(start..) {
            let (other, to) =
                (others.next_if(|it| it.position() == position), facts.inlined_in(map, address));
            self.path.events.extend(other);
            let is_new = position > start && (other.is_some() || here != to);
            if is_new && !self.function(map, address).is_thunk {
                let event = CallEvent::new(position, EventKind::Inlined, address, FunctionRef::default());
                self.path.events.push(event);
            }
            here = to;
        }
        self.path.events.extend(others);
    }

    /// After so many more instructions, the flow goes from `here` to `to`.
    fn add(
        &mut self,
        ahead: u8,
        kind: Option<EventKind>,
        site: Address,
        here: &mut FunctionRef,
        to: FunctionRef,
    ) {
        let is_jump = mem::replace(here, to).id != to.id && !to.is_thunk;
        let kind = kind.or(is_jump.then_some(EventKind::Jump));
        self.path
            .events
            .extend(kind.map(|kind| CallEvent::new(self.position + u32::from(ahead), kind, site, to)));
    }
}
