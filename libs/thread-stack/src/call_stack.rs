//! The calls that a thread has not yet returned from.

use std::iter;
use std::ops::Range;

use rperf_flow::{Address, Branch, BranchFlags};

use crate::callchain;

/// How many stops are remembered. Only nested signal handlers and gaps leave more than one open.
const MOST_STOPS: usize = 32;

/// An open call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    /// Where it went.
    pub target: Address,
    /// Where it should come back.
    pub return_to: Address,
}

#[derive(Clone, Copy, Debug)]
struct Frame {
    call: Call,
    flags: BranchFlags,
    /// The length of the instruction that made it.
    length: u8,
    /// Whether it was taken up after a gap only because the thread came to the same place again.
    is_presumed: bool,
    /// How many of the frames below it were known to be there when it was made.
    known_below: usize,
}

/// A place where the trace of the thread stopped, and the stack that it had there.
#[derive(Clone, Copy, Debug)]
struct Stop {
    /// The last instruction, which runs again if it was a system call that is restarted.
    at: Address,
    next: Address,
    depth: usize,
    known: usize,
}

/// One thread's open calls.
///
/// It needs to [take](Self::take) only calls, returns, and trace starts and ends. A call and its own return
/// may both be left out.
#[derive(Clone, Debug)]
pub struct CallStack {
    kernel_start: Address,
    joins_gaps: bool,
    frames: Vec<Frame>,
    /// How many frames at the top are known to be there. The rest were set aside when trace was lost.
    known: usize,
    stops: Vec<Stop>,
    /// Where the thread stands, while tracing is off.
    paused_at: Option<Address>,
}

impl CallStack {
    /// At this depth the older half of the frames is forgotten.
    pub const MAX_DEPTH: usize = 1 << 16;

    /// An empty stack, on a machine whose kernel lies from `kernel_start` on.
    ///
    /// In a recursion, the place of an interrupt can also be a return address. As perf does, the stack takes the
    /// trace start there for a return, and so loses frames of the recursion. One that `joins_gaps` keeps them.
    pub fn new(kernel_start: Address, joins_gaps: bool) -> Self {
        Self { kernel_start, joins_gaps, frames: Vec::new(), known: 0, stops: Vec::new(), paused_at: None }
    }

    /// Whether a branch can change a stack.
    #[inline]
    pub fn needs(flags: BranchFlags) -> bool {
        let edges = BranchFlags::TRACE_BEGIN | BranchFlags::TRACE_END;
        flags.intersects(BranchFlags::CALL | BranchFlags::RETURN | edges)
    }

    /// How many frames are known to be there.
    pub fn depth(&self) -> usize {
        self.known
    }

    /// How many frames it holds, with those that are set aside.
    #[inline]
    pub fn height(&self) -> usize {
        self.frames.len()
    }

    /// Follows a branch. For a return that matches no frame, `is_thunk` is asked whether the newest call only
    /// served to make the return instruction at that address jump somewhere, as a retpoline does.
    pub fn take(&mut self, branch: &Branch, is_thunk: impl FnOnce(Call, Address) -> bool) {
        let next = branch.from.plus(branch.length.into());
        if branch.from.is_none() {
            self.resume(branch.to);
        } else if branch.to.is_none() {
            self.remember_stop(branch.from, next);
            self.paused_at = Some(next);
        } else if branch.flags.contains(BranchFlags::CALL) {
            // A call to the next instruction only fetches its own address.
            if branch.to != next {
                self.push(branch, next);
            }
        } else if branch.flags.contains(BranchFlags::RETURN) && !self.return_to(branch.to) {
            self.take_stray_return(branch, is_thunk);
        }
    }

    /// The trace shows the thread again, at `address`.
    pub fn resume(&mut self, address: Address) {
        let follows_perf = self.paused_at.take().is_some() && !self.joins_gaps;
        if !self.go_on_from_stop(address) {
            self.return_to(address);
            // A call out of the traced range returns unseen.
            self.drop_newest(|frame| frame.flags.contains(BranchFlags::TRACE_END));
        } else if follows_perf && self.known_frames().iter().any(|frame| frame.call.return_to == address) {
            self.return_to(address);
        }
    }

    /// Trace was lost after `address`. The frames are set aside until the thread shows that they are there.
    pub fn lose(&mut self, address: Address) {
        if self.known > 0 && !address.is_none() && self.paused_at.is_none() {
            self.remember_stop(address, address);
        }
        (self.known, self.paused_at) = (0, None);
    }

    /// Whether frames are set aside that [`Self::reach`] could take up. While they are not, it need not be called.
    ///
    /// Inside a call that was seen since the gap, the same place belongs to another run of its function.
    #[inline]
    pub fn awaits_a_place(&self) -> bool {
        self.known == 0 && self.stops.iter().any(|stop| stop.known > 0)
    }

    /// The thread runs straight through `code`. If its trace was lost there, the stack is taken up again.
    pub fn reach(&mut self, code: Range<Address>) {
        let awaited =
            |(_, stop): &(usize, &Stop)| self.known == 0 && stop.known > 0 && code.contains(&stop.next);
        let first = self.stops.iter().enumerate().rev().filter(awaited).min_by_key(|(_, stop)| stop.next);
        if let Some((index, _)) = first {
            self.take_up(index);
        }
    }

    /// No open call will return: the thread has moved to another stack, or the trace is another one.
    pub fn clear(&mut self) {
        *self = Self::new(self.kernel_start, self.joins_gaps);
    }

