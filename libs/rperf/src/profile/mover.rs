//! Boils a path down, on a worker, to the moves of a thread from function to function.

use std::mem;
use std::sync::Arc;

use rperf_flow::{Address, BlockRef, Branch, Context, Event, Graph, MapId, PathEvent, Step, Ticks};
use rperf_perf_data::TimeConversion;
use rperf_thread_stack::CallStack;
use rustc_hash::FxHashMap;

use super::functions::{Functions, Spot};
use super::known::KnownSteps;
use super::moves::{Kind, Move, Turn, Way};
use super::sites::Maps;
use super::turns::{Reader, Stretch};
use crate::Recording;

/// When this many addresses are held, all are forgotten.
const MOST_SPOTS: usize = 1 << 19;

/// Keeps the instructions between two moves inside 32 bits.
const LONGEST_STAY: u64 = 1 << 30;

pub(super) struct Mover<'f, 'r> {
    recording: &'r Recording,
    functions: &'f Functions<'r>,
    /// `None` if no times are wanted.
    clock: Option<TimeConversion>,
    graph: Option<Arc<Graph>>,
    maps: Maps,
    spots: FxHashMap<(MapId, Address), Spot>,
    known: KnownSteps,
    context: Context,
    /// The function in which the flow stands, between two stretches.
    function: Option<u32>,
    /// How many instructions the turn had when it last made sure to have a move.
    told: u64,
    turn: Turn,
}

impl<'f, 'r> Mover<'f, 'r> {
    pub(super) fn new(
        recording: &'r Recording,
        functions: &'f Functions<'r>,
        clock: Option<TimeConversion>,
    ) -> Self {
        Self {
            recording,
            functions,
            clock,
            graph: None,
            maps: Maps::default(),
            spots: FxHashMap::default(),
            known: KnownSteps::default(),
            context: Context::default(),
            function: None,
            told: 0,
            turn: Turn::default(),
        }
    }

    fn spot(&mut self, map: MapId, address: Address) -> Spot {
        if self.spots.len() >= MOST_SPOTS {
            self.spots.clear();
        }
        *self.spots.entry((map, address)).or_insert_with(|| self.functions.spot(map, address))
    }

    fn locate(&mut self, graph: &Graph, place: BlockRef) -> (Address, Spot) {
        let address = graph.block(place.block).start(self.recording.machine().map(place.map).start);
        (address, self.spot(place.map, address))
    }

    fn find(&mut self, address: Address) -> Spot {
        let map = self.maps.find(self.recording, self.context, address);
        map.map(|map| self.spot(map, address)).unwrap_or_default()
    }

    fn add(&mut self, way: Way, to: Spot) {
        let new = Move::new(self.turn.instructions, way, to);
        self.turn.moves.push(new);
        self.turn.ways.extend((new.kind() == Kind::Other).then_some(way));
        self.function = Some(to.function);
    }

    fn arrive(&mut self, address: Address, spot: Spot) {
        if self.function != Some(spot.function) {
            self.add(Way::Onward(address), spot);
        }
    }

    fn branch(&mut self, branch: Branch, to: Spot) {
        if CallStack::needs(branch.flags) || self.function != Some(to.function) {
            self.add(Way::Branch(branch), to);
        }
    }

    /// Adds the moves of a step that led to `end`. The flow must stand in the function of its start.
    fn walk(&mut self, graph: &Graph, step: &Step, end: (Address, Spot)) {
        let map = step.start.map;
        let base = self.recording.machine().map(map).start;
        for visit in step.visits(graph) {
            let (block, last) = (visit.block, visit.count - 1);
            let from = block.instruction(base, last);
            if Some(self.spot(map, from).function) == self.function {
                self.turn.instructions += u64::from(visit.count);
            } else {
                for address in (0..visit.count).map(|index| block.instruction(base, index)) {
                    let spot = self.spot(map, address);
                    self.arrive(address, spot);
                    self.turn.instructions += 1;
                }
            }
            let (to, spot) =
                visit.next.map_or(end, |next| (next.start(base), self.spot(map, next.start(base))));
            if visit.is_taken {
                let (flags, length, set) = (block.flags, block.length(last), Some(block.set));
                self.branch(Branch { from, to, flags, length, set }, spot);
            } else if !to.is_none() {
                self.arrive(to, spot);
            }
        }
    }

