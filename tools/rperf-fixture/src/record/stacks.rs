//! The true call stacks, from the stack pointer. Nothing here reads a symbol or an unwind table.
//!
//! A stack changes only at a call, a return, an indirect jump, and a signal's entry and return. There, a frame
//! is gone if the stack pointer has passed it. Each stack has its own frames. Two things are settled in
//! hindsight, by whether a call returns: one whose return address is at once dropped or overwritten makes a frame
//! only if it does, and one that is made after a switch of stacks stands on the old stack only if it does.

use std::collections::HashMap;
use std::iter;

use rperf_flow::Address;

use super::block::{Block, Ending};
use super::log::Registers;
use crate::recording::Task;
use crate::true_stacks::{Run, TrueStacks};

/// A stack pointer that is loaded with a value this little below its own stays on its stack, as in `alloca`.
const LARGEST_ALLOCA: u64 = 4096;
/// A landing pad may start with the stack pointer this far above that of its call, as it drops the arguments.
const LARGEST_ARGUMENTS: u64 = 256;

/// A place in [`Stacks::frames`]; `None` below the oldest frame.
type FrameId = Option<usize>;

/// One call or signal.
struct Frame {
    return_address: Address,
    /// The stack pointer after its return. For a signal, a place above the handler's return address.
    sp: u64,
    goroutine: u64,
    /// The frame below it on its stack.
    parent: FrameId,
    /// The newest frame when it was made. That is its parent, unless the stack was switched in between.
    caller: FrameId,
    is_signal: bool,
    is_open: bool,
    /// Whether its return address was at once dropped or overwritten.
    is_dropped: bool,
    /// Whether it has turned out to be no frame.
    is_void: bool,
}

#[derive(Clone, Copy, Default)]
struct Thread {
    top: FrameId,
    /// Whether the next block is the first of the newest call.
    has_just_called: bool,
    /// What the stack pointer was, if it has been loaded since the last transfer.
    sp_before_load: Option<u64>,
}

/// Follows the stacks of all threads.
#[derive(Default)]
pub struct Stacks {
    is_arm: bool,
    frames: Vec<Frame>,
    threads: HashMap<i32, Thread>,
    /// The frames of stacks that were left, by process and stack pointer.
    parked: HashMap<(i32, u64), usize>,
    /// The newest frames of those, by process, return address and goroutine. Go moves stacks.
    movable: HashMap<(i32, Address, u64), usize>,
    /// The latest call by process, return address and stack pointer. `setjmp` returns more than once.
    calls: HashMap<(i32, Address, u64), usize>,
    runs: Vec<Run>,
}

/// Where a block led.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub address: Address,
    pub registers: Registers,
    /// Whether a signal handler ran in between.
    pub is_delayed: bool,
}

impl Stacks {
    pub fn new(is_arm: bool) -> Self {
        Self { is_arm, ..Self::default() }
    }

    pub fn execute(&mut self, task: Task) {
        self.threads.remove(&task.tid);
    }

    /// A new process has a copy of its parent's stack.
    pub fn fork(&mut self, parent: Task, child: Task) {
        let inherited = self.threads.get(&parent.tid).copied().filter(|_| parent.pid != child.pid);
        self.threads.insert(child.tid, inherited.unwrap_or_default());
    }

    /// The trace shows `instructions` of a block.
    pub fn count(&mut self, cpu: u32, task: Task, block: &Block, instructions: u64) {
        let top = self.threads.get(&task.tid).and_then(|thread| thread.top);
        let (lowest, highest) = (block.start, block.last);
        match self.runs.last_mut() {
            _ if instructions == 0 => {}
            Some(run) if (run.cpu, run.top) == (cpu, top) => {
                run.instructions += instructions;
                (run.lowest, run.highest) = (run.lowest.min(lowest), run.highest.max(highest));
            }
            _ => self.runs.push(Run { cpu, instructions, lowest, highest, top }),
        }
    }

