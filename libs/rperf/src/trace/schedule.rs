//! Who ran in a stream that does not say so itself.

use rperf_flow::{Context, Schedule, Ticks, TraceOffset};
use rperf_machine::Moment;
use rperf_perf_data::Aux;

use super::records::{Buffer, TraceRecords};
use crate::index::MachineCode;
use crate::index::Timebase;

/// Where a stream's thread comes from.
#[derive(Clone, Copy, Debug)]
pub(crate) enum ThreadSource {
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
    /// By the first record that covers it.
    Ranges(Vec<AnchoredRange>),
}

/// The part of a stream that one record accounts for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AnchoredRange {
    pub end: TraceOffset,
    /// Just before its record.
    pub moment: Moment,
    /// The moment of the first record from this one on after which the kernel dropped trace.
    pub loss: Moment,
    /// The thread that its record names.
    pub tid: Option<i32>,
}

impl Anchor {
    /// For a stream without time, whose `buffers` start at the given offsets in it.
    pub(crate) fn by_ranges(
        records: &TraceRecords,
        buffers: &[(TraceOffset, Buffer)],
        timebase: Timebase,
    ) -> Self {
        let ranges = buffers.first().into_iter().flat_map(|&(_, first)| records.ranges_of(first));
        let ends = ranges.filter_map(|range| {
            let end = range.aux.offset.checked_add(range.aux.size)?;
            let (start, buffer) =
                buffers[..buffers.partition_point(|(_, buffer)| buffer.ring_offset < end)].last()?;
            let moment = timebase.moment(range.record, range.id.time);
            let loss = if range.aux.flags & Aux::TRUNCATED == 0 { Moment::END } else { moment };
            let end = start.plus(end.checked_sub(buffer.ring_offset)?);
            Some(AnchoredRange { end, moment, loss, tid: range.id.tid })
        });
        let mut ends: Vec<_> = ends.collect();
        ends.sort_by_key(|range| (range.end, range.moment));
        for later in (1..ends.len()).rev() {
            ends[later - 1].loss = ends[later - 1].loss.min(ends[later].loss);
        }
        Self::Ranges(ends)
    }
}

/// What says who ran in one stream.
#[derive(Clone, Debug)]
pub(crate) struct Attribution {
    pub threads: ThreadSource,
    pub anchor: Anchor,
}

/// An [`Attribution`] on a machine.
pub(crate) struct StreamSchedule<'a>(pub &'a Attribution, pub &'a MachineCode);

impl Schedule for StreamSchedule<'_> {
    fn next_switch(&self, time: Ticks) -> Ticks {
        match self.0.threads {
            ThreadSource::Cpu(cpu) => self.1.machine.running(cpu, Moment(time)).1.0,
            _ => Ticks::MAX,
        }
    }

    fn guest(&self, host: Context) -> Context {
        self.1.guest(host)
    }

    fn context(&self, time: Ticks, offset: TraceOffset) -> (Context, Ticks) {
        let Self(Attribution { threads, anchor }, code) = self;
        let (at, loss, named) = match anchor {
            Anchor::Time => (Moment(time), Moment::END, None),
            Anchor::Ranges(all) => all
                .get(all.partition_point(|range| range.end <= offset))
                .map_or((Moment::END, Moment::END, None), |range| (range.moment, range.loss, range.tid)),
        };
        let (thread, until) = match *threads {
            // A CPU's switch record comes before the AUX record of the thread that leaves it.
            ThreadSource::Cpu(_) if named.is_some() => {
                (named.and_then(|tid| code.machine.thread(tid, at)), Moment::END)
            }
            ThreadSource::Cpu(cpu) => code.machine.running(cpu, at),
            ThreadSource::Thread(tid) => (code.machine.thread(tid, at), Moment::END),
            ThreadSource::Unknown => (None, Moment::END),
        };
        // Without time, only a new context shows the stacks where in the flow the loss lies.
        let until = until.min(Moment(loss.0.saturating_add(1)));
        match (code.context(thread, at, until), anchor) {
            ((context, until), Anchor::Time) => (context, until.0),
            ((context, _), Anchor::Ranges(_)) => (context, Ticks::MAX),
        }
    }
}
