//! Which waits `lock contention` counts.

use rperf::flow::Address;
use rperf::machine::Machine;

use super::events::LockEvent;
use super::options::{Contention, items};
use crate::Error;
use crate::kernel::kernel_symbol;

/// An empty list allows all.
#[derive(Default)]
pub struct Filter {
    types: Vec<u64>,
    locks: Vec<u64>,
    functions: Vec<String>,
}

impl Filter {
    pub fn new(options: &Contention, machine: &Machine) -> Result<Self, Error> {
        let address = |lock: &str| {
            let number = u64::from_str_radix(lock.to_ascii_lowercase().trim_start_matches("0x"), 16).ok();
            let found = number.or_else(|| Some(machine.kernel_names().address_of(lock)?.0));
            found.ok_or_else(|| Error::Failed(format!("--lock-filter: the kernel has no symbol '{lock}'")))
        };
        Ok(Self {
            types: options.type_filter.iter().flat_map(|selection| &selection.0).copied().collect(),
            locks: options
                .lock_filter
                .iter()
                .flat_map(|list| items(list))
                .map(address)
                .collect::<Result<_, _>>()?,
            functions: options
                .callstack_filter
                .iter()
                .flat_map(|list| items(list))
                .map(str::to_owned)
                .collect(),
        })
    }

    pub fn needs_callchains(&self) -> bool {
        !self.functions.is_empty()
    }

    pub fn keeps(
        &self,
        event: &LockEvent<'_>,
        frames: impl Iterator<Item = Address>,
        machine: &Machine,
    ) -> bool {
        let allows = |list: &[u64], value| list.is_empty() || list.contains(&value);
        let mut symbols = frames.filter_map(|address| kernel_symbol(machine, address));
        allows(&self.types, event.flags)
            && allows(&self.locks, event.address)
            && (!self.needs_callchains()
                || symbols.any(|symbol| self.functions.iter().any(|part| symbol.name.contains(part))))
    }
}
