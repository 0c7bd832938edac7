//! Walks a thread's path, tells a trace unit what happens, and keeps the ground truth.

use rperf_flow::Address;
use rperf_regress::Branch;

use super::block::{Block, Ending};
use super::log::{Log, Thread};
use super::stacks::{Arrival, Stacks};
use super::units::{Exit, Unit};
use crate::recording::Mapping;

/// What ran in traced code.
#[derive(Default)]
pub struct Truth {
    pub instructions: u64,
    pub taken_branches: u64,
    /// Each of those, if they are wanted.
    pub branches: Option<Vec<Branch>>,
    /// The call stacks, if they are wanted.
    pub stacks: Option<Stacks>,
    /// The instructions up to the last taken branch or entry to traced code. BTS shows none after that.
    pub instructions_before_last_branch: u64,
    /// Whether a thread came back to traced code elsewhere than it had left, as for a signal.
    pub has_detours: bool,
}

/// What the threads of a process share.
#[derive(Clone, Default)]
pub struct Process {
    /// Its code, oldest first, and whether that is traced.
    pub mappings: Vec<(Mapping, bool)>,
    pub handlers: Vec<Address>,
}

impl Process {
    fn is_traced(&self, address: Address) -> bool {
        let mut mappings = self.mappings.iter().rev();
        mappings
            .find(|(mapping, _)| address.since(mapping.address) < mapping.size)
            .is_some_and(|found| found.1)
    }
}

/// How far a thread has come.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    /// The place in its path.
    pub position: usize,
    pub now: u64,
    /// Where it should go on, once it has been in traced code.
    continuation: Option<Address>,
}

/// One stay of a thread in user space.
pub struct Stay<'a> {
    pub cpu: u32,
    pub log: &'a Log,
    pub thread: &'a Thread,
    pub process: &'a Process,
    pub unit: &'a mut dyn Unit,
    pub truth: &'a mut Truth,
}

