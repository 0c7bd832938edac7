//! What each thread did last.

use std::cmp::Reverse;
use std::collections::VecDeque;

use rperf_flow::{Address, BranchFlags, Context, Fault, Ticks, Totals};
use rustc_hash::FxHashMap;

use crate::error::Error;
use crate::merge::{Callchains, Item};
use crate::recording::{Recording, Window};
use crate::request::{Itrace, Options, Period};
use crate::sample::{Sample, SampleKind};
use crate::synthesis::{Plan, TailPlan};
use crate::trace::{Clock, Format};

/// How much of each thread to keep.
#[derive(Clone, Copy, Debug)]
pub struct TailOptions {
    /// How many instructions. One is always kept.
    pub instructions: usize,
    /// How many frames.
    pub frames: usize,
}

/// How a thread's trace ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// The trace or the window ends while it runs.
    Running,
    /// By a branch of this kind, such as a system call, at its last instruction or before the one at this address.
    Paused(Address, BranchFlags),
    /// The trace of its CPU goes on in another thread, as one of the kernel does.
    SwitchedOut,
    /// Likewise, after the kernel has recorded its exit.
    Exited,
    /// Its trace was lost.
    Lost(Fault),
    /// It went to this address, at which nothing is mapped. That is [none](Address::NONE) for a null pointer.
    WildJump(Address),
}

/// A thread has gone to an address at which nothing is mapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WildJump {
    /// In nanoseconds, or zero.
    pub time: u64,
    /// The address.
    pub to: Address,
}

/// The end of one thread's trace.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tail {
    /// The thread.
    pub context: Context,
    /// Its last CPU, or -1.
    pub cpu: i32,
    /// In nanoseconds, or zero.
    pub time: u64,
    /// How it ends.
    pub ending: Ending,
    /// Its last wild jump, even if it went on in the kernel or in a signal handler.
    pub wild_jump: Option<WildJump>,
    /// The instruction that it was stopped before, or else its last one; and then the return addresses.
    pub stack: Vec<Address>,
    /// Its last instructions, in the order in which they ran.
    pub instructions: VecDeque<Sample>,
}

impl Tail {
    fn follow(&mut self, recording: &Recording, sample: &Sample, callchain: &[u64], most: usize) {
        let Sample { kind, ip, flags, context, time, .. } = *sample;
        let (kernel_start, last) = (recording.machine().kernel_start(), self.instructions.back());
        // Only a perf.data has all mappings, and of a process only if its code could be followed.
        let knows_maps = recording.perf_data().is_some() && last.is_none_or(|last| last.ip < kernel_start);
        let is_wild_at = |to: Address| {
            to.is_none() || (knows_maps && to < kernel_start && recording.find_map(context, to).is_none())
        };
        let is_wild = || is_wild_at(ip);
        // In BTS, each taken branch has its target, and a fault has no record unless the kernel is traced.
        let is_bts = recording.trace().is_some_and(|trace| matches!(trace.format, Format::IntelBts(_)));
        // Arm marks a fault as an interrupt that is not asynchronous.
        let is_interrupt =
            sample.length == 0 && flags.intersects(BranchFlags::ASYNC | BranchFlags::INTERRUPT);
        let was_running = self.ending == Ending::Running;
        let ending = match kind {
            SampleKind::Instruction { .. } if sample.length > 0 => {
                self.instructions.drain(..self.instructions.len().saturating_sub(most - 1));
                self.instructions.push_back(*sample);
                if flags.contains(BranchFlags::TRACE_END) {
                    Ending::Paused(ip, flags)
                } else if is_bts
                    && flags.is_ordinary()
                    && !flags.contains(BranchFlags::CONDITIONAL)
                    && is_wild_at(sample.addr)
                {
                    Ending::WildJump(sample.addr)
                } else {
                    Ending::Running
                }
            }
            // One stop may be told twice, and the trace of a CPU may be lost long after this thread has left it.
            SampleKind::Instruction { .. } | SampleKind::Error(_)
                if matches!(self.ending, Ending::WildJump(_)) =>
            {
                return;
            }
            SampleKind::Error(_) if !was_running => return,
            SampleKind::Instruction { .. } if is_interrupt && is_wild() => {
                self.wild_jump = Some(WildJump { time, to: ip });
                Ending::WildJump(ip)
            }
            SampleKind::Instruction { .. } if !was_running && !is_interrupt => return,
            SampleKind::Instruction { .. } => {
                let last = self.instructions.back().filter(|last| last.flags.contains(BranchFlags::SYSCALL));
                let call = last.filter(|last| last.flags.contains(BranchFlags::CALL) && !is_interrupt);
                call.map_or(Ending::Paused(ip, flags), |call| Ending::Paused(call.ip, call.flags))
            }
            SampleKind::Error(Fault::Unmapped) if is_wild() => Ending::WildJump(ip),
            SampleKind::Error(fault) => Ending::Lost(fault),
            _ => return,
        };
        (self.ending, self.time) = (ending, self.time.max(time));
        if sample.length > 0 || (is_interrupt && matches!(ending, Ending::Paused(..))) {
            (self.context, self.cpu) = (context, sample.cpu);
            self.stack.clear();
            self.stack.push(ip);
            self.stack.extend(Callchains::frames(callchain).skip(1).map(|(_, address)| address));
        }
    }
}

