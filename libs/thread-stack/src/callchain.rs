//! Callchains in perf's form: addresses, innermost first, with a marker wherever the privilege level changes.

use rperf_flow::Address;

/// Says that the addresses after it are the kernel's.
pub const CONTEXT_KERNEL: u64 = -128_i64 as u64;
/// Says that the addresses after it are a program's.
pub const CONTEXT_USER: u64 = -512_i64 as u64;

/// Appends `addresses`, in at most `limit` words beside the first marker.
pub(crate) fn write(
    addresses: impl Iterator<Item = Address>,
    limit: usize,
    kernel_start: Address,
    chain: &mut Vec<u64>,
) {
    let end = chain.len() + limit + 1;
    let mut context = 0;
    for address in addresses {
        let marker = if address < kernel_start { CONTEXT_USER } else { CONTEXT_KERNEL };
        let is_new = std::mem::replace(&mut context, marker) != marker;
        if chain.len() + usize::from(is_new) >= end {
            break;
        }
        chain.extend(is_new.then_some(marker));
        chain.push(address.0);
    }
}