    /// The thread's program is gone, by exec or exit. Only the kernel's own frames stay.
    pub fn leave_program(&mut self) {
        let kernel = self.frames.iter().rev().take_while(|frame| self.is_kernel(frame)).count();
        self.forget_oldest(self.frames.len() - kernel);
        self.frames.shrink_to_fit();
        self.paused_at = None;
    }

    /// Appends the callchain of a sample at `ip`: at most `limit` words after the first marker.
    pub fn callchain(&self, ip: Address, limit: usize, chain: &mut Vec<u64>) {
        let callers = self.known_frames().iter().rev().map(|frame| frame.call.return_to);
        callchain::write(iter::once(ip).chain(callers), limit, self.kernel_start, chain);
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
                |frame: &Frame| frame.flags.contains(BranchFlags::ASYNC) && frame.call.return_to == ip;
            &frames[..user.len() + kernel.iter().rposition(is_interrupt).unwrap_or(0)]
        };
        let callers = before.iter().rev().map(|frame| frame.call.return_to);
        callchain::write(iter::once(ip).chain(entry).chain(callers), limit, self.kernel_start, chain);
    }

    /// Like [`Self::late_callchain`], for a tracepoint, which the code at `ip` reaches by a call and no interrupt.
    pub fn tracepoint_callchain(&self, ip: Address, limit: usize, chain: &mut Vec<u64>) {
        let frames = self.known_frames();
        if ip < self.kernel_start || !frames.last().is_some_and(|frame| self.is_kernel(frame)) {
            return self.late_callchain(ip, limit, chain);
        }
        // The tracing code's own frames are there only if the trace's clock has them before the sample.
        let before = frames.iter().rposition(|frame| frame.call.return_to == ip).unwrap_or(frames.len());
        let callers = frames[..before].iter().rev().map(|frame| frame.call.return_to);
        callchain::write(iter::once(ip).chain(callers), limit, self.kernel_start, chain);
    }

    fn known_frames(&self) -> &[Frame] {
        &self.frames[self.frames.len() - self.known..]
    }

    fn is_kernel(&self, frame: &Frame) -> bool {
        frame.call.return_to >= self.kernel_start
    }

    fn push(&mut self, branch: &Branch, return_to: Address) {
        if self.frames.len() == Self::MAX_DEPTH {
            self.forget_oldest(Self::MAX_DEPTH / 2);
        }
        let Branch { to: target, flags, length, .. } = *branch;
        let call = Call { target, return_to };
        self.frames.push(Frame { call, flags, length, is_presumed: false, known_below: self.known });
        self.known += 1;
    }

    fn forget_oldest(&mut self, count: usize) {
        self.frames.drain(..count);
        for (index, frame) in self.frames.iter_mut().enumerate() {
            frame.known_below = frame.known_below.min(index);
        }
        self.known = self.known.min(self.frames.len());
        self.stops = Vec::new();
    }

    /// Closes the newest frame that returns to `address`, and those that longjmp or an exception left above it.
    fn return_to(&mut self, address: Address) -> bool {
        let found = self.frames.iter().rposition(|frame| frame.call.return_to == address);
        found.inspect(|&index| self.close_from(index)).is_some()
    }

    fn close_from(&mut self, index: usize) {
        self.known = self.frames[index].known_below;
        self.frames.truncate(index);
        while self.stops.pop_if(|stop| stop.depth > index).is_some() {}
    }

    fn drop_newest(&mut self, is_gone: impl Fn(&Frame) -> bool) {
        let gone = self.known_frames().iter().rev().take_while(|frame| is_gone(frame)).count();
        if gone > 0 {
            self.close_from(self.frames.len() - gone);
        }
    }

    fn take_stray_return(&mut self, branch: &Branch, is_thunk: impl FnOnce(Call, Address) -> bool) {
        let kernel_start = self.kernel_start;
        if self.go_on_from_stop(branch.to) {
            return;
        }
        let is_restarted = |frame: &Frame| {
            frame.flags.contains(BranchFlags::SYSCALL)
                && frame.call.return_to == branch.to.plus(frame.length.into())
        };
        let leaves_kernel = branch.flags.intersects(BranchFlags::SYSCALL | BranchFlags::INTERRUPT);
        if leaves_kernel && let Some(index) = self.frames.iter().rposition(is_restarted) {
            self.close_from(index);
        } else if branch.from >= kernel_start && branch.to < kernel_start {
            // The kernel starts a signal handler, which stands on the frames that it interrupted.
            self.drop_newest(|frame| frame.call.return_to >= kernel_start);
        } else if self.known_frames().last().is_some_and(|frame| is_thunk(frame.call, branch.from)) {
            self.close_from(self.frames.len() - 1);
        } else if self.known_frames().last().is_some_and(|frame| frame.is_presumed) {
            // It was the same place, but with another caller.
            self.known = 0;
        }
    }

    fn remember_stop(&mut self, at: Address, next: Address) {
        if self.stops.len() == MOST_STOPS {
            self.stops.remove(0);
        }
        self.stops.push(Stop { at, next, depth: self.frames.len(), known: self.known });
    }

    /// If the thread once stopped at `address`, takes up the stack that it had there.
    fn go_on_from_stop(&mut self, address: Address) -> bool {
        let found = self.stops.iter().rposition(|stop| stop.next == address || stop.at == address);
        found.inspect(|&index| self.take_up(index)).is_some()
    }

    fn take_up(&mut self, stop: usize) {
        let Stop { depth, known, .. } = self.stops[stop];
        self.frames.truncate(depth);
        self.stops.truncate(stop);
        if let Some(newest) = self.frames.last_mut().filter(|_| self.known == 0 && known > 0) {
            newest.is_presumed = true;
        }
        self.known = known;
    }
}
