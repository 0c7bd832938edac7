//! The calls that a thread has not yet left, and the rules by which it leaves them.
//!
//! Only the `known` newest frames are shown. Lost trace invalidates them all, but keeps them, as the thread often
//! proves later that they are still there.

use std::ops::Range;

use rperf_flow::{Address, Branch, BranchFlags, StackHints};

use crate::{Fact, may_leave_frame};

/// How many stops are remembered. Only nested signal handlers and gaps leave more than one open.
const MOST_STOPS: usize = 32;
/// A search of more frames that finds nothing is remembered, as one of so many.
const SHORT_SEARCH: usize = 64;
const MOST_MISSES: usize = 64;
/// From how many calls a transaction can return, and still be rolled back.
const MOST_UNDONE_RETURNS: usize = 64;

pub(crate) const KERNEL_ENTRY: BranchFlags =
    BranchFlags::SYSCALL.union(BranchFlags::INTERRUPT).union(BranchFlags::ASYNC);

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Frame {
    pub return_to: Address,
    pub flags: BranchFlags,
    /// The length of the instruction that made it. An interrupt or a signal has none.
    length: u8,
    /// Whether it was revalidated only because the thread came to the same place again.
    is_presumed: bool,
    /// Whether a signal handler has returned from above it, and the kernel is about to resume it.
    is_handled: bool,
    /// How many of the frames below it were known to be there when it was made.
    known_below: usize,
}

impl Frame {
    /// An address in the caller. After a call that never returns, another function may begin.
    pub(crate) fn site(&self) -> Address {
        Address(self.return_to.0.wrapping_sub((self.length > 0).into()))
    }
}

/// A place where the trace of the thread stopped, and the stack that it had there.
#[derive(Clone, Copy, Debug)]
struct Stop {
    /// The last instruction, which runs again if it was a system call that is restarted.
    at: Address,
    next: Address,
    height: usize,
    known: usize,
}

/// How a frame can be the one that a branch goes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Sign {
    Return,
    KernelExit,
    LandingPad,
    Function,
}

/// The top of the stack when a transaction began.
#[derive(Clone, Debug)]
struct Checkpoint {
    below: usize,
    frames: Vec<Frame>,
    known: usize,
}

/// One thread's open calls.
///
/// It needs to [take](Self::take) only calls, returns, jumps that [may leave a frame](may_leave_frame), and trace
/// starts and ends. A call and its own return may both be left out.
#[derive(Clone, Debug, Default)]
pub struct CallStack {
    pub(crate) kernel_start: Address,
    frames: Vec<Frame>,
    known: usize,
    /// How many of the oldest frames have stayed since [`Self::changes`].
    intact: usize,
    stops: Vec<Stop>,
    /// Where the thread stands, while tracing is off.
    pub(crate) paused_at: Option<Address>,
    is_paused_in_kernel: bool,
    /// The heights at which the next return is a retpoline's jump.
    retpolines: Vec<usize>,
    /// Where each `setjmp` can return again, and at what height.
    jump_targets: Vec<(Address, usize)>,
    checkpoint: Option<Checkpoint>,
    /// How many of the oldest frames were searched in vain, so that a deep stack is not searched again and again.
    misses: Vec<(Sign, Address, usize)>,
    /// The frames from before the trace that it has returned to, newest first.
    pub(crate) older: Vec<Frame>,
    pub(crate) learns_older: bool,
}

impl CallStack {
    /// At this depth the older half of the frames is forgotten.
    pub const MAX_DEPTH: usize = 1 << 16;

    /// An empty stack, on a machine whose kernel lies from `kernel_start` on. One that `learns_older` callers
    /// notes each return to a call from before the trace.
    pub fn new(kernel_start: Address, learns_older: bool) -> Self {
        Self { kernel_start, learns_older, ..Self::default() }
    }

