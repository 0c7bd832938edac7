//! Answers what the rules of the stacks ask about code, from symbols, unwind tables and the bytes themselves.

use std::cell::RefCell;

use rperf_flow::{
    Address, Branch, BranchFlags, Code, Context, DirectMapped, InstructionSet, MapId, SpaceId, StackHints,
    ThreadId,
};
use rperf_machine::{Architecture, Moment};
use rperf_thread_stack::{CallKind, Fact, FunctionId, FunctionRef, TracedMachine};
use rustc_hash::FxHashMap;

use super::Recording;
use super::inlined::{InlinedChain, InlinedChains};
use crate::trace::Format;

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
        let thread = self.recording.machine().thread_info(thread);
        (thread.tid() != 0).then(|| thread.pid())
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
    /// Where to look up the function, the line and the inlined frames of a caller in a callchain: inside its call.
    /// The return address can be on the next line, or in the next function. An interrupt or a signal has made no
    /// call, so its address stays.
    pub fn call_site(&self, map: MapId, return_address: Address) -> Address {
        let (code, offset) = self.code_around(map, return_address);
        let is_call = if offset <= code.len() && self.is_arm(map).is_some() {
            self.follows_call(map, return_address)
        } else {
            // Without the code, a function's first instruction is more likely to have been interrupted.
            offset > 0
                && self.machine().symbol(map, return_address).is_some_and(|it| it.start != return_address)
        };
        Address(return_address.0 - u64::from(is_call))
    }

    /// Whether a taken branch enters a function, as a call tree counts that: by a call, or from another function at its
    /// first instruction. A thunk is never entered, and neither is the target of a call that opens no frame.
    pub fn is_call(&self, flags: BranchFlags, from: (MapId, Address), to: (MapId, Address)) -> bool {
        let (callee, _) = self.function_ref(to.0, to.1);
        if callee.is_thunk || !flags.contains(BranchFlags::CALL) {
            return !callee.is_thunk
                && callee.is_start
                && self.function_ref(from.0, from.1).0.id != callee.id;
        }
        let ((code, offset), set) = (self.code_around(from.0, from.1), self.instruction_sets(from.0)[0]);
        let length =
            set.instructions(code.get(offset..).unwrap_or_default()).next().map_or(0, |call| call.length);
        let call = Branch { from: from.1, to: to.1, flags, length, set: Some(set) };
        let starts_function =
            || self.machine().unwind_range(to.0, to.1).is_some_and(|range| range.start == to.1);
        CallKind::of(&call, StackHints::at(set, code, offset), |_, _| callee.is_start || starts_function())
            == CallKind::Plain
    }

    /// Whether the code before an address in `map` is a call.
    fn follows_call(&self, map: MapId, address: Address) -> bool {
        let (code, offset) = self.code_around(map, address);
        self.instruction_sets(map).iter().any(|set| set.follows_call(code, offset))
    }

    /// The ways in which the code of `map` may be read.
    fn instruction_sets(&self, map: MapId) -> &'static [InstructionSet] {
        let is_64_bit = self.machine().image(self.machine().map(map).image).is_64_bit() != Some(false);
        match (self.is_arm(map) == Some(true), is_64_bit) {
            (true, true) => &[InstructionSet::A64],
            (true, false) => &[InstructionSet::A32, InstructionSet::T32],
            (false, true) => &[InstructionSet::X86Bits64],
            (false, false) => &[InstructionSet::X86Bits32],
        }
    }

    /// Whether the code of `map` is for Arm or for x86, if it is known to be for either.
    fn is_arm(&self, map: MapId) -> Option<bool> {
        match self.trace().map(|trace| trace.format) {
            Some(Format::IntelPt | Format::IntelBts(_)) => Some(false),
            Some(Format::CoreSight) => Some(true),
            _ => {
                let named = self.perf_data().and_then(|data| data.features().arch.as_deref());
                let of_file = || self.machine().image(self.machine().map(map).image).architecture();
                named
                    .map_or_else(of_file, Architecture::from_name)
                    .map(|known| known == Architecture::AArch64)
            }
        }
    }

    /// The region and the offset of an address in `map`. They are the same in all processes.
    #[inline]
    pub(super) fn place_in_code(&self, map: MapId, address: Address) -> (u32, u64) {
        (self.code.region(map), address.since(self.machine().map(map).start))
    }

    /// All code of `map`, and where an address lies in it.
    pub(super) fn code_around(&self, map: MapId, address: Address) -> (&[u8], usize) {
        let mapping = self.code.mapping(map);
        (mapping.bytes.unwrap_or_default(), address.since(mapping.start) as usize)
    }
}
