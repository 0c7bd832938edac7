//! The records that stand in for the header in the pipe format.

use super::sink::{Sink, padding};
use crate::read::header::{MAGIC, PIPE_HEADER_SIZE};
use crate::read::metadata::UPDATE_NAME;
use crate::{Body, Encoder, Feature, Header, Misc, RecordType, SampleId, WriteError};

pub(super) fn prologue(header: &Header, encoder: &Encoder) -> Result<Vec<u8>, WriteError> {
    let attrs = header.encode_attrs()?;
    let mut features = header.encode_features(&attrs)?;
    let mut bytes = Vec::new();
    let mut out = Sink::new(&mut bytes, header.byte_order);
    out.u64(MAGIC).size(PIPE_HEADER_SIZE);
    for (event, attr) in header.events.iter().zip(&attrs.encoded) {
        plain_record(&mut out, RecordType::ATTR, |out| _ = out.bytes(attr).words(event.ids[..].into()))?;
    }
    // These two outgrow a record, so the format has other records for them.
    features.remove(&Feature::BUILD_ID);
    let tracing_data = features.remove(&Feature::TRACING_DATA);
    // perf ends the features with a mark whose number depends on its version. There is none here, as only
    // `--header-only` and `--group` heed it, and no number suits both perf 6.1 and perf 7.3.
    for (feature, section) in features {
        match plain_record(&mut out, RecordType::FEATURE, |out| {
            _ = out.u64(feature.0.into()).bytes(&section).align()
        }) {
            // It is too large on a machine with many CPUs. The names follow in other records too.
            Err(WriteError::TooLarge(..)) if feature == Feature::EVENT_DESC => {}
            written => written?,
        }
    }
    // `perf lock` crashes at a name that comes while a tracepoint has none, and the tracing data names them all.
    if let Some(formats) = tracing_data {
        let size = u32::try_from(formats.len().next_multiple_of(8));
        let size = size.map_err(|_| WriteError::BadField("tracing data of 4 GiB or more"))?;
        plain_record(&mut out, RecordType::TRACING_DATA, |out| _ = out.u32(size).align())?;
        out.bytes(&formats).zeros(padding(formats.len()));
    }
    for event in header.events.iter().filter(|event| !event.name.is_empty()) {
        if let Some(&id) = event.ids.first() {
            let name = event.name.as_bytes();
            plain_record(&mut out, RecordType::EVENT_UPDATE, |out| {
                _ = out.u64(UPDATE_NAME).u64(id).c_string(name)
            })?;
        }
    }
    for file in &header.features.build_ids {
        encoder.encode(&mut bytes, Misc::NONE, &SampleId::default(), &Body::BuildId(file.clone()))?;
    }
    Ok(bytes)
}

fn plain_record(
    out: &mut Sink<'_>,
    kind: RecordType,
    fill: impl FnOnce(&mut Sink<'_>),
) -> Result<(), WriteError> {
    out.record(kind, Misc::NONE, |out| {
        fill(out);
        Ok(())
    })
}