    /// Whether a branch can change a stack, wherever it stands.
    #[inline]
    pub fn needs(flags: BranchFlags) -> bool {
        let edges = BranchFlags::TRACE_BEGIN | BranchFlags::TRACE_END | BranchFlags::TX_ABORT;
        flags.intersects(BranchFlags::CALL | BranchFlags::RETURN | edges)
    }

    /// How many frames are known to be there.
    pub fn depth(&self) -> usize {
        self.known
    }

    /// Follows a branch, and asks `code` for facts. A call must be a [plain](crate::CallKind::Plain) one.
    pub fn take(&mut self, branch: &Branch, code: impl Fn(Address, Fact) -> bool) {
        self.follow(branch, &code);
    }

    /// Like [`Self::take`]. False if the branch has left a frame for a place that none of the others explains.
    pub(crate) fn follow(&mut self, branch: &Branch, code: &dyn Fn(Address, Fact) -> bool) -> bool {
        let Branch { from, to, flags, length, .. } = *branch;
        let next = from.plus(length.into());
        if flags.contains(BranchFlags::TX_ABORT) {
            self.roll_back();
        }
        if from.is_none() {
            self.resume(to, code);
        } else if to.is_none() {
            // No thread goes on after a return. What stands there may be the function that a signal has interrupted.
            if !flags.contains(BranchFlags::RETURN) {
                self.remember_stop(from, next);
            }
            (self.paused_at, self.is_paused_in_kernel) = (Some(next), flags.intersects(KERNEL_ENTRY));
        } else if flags.contains(BranchFlags::CALL) {
            if to != next {
                self.push(Frame { return_to: next, flags, length, ..Frame::default() });
            }
        } else if flags.contains(BranchFlags::RETURN) {
            return self.leaves_retpoline()
                || self.returns_to_newest(to)
                || self.follow_stray_return(branch, code);
        } else if flags.is_ordinary() && may_leave_frame(branch, StackHints::all(), code) {
            return self.lands_exception(to, code) || self.returns_to_newest(to) || self.unwind(branch, code);
        }
        true
    }

    /// A plain call will come back to this address.
    #[inline]
    pub(crate) fn open(&mut self, return_to: Address) {
        self.push(Frame { return_to, flags: BranchFlags::CALL, length: 1, ..Frame::default() });
    }

    pub(crate) fn enter_retpoline(&mut self) {
        // A thunk holds no other, so one that is still noted here was never left by a return.
        self.leaves_retpoline();
        self.retpolines.push(self.frames.len());
    }

    /// The function that runs is like `setjmp`: it may return again, long after its frame has gone.
    pub(crate) fn note_jump_target(&mut self) {
        let Some(caller) = self.known_frames().last() else { return };
        let target = (caller.return_to, self.frames.len() - 1);
        if !self
            .jump_targets
            .iter()
            .rev()
            .take_while(|known| known.1 == target.1)
            .any(|&known| known == target)
        {
            self.jump_targets.push(target);
        }
    }

    pub(crate) fn begin_transaction(&mut self) {
        let below = self.frames.len().saturating_sub(MOST_UNDONE_RETURNS);
        self.checkpoint = Some(Checkpoint { below, frames: self.frames[below..].into(), known: self.known });
    }

    /// The trace shows the thread again, at `address`.
    pub(crate) fn resume(&mut self, address: Address, code: &dyn Fn(Address, Fact) -> bool) {
        let paused_at = self.paused_at.take();
        if self.goes_on_from_stop(address) {
            return;
        }
        let is_signal =
            self.is_paused_in_kernel && paused_at.is_some() && code(address, Fact::StartsFunction);
        match (paused_at, self.frames.last_mut().filter(|_| self.known > 0)) {
            // A signal that comes as another ends has interrupted the same place.
            (_, Some(newest)) if is_signal && newest.is_handled => newest.is_handled = false,
            (Some(return_to), _) if is_signal => {
                self.push(Frame { return_to, flags: BranchFlags::ASYNC, ..Frame::default() });
            }
            _ => {
                self.learns_older &= paused_at.is_none();
                self.returns_to_any(Sign::Return, address, |frame| frame.return_to == address);
                // A call out of the traced range returns unseen.
                self.drop_newest(|frame| frame.flags.contains(BranchFlags::TRACE_END));
            }
        }
    }

