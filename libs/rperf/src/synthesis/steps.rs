//! Makes samples from steps. It adds up the steps in which nothing is wanted, and looks inside only the others.

use rperf_flow::{Address, Branch, MapId, Ticks, Transfer, Visit};

use super::Synthesizer;
use super::slice::Note;
use super::stretch::Stretch;
use crate::SampleKind;

impl Synthesizer<'_> {
    pub(super) fn take_stretch(&mut self, mut stretch: Stretch<'_>) {
        let mut index = stretch.start;
        self.skipped.start = index;
        let looks_at_all = self.plan.branch_filter.contains(rperf_flow::BranchFlags::BRANCH);
        while index < stretch.steps.len() {
            self.read_ticks(&mut stretch, index, index);
            if !looks_at_all {
                let (start, limit) = (index, self.skip_limit(&stretch, index));
                index = self.skip(&stretch, start, limit);
                self.read_ticks(&mut stretch, start, index);
                if index == limit && index > start {
                    continue;
                }
                self.skipped.flush(&stretch, index, self.plan.history, &mut self.out);
            }
            self.look_inside(&stretch, index);
            index += 1;
            self.skipped.start = index;
        }
        self.skipped.flush(&stretch, index, self.plan.history, &mut self.out);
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
            let (read, rest) =
                stretch.ticks.split_at(gallop(stretch.ticks, |tick| tick.steps as usize <= step));
            (self.clock, stretch.ticks) = (read[read.len() - 1].clock, rest);
            self.sampler.read_clock(self.clock);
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
        let harmless = if self.sampler.needs_clock() {
            0
        } else {
            stretch.ticks.partition_point(|tick| tick.clock < late)
        };
        stretch.ticks.get(harmless).map_or(stretch.steps.len(), |tick| tick.steps as usize)
    }

    /// Skips steps from `start` on, and returns the index of the first that it cannot.
    fn skip(&mut self, stretch: &Stretch<'_>, start: usize, limit: usize) -> usize {
        let quiet = self.sampler.quiet();
        let (mut index, mut left) = (start, quiet);
        let steps = &stretch.steps[..limit];
        if self.plan.tracks_calls || self.sampler.needs_clock() || !self.plan.branch_filter.is_empty() {
            while let Some(step) = steps.get(index)
                && let Some(rest) = left.checked_sub(step.instructions.into())
                && self.may_skip(stretch, index)
            {
                (index, left) = (index + 1, rest);
            }
        } else {
            for group in steps[start..].chunks_exact(8) {
                let Some(rest) =
                    left.checked_sub(group.iter().map(|step| u64::from(step.instructions)).sum())
                else {
                    break;
                };
                (index, left) = (index + group.len(), rest);
            }
            while let Some(rest) =
                steps.get(index).and_then(|step| left.checked_sub(step.instructions.into()))
            {
                (index, left) = (index + 1, rest);
            }
        }
        self.sampler.skip(quiet - left);
        index
    }

    #[inline]
    fn may_skip(&mut self, stretch: &Stretch<'_>, index: usize) -> bool {
        let step = &stretch.steps[index];
        // A step that needs no trace may end in the middle of a walk, which a time period must know.
        if self.sampler.needs_clock() && !step.summary.is_traced() {
            return false;
        }
        if !self.plan.branch_filter.is_empty() && step.summary.has_call_or_return() {
            return false;
        }
        !self.plan.tracks_calls
            || (!self.switches_stacks(stretch, index) && self.skipped.take(stretch, index))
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
        if self.last_map.is_none_or(|(last, _)| last != map) {
            self.last_map = Some((map, !self.plan.stack_switchers(map).is_empty()));
        }
        self.last_map.is_some_and(|(_, has)| has)
    }

    pub(super) fn is_in_stack_switcher(&self, map: MapId, address: Address) -> bool {
        let offset = self.plan.recording.machine().map(map).file_offset(address);
        self.plan.stack_switchers(map).iter().any(|switcher| switcher.contains(&offset))
    }

    fn look_inside(&mut self, stretch: &Stretch<'_>, index: usize) {
        let step = &stretch.steps[index];
        let base = stretch.base(step);
        for visit in step.visits(stretch.graph) {
            let reaches_branch = visit.reaches_branch();
            let period = self.sample_plain_instructions(stretch, base, &visit, reaches_branch);
            if !reaches_branch {
                continue;
            }
            self.sampler.end_walk();
            if self.clock > self.out.time() && visit.block.transfer.needs_trace() {
                self.out.set_time(self.clock);
            }
            if let Some(period) = period {
                self.out.sample(SampleKind::Instruction { period }, stretch.branch(index, base, &visit));
            }
            if visit.is_taken {
                self.take_branch(stretch.branch(index, base, &visit));
            }
        }
        if self.plan.tracks_calls && self.switches_stacks(stretch, index) {
            self.out.note(Note::StackSwitch);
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
            let (ahead, period) = self.sampler.run((visit.count - done).into())?;
            let number = done + ahead as u8;
            done = number + 1;
            if reaches_branch && done == visit.count {
                return Some(period);
            }
            let (from, length) = (visit.block.instruction(base, number), visit.block.length(number));
            self.out.sample(
                SampleKind::Instruction { period },
                Branch { from, to: Address::NONE, flags: stretch.flags, length },
            );
        }
        None
    }
}

/// Like `partition_point`, but quick if the point is near the start.
#[inline]
fn gallop<T>(items: &[T], is_before: impl Fn(&T) -> bool) -> usize {
    let mut end = 1;
    while items.get(end - 1).is_some_and(&is_before) {
        end *= 2;
    }
    end / 2 + items[end / 2..end.min(items.len())].partition_point(is_before)
}
