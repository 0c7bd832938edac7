//! Finds some of a thread's branches in the trace again, to say where they are.

use std::num::NonZeroUsize;
use std::ops::Range;

use rperf::flow::{Address, Context, TraceOffset};
use rperf::{Recording, Sample, SampleKind, Trace};

use crate::branches::{self, is_listed};
use crate::{Error, Line, Thread};

/// Offsets are known between chunks, so this pass makes them tiny, but not more than about so many.
const MOST_CHUNKS: u64 = 1 << 18;
const SMALLEST_CHUNK: u64 = 8;

/// Some bytes of a trace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TraceSpan {
    /// An index into [`Trace::streams`].
    pub stream: usize,
    /// Where in that stream.
    pub offsets: Range<TraceOffset>,
}

/// A sample, and the trace that it came from.
struct Placed {
    sample: Sample,
    span: Option<TraceSpan>,
    is_closed: bool,
}

/// Where a range of a thread's branches lies.
#[derive(Default)]
pub(crate) struct TraceLocation {
    /// Its first branch; without one, the last sample before its end.
    first: Option<Placed>,
    last: Option<Placed>,
    /// The first error after the branch before it.
    error: Option<Placed>,
}

impl TraceLocation {
    pub fn find(recording: &Recording, thread: Thread, wanted: Range<u64>) -> Result<Self, Error> {
        let mut options = branches::options(NonZeroUsize::MIN);
        let size = (recording.trace().map_or(0, Trace::bytes) / MOST_CHUNKS).max(SMALLEST_CHUNK);
        (options.offsets, options.chunk_bytes) = (true, NonZeroUsize::new(size as usize));
        let (mut location, mut count, mut here) = (Self::default(), 0, None);
        branches::for_each(recording, &options, |owner, sample| match sample.kind {
            SampleKind::Offset { stream, offset } => {
                let stream = stream as usize;
                let marked = [&mut location.first, &mut location.last, &mut location.error];
                marked.into_iter().flatten().for_each(|placed| placed.close(stream, offset));
                if owner == thread {
                    here = Some((stream, offset));
                }
            }
            _ if owner != thread || count >= wanted.end => {}
            kind => {
                let placed = || {
                    let end =
                        |stream: usize| recording.trace().map_or(0, |trace| trace.streams()[stream].bytes());
                    let span = here.map(|(stream, start)| TraceSpan {
                        stream,
                        offsets: start..TraceOffset(end(stream)),
                    });
                    Some(Placed { sample: *sample, span, is_closed: false })
                };
                if count <= wanted.start {
                    location.first = placed();
                } else {
                    location.last = placed();
                }
                if count >= wanted.start && location.error.is_none() && matches!(kind, SampleKind::Error(_)) {
                    location.error = placed();
                }
                count += u64::from(is_listed(sample));
            }
        })?;
        Ok(location)
    }

    /// The context of its first sample.
    pub fn context(&self) -> Option<Context> {
        self.first.as_ref().map(|placed| placed.sample.context)
    }

    pub fn describe(&self, recording: &Recording) -> Vec<Line> {
        let Some(first) = &self.first else { return vec!["nothing of this thread is decoded".into()] };
        let label = if self.last.is_some() { "from" } else { "at" };
        let mut lines = vec![first.describe(recording, label)];
        lines.extend(self.last.iter().map(|last| last.describe(recording, "to")));
        if let Some(mut span) = first.span.clone() {
            let last = self.last.as_ref().and_then(|last| last.span.as_ref());
            if let Some(last) = last.filter(|last| last.stream == span.stream) {
                span.offsets.end = last.offsets.end.max(span.offsets.end);
            }
            lines.push(Line::Packets(span));
        }
        if let Some(error) = &self.error
            && let SampleKind::Error(fault) = error.sample.kind
        {
            lines.push(error.describe(recording, &format!("error \"{}\" at", fault.as_perf().1)));
            lines.extend(error.span.clone().map(Line::Packets));
        }
        lines
    }
}

impl Placed {
    /// Ends its span at the first later offset of its stream.
    fn close(&mut self, stream: usize, offset: TraceOffset) {
        if let Some(span) =
            self.span.as_mut().filter(|span| span.stream == stream && span.offsets.start < offset)
            && !self.is_closed
        {
            (span.offsets.end, self.is_closed) = (offset, true);
        }
    }

    fn describe(&self, recording: &Recording, label: &str) -> Line {
        let Sample { time, cpu, context, ip, addr, .. } = self.sample;
        let offset = self.span.as_ref().map_or("unknown".into(), |span| format!("{:#x}", span.offsets.start));
        let cpu = if cpu == -1 { String::new() } else { format!(" of CPU {cpu}") };
        let function = name(recording, Some(context), if ip.is_none() { addr } else { ip });
        format!("{label} {}, trace offset {offset}{cpu}, function {function}", self::time(time)).into()
    }
}

/// Such as `main+0x4 (401004)`.
pub(crate) fn name(recording: &Recording, context: Option<Context>, address: Address) -> String {
    match context.and_then(|context| recording.symbol(context, address)) {
        Some(symbol) => format!("{}+{:#x} ({address:x})", symbol.name, address.since(symbol.start)),
        None => format!("[unknown] ({address:x})"),
    }
}

pub(crate) fn time(nanoseconds: u64) -> String {
    const SECOND: u64 = 1_000_000_000;
    match nanoseconds {
        0 => "time unknown".to_owned(),
        _ => format!("time {}.{:09}", nanoseconds / SECOND, nanoseconds % SECOND),
    }
}
