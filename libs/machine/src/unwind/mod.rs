//! Finds the callers of a sample from its registers and a copy of its stack.
//!
//! All general registers are followed: the dynamic linker, signal frames and realigned stacks keep their
//! frame's address in others than the stack and frame pointers.

mod functions;
mod landing_pads;
mod registers;
mod rule;
mod table;

use std::fmt;

use gimli::UnwindContext;
use rperf_flow::{Address, FileOffset, MapId, ThreadId};
use rustc_hash::FxHashMap;

pub(crate) use self::landing_pads::LandingPads;
pub use self::registers::Architecture;
use self::registers::{Registers, Stack};
use self::rule::Rule;
pub(crate) use self::table::{DebugTable, EhTable};
use crate::{CpuMode, ImageId, Machine, Missing, Moment, When};

/// When this many rules are kept, all are forgotten.
const MOST_RULES: usize = 1 << 16;
/// `mov x8, #139; svc #0`: AArch64's `rt_sigreturn`, which unwinders are meant to know by its code.
const SIGNAL_RETURN: [u8; 8] = [0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4];
/// The sizes of an AArch64 address space that Linux can be built with, in bits.
const ADDRESS_SIZES: [u32; 6] = [52, 48, 47, 42, 39, 36];

/// Unwinds the user-space stacks of one machine. It remembers what it has looked up, so keep one for each thread.
pub struct Unwinder<'machine> {
    machine: &'machine Machine,
    architecture: Architecture,
    /// By a frame's place, and whether that is a return address. `None` ends a stack.
    rules: FxHashMap<(ImageId, FileOffset, bool), Option<Rule>>,
    context: UnwindContext<usize>,
}

impl<'machine> Unwinder<'machine> {
    /// An unwinder for the 64-bit programs of `machine`.
    pub fn new(machine: &'machine Machine, architecture: Architecture) -> Self {
        Self { machine, architecture, rules: FxHashMap::default(), context: UnwindContext::new() }
    }

    /// The frames of a sample, innermost first. As in perf, a caller's is the byte before its return address.
    ///
    /// `registers` go by their numbers in the kernel's `asm/perf_regs.h`, and `stack` starts at the stack pointer.
    /// The frames end where the copy does, and in a binary that was not found.
    pub fn frames(
        &mut self,
        thread: Option<ThreadId>,
        at: Moment,
        registers: impl IntoIterator<Item = (u32, u64)>,
        stack: &[u8],
    ) -> impl Iterator<Item = Address> {
        let (architecture, roles, mut sampled) =
            (self.architecture, self.architecture.roles(), Registers::UNKNOWN);
        for (number, value) in registers {
            if let Some(number) = architecture.dwarf_number(number) {
                sampled.set(number, Some(value));
            }
        }
        let stack = Stack { start: sampled.get(roles.stack).unwrap_or(0), bytes: stack };
        let (mut next, mut has_called, mut is_first) = (Some(sampled), false, true);
        std::iter::from_fn(move || {
            let mut own = next.take()?;
            let pc = Address(own.get(roles.pc)?);
            let pc = if has_called { self.without_signature(thread, at, pc) } else { pc };
            own.set(roles.pc, Some(pc.0));
            let in_call = Address(pc.0.checked_sub(has_called.into())?);
            let find = |address| self.machine.find_map(thread, CpuMode::User, address, When::Exactly(at));
            // No call comes before the code to which a signal handler returns, so that may start a map.
            let Some(map) = find(in_call).or_else(|| find(pc)) else { return is_first.then_some(pc) };
            let Some(rule) = self.rule(map, pc, has_called) else { return Some(in_call) };
            // The stack pointer must rise, which ends every walk; but a leaf function need have no frame.
            let lowest =
                own.get(roles.stack).and_then(|top| top.checked_add((has_called || rule.is_signal).into()));
            let is_further = |caller: &Registers| {
                lowest.zip(caller.get(roles.stack)).is_some_and(|(low, top)| low <= top && low <= stack.end())
            };
            next = rule.apply(architecture, &own, stack).filter(is_further);
            (has_called, is_first) = (!rule.is_signal, false);
            Some(if rule.is_signal { pc } else { in_call })
        })
    }

    /// A return address without the authentication code that AArch64 may keep in its upper bits.
    ///
    /// A recording does not say how many bits those are, so this takes off the fewest that lead into a mapping.
    pub fn without_signature(&self, thread: Option<ThreadId>, at: Moment, address: Address) -> Address {
        if self.architecture != Architecture::AArch64 {
            return address;
        }
        let mut candidates = ADDRESS_SIZES.into_iter().map(|bits| Address(address.0 & ((1 << bits) - 1)));
        let find = |address| self.machine.find_map(thread, CpuMode::User, address, When::Exactly(at));
        candidates.find(|&candidate| find(candidate).is_some()).unwrap_or(address)
    }

    fn rule(&mut self, map: MapId, pc: Address, has_called: bool) -> Option<&Rule> {
        if self.rules.len() >= MOST_RULES {
            self.rules.clear();
        }
        let (architecture, map) = (self.architecture, self.machine.map(map));
        let (image, offset) = (self.machine.image(map.image), map.file_offset(pc));
        let look_up = || {
            let code = match image.bytes() {
                Ok(bytes) => bytes.get(offset.0 as usize..).unwrap_or_default(),
                // A guess in a missing file would pass over frames unseen.
                Err(Missing::NotFound(_)) => return None,
                Err(_) => &[],
            };
            if architecture == Architecture::AArch64 && code.starts_with(&SIGNAL_RETURN) {
                return Some(Rule::aarch64_signal());
            }
            let address = image.elf_address(FileOffset(offset.0.wrapping_sub(has_called.into())));
            let own = image.eh_frame();
            let described = own.and_then(|table| table.rule(address, &mut self.context));
            described.or_else(|| image.debug_frame()?.rule(address, &mut self.context)).or_else(|| {
                if !has_called && own.is_some_and(|table| table.is_stub(address)) {
                    return Some(Rule::entry(architecture));
                }
                // Where the table was wiped, a guess could pass over frames unseen, as in a missing file.
                (!own.is_some_and(EhTable::is_wiped)).then(|| Rule::frame_record(architecture))
            })
        };
        self.rules.entry((map.image, offset, has_called)).or_insert_with(look_up).as_ref()
    }
}

impl fmt::Debug for Unwinder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Unwinder").field("architecture", &self.architecture).finish_non_exhaustive()
    }
}