    /// A thread has run a block, which it began with the stack pointer `sp`. It led nowhere if it entered the kernel.
    pub fn pass(&mut self, task: Task, block: &Block, sp: u64, arrival: Option<Arrival>) {
        let mut thread = self.threads.get(&task.tid).copied().unwrap_or_default();
        let newest_call = thread.top.filter(|_| thread.has_just_called && !block.loads_sp);
        if let Some((top, arrival)) = newest_call.zip(arrival) {
            self.frames[top].is_dropped = self.is_dropped(&self.frames[top], arrival);
        }
        thread.sp_before_load = thread.sp_before_load.or(block.loads_sp.then_some(sp));
        thread.has_just_called =
            arrival.is_some() && matches!(block.ending, Ending::Call(_) | Ending::IndirectCall);
        if let Some(arrival) = arrival.filter(|_| thread.has_just_called || block.is_indirect()) {
            thread.top = self.transfer(task.pid, thread, block.end, arrival);
            thread.sp_before_load = None;
        }
        self.threads.insert(task.tid, thread);
    }

    /// A signal handler starts with the stack pointer `sp`.
    pub fn enter_handler(&mut self, task: Task, interrupted: Address, sp: u64) {
        let top = self.threads.get(&task.tid).and_then(|thread| thread.top);
        let frame = Frame { is_signal: true, ..Frame::new(interrupted, sp + 16, top) };
        let top = self.push(frame);
        self.threads.insert(task.tid, Thread { top, ..Thread::default() });
    }

    /// A signal handler has ended. Returns the address that it had interrupted.
    pub fn leave_handler(&mut self, task: Task) -> Option<Address> {
        let top = self.threads.get(&task.tid)?.top;
        let signal = self.chain(top).map(|id| &self.frames[id]).find(|frame| frame.is_signal)?;
        let (top, interrupted) = (signal.parent, signal.return_address);
        self.threads.insert(task.tid, Thread { top, ..Thread::default() });
        Some(interrupted)
    }

    pub fn finish(self) -> TrueStacks {
        let (mut stacks, mut known) = (TrueStacks::default(), HashMap::new());
        let mut shared: Vec<FrameId> = Vec::with_capacity(self.frames.len());
        for frame in &self.frames {
            let parent = frame.parent.and_then(|id| shared[id]);
            let add = || {
                stacks.frames.push((frame.return_address, parent));
                stacks.frames.len() - 1
            };
            let own =
                (!frame.is_void).then(|| *known.entry((frame.return_address, parent)).or_insert_with(add));
            shared.push(own.or(parent));
        }
        let with_shared_frames = |run: Run| Run { top: run.top.and_then(|id| shared[id]), ..run };
        TrueStacks { runs: self.runs.into_iter().map(with_shared_frames).collect(), ..stacks }
    }

    /// Whether the first block of a call has dropped or overwritten its return address.
    fn is_dropped(&self, frame: &Frame, Arrival { registers, is_delayed, .. }: Arrival) -> bool {
        let is_overwritten = registers.link != frame.return_address;
        if self.is_arm {
            registers.sp == frame.sp && is_overwritten
        } else {
            registers.sp >= frame.sp || (is_overwritten && !is_delayed)
        }
    }

