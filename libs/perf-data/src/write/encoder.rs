//! Turns typed records into bytes.

use super::sink::{Sink, padding};
use super::{body, sample};
use crate::record::frame::HEADER_SIZE;
use crate::{AttrFlags, Body, ByteOrder, Event, Misc, Record, RecordType, SampleId, WriteError};

/// Turns typed records into bytes. It does no I/O, so threads can share one and fill buffers of their own
/// for [`Writer::write_encoded`](crate::Writer::write_encoded).
#[derive(Clone, Debug)]
pub struct Encoder {
    order: ByteOrder,
    events: Vec<Event>,
}

impl Encoder {
    /// An encoder for the records of these events.
    pub fn new(order: ByteOrder, events: Vec<Event>) -> Self {
        Self { order, events }
    }

    /// Appends one record to `out`; after an error, `out` is unchanged.
    ///
    /// The flags that `body` has as fields, such as [`Comm::is_exec`](crate::Comm::is_exec), are added to `misc`.
    /// The event `id.event` decides which fields of `id` and of a sample are written. A missing pid, tid or CPU
    /// is written as -1, a missing time as 0, and a missing id as the event's first. User records ignore `id`.
    pub fn encode(
        &self,
        out: &mut Vec<u8>,
        misc: Misc,
        id: &SampleId,
        body: &Body<'_>,
    ) -> Result<(), WriteError> {
        let (kind, flags) =
            body::header(body).ok_or(WriteError::BadField("a record without a typed form"))?;
        let mut out = Sink::new(out, self.order);
        let event = || self.events.get(id.event).ok_or(WriteError::NoSuchEvent(id.event));
        out.record(kind, Misc(misc.0 | flags), |record| {
            if let Body::Sample(sample) = body {
                return sample::write(record, event()?, id, sample);
            }
            body::write(record, body)?;
            if !kind.is_user() && event()?.attr.flags.contains(AttrFlags::SAMPLE_ID_ALL) {
                sample::write_trailer(record, event()?, id);
            }
            Ok(())
        })?;
        if let Body::Auxtrace(auxtrace) = body {
            out.bytes(auxtrace.trace).zeros(padding(auxtrace.trace.len()));
        }
        Ok(())
    }

    /// Appends a kernel record of another recording, with `id` in place of the sample id that ends it.
    /// Its own fields stay as they are, so it needs no typed form; but it must not be a sample.
    pub fn relabel(&self, out: &mut Vec<u8>, record: &Record<'_>, id: &SampleId) -> Result<(), WriteError> {
        let kind = record.kind();
        if kind.is_user() || kind == RecordType::SAMPLE || record.file.byte_order() != self.order {
            return Err(WriteError::BadField(
                "a new sample id on a sample, a user record or in another byte order",
            ));
        }
        let old =
            &record.file.event_table().layouts[record.sample_id().map_err(WriteError::BadRecords)?.event];
        let event = self.events.get(id.event).ok_or(WriteError::NoSuchEvent(id.event))?;
        let fields = &record.bytes()[HEADER_SIZE..];
        Sink::new(out, self.order).record(kind, record.misc(), |out| {
            out.bytes(&fields[..fields.len() - 8 * old.trailer.words]);
            if event.attr.flags.contains(AttrFlags::SAMPLE_ID_ALL) {
                sample::write_trailer(out, event, id);
            }
            Ok(())
        })
    }
}
