//! Names for addresses that the kernel's events hold.

use rperf::flow::Address;
use rperf::machine::{CpuMode, Machine, Moment, Symbol, When};

pub fn kernel_symbol(machine: &Machine, address: Address) -> Option<Symbol<'_>> {
    machine.symbol(machine.find_map(None, CpuMode::Kernel, address, When::Exactly(Moment::END))?, address)
}