    /// The newest frame after a call, a return or an indirect jump that ends at `end`.
    fn transfer(&mut self, pid: i32, thread: Thread, end: Address, to: Arrival) -> FrameId {
        let (is_call, Registers { sp, link, goroutine }) = (thread.has_just_called, to.registers);
        let sp = if is_call && !self.is_arm { sp + 8 } else { sp };
        let own = thread
            .sp_before_load
            .map_or(Some(thread.top), |before| self.on_own_stack(thread.top, before, sp));
        if own.is_none() {
            // A call starts the other stack anew. Go's own unwinder stops at `mcall` too.
            let resumed = (!is_call).then(|| self.resume(pid, to.address, sp, goroutine));
            self.park(pid, thread.top);
            if let Some(top) = resumed {
                return top;
            }
        }
        let mut top = own.flatten();
        while let Some(id) = top {
            let frame = &self.frames[id];
            if !is_call && (frame.return_address, frame.sp) == (to.address, sp) {
                return self.finish_call(id);
            }
            // On Arm, a function without a frame of its own keeps its return address in the link register.
            let is_kept = self.is_arm && (is_call || link == frame.return_address);
            if sp < frame.sp || (sp == frame.sp && is_kept) {
                break;
            }
            top = frame.parent;
            let frame = &mut self.frames[id];
            (frame.is_open, frame.is_void) = (false, frame.is_void || frame.is_dropped);
        }
        if is_call {
            let caller = if own.is_none() { thread.top } else { top };
            let is_void = to.address == end;
            self.calls.insert((pid, end, sp), self.frames.len());
            top = self.push(Frame { goroutine, caller, is_void, ..Frame::new(end, sp, top) });
        }
        top
    }

    /// If a stack pointer that was loaded is still on its stack, the newest frame that it may not have passed.
    ///
    /// Not every place within a frame counts, as a fiber's stack may be a local array.
    fn on_own_stack(&self, top: FrameId, before: u64, sp: u64) -> Option<FrameId> {
        let highest = top.map_or(before + LARGEST_ALLOCA, |id| self.frames[id].sp);
        if (before - LARGEST_ALLOCA..=highest).contains(&sp) {
            return Some(top);
        }
        self.chain(top).find(|&id| sp.wrapping_sub(self.frames[id].sp) <= LARGEST_ARGUMENTS).map(Some)
    }

    fn park(&mut self, pid: i32, top: FrameId) {
        // On Arm, several may have one stack pointer, and the newest is the one that left.
        for id in self.chain(top).collect::<Vec<_>>().into_iter().rev() {
            self.parked.insert((pid, self.frames[id].sp), id);
        }
        if let Some(id) = top {
            self.movable.insert((pid, self.frames[id].return_address, self.frames[id].goroutine), id);
        }
    }

    /// The newest frame of the other stack in which a thread goes on at `target`. A new one has none.
    fn resume(&mut self, pid: i32, target: Address, sp: u64, goroutine: u64) -> FrameId {
        let is_open = |&id: &usize| self.frames[id].is_open;
        let parked =
            self.parked.get(&(pid, sp)).copied().filter(is_open).filter(|&id| self.frames[id].sp == sp);
        let resumed = parked.filter(|&id| self.frames[id].return_address == target);
        let resumed =
            resumed.or_else(|| self.movable.get(&(pid, target, goroutine)).copied().filter(is_open));
        let earlier = self.calls.get(&(pid, target, sp)).copied().or(parked);
        let Some(newest) = resumed else { return self.frames[earlier?].parent };
        let distance = sp.wrapping_sub(self.frames[newest].sp);
        for id in self.chain(resumed).collect::<Vec<_>>() {
            self.frames[id].sp = self.frames[id].sp.wrapping_add(distance);
        }
        self.finish_call(newest)
    }

    /// A call returns, which shows that it made a frame, and on what that stood.
    fn finish_call(&mut self, id: usize) -> FrameId {
        let caller = self.frames[id].caller.filter(|&caller| self.frames[caller].is_open);
        let frame = &mut self.frames[id];
        (frame.is_open, frame.is_void, frame.parent) = (false, false, caller.or(frame.parent));
        frame.parent
    }

    fn push(&mut self, frame: Frame) -> FrameId {
        self.frames.push(frame);
        Some(self.frames.len() - 1)
    }

    fn chain(&self, top: FrameId) -> impl Iterator<Item = usize> {
        iter::successors(top, |&id| self.frames[id].parent)
    }
}

impl Frame {
    fn new(return_address: Address, sp: u64, parent: FrameId) -> Self {
        Self {
            return_address,
            sp,
            goroutine: 0,
            parent,
            caller: parent,
            is_signal: false,
            is_open: true,
            is_dropped: false,
            is_void: false,
        }
    }
}
