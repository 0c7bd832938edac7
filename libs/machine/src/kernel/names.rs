//! The host kernel's symbols as a whole, with those that no map shows: its marks and its static data.

use std::ops::Range;

use rperf_flow::{Address, FileOffset};

use super::files::KernelFiles;
use crate::symbols::Symbols;

/// The linker puts the sleeping locks between the first two marks, and the spinning ones between the others.
const LOCK_SECTIONS: [(&str, &str); 2] =
    [("__sched_text_start", "__sched_text_end"), ("__lock_text_start", "__lock_text_end")];
/// These work for the lock functions, but lie in ordinary text, at least in some kernels.
const LOCK_HELPERS: [&str; 9] = [
    "__traceiter_contention_begin",
    "trace_contention_begin",
    "__traceiter_contention_end",
    "trace_contention_end",
    "queued_spin_lock_slowpath",
    "native_queued_spin_lock_slowpath",
    "__pv_queued_spin_lock_slowpath",
    "queued_read_lock_slowpath",
    "queued_write_lock_slowpath",
];

/// The symbols of one machine's kernel at their run-time addresses, from
/// [`Machine::kernel_names`](crate::Machine::kernel_names). Without a kallsyms or a vmlinux, there are none.
#[derive(Debug, Default)]
pub struct KernelNames {
    /// Their offsets are addresses.
    symbols: Symbols,
    lock_code: Vec<Range<Address>>,
    has_lock_sections: bool,
}

impl KernelNames {
    pub(super) fn read(files: &KernelFiles) -> Self {
        let names = Self { symbols: files.symbols().unwrap_or_default(), ..Self::default() };
        let section = |&(start, end): &(_, _)| Some(names.address_of(start)?..names.address_of(end)?);
        let functions = LOCK_HELPERS.iter().filter_map(|name| names.range_of(name));
        let sections = LOCK_SECTIONS.each_ref().map(section);
        let has_lock_sections = sections.iter().all(Option::is_some);
        let lock_code = sections.into_iter().flatten().chain(functions).collect();
        Self { lock_code, has_lock_sections, ..names }
    }

    /// Where the symbol with this name starts. It searches all symbols.
    pub fn address_of(&self, name: &str) -> Option<Address> {
        self.range_of(name).map(|range| range.start)
    }

    /// The function or variable that holds `address`, as safe text.
    pub fn name_at(&self, address: Address) -> Option<&str> {
        Some(self.symbols.find(FileOffset(address.0), address, None)?.name)
    }

    /// The code of the lock functions: the sections of `__sched_text_start` and `__lock_text_start`, as far as
    /// the kernel has those marks, and the functions outside them that wait for a lock or trace that.
    pub fn lock_code(&self) -> &[Range<Address>] {
        &self.lock_code
    }

    /// Whether both sections are known. If not, [`Self::lock_code`] lacks some of the lock functions.
    pub fn has_lock_sections(&self) -> bool {
        self.has_lock_sections
    }

    fn range_of(&self, name: &str) -> Option<Range<Address>> {
        self.symbols.named(&[name]).first().map(|range| Address(range.start.0)..Address(range.end.0))
    }
}