    #[cold]
    fn learn(&mut self, graph: &Graph, step: &Step, next: BlockRef) {
        let (moves, ways, done) = (self.turn.moves.len(), self.turn.ways.len(), self.turn.instructions);
        let end = self.locate(graph, next);
        self.function = Some(self.locate(graph, step.start).1.function);
        self.walk(graph, step, end);
        self.known.insert(step, next, done, &self.turn.moves[moves..], &self.turn.ways[ways..]);
    }

    fn read_clock(&mut self, after: u64, ticks: Ticks) {
        let Some(clock) = self.clock.filter(|_| ticks > 0) else { return };
        let (readings, time) = (&mut self.turn.readings, clock.ticks_to_ns(ticks));
        if readings.last().is_none_or(|&(_, earlier)| earlier < time) {
            readings.pop_if(|(earlier, _)| *earlier == after);
            readings.push((after, time));
        }
    }

    fn take_instruction(&mut self, told: Branch) {
        let spot = self.find(told.from);
        self.arrive(told.from, spot);
        self.turn.instructions += 1;
    }
}

impl Reader for Mover<'_, '_> {
    type Turn = Turn;

    fn recording(&self) -> &Recording {
        self.recording
    }

    fn use_graph(&mut self, graph: &Arc<Graph>) {
        if self.graph.replace(Arc::clone(graph)).is_some_and(|known| !Arc::ptr_eq(&known, graph)) {
            self.known = KnownSteps::default();
        }
    }

    fn start(&mut self, context: Context, time: Ticks) {
        (self.context, self.function, self.told) = (context, None, 0);
        self.read_clock(0, time);
    }

    fn take_stretch(&mut self, graph: &Graph, stretch: &Stretch<'_>) {
        if self.clock.is_some() {
            let (mut after, mut passed) = (self.turn.instructions, 0);
            for tick in stretch.ticks {
                let steps = &stretch.steps[passed..(tick.steps - stretch.first) as usize];
                after += steps.iter().map(|step| u64::from(step.instructions)).sum::<u64>();
                passed += steps.len();
                self.read_clock(after, tick.clock);
            }
        }
        let (Some(first), Some(last)) = (stretch.steps.first(), stretch.steps.last()) else { return };
        if self.known.is_full() {
            self.known = KnownSteps::default();
        }
        if self.turn.instructions - self.told > LONGEST_STAY {
            (self.function, self.told) = (None, self.turn.instructions);
        }
        let (address, spot) = self.locate(graph, first.start);
        self.arrive(address, spot);
        let mut steps = stretch.steps;
        while let [step, rest @ ..] = &steps[self.known.take(steps, &mut self.turn)..]
            && let Some(next) = rest.first()
        {
            self.learn(graph, step, next.start);
            steps = rest;
        }
        self.function = Some(self.locate(graph, last.start).1.function);
        let end = self.find(stretch.reached);
        self.walk(graph, last, (stretch.reached, end));
    }

    fn take_mark(&mut self, mark: &PathEvent) {
        match mark.kind {
            Event::Branch(branch) => {
                if branch.length > 0 {
                    self.take_instruction(branch);
                }
                let to = self.find(branch.to);
                self.branch(branch, to);
            }
            Event::Instruction(instruction) => self.take_instruction(instruction),
            Event::Found(address) | Event::Sync { shown: Branch { to: address, .. }, .. }
                if !address.is_none() =>
            {
                let to = self.find(address);
                self.add(Way::Found(address), to);
            }
            Event::Gap { fault, address, .. } => self.add(Way::Gap(fault, address), Spot::default()),
            Event::Restart => return self.add(Way::Restart, Spot::default()),
            _ => {}
        }
        self.read_clock(self.turn.instructions, mark.time);
    }

    fn finish(&mut self) -> Option<Turn> {
        let (readings, instructions) =
            (mem::take(&mut self.turn.readings), mem::take(&mut self.turn.instructions));
        // A long turn takes the buffer along, which spares a copy.
        let buffer = &mut self.turn.moves;
        let is_long = buffer.len() > buffer.capacity() / 4;
        let moves = if is_long {
            mem::replace(buffer, Vec::with_capacity(buffer.capacity()))
        } else {
            buffer.clone()
        };
        buffer.clear();
        (!moves.is_empty()).then_some(Turn {
            moves,
            ways: mem::take(&mut self.turn.ways),
            readings,
            instructions,
        })
    }
}
