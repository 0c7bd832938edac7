//! Copies a recording's records, with its trace.

use std::io::Write;

use rperf_perf_data::{Body, PerfData, RecordType, WriteError, Writer};

/// Whether a record is one of those that stand for the header in a pipe. The writer makes its own.
pub(super) fn is_header(kind: RecordType) -> bool {
    matches!(kind, RecordType::ATTR | RecordType::FEATURE | RecordType::TRACING_DATA | RecordType::BUILD_ID)
}

/// Copies them in file order. Damaged ones are left out; the recording's warnings tell of them.
pub(super) fn all_records<W: Write>(data: &PerfData, writer: &mut Writer<W>) -> Result<(), WriteError> {
    for record in data.records().flatten() {
        match (record.sample_id(), record.parse()) {
            // Encoding it anew mends the size of a trace that is cut short.
            (Ok(id), Ok(body @ Body::Auxtrace(_))) => writer.write(record.misc(), &id, &body)?,
            (Ok(_), Ok(_)) if !is_header(record.kind()) => writer.copy(&record)?,
            _ => {}
        }
    }
    Ok(())
}
