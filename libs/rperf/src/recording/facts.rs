//! Answers what the rules of the stacks ask about code, from symbols, unwind tables and the bytes themselves.

use std::cell::RefCell;

use rperf_flow::{Address, Context, DirectMapped, MapId, SpaceId, StackHints, ThreadId};
use rperf_machine::Moment;
use rperf_thread_stack::{Fact, FunctionId, FunctionRef, Owner, TracedMachine};
use rustc_hash::FxHashMap;

use super::Recording;
use super::inlined::{InlinedChain, InlinedChains};

/// What is known of one address. The parts that need unwind tables are found when they are first asked for.
#[derive(Clone, Copy, Default)]
struct Entry {
    key: Option<(SpaceId, Address)>,
    map: Option<MapId>,
    function: FunctionRef,
    has_symbol: bool,
    /// Without a symbol, the start of its entry in the unwind tables.
    unwind_start: Option<Option<Address>>,
    landing_pad: Option<Option<Address>>,
    inlined: Option<InlinedChain>,
}

/// One thread's cache of such facts.
pub(crate) struct Facts<'r> {
    recording: &'r Recording,
    entries: RefCell<Option<DirectMapped<Entry, { 1 << 12 }>>>,
    /// By [place](Recording::place_in_code), so a new process finds those of old code.
    functions: RefCell<FxHashMap<(u32, u64), (FunctionRef, bool)>>,
    inlined: RefCell<InlinedChains>,
}

impl<'r> Facts<'r> {
    pub(crate) fn new(recording: &'r Recording) -> Self {
        Self {
            recording,
            entries: RefCell::default(),
            functions: RefCell::default(),
            inlined: RefCell::default(),
        }
    }

    pub(crate) fn function(&self, context: Context, address: Address) -> FunctionRef {
        self.with(context, address, |entry| entry.function)
    }

    /// Appends the functions that were inlined at an address, the outermost first.
    #[inline]
    pub(crate) fn inlined(&self, context: Context, address: Address, functions: &mut Vec<FunctionId>) {
        let chain = self.with(context, address, |Entry { inlined, map, .. }| {
            let map = || map.filter(|&map| self.may_have_inlined(map));
            *inlined.get_or_insert_with(|| map().map(|map| self.inlined_in(map, address)).unwrap_or_default())
        });
        self.inlined.borrow().functions(chain).iter().for_each(|&function| functions.push(function));
    }

    pub(crate) fn may_have_inlined(&self, map: MapId) -> bool {
        let machine = self.recording.machine();
        machine.image(machine.map(map).image).has_source_lines()
    }

    pub(crate) fn inlined_in(&self, map: MapId, address: Address) -> InlinedChain {
        self.inlined.borrow_mut().at(self.recording, map, address)
    }

    #[inline]
    fn with<T>(&self, context: Context, address: Address, read: impl FnOnce(&mut Entry) -> T) -> T {
        let mut entries = self.entries.borrow_mut();
        let entry = entries.get_or_insert_default().slot_mut(address.0 ^ u64::from(context.space.0) << 48);
        if entry.key != Some((context.space, address)) {
            *entry = self.look_up(context, address);
        }
        read(entry)
    }

    #[cold]
    fn look_up(&self, context: Context, address: Address) -> Entry {
        let map = self.recording.find_map(context, address).filter(|_| !address.is_none());
        let (function, has_symbol) = map.map(|map| self.function_in(map, address)).unwrap_or_default();
        Entry { key: Some((context.space, address)), map, function, has_symbol, ..Entry::default() }
    }

    /// The function at an address in `map`, and whether it has a symbol.
    #[inline]
    pub(crate) fn function_in(&self, map: MapId, address: Address) -> (FunctionRef, bool) {
        /// When this many addresses are held, all are forgotten.
        const MOST_ADDRESSES: usize = 1 << 19;
        let mut known = self.functions.borrow_mut();
        if known.len() >= MOST_ADDRESSES {
            known.clear();
        }
        let place = self.recording.place_in_code(map, address);
        *known.entry(place).or_insert_with(|| self.recording.function_ref(map, address))
    }

    /// What tells the function at an address from all others, if anything does, and whether it starts there.
    fn identity(&self, context: Context, address: Address) -> Option<((FunctionId, Address), bool)> {
        self.with(context, address, |entry| {
            if entry.has_symbol {
                return Some(((entry.function.id, Address::NONE), entry.function.is_start));
            }
            let find = || Some(self.recording.machine().unwind_range(entry.map?, address)?.start);
            let start = (*entry.unwind_start.get_or_insert_with(find))?;
            Some(((entry.function.id, start), start == address))
        })
    }
}

impl TracedMachine for Facts<'_> {
    fn process(&self, thread: ThreadId) -> Option<i32> {
        self.recording.process_of(thread)
    }

    fn execs(&self, context: Context) -> usize {
        let execs =
            context.thread.map_or(&[][..], |thread| self.recording.machine().thread_info(thread).execs());
        execs.partition_point(|&exec| exec <= Moment(context.moment))
    }

    fn start_of(&self, map: MapId) -> Address {
        self.recording.machine().map(map).start
    }

    fn has(&self, context: Context, address: Address, fact: Fact) -> bool {
        let function = |address| self.identity(context, address).map(|(function, _)| function);
        match fact {
            Fact::StartsFunction => self.identity(context, address).is_some_and(|(_, is_start)| is_start),
            Fact::SharesFunctionWith(other) => {
                function(address).is_some_and(|own| function(other) == Some(own))
            }
            Fact::FollowsCall => self
                .with(context, address, |entry| entry.map)
                .is_some_and(|map| self.recording.follows_call(map, address)),
            Fact::LoadsStackPointer => self.with(context, address, |entry| entry.map).is_some_and(|map| {
                let (code, offset) = self.recording.code_around(map, address);
                StackHints::at(self.recording.instruction_sets(map)[0], code, offset)
                    .contains(StackHints::LOADS_STACK_POINTER)
            }),
            Fact::UnwindsTo(pad) => self.with(context, address, |entry| {
                let find = || self.recording.machine().landing_pad(entry.map?, address);
                *entry.landing_pad.get_or_insert_with(find) == Some(pad)
            }),
        }
    }
}

impl Recording {
    /// Whose flow runs in `context`, in the stream with this index.
    pub fn owner(&self, context: Context, stream: usize) -> Owner {
        let process = context.thread.and_then(|thread| self.process_of(thread));
        Owner::of(context.thread, process, Some(stream))
    }

    /// An idle thread has none.
    fn process_of(&self, thread: ThreadId) -> Option<i32> {
        let thread = self.machine().thread_info(thread);
        (thread.tid() != 0).then(|| thread.pid())
    }
}