impl Stay<'_> {
    /// Runs to the next system call or signal, or to the end of the block in which the timer is due. In that
    /// case it tells where the thread was interrupted. An instruction takes one tick.
    pub fn run(&mut self, progress: &mut Progress, timer: u64) -> Option<Address> {
        let (mut is_inside, process) = (false, self.process);
        // A jump that crashes is traced with its target, though nothing is mapped there.
        let last = self.thread.path.last().map(|&index| &self.log.blocks[index as usize]);
        let crash = last.filter(|last| last.instructions == 0).map(|last| last.start);
        let is_traced = |address| process.is_traced(address) || crash == Some(address);
        loop {
            let block = self.log.block(self.thread, progress.position)?;
            if !is_inside && self.process.is_traced(block.start) {
                is_inside = true;
                self.unit.enter(progress.now, block.start);
                self.truth.has_detours |= progress.continuation.is_some_and(|at| at != block.start);
                self.truth.instructions_before_last_branch = self.truth.instructions;
            }
            progress.position += 1;
            let (count, place, mut exit) = self.outcome(block, progress.position);
            let next = place.and_then(|place| self.start(place));
            self.follow_stack(block, progress.position, if is_inside { count } else { 0 }, place, exit);
            progress.now += count;
            let is_due = exit.is_none() && progress.now >= timer;
            let is_last = is_due || exit.is_some();
            if is_inside {
                self.truth.instructions += count;
                match next {
                    Some(next) if block.is_indirect() && !is_traced(next) => exit = Some(Exit::Branch(next)),
                    Some(next) => {
                        self.pass(progress.now, block, next);
                        let is_leaving = is_due || !is_traced(next);
                        exit = exit.or(is_leaving.then_some(Exit::Interrupt(next)));
                    }
                    None => {}
                }
                if let Some(exit) = exit {
                    self.unit.leave(progress.now, exit);
                    (is_inside, progress.continuation) = (false, Some(exit.address()));
                }
            }
            if is_last {
                return next.filter(|_| is_due);
            }
        }
    }

    /// How many instructions of a block have run, the place in the path to which its last one led, and how the
    /// thread then entered the kernel. `position` is the place after it.
    fn outcome(&self, block: &Block, position: usize) -> (u64, Option<usize>, Option<Exit>) {
        if block.ending == Ending::SystemCall {
            return (block.instructions, None, Some(Exit::SystemCall(block.end)));
        }
        if block.instructions == 0 {
            let fault = if self.process.is_traced(block.start) { Exit::Fault } else { Exit::FetchFault };
            return (0, None, Some(fault(block.start)));
        }
        let count = |next| block.instructions - u64::from(block.is_unfinished_at(next));
        let next = self.start(position);
        let is_handler = next.is_some_and(|next| self.process.handlers.contains(&next));
        // The log does not show where a block led if a signal came, but the handler returns there.
        let is_signal = is_handler && next.is_some_and(|next| block.is_indirect() || !block.can_reach(next));
        let resumed = is_signal.then(|| self.after_handler(position)).flatten();
        let has_faulted = |at| block.is_indirect() && (block.start..=block.last).contains(&at);
        match (resumed.and_then(|place| self.start(place)), next) {
            (Some(at), _) if block.can_reach(at) && !has_faulted(at) => {
                (count(at), resumed, Some(Exit::Interrupt(at)))
            }
            (None, Some(next)) if block.can_reach(next) && !is_signal => (count(next), Some(position), None),
            // Nothing tells how much of the block ran before a fault that is handled, or before the process was ended.
            _ => (0, None, Some(Exit::Interrupt(block.start))),
        }
    }

    /// The address of the block at a place in the path.
    fn start(&self, position: usize) -> Option<Address> {
        self.log.block(self.thread, position).map(|block| block.start)
    }

    fn after_handler(&self, position: usize) -> Option<usize> {
        let returns = &self.thread.signal_returns;
        let later = &returns[returns.partition_point(|&place| place <= position)..];
        later
            .iter()
            .copied()
            .find(|&place| self.start(place).is_some_and(|at| !self.process.handlers.contains(&at)))
    }

    /// Tells the stacks of a block's [outcome](Self::outcome), of which `traced` instructions are in the trace.
    fn follow_stack(
        &mut self,
        block: &Block,
        position: usize,
        traced: u64,
        place: Option<usize>,
        exit: Option<Exit>,
    ) {
        let (next, target) = (self.start(position), place.and_then(|place| self.start(place)));
        let Some(stacks) = &mut self.truth.stacks else { return };
        let Thread { task, registers, signal_returns, .. } = self.thread;
        stacks.count(self.cpu, *task, block, traced);
        let arrival = place.zip(target).map(|(place, address)| Arrival {
            address,
            registers: registers[place],
            is_delayed: place != position,
        });
        stacks.pass(*task, block, registers[position - 1].sp, arrival);
        let Some(Exit::SystemCall(mut interrupted) | Exit::Interrupt(mut interrupted)) = exit else { return };
        if signal_returns.binary_search(&position).is_ok() {
            interrupted = stacks.leave_handler(*task).unwrap_or(interrupted);
        }
        if next.is_some_and(|next| next != interrupted && self.process.handlers.contains(&next)) {
            stacks.enter_handler(*task, interrupted, registers[position].sp);
        }
    }

    fn pass(&mut self, now: u64, block: &Block, next: Address) {
        self.unit.pass(now, block, next);
        if block.branches_to(next) && self.unit.shows_last_branch() {
            let thread = rperf_regress::Thread::new(self.thread.task.tid, -1);
            self.truth
                .branches
                .iter_mut()
                .for_each(|all| all.push(Branch { thread, from: block.last, to: next }));
            self.truth.taken_branches += 1;
            self.truth.instructions_before_last_branch = self.truth.instructions;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::units::Bts;
    use crate::recording::Task;

    const HANDLER: u64 = 0x1800;

    /// The instructions and taken branches of a path, each of whose blocks has three instructions and ends with
    /// the given code. A signal handler returns before the last block.
    fn replay(path: &[(u64, &[u8])]) -> (u64, Vec<(u64, u64)>) {
        let block =
            |&(start, code): &(u64, &[u8])| Block::new(Address(start), 3, Address(start + 2), code, false);
        let log = Log { blocks: path.iter().map(block).collect(), ..Log::default() };
        let thread = Thread {
            task: Task::FIRST,
            path: (0..path.len() as u32).collect(),
            registers: Vec::new(),
            signal_returns: vec![path.len() - 1],
        };
        let mapping = Mapping { address: Address(0x1000), size: 0x1000, ..Mapping::default() };
        let process = Process { mappings: vec![(mapping, true)], handlers: vec![Address(HANDLER)] };
        let (mut truth, mut progress) =
            (Truth { branches: Some(Vec::new()), ..Truth::default() }, Progress::default());
        let mut stay = Stay {
            cpu: 0,
            log: &log,
            thread: &thread,
            process: &process,
            unit: &mut Bts::default(),
            truth: &mut truth,
        };
        while progress.position < path.len() {
            stay.run(&mut progress, u64::MAX);
        }
        (
            truth.instructions,
            truth.branches.unwrap().iter().map(|branch| (branch.from.0, branch.to.0)).collect(),
        )
    }

    const RET: &[u8] = &[0xc3];
    const SYSCALL: &[u8] = &[0x0f, 0x05];

    #[test]
    fn a_branch_before_a_signal_leads_where_the_handler_returns() {
        assert_eq!(
            replay(&[(0x1000, RET), (HANDLER, SYSCALL), (0x1100, SYSCALL)]),
            (9, vec![(0x1002, 0x1100)])
        );
    }

    #[test]
    fn a_block_with_a_fault_is_left_out() {
        assert_eq!(replay(&[(0x1000, RET), (HANDLER, SYSCALL), (0x1001, SYSCALL)]), (6, vec![]));
    }

    #[test]
    fn a_string_instruction_counts_once() {
        assert_eq!(replay(&[(0x1000, &[0xf3, 0xaa]), (0x1002, SYSCALL)]), (5, vec![]));
    }

    #[test]
    fn code_outside_the_filter_and_the_branches_to_and_from_it_do_not_count() {
        assert_eq!(replay(&[(0x1000, RET), (0x5000, RET), (0x1100, SYSCALL)]), (6, vec![]));
    }
}
