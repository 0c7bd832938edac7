//! Address spaces over time.
//!
//! A process goes through a series of states, each named by a [`SpaceId`]. Within a state, maps are only
//! added. So one tree, which holds the state's maps as they were at its end, answers for all of it.
//!
//! No record tells of an unmapping, so a map stays until another covers it. As in perf, it even outlasts
//! an exec: samples taken during the exec, and trace without time, still point into the old program.

mod earliest;
mod forest;
mod kernel;
mod names;
mod patch;

use std::ops::Range;

use rperf_flow::{Address, MapId, SpaceId};
use rustc_hash::FxHashMap;

use self::earliest::Earliest;
use self::forest::{Forest, Tree};
pub(crate) use self::kernel::{Edit, KernelSpace};
pub(crate) use self::names::SpaceNames;
use self::patch::Patches;
use crate::time::Timeline;
use crate::{Map, Moment, When};

/// The space of code that belongs to no thread. It has only overlays and the kernel.
pub(crate) const NO_PROCESS: SpaceId = SpaceId(0);

/// Names a group of threads that share their maps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ProcessId(usize);

#[derive(Debug)]
struct Process {
    states: Timeline<SpaceId>,
    /// What it mapped itself, in order.
    mapped: Vec<MapId>,
    earliest: Earliest,
}

/// A process from one exec to the next.
#[derive(Debug)]
struct Program {
    /// Maps with a lower origin are left over from an earlier program.
    first_map: MapId,
    /// Whether it has more than one state.
    has_replaced: bool,
    mapped: Vec<MapId>,
    earliest: Earliest,
}

#[derive(Clone, Copy, Debug)]
struct State {
    tree: Tree,
    program: usize,
}

/// The maps of all processes, of the kernel and of the overlays.
#[derive(Debug)]
pub(crate) struct Spaces {
    forest: Forest,
    overlays: Tree,
    pub patches: Patches,
    pub holes: FxHashMap<MapId, Box<[Range<Address>]>>,
    processes: Vec<Process>,
    programs: Vec<Program>,
    states: Vec<State>,
    /// For each moment, the lowest origin that had not been mapped yet.
    unborn: Timeline<MapId>,
}

impl Spaces {
    pub fn new() -> Self {
        Self {
            forest: Forest::default(),
            overlays: Tree::EMPTY,
            patches: Patches::default(),
            holes: FxHashMap::default(),
            processes: Vec::new(),
            programs: Vec::new(),
            states: vec![State { tree: Tree::EMPTY, program: 0 }],
            unborn: Timeline::new(MapId(0)),
        }
    }

    /// A process with nothing mapped.
    pub fn create(&mut self) -> ProcessId {
        self.add_process(Tree::EMPTY, MapId(0))
    }

    /// A process that starts with a copy of `parent`'s maps.
    pub fn fork(&mut self, parent: ProcessId) -> ProcessId {
        let state = self.copy_state(parent);
        self.add_process(state.tree, self.programs[state.program].first_map)
    }

    pub fn exec(&mut self, at: Moment, process: ProcessId) {
        let state = State { program: self.add_program(self.forest.next_id()), ..self.copy_state(process) };
        self.enter(at, process, state);
    }

    /// Adds an overlay. They must all come before the first other map.
    pub fn map_overlay(&mut self, map: Map) {
        self.forest.insert(&mut self.overlays, map);
    }

    /// Adds a map that no lookup finds.
    pub fn add_detached(&mut self, map: Map) -> MapId {
        self.forest.insert(&mut { Tree::EMPTY }, map)
    }

    pub fn map_user(&mut self, at: Moment, process: ProcessId, map: Map) {
        for part in self.outside_overlays(map) {
            let tree = self.states[self.latest(process)].tree;
            if self.forest.first_overlap(tree, part.start, part.end).is_some() {
                let state = self.copy_state(process);
                self.programs[state.program].has_replaced = true;
                self.enter(at, process, state);
            }
            let latest = self.latest(process);
            let state = &mut self.states[latest];
            let id = self.forest.insert(&mut state.tree, part);
            self.programs[state.program].mapped.push(id);
            self.processes[process.0].mapped.push(id);
        }
        self.unborn.set(at, self.forest.next_id());
    }