impl Recording {
    fn has_exited(&self, tail: &Tail) -> bool {
        let exit = tail.context.thread.and_then(|thread| self.machine().thread_info(thread).exit());
        match self.trace().map(|trace| trace.clock).zip(exit) {
            Some((Clock::Kernel(clock), exit)) => clock.ticks_to_ns(exit.0) <= tail.time,
            _ => false,
        }
    }

    /// The end of each thread that ran in the window; the one that ended last comes first.
    ///
    /// # Errors
    /// As for [`Self::totals`], or if the filter has times and the trace has none.
    pub fn tails(&self, options: &Options, wanted: TailOptions) -> Result<(Vec<Tail>, Totals), Error> {
        self.flow()?;
        self.check_times(&options.filter)?;
        let (callchain, count) = ((wanted.frames > 0).then_some(wanted.frames), wanted.instructions.max(1));
        // The period is long enough never to end: the plan picks the instructions.
        let instructions = Some(Period::Instructions(1 << 60));
        let itrace = Itrace { instructions, callchain, errors: true, ..Itrace::default() };
        let options = Options { itrace, ..options.only_window() };
        let end = options.filter.times.iter().map(|it| *it.end()).max().unwrap_or(u64::MAX);
        let until = match self.trace().map(|trace| trace.clock) {
            Some(Clock::Kernel(clock)) if end < u64::MAX => clock.ns_to_ticks(end + 1).saturating_sub(1),
            _ => Ticks::MAX,
        };
        let mut plan = Plan::new(self, &options)?;
        plan.iter_mut().for_each(|plan| plan.tail = Some(TailPlan { count: count as u64, until }));
        let (mut tails, mut running) = (FxHashMap::<_, (u64, Tail)>::default(), FxHashMap::default());
        let (mut order, mut window) = (0, (None, Window::default()));
        let totals = self.follow_plan(&options, plan, |item| {
            let Item::Sample(sample, stacks) = item else { return Ok::<_, Error>(()) };
            let Sample { context, cpu, time, .. } = *sample;
            // The idle thread runs on every CPU at once.
            let owner = || (context.thread, (self.ids(context).1 <= 0).then_some(cpu));
            if window.0 != Some((context, cpu)) {
                window = (Some((context, cpu)), Window::of(self, &options.filter, cpu, context));
                let earlier = running.insert(cpu, owner()).filter(|&earlier| earlier != owner() && cpu >= 0);
                if let Some((_, tail)) = earlier.and_then(|earlier| tails.get_mut(&earlier))
                    && (tail.ending, tail.cpu) == (Ending::Running, cpu)
                    && time <= end
                {
                    tail.ending = if self.has_exited(tail) { Ending::Exited } else { Ending::SwitchedOut };
                }
            }
            if window.1.contains(time) {
                let (last, tail) = tails.entry(owner()).or_insert_with(|| {
                    let (ending, (wild_jump, stack, instructions)) = (Ending::Running, Default::default());
                    (0, Tail { context, cpu, time, ending, wild_jump, stack, instructions })
                });
                tail.follow(self, sample, stacks.callchain, count);
                (*last, order) = (order, order + 1);
            }
            Ok(())
        })?;
        let mut tails: Vec<_> =
            tails.into_values().filter(|(_, tail)| !tail.instructions.is_empty()).collect();
        tails.sort_unstable_by_key(|(order, tail)| Reverse((tail.time, *order)));
        Ok((tails.into_iter().map(|(_, tail)| tail).collect(), totals))
    }
}
