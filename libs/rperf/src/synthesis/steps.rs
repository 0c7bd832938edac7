//! Makes samples from steps. It adds up the steps in which nothing is wanted, and looks inside only the others.

use std::ops::Range;

use rperf_flow::{Address, Branch, BranchFlags, MapId, Step, Ticks, Transfer, Visit};

use super::Synthesizer;
use super::expansions::Expansions;
use super::search::{self, gallop};
use super::skipped::Leave;
use super::slice::Note;
use super::stretch::Stretch;
use crate::Format;

impl Synthesizer<'_> {
    pub(super) fn take_stretch(&mut self, mut stretch: Stretch<'_>, expansions: &mut Expansions) {
        let mut index = stretch.start;
        self.skipped.start = index;
        let looks_at_all = self.plan.branch_filter.contains(BranchFlags::BRANCH) || self.meter.is_some();
        while index < stretch.steps.len() {
            self.read_ticks(&mut stretch, index, index);
            if self.plan.lists_branches && self.clock <= self.out.time() {
                index = self.list_branches(&stretch, index, expansions);
                self.skipped.start = index;
                continue;
            }
            if !looks_at_all {
                let (start, limit) = (index, self.skip_limit(&stretch, index));
                index = self.skip(&stretch, start, limit);
                self.read_ticks(&mut stretch, start, index);
                if index == limit && index > start {
                    continue;
                }
                self.skipped.flush(&stretch, index, self.plan.history, expansions, &mut self.out);
            }
            if self.is_quiet(&stretch.steps[index]) && !self.out.tells_places && self.meter.is_none() {
                self.take_branches(&stretch, index, expansions);
            } else {
                self.look_inside(&stretch, index);
            }
            if self.plan.tracks_calls && self.switches_stacks(&stretch, index) {
                self.out.note(Note::StackSwitch);
            }
            index += 1;
            self.skipped.start = index;
        }
        self.skipped.flush(&stretch, index, self.plan.history, expansions, &mut self.out);
        self.read_ticks(&mut stretch, index, index);
    }

    /// Takes the readings of the clock before the step at `end`, after the steps from `start` on were skipped.
    #[inline]
    fn read_ticks(&mut self, stretch: &mut Stretch<'_>, start: usize, end: usize) {
        if let Some(traced) = (start..end).rfind(|&index| stretch.steps[index].summary.is_traced()) {
            self.read_ticks_before(stretch, traced);
            self.out.set_time(self.out.time().max(self.clock));
        }
        self.read_ticks_before(stretch, end);
    }

    #[inline]
    fn read_ticks_before(&mut self, stretch: &mut Stretch<'_>, step: usize) {
        if stretch.ticks.first().is_some_and(|first| first.steps as usize <= step) {
            let (read, rest) = stretch.ticks.split_at(search::ticks_up_to(stretch.ticks, step));
            (self.clock, stretch.ticks) = (read[read.len() - 1].clock, rest);
            self.sampler.read_clock(self.clock);
            if let Some(meter) = &mut self.meter {
                meter.read_clock(self.clock, self.plan.trace.bus_clock.0);
            }
        }
    }

    /// The step before which skipping must stop, as the clock has something to say there.
    fn skip_limit(&mut self, stretch: &Stretch<'_>, index: usize) -> usize {
        let passed = gallop(self.late_times, |&late| late <= self.out.time());
        self.late_times = &self.late_times[passed..];
        // The stacks must be whole at the moment when time passes one of the recording's samples.
        let late = self.late_times.first().copied().unwrap_or(Ticks::MAX);
        if self.clock >= late {
            return index;
        }
        let harmless = match stretch.ticks.last() {
            _ if self.sampler.needs_clock() => 0,
            Some(last) if last.clock < late => stretch.ticks.len(),
            _ => gallop(stretch.ticks, |tick| tick.clock < late),
        };
        stretch.ticks.get(harmless).map_or(stretch.steps.len(), |tick| tick.steps as usize)
    }

    /// Skips steps from `start` on, and returns the index of the first that it cannot.
    fn skip(&mut self, stretch: &Stretch<'_>, start: usize, limit: usize) -> usize {
        let (needs_clock, wants_calls) = (self.sampler.needs_clock(), !self.plan.branch_filter.is_empty());
        let mut steps = &stretch.steps[start..limit];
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
            return self.skip_calls(stretch, start..start + steps.len());
        }
        let (count, instructions) = within(steps, self.sampler.quiet());
        self.sampler.skip(instructions);
        start + count
    }

    /// Skips steps as far as the call stack need not see them, and returns the index of the first that is left.
    fn skip_calls(&mut self, stretch: &Stretch<'_>, Range { mut start, end }: Range<usize>) -> usize {
        while start < end && !self.switches_stacks(stretch, start) {
            let leave = Leave {
                instructions: self.sampler.quiet(),
                plain_maps: self.plain_maps,
                compresses_returns: self.plan.trace.format == Format::IntelPt,
            };
            let (stop, instructions) = self.skipped.take(stretch, start..end, leave);
            self.sampler.skip(instructions);
            if std::mem::replace(&mut start, stop) == stop {
                break;
            }
        }
        start
    }

    /// Whether a step has no instruction sample, and can be passed as a whole.
    #[inline]
    fn is_quiet(&self, step: &Step) -> bool {
        // A step that needs no trace may end in the middle of a walk, which a time period must know.
        u64::from(step.instructions) <= self.sampler.quiet()
            && (step.summary.is_traced() || !self.sampler.needs_clock())
    }

    /// Whether the step at `index` ends with a jump to another stack.
    #[inline]
    fn switches_stacks(&mut self, stretch: &Stretch<'_>, index: usize) -> bool {
        let step = &stretch.steps[index];
        self.has_stack_switcher(step.start.map)
            && step.visits(stretch.graph).last().is_some_and(|last| {
                let jumps = last.block.transfer == Transfer::IndirectJump && last.reaches_branch();
                jumps && self.is_in_stack_switcher(step.start.map, last.block.last(stretch.base(step)).0)
            })
    }

    #[inline]
    fn has_stack_switcher(&mut self, map: MapId) -> bool {
        let is_plain = &mut self.plain_maps[map.0 as usize];
        *is_plain = *is_plain || self.plan.stack_switchers(map).is_empty();
        !*is_plain
    }

    pub(super) fn is_in_stack_switcher(&self, map: MapId, address: Address) -> bool {
        let offset = self.plan.recording.machine().map(map).file_offset(address);
        self.plan.stack_switchers(map).iter().any(|switcher| switcher.contains(&offset))
    }

    /// Makes the samples of some steps from `start` on that share their time, and returns the index of the next.
    fn list_branches(&mut self, stretch: &Stretch<'_>, start: usize, expansions: &mut Expansions) -> usize {
        /// Few enough for their branches to stay in the first cache.
        const MOST_STEPS: usize = 128;
        let end = stretch.ticks.first().map_or(stretch.steps.len(), |tick| tick.steps as usize);
        if !self.plan.branch_filter.contains(BranchFlags::BRANCH) {
            for index in (start..end).filter(|&index| stretch.steps[index].summary.has_call_or_return()) {
                self.take_branches(stretch, index, expansions);
            }
            return end;
        }
        let end = end.min(start + MOST_STEPS);
        self.branches.clear();
        expansions.append(stretch, start..end, &mut self.branches);
        self.out.branch_samples(&self.branches);
        end
    }

    /// Takes a [quiet](Self::is_quiet) step.
    #[inline]
    fn take_branches(&mut self, stretch: &Stretch<'_>, index: usize, expansions: &mut Expansions) {
        let step = &stretch.steps[index];
        let is_later = self.clock > self.out.time() && step.summary.is_traced();
        self.sampler.skip(step.instructions.into());
        expansions.for_each(stretch, index, |branch, is_first_traced| {
            if is_later & is_first_traced {
                self.out.set_time(self.clock);
            }
            self.take_branch(branch);
        });
        if is_later {
            self.out.set_time(self.clock);
        }
    }

    fn look_inside(&mut self, stretch: &Stretch<'_>, index: usize) {
        let step = &stretch.steps[index];
        let base = stretch.base(step);
        for visit in step.visits(stretch.graph) {
            let reaches_branch = visit.reaches_branch();
            let period = self.sample_plain_instructions(stretch, base, &visit, reaches_branch);
            self.out.pass(|| visit.code(base));
            if !reaches_branch {
                continue;
            }
            self.sampler.end_walk();
            if self.clock > self.out.time() && visit.block.transfer.needs_trace() {
                self.out.set_time(self.clock);
            }
            if visit.block.transfer.needs_trace() {
                self.meter_event(visit.is_taken || period.is_some());
            }
            if let Some(period) = period {
                self.sample_instruction(period, stretch.branch(index, base, &visit));
            }
            if visit.is_taken {
                self.take_branch(stretch.branch(index, base, &visit));
            }
        }
    }

    /// Samples the instructions of a block before its branch. If that is due too, returns its sample's period.
    #[inline]
    fn sample_plain_instructions(
        &mut self,
        stretch: &Stretch<'_>,
        base: Address,
        visit: &Visit<'_>,
        reaches_branch: bool,
    ) -> Option<u64> {
        let mut done = 0;
        while done < visit.count {
            let (left, due) = (u64::from(visit.count - done), self.sampler.run((visit.count - done).into()));
            self.meter_instructions(due.map_or(left, |(ahead, _)| ahead + 1));
            let (ahead, period) = due?;
            let number = done + ahead as u8;
            done = number + 1;
            if reaches_branch && done == visit.count {
                return Some(period);
            }
            let (from, length) = (visit.block.instruction(base, number), visit.block.length(number));
            self.out.pass(|| visit.block.start(base)..from.plus(length.into()));
            let set = Some(visit.block.set);
            self.sample_instruction(
                period,
                Branch { from, to: Address::NONE, flags: stretch.flags, length, set },
            );
        }
        None
    }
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
