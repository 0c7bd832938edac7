//! Reads the code around an address, to tell calls from other branches.

use rperf_flow::{Address, Branch, BranchFlags, Code, InstructionSet, MapId, StackHints};
use rperf_machine::Architecture;
use rperf_thread_stack::CallKind;

use super::Recording;
use crate::trace::Format;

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
    pub(super) fn follows_call(&self, map: MapId, address: Address) -> bool {
        let (code, offset) = self.code_around(map, address);
        self.instruction_sets(map).iter().any(|set| set.follows_call(code, offset))
    }

    /// The ways in which the code of `map` may be read.
    pub(super) fn instruction_sets(&self, map: MapId) -> &'static [InstructionSet] {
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
