//! Finds the trace that a [`Filter`] lets the decoders pass over.

use std::ops::RangeInclusive;

use rperf_flow::{ThreadId, Ticks};
use rperf_machine::{Machine, Moment};

use super::{Clock, Stream, Trace};
use crate::request::Filter;

/// How far a sample's estimated time may lie from the trace's own timestamps around it.
const SLACK: Ticks = 1 << 20;

/// What samples inherit from trace that the filter leaves out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Inheritance {
    Nothing,
    /// From earlier trace of their stream, such as the phase of a period.
    Stream,
    /// From all earlier trace, as stacks follow their threads.
    Everything,
}

impl Filter {
    pub(crate) fn excludes_stream(&self, stream: &Stream, inheritance: Inheritance) -> bool {
        let is_other_cpu =
            !self.cpus.is_empty() && !self.cpus.iter().any(|cpus| cpus.contains(&stream.cpu()));
        is_other_cpu && stream.cpu() >= 0 && inheritance < Inheritance::Everything
    }

    pub(crate) fn may_exclude_chunks(&self) -> bool {
        !(self.times.is_empty() && self.pids.is_empty() && self.tids.is_empty())
    }

    /// Whether a chunk of a stream, which lies within `span`, can be passed over.
    pub(crate) fn excludes(
        &self,
        machine: &Machine,
        trace: &Trace,
        stream: &Stream,
        span: RangeInclusive<Ticks>,
        inheritance: Inheritance,
    ) -> bool {
        let Clock::Kernel(clock) = trace.clock else { return false };
        let (start, end) = (span.start().saturating_sub(SLACK), span.end().saturating_add(SLACK));
        let nanoseconds =
            |ticks| if ticks == 0 || ticks == Ticks::MAX { ticks } else { clock.ticks_to_ns(ticks) };
        let (first, last) = (nanoseconds(start), nanoseconds(end));
        let none_is = |test: &dyn Fn(&RangeInclusive<u64>) -> bool| {
            !self.times.is_empty() && !self.times.iter().any(test)
        };
        if inheritance > Inheritance::Nothing {
            return none_is(&|times| *times.end() >= first);
        }
        none_is(&|times| *times.end() >= first && *times.start() <= last)
            || u32::try_from(stream.cpu())
                .is_ok_and(|cpu| !self.has_thread_on(machine, cpu, Moment(start), Moment(end)))
    }

    fn has_thread_on(&self, machine: &Machine, cpu: u32, start: Moment, end: Moment) -> bool {
        let is_wanted = |thread: ThreadId| {
            let (thread, allows) =
                (machine.thread_info(thread), |list: &[i32], id| list.is_empty() || list.contains(&id));
            allows(&self.pids, thread.pid()) && allows(&self.tids, thread.tid())
        };
        let next = |&(_, until): &(_, Moment)| (until < end).then(|| machine.running(cpu, until));
        std::iter::successors(Some(machine.running(cpu, start)), next)
            .any(|(thread, _)| thread.is_none_or(is_wanted))
    }
}