    /// Trace was lost after `address`. The frames are invalid until the thread shows that they are there.
    pub fn lose(&mut self, address: Address) {
        if self.known > 0 && !address.is_none() && self.paused_at.is_none() {
            self.remember_stop(address, address);
        }
        (self.known, self.paused_at, self.learns_older) = (0, None, false);
        (self.retpolines, self.checkpoint) = (Vec::new(), None);
    }

    /// Whether there are invalid frames that [`Self::reach`] could revalidate.
    ///
    /// Inside a call that was seen since the gap, the same place belongs to another run of its function.
    #[inline]
    pub(crate) fn awaits_a_place(&self) -> bool {
        self.known == 0 && self.stops.iter().any(|stop| stop.known > 0)
    }

    /// The thread runs straight through `code`. If its trace was lost there, this revalidates the stack, and tells where.
    pub fn reach(&mut self, code: Range<Address>) -> Option<Address> {
        let awaited =
            |(_, stop): &(usize, &Stop)| self.known == 0 && stop.known > 0 && code.contains(&stop.next);
        let (index, &Stop { next, .. }) =
            self.stops.iter().enumerate().rev().filter(awaited).min_by_key(|(_, stop)| stop.next)?;
        self.revalidate(index);
        Some(next)
    }

    /// No open call will return: the thread has moved to another stack, or the trace is another one.
    pub fn clear(&mut self) {
        *self = Self { older: std::mem::take(&mut self.older), ..Self::new(self.kernel_start, false) };
    }

    /// The thread's program is gone, by exec or exit. Only the kernel's own frames stay.
    pub fn leave_program(&mut self) {
        let kernel = self.frames.iter().rev().take_while(|frame| self.is_kernel(frame)).count();
        self.forget_oldest(self.frames.len() - kernel);
        self.frames.shrink_to_fit();
        (self.paused_at, self.learns_older) = (None, false);
    }

    /// That of a new process. It may have been given another stack, so the frames count only once it returns to one.
    pub(crate) fn forked(&self) -> Self {
        let user = self
            .frames
            .iter()
            .rposition(|frame| !self.is_kernel(frame) && !frame.flags.intersects(KERNEL_ENTRY));
        let frames = self.frames[..user.map_or(0, |newest| newest + 1)].to_vec();
        let jump_targets =
            self.jump_targets.iter().copied().filter(|target| target.1 < frames.len()).collect();
        Self { frames, jump_targets, ..Self::new(self.kernel_start, false) }
    }

    pub(crate) fn height(&self) -> usize {
        self.frames.len()
    }

    pub(crate) fn known_frames(&self) -> &[Frame] {
        &self.frames[self.frames.len() - self.known..]
    }

    pub(crate) fn is_kernel(&self, frame: &Frame) -> bool {
        frame.return_to >= self.kernel_start
    }

    /// How many frames are invalid, and how many of all have stayed since this was last asked.
    pub(crate) fn changes(&mut self) -> (usize, usize) {
        (self.frames.len() - self.known, std::mem::replace(&mut self.intact, self.frames.len()))
    }

    #[inline]
    pub(crate) fn push(&mut self, frame: Frame) {
        if self.frames.len() == Self::MAX_DEPTH {
            self.forget_oldest(Self::MAX_DEPTH / 2);
        }
        self.frames.push(Frame { known_below: self.known, ..frame });
        self.known += 1;
    }

    pub(crate) fn leaves_retpoline(&mut self) -> bool {
        self.retpolines.pop_if(|height| *height == self.frames.len()).is_some()
    }

    fn forget_oldest(&mut self, count: usize) {
        self.frames.drain(..count);
        for (index, frame) in self.frames.iter_mut().enumerate() {
            frame.known_below = frame.known_below.min(index);
        }
        (self.known, self.intact, self.checkpoint) = (self.known.min(self.frames.len()), 0, None);
        (self.stops, self.retpolines, self.jump_targets, self.misses) = Default::default();
    }

