//! Callchains in perf's form: addresses, innermost first, with a marker wherever the privilege level changes.

use std::iter;

use rperf_flow::{Address, BranchFlags};

use crate::call_stack::{CallStack, Frame};

/// Says that the addresses after it are the kernel's.
pub const CONTEXT_KERNEL: u64 = -128_i64 as u64;
/// Says that the addresses after it are a program's.
pub const CONTEXT_USER: u64 = -512_i64 as u64;

impl CallStack {
    /// Appends the callchain of a sample at `ip`: at most `limit` words after the first marker.
    pub fn callchain(&self, ip: Address, limit: usize, chain: &mut Vec<u64>) {
        let callers = self.known_frames().iter().rev().map(|frame| frame.return_to);
        write(iter::once(ip).chain(callers), limit, self.kernel_start, chain);
    }

    /// Like [`Self::callchain`], for a sample that was written some time after it was at `ip`.
    pub fn late_callchain(&self, ip: Address, limit: usize, chain: &mut Vec<u64>) {
        let frames = self.known_frames();
        let in_kernel = frames.iter().rev().take_while(|frame| self.is_kernel(frame)).count();
        let (user, kernel) = frames.split_at(frames.len() - in_kernel);
        let mut entry = None;
        let before = if ip < self.kernel_start {
            // The way into the kernel came after the sample.
            let entries = BranchFlags::INTERRUPT | BranchFlags::SYSCALL;
            let has_entered = user.last().is_some_and(|frame| frame.flags.intersects(entries));
            &user[..user.len() - usize::from(has_entered)]
        } else {
            // A trace of user space alone stops where the kernel was entered.
            entry = self.paused_at.filter(|&address| address < self.kernel_start);
            // Without an interrupt at the sample, nothing says which kernel frames were there before it.
            let is_interrupt =
                |frame: &Frame| frame.flags.contains(BranchFlags::ASYNC) && frame.return_to == ip;
            &frames[..user.len() + kernel.iter().rposition(is_interrupt).unwrap_or(0)]
        };
        let callers = before.iter().rev().map(|frame| frame.return_to);
        write(iter::once(ip).chain(entry).chain(callers), limit, self.kernel_start, chain);
    }

    /// Like [`Self::late_callchain`], for a tracepoint, which the code at `ip` reaches by a call and no interrupt.
    pub fn tracepoint_callchain(&self, ip: Address, limit: usize, chain: &mut Vec<u64>) {
        let frames = self.known_frames();
        if ip < self.kernel_start || !frames.last().is_some_and(|frame| self.is_kernel(frame)) {
            return self.late_callchain(ip, limit, chain);
        }
        // The tracing code's own frames are there only if the trace's clock has them before the sample.
        let before = frames.iter().rposition(|frame| frame.return_to == ip).unwrap_or(frames.len());
        let callers = frames[..before].iter().rev().map(|frame| frame.return_to);
        write(iter::once(ip).chain(callers), limit, self.kernel_start, chain);
    }
}

/// Appends `addresses`, in at most `limit` words beside the first marker.
fn write(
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
