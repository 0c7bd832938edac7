//! Who ran in a stream that does not say so itself.

use rperf_flow::{Context, Schedule, Ticks, TraceOffset};
use rperf_machine::Moment;
use rperf_perf_data::Aux;

use super::records::{Buffer, TraceRecords};
use crate::code::MachineCode;
use crate::side_band::Timebase;

/// Where a stream's thread comes from.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Runner {
    /// The context switch records of this CPU.
    Cpu(u32),
    /// It is always this one.
    Thread(i32),
    Unknown,
}

/// How a place in a stream is tied to the side-band records.
#[derive(Clone, Debug)]
pub(crate) enum Anchor {
    /// By its time.
    Time,
    /// By the first AUX record that covers it: the end of each stretch, with the moment just before its record,
    /// and that of the first record from there on after which the kernel dropped trace.
    Stretches(Vec<(TraceOffset, Moment, Moment)>),
}

impl Anchor {
    /// For a stream without time, whose `buffers` start at the given offsets in it.
    pub(crate) fn by_stretches(
        records: &TraceRecords,
        buffers: &[(TraceOffset, Buffer)],
        timebase: Timebase,
    ) -> Self {
        let stretches = buffers.first().into_iter().flat_map(|&(_, first)| records.stretches_of(first));
        let ends = stretches.filter_map(|stretch| {
            let end = stretch.aux.offset.checked_add(stretch.aux.size)?;
            let (start, buffer) =
                buffers[..buffers.partition_point(|(_, buffer)| buffer.ring_offset < end)].last()?;
            let moment = timebase.moment(stretch.record, stretch.id.time);
            let loss = if stretch.aux.flags & Aux::TRUNCATED == 0 { Moment::END } else { moment };
            Some((start.plus(end.checked_sub(buffer.ring_offset)?), moment, loss))
        });
        let mut ends: Vec<_> = ends.collect();
        ends.sort();
        for later in (1..ends.len()).rev() {
            ends[later - 1].2 = ends[later - 1].2.min(ends[later].2);
        }
        Self::Stretches(ends)
    }
}

/// What says who ran in one stream.
#[derive(Clone, Debug)]
pub(crate) struct Attribution {
    pub runner: Runner,
    pub anchor: Anchor,
}

/// An [`Attribution`] on a machine.
pub(crate) struct StreamSchedule<'a>(pub &'a Attribution, pub &'a MachineCode);

impl Schedule for StreamSchedule<'_> {
    fn next_switch(&self, time: Ticks) -> Ticks {
        match self.0.runner {
            Runner::Cpu(cpu) => self.1.machine.running(cpu, Moment(time)).1.0,
            _ => Ticks::MAX,
        }
    }

    fn context(&self, time: Ticks, offset: TraceOffset) -> (Context, Ticks) {
        let Self(Attribution { runner, anchor }, code) = self;
        let (at, loss) = match anchor {
            Anchor::Time => (Moment(time), Moment::END),
            Anchor::Stretches(ends) => ends
                .get(ends.partition_point(|&(end, ..)| end <= offset))
                .map_or((Moment::END, Moment::END), |&(_, moment, loss)| (moment, loss)),
        };
        let (thread, until) = match *runner {
            Runner::Cpu(cpu) => {
                let (thread, until) = code.machine.running(cpu, at);
                // A tid can be put on a CPU before the fork that gives it to its thread.
                (thread.and_then(|known| code.machine.thread(code.machine.thread_info(known).tid(), at)), until)
            }
            Runner::Thread(tid) => (code.machine.thread(tid, at), Moment::END),
            Runner::Unknown => (None, Moment::END),
        };
        // Without time, only a new context shows the stacks where in the flow the loss lies.
        let until = until.min(Moment(loss.0.saturating_add(1)));
        match (code.context(thread, at, until), anchor) {
            ((context, until), Anchor::Time) => (context, until.0),
            ((context, _), Anchor::Stretches(_)) => (context, Ticks::MAX),
        }
    }
}