    #[inline]
    fn returns_to_newest(&mut self, address: Address) -> bool {
        let is_right = self.frames.last().is_some_and(|newest| newest.return_to == address);
        is_right.then(|| self.close_from(self.frames.len() - 1)).is_some()
    }

    /// Closes the newest frame that has this `sign` of an address, and all above it.
    fn returns_to_any(&mut self, sign: Sign, to: Address, is_target: impl Fn(&Frame) -> bool) -> bool {
        // Invalid frames need more proof than a shared function.
        let invalid = if sign == Sign::Function { self.frames.len() - self.known } else { 0 };
        let miss = self.misses.iter().position(|miss| (miss.0, miss.1) == (sign, to));
        let first = miss.map_or(0, |index| self.misses[index].2).max(invalid);
        if let Some(index) = self.frames[first..].iter().rposition(is_target) {
            self.close_from(first + index);
            return true;
        }
        if self.frames.len() - first > SHORT_SEARCH && invalid == 0 {
            if let Some(index) = miss.or((self.misses.len() == MOST_MISSES).then_some(0)) {
                self.misses.remove(index);
            }
            self.misses.push((sign, to, self.frames.len()));
        }
        false
    }

    fn close_from(&mut self, index: usize) {
        let Frame { known_below, is_presumed, .. } = self.frames[index];
        // The callers of a frame from before a gap are no surer than it is.
        if known_below > 0 && (is_presumed || index < self.frames.len() - self.known) {
            self.frames[index - 1].is_presumed = true;
        }
        self.known = known_below;
        self.truncate(index);
    }

    fn truncate(&mut self, height: usize) {
        self.frames.truncate(height);
        self.intact = self.intact.min(height);
        self.misses.iter_mut().for_each(|miss| miss.2 = miss.2.min(height));
        while self.stops.pop_if(|stop| stop.height > height).is_some() {}
        while self.retpolines.pop_if(|at| *at > height).is_some() {}
        while self.jump_targets.pop_if(|target| target.1 > height).is_some() {}
    }

    fn drop_newest(&mut self, is_gone: impl Fn(&Frame) -> bool) {
        let gone = self.known_frames().iter().rev().take_while(|frame| is_gone(frame)).count();
        if gone > 0 {
            self.close_from(self.frames.len() - gone);
        }
    }

    fn roll_back(&mut self) {
        match self.checkpoint.take().filter(|checkpoint| checkpoint.below <= self.frames.len()) {
            Some(Checkpoint { below, frames, known }) => {
                self.truncate(below);
                self.frames.extend(frames);
                self.known = known;
            }
            None => self.lose(Address::NONE),
        }
    }

    /// Follows an exception to the frame that has this landing pad. That goes before a return, as a pad often
    /// stands right after the unwinder's own call.
    pub(crate) fn lands_exception(&mut self, pad: Address, code: &dyn Fn(Address, Fact) -> bool) -> bool {
        self.returns_to_any(Sign::LandingPad, pad, |frame| code(frame.return_to, Fact::UnwindsTo(pad)))
    }

    /// Follows a `longjmp` or an exception to its frame. The surest sign goes first, as only that tells the
    /// levels of a recursion apart.
    fn unwind(&mut self, branch: &Branch, code: &dyn Fn(Address, Fact) -> bool) -> bool {
        let Branch { from, to, .. } = *branch;
        if let Some(&(_, height)) = self.jump_targets.iter().rfind(|target| target.0 == to)
            && height < self.frames.len()
        {
            self.close_from(height);
            return true;
        }
        if self.lands_exception(to, code)
            || self.returns_to_any(Sign::Return, to, |frame| frame.return_to == to)
        {
            return true;
        }
        !code(to, Fact::StartsFunction)
            && !code(to, Fact::SharesFunctionWith(from))
            && self
                .returns_to_any(Sign::Function, to, |frame| code(frame.site(), Fact::SharesFunctionWith(to)))
    }