    /// Prepares for lookups, once all maps are in.
    pub fn finish(&mut self) {
        let processes = self.processes.iter_mut().map(|process| (&mut process.mapped, &mut process.earliest));
        let programs = self.programs.iter_mut().map(|program| (&mut program.mapped, &mut program.earliest));
        for (mapped, earliest) in processes.chain(programs) {
            *earliest = Earliest::new(&std::mem::take(mapped), &self.forest);
        }
    }

    #[inline]
    pub fn maps(&self) -> &[Map] {
        self.forest.maps()
    }

    pub fn state(&self, process: ProcessId, at: Moment) -> (SpaceId, Moment) {
        self.processes[process.0].states.at(at)
    }

    pub fn find_overlay(&self, address: Address) -> Option<MapId> {
        self.forest.find(self.overlays, address)
    }

    pub fn find_user(&self, process: ProcessId, address: Address, when: When) -> Option<MapId> {
        let (When::Exactly(at) | When::Estimated(at)) = when;
        let state = &self.states[self.state(process, at).0.0 as usize];
        let found = self.forest.find(state.tree, address);
        if let When::Exactly(_) = when {
            return found.filter(|&id| self.forest.origin(id) < self.unborn.at(at).0);
        }
        // As nothing is ever unmapped, the next map at a free address is also the earliest one there.
        let program = &self.programs[state.program];
        found
            .filter(|&id| self.forest.origin(id) >= program.first_map)
            .or_else(|| program.earliest.find(address))
            .or(found)
            .or_else(|| self.processes[process.0].earliest.find(address))
    }

    /// Addresses for which [`Self::find_user`] and the overlays answer alike at an exact time, and until when.
    pub fn user_extent(&self, process: ProcessId, address: Address, at: Moment) -> (Range<Address>, Moment) {
        let ((state, remapped), (unborn, next_birth)) = (self.state(process, at), self.unborn.at(at));
        let tree = self.states[state.0 as usize].tree;
        let is_to_come = self.forest.find(tree, address).is_some_and(|id| self.forest.origin(id) >= unborn);
        let until = if is_to_come { remapped.min(next_birth) } else { remapped };
        (self.forest.extent(&[self.overlays, tree], address), until)
    }

    /// The map that the running program has at `address`. Its whole range leads to it at an estimated time.
    pub fn find_own(&self, process: ProcessId, address: Address, at: Moment) -> Option<MapId> {
        let state = &self.states[self.state(process, at).0.0 as usize];
        let program = &self.programs[state.program];
        // An array costs fewer reads from memory than a tree.
        let unreplaced = program.earliest.find(address).filter(|_| !program.has_replaced);
        unreplaced.or_else(|| {
            self.forest.find(state.tree, address).filter(|&id| self.forest.origin(id) >= program.first_map)
        })
    }

    /// Cuts the overlays out of `map`, so that code which runs on within one map cannot miss them.
    fn outside_overlays(&self, map: Map) -> Vec<Map> {
        let mut parts = Vec::new();
        let mut start = map.start;
        while let Some(overlay) = self.forest.first_overlap(self.overlays, start, map.end) {
            parts.extend(map.part(start, overlay.start));
            start = overlay.end;
        }
        parts.extend(map.part(start, map.end));
        parts
    }

    fn latest(&self, process: ProcessId) -> usize {
        self.processes[process.0].states.latest().0 as usize
    }

    fn copy_state(&mut self, process: ProcessId) -> State {
        let latest = self.latest(process);
        let state = &mut self.states[latest];
        State { tree: self.forest.copy(&mut state.tree), program: state.program }
    }

    fn enter(&mut self, at: Moment, process: ProcessId, state: State) {
        let id = self.add_state(state);
        self.processes[process.0].states.set(at, id);
    }

    fn add_state(&mut self, state: State) -> SpaceId {
        self.states.push(state);
        SpaceId(self.states.len() as u32 - 1)
    }

    fn add_program(&mut self, first_map: MapId) -> usize {
        self.programs.push(Program {
            first_map,
            has_replaced: false,
            mapped: Vec::new(),
            earliest: Earliest::default(),
        });
        self.programs.len() - 1
    }

    fn add_process(&mut self, tree: Tree, first_map: MapId) -> ProcessId {
        let program = self.add_program(first_map);
        let states = Timeline::new(self.add_state(State { tree, program }));
        self.processes.push(Process { states, mapped: Vec::new(), earliest: Earliest::default() });
        ProcessId(self.processes.len() - 1)
    }
}
