//! Lists the calls, returns and jumps between functions in the steps of a path, for a replay.
//!
//! The path's events are not its business: the stack tracker sees each of them.

use std::mem;

use rperf_flow::{
    Address, BlockId, BlockRef, BranchFlags, Context, DirectMapped, Event, Graph, Piece, Ticks,
};
use rperf_perf_data::TimeConversion;
use rperf_thread_stack::{CallEvent, CallKind, CallPath, EventKind, FunctionRef, TracedMachine};

use super::call_event_cache::CallEventCache;
use super::cut_time::{is_instruction, pauses, start_time};
use crate::recording::{Facts, Recording, StepRun};

/// One worker's, for one graph.
pub(super) struct CallExtractor<'r> {
    recording: &'r Recording,
    /// `None` if no times are wanted.
    clock: Option<TimeConversion>,
    /// The answers of `function_of`.
    blocks: DirectMapped<(BlockId, FunctionRef, bool), { 1 << 16 }>,
    cache: CallEventCache,
    path: CallPath,
    position: u32,
    /// Whether the last timestamp ends what came before it, so that no later one can stand for it.
    is_paused: bool,
    shows_inlined: bool,
}

impl<'r> CallExtractor<'r> {
    pub(super) fn new(recording: &'r Recording, clock: Option<TimeConversion>, shows_inlined: bool) -> Self {
        let (blocks, cache, path) = Default::default();
        Self { recording, clock, blocks, cache, path, position: 0, is_paused: false, shows_inlined }
    }

    pub(super) fn extract(
        &mut self,
        graph: &Graph,
        pieces: &[Piece],
        [start, end]: [Ticks; 2],
        facts: &Facts<'_>,
    ) -> CallPath {
        self.position = 0;
        pieces.first().inspect(|first| self.read_clock(0, start_time(first).max(start)));
        for piece in pieces {
            let mut context = piece.start.context;
            for (run, event) in StepRun::all(piece, graph, self.recording.machine()) {
                self.list(&run, context, facts);
                let Some(event) = event else { break };
                let pauses = pauses(&event.kind, context.thread);
                self.position += u32::from(is_instruction(&event.kind));
                if let Event::Context(next) = event.kind {
                    context = next;
                }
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
        if !self.is_paused {
            self.read_clock(self.position, end);
        }
        // Each stream holds some, so they take no more memory than they need.
        let CallPath { events, timestamps } = &mut self.path;
        let path = CallPath { events: events.clone(), timestamps: timestamps.clone() };
        events.clear();
        timestamps.clear();
        path
    }

    #[inline(always)]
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
        self.cache.make_room();
        index = run.start;
        let maps = self.recording.machine().maps();
        while index < run.steps.len() {
            index += self.cache.append(&run.steps[index..], maps, &mut self.position, &mut self.path.events);
            let (first, start, next) = (self.path.events.len(), self.position, run.steps.get(index + 1));
            let end = match next {
                Some(next) => self.function_of(run, next.start, facts).0,
                None => facts.function(context, run.reached),
            };
            self.walk(run, index, end, facts, context);
            if self.shows_inlined {
                self.add_inlined(run, index, (first, start), facts);
            }
            next.inspect(|next| {
                self.cache.insert(&run.steps[index], next.start, maps, start, &self.path.events[first..])
            });
            index += 1;
        }
    }

    /// The function at a block's start, and whether all of the block lies in that.
    #[inline]
    fn function_of(&mut self, run: &StepRun<'_>, start: BlockRef, facts: &Facts<'_>) -> (FunctionRef, bool) {
        let slot = self.blocks.slot_mut(start.block.0.into());
        if slot.0 != start.block {
            let (block, base) = (run.graph.block(start.block), run.machine.map(start.map).start);
            let function = |number| facts.function_in(start.map, block.instruction(base, number)).0;
            let first = function(0);
            *slot = (start.block, first, block.count < 2 || function(block.count - 1).id == first.id);
        }
        (slot.1, slot.2)
    }

    /// Adds the events of the step at `index`, which led into the function `end`.
    fn walk(
        &mut self,
        run: &StepRun<'_>,
        index: usize,
        end: FunctionRef,
        facts: &Facts<'_>,
        context: Context,
    ) {
        let (start, base) = (run.steps[index].start, run.base(&run.steps[index]));
        let code = |address, fact| facts.has(context, address, fact);
        let (mut visits, (mut here, mut is_whole)) =
            (run.visits(index).peekable(), self.function_of(run, start, facts));
        while let Some((visit, branch)) = visits.next() {
            // A block may run on into another function.
            for number in 1..if is_whole { 1 } else { visit.count } {
                let to = facts.function_in(start.map, visit.block.instruction(base, number)).0;
                self.add(number, None, Address::NONE, &mut here, to);
            }
            let next = visits.peek().map(|(next, _)| BlockRef { block: next.id, ..start });
            let to;
            (to, is_whole) = next.map_or((end, true), |next| self.function_of(run, next, facts));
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
        let (mut others, mut here) =
            (self.path.events.split_off(first).into_iter().peekable(), Default::default());
        for ((map, address), position) in own.chain(next).zip(start..) {
            let (other, to) =
                (others.next_if(|it| it.position() == position), facts.inlined_in(map, address));
            self.path.events.extend(other);
            let is_new = position > start && (other.is_some() || here != to);
            if is_new && !facts.function_in(map, address).0.is_thunk {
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