    #[cold]
    fn follow_stray_return(&mut self, branch: &Branch, code: &dyn Fn(Address, Fact) -> bool) -> bool {
        let Branch { from, to, flags, .. } = *branch;
        let leaves_handler = flags.intersects(BranchFlags::SYSCALL | BranchFlags::INTERRUPT);
        let is_restarted = |frame: &Frame| {
            frame.flags.contains(BranchFlags::SYSCALL) && frame.return_to == to.plus(frame.length.into())
        };
        let is_found = if leaves_handler {
            self.returns_to_any(Sign::KernelExit, to, |frame| frame.return_to == to || is_restarted(frame))
                || self.goes_on_from_stop(to)
        } else {
            // The end of a signal handler, which returns to code that calls the kernel.
            let is_handler = |frame: &Frame| frame.flags.intersects(KERNEL_ENTRY);
            let ends_handler = to < self.kernel_start
                && self.known_frames().last().is_some_and(is_handler)
                && !code(to, Fact::FollowsCall);
            self.frames.last_mut().into_iter().for_each(|newest| newest.is_handled |= ends_handler);
            self.returns_to_any(Sign::Return, to, |frame| frame.return_to == to)
                || self.goes_on_from_stop(to)
                || self.unwind(branch, code)
        };
        if is_found {
            return true;
        }
        if self.frames.is_empty() {
            self.learn_older(branch, leaves_handler, code);
        } else if from >= self.kernel_start && to < self.kernel_start {
            self.start_handler();
        } else if leaves_handler
            && self.known_frames().last().is_some_and(|frame| frame.flags.contains(BranchFlags::INTERRUPT))
        {
            // The kernel goes on in code that makes up for a fault.
            self.close_from(self.frames.len() - 1);
        } else if self.known_frames().last().is_some_and(|frame| frame.is_presumed) {
            // It was the same place, but with another caller.
            self.known = 0;
        }
        false
    }

    /// The kernel starts a signal handler, which stands on the frames that it interrupted.
    fn start_handler(&mut self) {
        let kernel_start = self.kernel_start;
        self.drop_newest(|frame| frame.return_to >= kernel_start);
        if let [.., Frame { is_handled: true, .. }, _] = self.known_frames() {
            self.close_from(self.frames.len() - 1);
            self.frames.last_mut().into_iter().for_each(|newest| newest.is_handled = false);
        }
    }

    fn learn_older(&mut self, branch: &Branch, leaves_handler: bool, code: &dyn Fn(Address, Fact) -> bool) {
        let is_caller =
            |to| if leaves_handler { !code(to, Fact::StartsFunction) } else { code(to, Fact::FollowsCall) };
        self.learns_older =
            self.learns_older && self.older.len() < Self::MAX_DEPTH / 2 && is_caller(branch.to);
        let (flags, length) = if leaves_handler { (BranchFlags::ASYNC, 0) } else { (BranchFlags::CALL, 1) };
        self.older.extend(self.learns_older.then_some(Frame {
            return_to: branch.to,
            flags,
            length,
            ..Frame::default()
        }));
    }

    fn remember_stop(&mut self, at: Address, next: Address) {
        if self.stops.len() == MOST_STOPS {
            self.stops.remove(0);
        }
        self.stops.push(Stop { at, next, height: self.frames.len(), known: self.known });
    }

    /// If the thread once stopped at `address`, goes back to the stack that it had there.
    fn goes_on_from_stop(&mut self, address: Address) -> bool {
        let found = self.stops.iter().rposition(|stop| stop.next == address || stop.at == address);
        found.inspect(|&index| self.revalidate(index)).is_some()
    }

    fn revalidate(&mut self, stop: usize) {
        let Stop { height, known, .. } = self.stops[stop];
        self.stops.truncate(stop);
        self.truncate(height);
        if let Some(newest) = self.frames.last_mut().filter(|_| self.known == 0 && known > 0) {
            newest.is_presumed = true;
        }
        self.known = known;
    }
}
