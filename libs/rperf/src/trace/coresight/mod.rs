//! The front end for Arm CoreSight.

mod chunks;
mod layout;
mod recorded;
mod snapshot;

use std::ops::ControlFlow;
use std::sync::OnceLock;

use rperf_cs_etm::{Backend, Decoder, TraceUnit};
use rperf_flow::{Totals, TraceOffset};

use self::layout::{Block, Layout, Layouts, Writer};
pub(super) use self::recorded::{AUXTRACE_KIND, recorded};
pub(crate) use self::snapshot::is_snapshot;
pub(super) use self::snapshot::snapshot;
use super::{Clock, Format, Trace};
use crate::input::Source;
use crate::input::{Input, Origin};

#[derive(Debug)]
struct CoreSight {
    layouts: Vec<Layout>,
    /// Whether timestamps are moments of the machine.
    is_timed: bool,
    checks_images: bool,
    backend: Backend,
    /// Why the native back end, which the caller insists on, has given up a chunk.
    refusal: OnceLock<String>,
}

/// A bare trace in the input's first file. With a `trace_id`, it is in formatter frames.
pub(super) fn raw(
    input: &Input,
    unit: TraceUnit,
    trace_id: Option<u8>,
    source: &Source,
    warnings: &mut Vec<String>,
) -> Result<Trace, String> {
    let mut layouts = Layouts::default();
    let (origin, block) = (Origin::File(0), Block::alone(trace_id.is_some()));
    let bytes = input.bytes(origin);
    let writer = |id| (id == trace_id).then_some(Writer { cpu: -1, unit });
    layouts.add(origin, bytes, 0..bytes.len(), block, &|part| input.release(part), writer);
    // The other sources were left out on purpose, unless the id is a mistake.
    if layouts.is_empty() {
        warnings.extend(layouts.stray_warning());
    }
    let settings = vec![("trace unit", unit.to_string())];
    Ok(Trace {
        settings,
        is_per_cpu: false,
        ..trace(layouts, apart("a raw trace has no records", false), source)?
    })
}

/// Timestamps that are not on the kernel's clock have no known rate either.
fn apart(reason: &'static str, orders_streams: bool) -> Clock {
    Clock::Apart { reason, orders_streams, periods: None }
}

/// A trace of CPUs that no perf event describes.
fn trace(layouts: Layouts, clock: Clock, source: &Source) -> Result<Trace, String> {
    let (checks_images, backend) = (source.checks_images, source.cs_backend);
    let mut checked = Vec::new();
    let (streams, layouts) = layouts.finish();
    for unit in layouts.iter().flat_map(|layout| &layout.chunks).map(|(_, chunk)| chunk.unit) {
        if !checked.contains(&unit) {
            Decoder::supports(unit, backend).map_err(|error| format!("{error} (trace unit: {unit})"))?;
            checked.push(unit);
        }
    }
    Ok(Trace {
        format: Format::CoreSight,
        streams,
        event: None,
        clock,
        is_per_cpu: true,
        has_kernel: true,
        settings: Vec::new(),
        bus_clock: (0, 0),
        dropped: Totals::default(),
        capabilities: Default::default(),
        front_end: Box::new(CoreSight {
            layouts,
            is_timed: matches!(clock, Clock::Kernel(_)),
            checks_images,
            backend,
            refusal: OnceLock::new(),
        }),
    })
}

impl Trace {
    fn coresight(&self) -> Option<&CoreSight> {
        (&*self.front_end as &dyn std::any::Any).downcast_ref()
    }

    /// Why [`Backend::Native`], if it was asked for, has given up some of the trace.
    pub(crate) fn refusal(&self) -> Option<&String> {
        self.coresight()?.refusal.get()
    }

    /// See [`Recording::coresight_packets`](crate::Recording::coresight_packets).
    pub(crate) fn coresight_packets<E>(
        &self,
        input: &Input,
        stream: usize,
        mut visit: impl FnMut(TraceOffset, Option<u8>, &[u8], &str) -> Result<(), E>,
    ) -> Result<Result<(), E>, String> {
        let layout = self.coresight().and_then(|front_end| front_end.layouts.get(stream));
        let Some((stream, layout)) = self.streams.get(stream).zip(layout) else { return Ok(Ok(())) };
        for (block, chunk) in &layout.chunks {
            let (range, block) = &layout.blocks[*block];
            let (bytes, release) = (stream.read(input, range.clone()), |part: &[u8]| input.release(part));
            let buffer = rperf_cs_etm::Buffer::new(&bytes, block.is_formatted).releasing(&release);
            let listed = rperf_cs_etm::list_packets(buffer, chunk, |offset, bytes, text| {
                visit(range.start.plus(offset), chunk.trace_id, bytes, text)
                    .map_or_else(ControlFlow::Break, ControlFlow::Continue)
            });
            if let ControlFlow::Break(error) = listed.map_err(|error| error.to_string())? {
                return Ok(Err(error));
            }
        }
        Ok(Ok(()))
    }
}
