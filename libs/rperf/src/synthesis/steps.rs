//! Makes samples from steps. It adds up the steps in which nothing is wanted, and looks inside only the others.

use rperf_flow::{Address, BlockRef, Branch, BranchFlags, StackHints, Step, Ticks, Transfer, Visit, gallop};
use rperf_thread_stack::StackOp;

use super::branch_cache::BranchCache;
use super::search;
use super::{Sampler, Synthesizer};
use crate::recording::StepRun;

impl Synthesizer<'_> {
    pub(super) fn follow_steps(&mut self, mut run: StepRun<'_>, cache: &mut BranchCache) {
        let mut index = run.start;
        self.first_skipped = index;
        self.out.begin_run(|| run.address_at(index));
        let looks_at_all =
            self.plan.branch_filter.contains(BranchFlags::BRANCH) || self.ipc_counter.is_some();
        while index < run.steps.len() {
            self.read_timestamps(&mut run, index, index);
            if self.plan.lists_branches && self.clock <= self.out.time() {
                index = self.list_branches(&run, index, cache);
                self.first_skipped = index;
                continue;
            }
            if !looks_at_all && self.landing_within == 0 {
                let (start, limit) = (index, self.skip_limit(&run, index));
                index = self.skip(&run, start, limit);
                self.read_timestamps(&mut run, start, index);
                if index == limit && index > start {
                    continue;
                }
                self.flush(&run, index, cache);
            }
            let is_rare =
                self.plan.tracks_calls && (run.steps[index].summary.has_hints() || self.landing_within > 0);
            if self.is_quiet(&run.steps[index])
                && !is_rare
                && !self.out.wants_runs()
                && self.ipc_counter.is_none()
            {
                self.follow_branches(&run, index, cache);
            } else {
                self.look_inside(&run, index);
            }
            index += 1;
            self.first_skipped = index;
        }
        self.flush(&run, index, cache);
        self.out.end_run(|| run.reached, false, &[]);
        self.read_timestamps(&mut run, index, index);
    }

    /// Takes the readings of the clock before the step at `end`, after the steps from `start` on were skipped.
    #[inline]
    fn read_timestamps(&mut self, run: &mut StepRun<'_>, start: usize, end: usize) {
        if let Some(traced) = (start..end).rfind(|&index| run.steps[index].summary.is_traced()) {
            self.read_timestamps_before(run, traced);
            self.out.set_time(self.out.time().max(self.clock));
        }
        self.read_timestamps_before(run, end);
    }

    #[inline]
    fn read_timestamps_before(&mut self, run: &mut StepRun<'_>, step: usize) {
        if run.timestamps.first().is_some_and(|first| first.steps as usize <= step) {
            let (read, rest) = run.timestamps.split_at(search::timestamps_up_to(run.timestamps, step));
            (self.clock, run.timestamps) = (read[read.len() - 1].clock, rest);
            self.sampler.read_clock(self.clock);
            if let Some(ipc_counter) = &mut self.ipc_counter {
                ipc_counter.read_clock(self.clock, self.plan.trace.bus_clock.0);
            }
        }
    }

    /// The step before which skipping must stop, as the clock has something to say there.
    fn skip_limit(&mut self, run: &StepRun<'_>, index: usize) -> usize {
        let passed = gallop(self.late_times, |&late| late <= self.out.time());
        self.late_times = &self.late_times[passed..];
        // The stacks must be whole at the moment when time passes one of the recording's samples.
        let late = self.late_times.first().copied().unwrap_or(Ticks::MAX);
        if self.clock >= late {
            return index;
        }
        let harmless = match run.timestamps.last() {
            _ if self.sampler.needs_clock() => 0,
            Some(last) if last.clock < late => run.timestamps.len(),
            _ => gallop(run.timestamps, |timestamp| timestamp.clock < late),
        };
        run.timestamps.get(harmless).map_or(run.steps.len(), |timestamp| timestamp.steps as usize)
    }

    /// Skips steps from `start` on, and returns the index of the first that it cannot.
    fn skip(&mut self, run: &StepRun<'_>, start: usize, limit: usize) -> usize {
        let (needs_clock, wants_calls) = (self.sampler.needs_clock(), !self.plan.branch_filter.is_empty());
        let mut steps = &run.steps[start..limit];
        if needs_clock || wants_calls {
            let is_wanted = |step: &Step| {
                (needs_clock && !step.summary.is_traced())
                    || (wants_calls && step.summary.has_call_or_return())
            };
            let mut left = self.sampler.quiet();
            let ends = |step: &Step| {
                is_wanted(step)
                    || left.checked_sub(step.instructions.into()).map(|rest| left = rest).is_none()
            };
            steps = &steps[..steps.iter().position(ends).unwrap_or(steps.len())];
        }
        if self.plan.tracks_calls {
            return self.skip_calls(run, start..start + steps.len());
        } else if self.sampler == Sampler::Never {
            return start + steps.len();
        }
        let (count, instructions) = within(steps, self.sampler.quiet());
        self.sampler.skip(instructions);
        start + count
    }

    /// Whether a step has no instruction sample, and can be passed as a whole.
    #[inline]
    fn is_quiet(&self, step: &Step) -> bool {
        // A step that needs no trace may end in the middle of a walk, which a time period must know.
        u64::from(step.instructions) <= self.sampler.quiet()
            && (step.summary.is_traced() || !self.sampler.needs_clock())
    }

    /// Makes the samples of some steps from `start` on that share their time, and returns the index of the next.
    fn list_branches(&mut self, run: &StepRun<'_>, start: usize, cache: &mut BranchCache) -> usize {
        /// Few enough for their slots to stay in the first cache.
        const MOST_STEPS: usize = 128;
        let end = run.timestamps.first().map_or(run.steps.len(), |timestamp| timestamp.steps as usize);
        if !self.plan.branch_filter.contains(BranchFlags::BRANCH) {
            for index in (start..end).filter(|&index| run.steps[index].summary.has_call_or_return()) {
                self.follow_branches(run, index, cache);
            }
            return end;
        }
        let end = end.min(start + MOST_STEPS);
        self.out.series(|all| cache.append(run, start..end, all));
        end
    }

    /// Takes a [quiet](Self::is_quiet) step.
    #[inline]
    fn follow_branches(&mut self, run: &StepRun<'_>, index: usize, cache: &mut BranchCache) {
        let step = &run.steps[index];
        let is_later = self.clock > self.out.time() && step.summary.is_traced();
        self.sampler.skip(step.instructions.into());
        cache.for_each(run, index, |branch, is_first_traced| {
            if is_later & is_first_traced {
                self.out.set_time(self.clock);
            }
            let op = self.op_for(branch, Transfer::None, StackHints::empty());
            self.follow_branch(branch, op);
        });
        if is_later {
            self.out.set_time(self.clock);
        }
    }

    fn look_inside(&mut self, run: &StepRun<'_>, index: usize) {
        let step = &run.steps[index];
        let base = run.base(step);
        for visit in step.visits(run.graph) {
            let (reaches_branch, block) =
                (visit.reaches_branch(), BlockRef { block: visit.id, ..step.start });
            self.enter_block(&visit, base);
            let period = self.sample_plain_instructions(run, block, base, &visit, reaches_branch);
            let branch = run.branch(index, base, &visit);
            let op = visit
                .is_taken
                .then(|| self.op_for(branch, visit.block.transfer, visit.block.hints))
                .flatten();
            let ends_run = matches!(op, Some(StackOp::Branch(_) | StackOp::Landing(_)));
            self.out.position += u32::from(visit.count);
            if ends_run || self.out.keeps_steps {
                let next = || visit.next.map_or_else(|| run.address_at(index + 1), |next| next.start(base));
                self.out.end_run(
                    || if ends_run { branch.from } else { next() },
                    ends_run,
                    &[part(block, visit.count)],
                );
                self.out.begin_run(next);
            }
            if !reaches_branch {
                continue;
            }
            self.sampler.end_walk();
            if self.clock > self.out.time() && visit.block.transfer.needs_trace() {
                self.out.set_time(self.clock);
            }
            if visit.block.transfer.needs_trace() {
                self.count_event(visit.is_taken || period.is_some());
            }
            if let Some(period) = period {
                self.sample_instruction(period, branch);
            }
            if visit.is_taken {
                self.follow_branch(branch, op);
            }
        }
    }

    /// Samples the instructions of a block before its branch. If that is due too, returns its sample's period.
    #[inline]
    fn sample_plain_instructions(
        &mut self,
        run: &StepRun<'_>,
        block: BlockRef,
        base: Address,
        visit: &Visit<'_>,
        reaches_branch: bool,
    ) -> Option<u64> {
        let mut done = 0;
        while done < visit.count {
            let (left, due) = (u64::from(visit.count - done), self.sampler.run((visit.count - done).into()));
            self.count_instructions(due.map_or(left, |(ahead, _)| ahead + 1));
            let (ahead, period) = due?;
            let number = done + ahead as u8;
            done = number + 1;
            if reaches_branch && done == visit.count {
                return Some(period);
            }
            let (from, length) = (visit.block.instruction(base, number), visit.block.length(number));
            self.out.end_run(|| from, false, &[part(block, done)]);
            let set = Some(visit.block.set);
            self.sample_instruction(
                period,
                Branch { from, to: Address::NONE, flags: run.flags, length, set },
            );
        }
        None
    }
}

/// The first instructions of a block.
fn part(start: BlockRef, count: u8) -> Step {
    Step { start, instructions: count.into(), ..Step::default() }
}

/// How many of `steps` fit in so many instructions, and their instructions.
#[inline]
fn within(steps: &[Step], most: u64) -> (usize, u64) {
    let (mut count, mut left) = (0, most);
    for group in steps.chunks_exact(8) {
        let Some(rest) = left.checked_sub(group.iter().map(|step| u64::from(step.instructions)).sum()) else {
            break;
        };
        (count, left) = (count + group.len(), rest);
    }
    while let Some(rest) = steps.get(count).and_then(|step| left.checked_sub(step.instructions.into())) {
        (count, left) = (count + 1, rest);
    }
    (count, most - left)
}
